/**
 * The procedures are always in the database that the user named, and they say where the tables are. So clients of any
 * release and with any rights use the same ones. A dump locks all the tables of a database until it has read them, and
 * no lease could be renewed meanwhile. The tables therefore go in a database of their own, if the user may make one.
 */
import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf } from '../driver.ts';
import { faultOf } from './faults.ts';
import { type Connection, quoted, run } from './pools.ts';
import { type Annex, IS_READ_ONLY, NOW_US, procedures, VERSION } from './schema.ts';
import { TABLES } from './tables.ts';

/** Making the tables takes several writes to disk, and is not cut short when the call that began it gives up. */
const CREATE_TIMEOUT_MS = 60_000;
const MAX_NAME_LENGTH = 64;

/** Returns the server's clock in µs, and rejects if the server is read-only. */
export async function checkWritable(connection: Connection, timeoutMs: number): Promise<string> {
  const [row = []] = await run(connection, timeoutMs, `SELECT ${NOW_US}, ${IS_READ_ONLY}`);
  const [nowUs, isReadOnly] = row.map(String);
  if (isReadOnly === '0') return nowUs as string;
  throw Object.assign(new Error('The server has read_only set.'), { code: 'ER_READ_ONLY_MODE' });
}

/** Rejects if the server is one of several that take writes. A row's lock puts only one server's writers in order. */
export async function checkOnlyWriter(connection: Connection, timeoutMs: number): Promise<void> {
  // Few servers have these settings, and to select one that is missing is an error.
  const [row] = await run(
    connection,
    timeoutMs,
    `SHOW GLOBAL VARIABLES WHERE (Variable_name = 'wsrep_on' AND Value = 'ON')
      OR (Variable_name = 'group_replication_single_primary_mode' AND Value = 'OFF')`,
  );
  if (!row) return;
  throw new LockError(
    'invalid',
    `The server has ${row.join(' = ')}, so several nodes take writes, and each could grant the same key. Keep the locks on a server outside the cluster.`,
  );
}

function annexOf(database: string): string {
  return `${database}_herdlock`;
}

/** The first version of this procedure decides for all, even among clients that install at the same moment. */
async function usesAnnex(connection: Connection): Promise<boolean | undefined> {
  const sql = `SELECT ROUTINE_COMMENT FROM information_schema.ROUTINES
    WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_NAME = 'herdlock_exchange_1'`;
  const [row] = await run(connection, CREATE_TIMEOUT_MS, sql);
  return row && String(row[0] ?? '') !== '';
}

/** Returns the quoted name of the database that has the tables, or would have. The connection must be a new one. */
export async function findTables(connection: Connection, database: string): Promise<string> {
  return quoted((await usesAnnex(connection)) ? annexOf(database) : database);
}

/** Makes whatever is missing, and returns the version of the procedures to call. */
export async function install(
  connection: Connection,
  database: string,
  report: (error: LockError) => void,
): Promise<number> {
  const query = (sql: string) => run(connection, CREATE_TIMEOUT_MS, sql);
  const runAll = async (statements: string[]) => {
    for (const statement of statements) {
      await query(statement).catch((error) => {
        if (codeOf(error) !== 'ER_SP_ALREADY_EXISTS') throw error;
      });
    }
  };
  const useOwn = `USE ${quoted(database)}`;
  // A procedure keeps the mode in which it was made.
  await runAll([useOwn, "SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"]);
  await checkOnlyWriter(connection, CREATE_TIMEOUT_MS);
  await checkWritable(connection, CREATE_TIMEOUT_MS);
  const [[ownerHex, tableCount] = []] = await query(`SELECT HEX(DATABASE()), COUNT(*)
    FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'herdlock_logs'`);
  const annexName = annexOf(database);
  const annex: Annex = { name: quoted(annexName), ownerHex: String(ownerHex) };

  const makeAnnex = () =>
    runAll([
      `CREATE DATABASE IF NOT EXISTS ${annex.name}`,
      // A replica that copies only some databases goes by the current one.
      `USE ${annex.name}`,
      ...TABLES,
      // These change nothing, and show that the user may also use what it has made.
      'REPLACE INTO herdlock_rings SELECT * FROM herdlock_rings WHERE FALSE',
      'UPDATE herdlock_rings SET since = 0 WHERE FALSE LIMIT 1',
    ]).finally(() => query(useOwn));
  const tryAnnex = async (): Promise<boolean> => {
    if (String(tableCount) !== '0' || annexName.length > MAX_NAME_LENGTH) return false;
    return makeAnnex().then(
      () => true,
      (error) => (faultOf(error) === 'forbidden' ? false : Promise.reject(error)),
    );
  };

  const found = await usesAnnex(connection);
  try {
    if (found) await makeAnnex();
    const isApart = found ?? (await tryAnnex());
    await runAll(isApart ? procedures(1, annex) : [...TABLES, ...procedures(1)]);
    const hasAnnex = await usesAnnex(connection);
    await runAll(procedures(VERSION, hasAnnex ? annex : undefined));
    if (!hasAnnex) {
      const message = `Herdlock's tables are in ${quoted(database)}, and not in ${annex.name}. No lease can be renewed while a dump locks them, so dump with --single-transaction.`;
      report(new LockError('invalid', message));
    }
    return VERSION;
  } catch (error) {
    if (faultOf(error) !== 'forbidden') throw error;
    const advice = found
      ? `Grant this user ALL on ${annex.name}.*.`
      : 'Have their owner run "schema", from herdlock/mysql.';
    if (found !== false)
      throw new LockError('invalid', `Cannot make Herdlock's tables: ${messageOf(error)}. ${advice}`);
    report(
      new LockError(
        'invalid',
        `Herdlock's procedures are an earlier release's, so each call takes longer. ${advice}`,
      ),
    );
    return 1;
  }
}
