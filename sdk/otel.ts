export type { InstrumentOptions } from './otel/attributes.ts';
export { instrument } from './otel/instrument.ts';
