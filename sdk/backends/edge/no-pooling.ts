/** This is `#pooling` in a Worker, whose requests can neither wait for each other nor use each other's sockets. */
export const pooling = undefined;
