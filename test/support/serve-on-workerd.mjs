// The Worker and its Durable Objects under miniflare, as a program that starts and ends as `herdlock serve` does.
import { parseArgs } from 'node:util';

const { startService } = await import(new URL('../../dist/testing.js', import.meta.url).href);
const { values } = parseArgs({ options: { port: { type: 'string' }, data: { type: 'string' } } });
const { url } = await startService({
  port: Number(values.port),
  dataDir: values.data,
  token: process.env.HERDLOCK_TOKEN,
});
console.log(`Herdlock is serving at ${url}`);
