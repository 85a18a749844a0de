export { type MysqlOptions, mysql } from './backends/log/mysql/mysql.ts';
export { schema } from './backends/log/mysql/schema.ts';
