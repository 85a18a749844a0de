export { type PostgresOptions, postgres } from './backends/store/postgres/postgres.ts';
export { schema } from './backends/store/postgres/schema.ts';
