/** A Worker's requests may share no lease, so there `#keeping` is this file, and `keepMs` is ignored. */
export const withKeeping = undefined;
