declare module 'proper-lockfile' {
  interface Options {
    realpath: boolean;
    retries: { forever: boolean; retries: number; factor: number; minTimeout: number; maxTimeout: number };
  }
  export function lock(file: string, options: Options): Promise<() => Promise<void>>;
}
