/** What wrangler.toml tells Cloudflare, for those who run the service without wrangler. */
export const manifest = {
  compatibilityDate: '2026-12-08',
  compatibilityFlags: [],
  /** Each is backed by SQLite. */
  objects: [
    { binding: 'LOCKS', className: 'LockObject' },
    { binding: 'BOARD', className: 'BoardObject' },
  ],
  /** Passed on from the environment when they are set. The token is given apart. */
  variables: ['HERDLOCK_ORIGINS'],
};

/** The service's secret and variables, as its `env` holds them. */
export function serviceVariables(token: string): Record<string, string> {
  const variables: Record<string, string> = { HERDLOCK_TOKEN: token };
  for (const name of manifest.variables) {
    const value = process.env[name];
    if (value) variables[name] = value;
  }
  return variables;
}
