export { instrument } from './otel/instrument.ts';
