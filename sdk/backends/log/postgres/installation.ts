// The routines choose their own isolation level, and overrule `synchronous_commit = off`.

import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf, oneAtATime } from '../driver.ts';
import type { Connections } from './connections.ts';
import { DEFAULT_SCHEMA, FROM_INSTALLATIONS, MAKE_TABLES, READ_ONLY, schema, VERSION } from './schema.ts';

/** One schema's set of Herdlock's tables. */
interface Tables {
  schema: string;
  /** Whether they are on this connection's search path. */
  isVisible: boolean;
  /** Whether this user owns them, and may add routines beside them. */
  isOurs: boolean;
  /** The versions of the routines beside them that this user may run. */
  versions: string[];
}

interface Catalog {
  /** Quoted for SQL. */
  user: string;
  isReadOnly: boolean;
  isReadCommitted: boolean;
  /** Whether the schema exists in which new tables would go. */
  hasSchema: boolean;
  sets: Tables[];
}

/** The routines that a client calls. */
interface Routines {
  schema: string;
  version: number;
  user: string;
}

const READ_CATALOG = `SELECT json_build_object(
  'user', quote_ident(current_user),
  'isReadOnly', current_setting('transaction_read_only') = 'on',
  'isReadCommitted', current_setting('transaction_isolation') = 'read committed',
  'hasSchema', EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1),
  'sets', ARRAY(SELECT json_build_object(
    'schema', nspname,
    'isVisible', pg_table_is_visible(pg_class.oid),
    'isOurs', pg_get_userbyid(relowner) = current_user AND has_schema_privilege(n.oid, 'CREATE'),
    'versions', ARRAY(SELECT split_part(proname, '_', 3) FROM pg_catalog.pg_proc
      WHERE pronamespace = n.oid AND proname IN ('herdlock_exchange_1', 'herdlock_exchange_${VERSION}')
        AND has_function_privilege(pg_proc.oid, 'EXECUTE'))
  ) ${FROM_INSTALLATIONS} ORDER BY nspname)
)::text`;

const PUBLISHED = 'HL001';
/** A subscriber stops at the first row of a table that it does not have. This undoes the making of such tables. */
const REFUSE_IF_PUBLISHED = `DO $$
DECLARE
  names text := (SELECT string_agg(quote_ident(pubname), ', ') FROM pg_catalog.pg_publication_tables
    WHERE tablename = 'herdlock_logs' AND schemaname = coalesce(nullif(current_setting('herdlock.schema'), ''), '${DEFAULT_SCHEMA}'));
BEGIN
  IF names IS NOT NULL THEN
    RAISE SQLSTATE '${PUBLISHED}' USING MESSAGE = names;
  END IF;
END $$`;

const MISSING_SCHEMA_ROUTINE_OR_TABLE = ['3F000', '42883', '42P01'];
const NO_PRIVILEGE = '42501';

function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function readOnlyError(): Error {
  return Object.assign(new Error(READ_ONLY), { code: '25006' });
}

/** Finds Herdlock's tables through the catalog, so that all clients of a database meet, and calls their routines. */
export class Installation {
  readonly #connections: Connections;
  /** The schema that the user named. */
  readonly #named: string | undefined;
  #routines: Routines | undefined;
  readonly #prepare = oneAtATime(() => this.#findOrInstall());

  constructor(connections: Connections, named: string | undefined) {
    this.#connections = connections;
    this.#named = named;
  }

  /**
   * Calls a procedure, and first makes whatever is missing. A read passes `instead` and makes nothing, because things
   * belong to whoever makes them. `parameters` are placeholders for `values`, and `NULL` for a result.
   */
  async call(
    procedure: string,
    parameters: string[],
    values: unknown[],
    instead?: (quotedSchema: string | undefined) => Promise<unknown>,
  ): Promise<unknown> {
    for (let isRepeat = false; ; isRepeat = true) {
      if (!this.#routines && instead) {
        const catalog = await this.#readCatalog();
        const tables = this.#tablesIn(catalog);
        this.#routines ??= this.#routinesIn(catalog);
        if (!this.#routines) return instead(tables && identifier(tables.schema));
      }
      const routines = this.#routines ?? (await this.#prepare());
      this.#routines = routines;
      try {
        return await this.#call(routines, procedure, parameters, values);
      } catch (error) {
        if (codeOf(error) === NO_PRIVILEGE) throw explainForbidden(error, routines);
        if (isRepeat || !MISSING_SCHEMA_ROUTINE_OR_TABLE.includes(codeOf(error))) throw error;
        // The tables have been dropped or moved.
        this.#routines = undefined;
      }
    }
  }

  /** Returns the quoted name of the tables' schema, or nothing if they have not been made. */
  async findSchema(): Promise<string | undefined> {
    const tables = this.#tablesIn(await this.#readCatalog());
    return tables && identifier(tables.schema);
  }

  #call({ schema, version }: Routines, procedure: string, parameters: string[], values: unknown[]) {
    const name = `${identifier(schema)}.herdlock_${procedure}_${version}`;
    if (version === VERSION) return this.#connections.query(`CALL ${name}(${parameters})`, values);
    // The first routines find their tables by the search path, which is set for this one transaction.
    const [first, ...rest] = parameters;
    const settings = `set_config('search_path', $${values.length + 1}, true) || set_config('enable_seqscan', 'off', true)`;
    const withSettings = `CASE WHEN ${settings} <> '' THEN ${first === 'NULL' ? 'NULL::int' : first} END`;
    return this.#connections.query(`CALL ${name}(${[withSettings, ...rest]})`, [
      ...values,
      identifier(schema),
    ]);
  }

  async #readCatalog(): Promise<Catalog> {
    const text = await this.#connections.query(READ_CATALOG, [this.#named ?? DEFAULT_SCHEMA]);
    const catalog: Catalog = JSON.parse(String(text));
    if (catalog.isReadOnly) throw readOnlyError();
    return catalog;
  }

  #tablesIn({ sets }: Catalog): Tables | undefined {
    const named = this.#named;
    if (named === undefined) {
      if (sets.length <= 1) return sets[0];
      const names = sets.map(({ schema }) => identifier(schema)).join(' and ');
      throw new LockError(
        'invalid',
        `Herdlock has tables in the schemas ${names}, and their locks do not exclude each other. Name one with "schema", or drop the others.`,
      );
    }
    const tables = sets.find(({ schema }) => schema === named);
    // Clients of the first release ignore ?schema=, so they and we would not meet, though we have the same URL.
    const older = sets.find(({ isVisible, versions }) => isVisible && versions.includes('1'));
    if (tables || !older) return tables;
    throw new LockError(
      'invalid',
      `"schema" is ${identifier(named)}, but earlier clients keep their locks in ${identifier(older.schema)}. Set "schema" to that, or stop them and drop its herdlock_ tables.`,
    );
  }

  /** The owner of an earlier release's tables adds the present routines. Until then, other users call the first ones. */
  #routinesIn(catalog: Catalog): Routines | undefined {
    const tables = this.#tablesIn(catalog);
    if (!tables) return undefined;
    const { schema, versions, isOurs } = tables;
    const { user, sets, isReadCommitted } = catalog;
    if (versions.includes(`${VERSION}`)) return { schema, version: VERSION, user };
    // At a stricter level the first routines begin a new transaction, whose search path could lead to other tables.
    const isSafe = isReadCommitted || sets.length === 1;
    return versions.includes('1') && !isOurs && isSafe ? { schema, version: 1, user } : undefined;
  }

  async #findOrInstall(): Promise<Routines> {
    const before = await this.#readCatalog();
    const found = this.#routinesIn(before);
    if (found) return found;
    const tables = this.#tablesIn(before);
    const place = tables?.schema ?? this.#named ?? DEFAULT_SCHEMA;
    const statements = [
      // The script must see what the client before it has made.
      'SET TRANSACTION ISOLATION LEVEL READ COMMITTED',
      `SET LOCAL herdlock.schema = $$${this.#named ?? ''}$$`,
      schema,
      tables ? '' : REFUSE_IF_PUBLISHED,
    ];
    await this.#connections.query(statements.join(';')).catch((error) => {
      throw explainRefusal(error, place, before.user, Boolean(tables) || before.hasSchema);
    });
    const made = this.#routinesIn(await this.#readCatalog());
    if (made) return made;
    const error = new Error('permission denied for the routines');
    throw explainForbidden(error, { schema: place, version: VERSION, user: before.user });
  }
}

function explainRefusal(error: unknown, place: string, user: string, schemaExists: boolean): unknown {
  if (codeOf(error) === PUBLISHED) {
    const sql = `DO $do$ DECLARE place text := $$${place}$$; BEGIN ${MAKE_TABLES.replace(/\s+/g, ' ')} END $do$;`;
    return new LockError(
      'invalid',
      `The publication ${messageOf(error)} would include Herdlock's tables, and a subscriber that lacks them would stop. Run this on each subscriber, and then here as ${user}: ${sql}`,
    );
  }
  if (codeOf(error) !== NO_PRIVILEGE) return error;
  const sql = schemaExists
    ? `GRANT USAGE, CREATE ON SCHEMA ${identifier(place)} TO ${user};`
    : `CREATE SCHEMA ${identifier(place)} AUTHORIZATION ${user};`;
  return new LockError(
    'invalid',
    `Cannot make Herdlock's tables and routines: ${messageOf(error)}. Have an administrator run "schema", from herdlock/postgres, or this: ${sql}`,
  );
}

function explainForbidden(error: unknown, { schema, version, user }: Routines): Error {
  const place = identifier(schema);
  const routines = ['page', 'ring', 'compact', 'sweep', 'exchange', ...(version > 1 ? ['shorten'] : [])].map(
    (name) => `${place}.herdlock_${name}_${version}`,
  );
  const sql = [
    `USAGE ON SCHEMA ${place}`,
    `SELECT, INSERT, UPDATE, DELETE ON ${place}.herdlock_logs, ${place}.herdlock_lines`,
    `EXECUTE ON ROUTINE ${routines.join(', ')}`,
  ].map((grant) => `GRANT ${grant} TO ${user};`);
  const message = `${messageOf(error)}. To let this user share the locks, have an administrator run this: ${sql.join(' ')}`;
  return Object.assign(new Error(message), { code: NO_PRIVILEGE });
}
