export { type SqliteOptions, sqlite } from './backends/sqlite/sqlite.ts';
