export type { InstrumentOptions } from './extras/otel/attributes.ts';
export { instrument } from './extras/otel/instrument.ts';
