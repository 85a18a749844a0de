// One process of a fleet. Its pool lends connections to the test's server, which sees them all.
import { once } from 'node:events';
import { connect } from 'node:net';
import { createLocks } from 'herdlock';
import { createPool } from 'herdlock/pool';

const [port, limit, loans] = process.argv.slice(2).map(Number);

const pool = createPool({
  create: () => connect(port, '127.0.0.1'),
  destroy: (socket) => socket.destroy(),
  max: limit,
  guard: { locks: createLocks(), key: 'database', limit },
});

const query = (socket) => {
  socket.write('?');
  return once(socket, 'data');
};
await Promise.all(Array.from({ length: loans }, () => pool.use(query)));
await pool.close();
