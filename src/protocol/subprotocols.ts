/** What a client that cannot set headers offers in `Sec-WebSocket-Protocol`, and what the service answers with. */
export const PROTOCOL = 'herdlock.v1';
/** The client offers this too, with a pass after it. */
export const PASS_PROTOCOL = 'pass.';
