import assert = require('node:assert/strict');
import herdlock = require('herdlock');
import pool = require('herdlock/pool');
import sqlite = require('herdlock/sqlite');
import testing = require('herdlock/testing');

// One application may both require and import the package, and pass what it makes from one side to the other.
async function main() {
  const imported = await import('herdlock');
  for (const backend of [herdlock.memory(), testing.testBackend(), sqlite.sqlite({ path: 'mixed.db' })]) {
    await using one = herdlock.createLocks({ backend });
    await using other = imported.createLocks({ backend });
    await using guarded = pool.createPool({
      create: () => 1,
      max: 1,
      guard: { locks: other, key: 'k', limit: 1 },
    });
    await guarded.use(async () => {
      await assert.rejects(one.acquire('k', { waitMs: 0 }), imported.LockError);
      await assert.rejects(other.acquire('k', { waitMs: 0 }), herdlock.LockError);
    });
  }
  console.log('finished');
}

void main();
