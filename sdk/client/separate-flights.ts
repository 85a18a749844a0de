/** A Worker's requests may share no promise, so there `#shared-flights` is this file, and each call flies alone. */
export const sharedFlights = undefined;
