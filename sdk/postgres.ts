export { type PostgresOptions, postgres } from './backends/log/postgres/postgres.ts';
export { schema } from './backends/log/postgres/schema.ts';
