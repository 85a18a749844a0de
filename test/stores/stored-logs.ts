// Looks at a log, or changes it, behind the back of its clients.
import { Redis } from 'ioredis';
import { createNode } from 'memcache';
import mysql from 'mysql2/promise';
import pg from 'pg';

/** Each runs one command on a new connection, and gives the first value of its reply. */
const ASK = {
  async postgres(url, text, ...values) {
    const client = new pg.Client(url);
    await client.connect();
    const { rows } = await client.query({ text, values, rowMode: 'array' }).finally(() => client.end());
    return rows[0]?.[0];
  },
  async mysql(url, sql, ...values) {
    const connection = await mysql.createConnection(url);
    const [rows] = await connection.query({ sql, values, rowsAsArray: true }).finally(() => connection.end());
    return rows[0]?.[0];
  },
  redis(url, ...command) {
    const client = new Redis(url);
    return client.call(...command).finally(() => client.disconnect());
  },
  async memcached(url, command) {
    const { hostname, port } = new URL(url);
    const node = createNode(hostname, Number(port));
    await node.connect();
    return /\d+/.exec(await node.command(command).finally(() => node.disconnect()))[0];
  },
};

export async function keptForMs(product, url, log) {
  const [unitMs, ...command] = {
    postgres: [
      1000,
      'SELECT extract(epoch FROM keep_until - now()) FROM herdlock.herdlock_logs WHERE log = $1',
      log,
    ],
    mysql: [
      1000,
      'SELECT keep_until / 1e6 - UNIX_TIMESTAMP() FROM app_herdlock.herdlock_logs WHERE log = ?',
      log,
    ],
    redis: [1, 'PTTL', `herdlock:${log}`],
    memcached: [1000, `mg herdlock:${log} t`],
  }[product];
  return unitMs * Number(await ASK[product](url, ...command));
}

/** Adds a row at the end of a log, unchecked. */
export function addRow(product, url, log, row) {
  const at = (Date.now() + 60_000) * 1000;
  const command = {
    postgres: ['INSERT INTO herdlock.herdlock_lines VALUES ($1, $2, $3)', log, at, row],
    mysql: ['INSERT INTO app_herdlock.herdlock_lines VALUES (?, ?, ?)', log, at, row],
    redis: ['ZADD', `herdlock:${log}`, at, row],
  }[product];
  return ASK[product](url, ...command);
}
