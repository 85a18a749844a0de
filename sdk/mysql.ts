export { type MysqlOptions, mysql } from './backends/store/mysql/mysql.ts';
export { schema } from './backends/store/mysql/schema.ts';
