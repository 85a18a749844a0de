// These files are bundled as text: see `rules` in wrangler.toml and the plugin in tsdown.config.ts.
declare module '*.html' {
  const text: string;
  export default text;
}
declare module '*.css' {
  const text: string;
  export default text;
}
declare module '*.browser.js' {
  const text: string;
  export default text;
}
