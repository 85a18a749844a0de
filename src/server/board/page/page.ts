/// <reference path="./text-modules.d.ts" />
import elements from './elements.css';
import layout from './layout.css';
import html from './page.html';
import { script } from './script.ts';
import states from './states.css';

/** The board's page, whole. It may run its own script and style, call its own origin, and nothing else. */
export function page(nonce: string): Response {
  const policy = [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src 'nonce-${nonce}'`,
    "connect-src 'self'",
    // For the empty icon, which stops the browser asking for one.
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ];
  const assets = `<style nonce="${nonce}">${elements}${layout}${states}</style><script type="module" nonce="${nonce}">${script}</script>`;
  return new Response(
    html.replace('<!-- style and script -->', () => assets),
    {
      headers: {
        'content-type': 'text/html; charset=utf-8',
        'content-security-policy': policy.join('; '),
        'x-content-type-options': 'nosniff',
        'cache-control': 'no-store',
      },
    },
  );
}
