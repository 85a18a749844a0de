const DAY_MS = 86_400_000;

export const MAX_KEY_BYTES = 1024;
export const MAX_OWNER_BYTES = 128;
export const MAX_REF_BYTES = 64;
export const MAX_FINGERPRINT_BYTES = 128;
export const MAX_REASON_BYTES = 256;
export const MAX_VALUE_BYTES = 32_768;
export const MAX_VALUE_DEPTH = 64;
export const MAX_MESSAGE_BYTES = 131_072;

export const MAX_HOLDERS = 1000;
export const MAX_WAITERS = 10_000;
/** Each is sent the value, and all of those copies are in the object's memory at once. */
export const MAX_ANY_WAITERS = 1000;
/** A socket's waits must fit in its 16 KiB attachment. */
export const MAX_IDS_PER_SOCKET = 16;
/** Each is sent the status, which with 1,000 holders is up to a quarter of a megabyte. */
export const MAX_WATCHES = 256;

export const MAX_KEYS = 64;
/** With the next limit, keeps the router's renewals within a Worker's 1,000 subrequests. */
export const MAX_ROUTER_KEYS = 16;
export const MIN_ROUTER_TTL_MS = 5000;

export const MIN_TTL_MS = 100;
export const MAX_DURATION_MS = DAY_MS;
export const MAX_HTTP_WAIT_MS = 120_000;
export const DEFAULT_TTL_MS = 10_000;
export const DEFAULT_WAIT_MS = 30_000;

export const DEFAULT_RETAIN_MS = DAY_MS;
/** The longest that a result is remembered, and that a cap with an end lasts. */
export const MAX_RETAIN_MS = 30 * DAY_MS;
export const MAX_RATE = 1_000_000_000;
export const MAX_HEAD_START_MS = 60_000;

export const MIN_KEEP_MS = 200;
export const MAX_KEEP_MS = 1000;

/** A waiter whose socket has said nothing for this long is passed over. */
export const MAX_SILENCE_MS = 30_000;
/** How long an idle key keeps its last fence. After that the clock alone keeps fences rising. */
export const KEEP_IDLE_KEY_MS = 300_000;
export const REMEMBERED_IDS = 512;
export const LISTED_WAITERS = 100;

/** A frame on the socket for all keys, in either direction. */
export const MAX_BATCH_MESSAGES = 1024;
export const MAX_BATCH_BYTES = 1_048_576;
