/** The package's version. A test keeps it equal to the one in package.json. */
export const VERSION = '0.2.0';

/** Firewalls and bot checks often turn away a request that has no `User-Agent`. */
export const USER_AGENT = `herdlock/${VERSION}`;
