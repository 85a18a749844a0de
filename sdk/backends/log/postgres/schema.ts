import { MAX_NOTIFY_BYTES } from '../store.ts';

/** A notification holds under 8,000 bytes, so a wake-up is sent as several, each of whole entries. */
const NOTIFY_PART_BYTES = 4000;
const LONGEST_NOTIFIED_ENTRY = 3900;
export const SWEEP_BATCH = 500;
export const DEFAULT_SCHEMA = 'herdlock';
export const READ_ONLY = 'The server takes no writes.';
/** The routines' names end in this. A release that changes one raises it, and leaves the others to older clients. */
export const VERSION = 2;

/** An update that waited for a row fails at the stricter levels, and nothing here needs them. */
const READ_COMMITTED = `IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;`;

/** A plan that scans a table while it is small would be kept as the table grows. Every search needs this setting. */
const NO_SCANS = 'enable_seqscan = off';

/** The schemas that have Herdlock's tables, to follow `SELECT`. Any user may read this, whatever its search path. */
export const FROM_INSTALLATIONS = `FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relname = 'herdlock_logs' AND relkind = 'r' AND relpersistence <> 't'`;

/**
 * Makes the tables in the schema that the variable `place` names. Whoever reads them can release any lease, so the
 * grants that default privileges add are taken back. It is also shown on one line, and so has no comments.
 */
export const MAKE_TABLES = `DECLARE
      is_new boolean := NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = place);
      statement text;
    BEGIN
      IF is_new THEN
        EXECUTE format('CREATE SCHEMA %I', place);
      END IF;
      EXECUTE format('CREATE TABLE %1$I.herdlock_logs (
          log text COLLATE "C" PRIMARY KEY,
          last_at bigint NOT NULL,
          previous_at bigint NOT NULL,
          keep_until timestamptz NOT NULL,
          snapshot_at bigint NOT NULL DEFAULT 0,
          snapshot text
        );
        CREATE INDEX herdlock_logs_keep_until ON %1$I.herdlock_logs (keep_until);
        CREATE TABLE IF NOT EXISTS %1$I.herdlock_lines (
          log text COLLATE "C",
          at bigint,
          line text NOT NULL,
          PRIMARY KEY (log, at)
        )', place);
      FOR statement IN
        SELECT format('REVOKE ALL ON %s FROM %s', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
          SELECT format('%I.%I', place, relname), relacl FROM pg_catalog.pg_class
            WHERE relnamespace = quote_ident(place)::regnamespace AND relname IN ('herdlock_logs', 'herdlock_lines')
          UNION ALL
          SELECT format('SCHEMA %I', place), nspacl FROM pg_catalog.pg_namespace WHERE nspname = place AND is_new
        ) AS made (object, acl), aclexplode(acl) WHERE grantee <> grantor
      LOOP
        EXECUTE statement;
      END LOOP;
    END;`;

/** Reads all of the log `$1` without the routines. Where there are no tables, every log is empty. */
export function wholePage(quotedSchema: string | undefined): string {
  const head = `format('[%s,true,[]]', (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)`;
  if (!quotedSchema) return `SELECT ${head}`;
  return `SELECT concat_ws(chr(10), ${head}, (
    SELECT concat_ws(chr(10), snapshot, (
      SELECT string_agg(line, chr(10) ORDER BY at) FROM ${quotedSchema}.herdlock_lines WHERE log = $1 AND at > snapshot_at
    )) FROM ${quotedSchema}.herdlock_logs WHERE log = $1))`;
}

/** `@schema` stands for the quoted name of the schema. */
const ROUTINES = `
-- A stable function sees one state of the tables throughout.
CREATE OR REPLACE FUNCTION @schema.herdlock_page_${VERSION}(the_log text, since bigint, now_us bigint, dead text, kept_ms bigint)
RETURNS text LANGUAGE plpgsql STABLE SET ${NO_SCANS} AS $body$
DECLARE
  has_since boolean;
  lines text;
  the_snapshot text;
BEGIN
  IF since > 0 THEN
    SELECT bool_or(at = since), string_agg(line, chr(10) ORDER BY at) FILTER (WHERE at > since) INTO has_since, lines
      FROM @schema.herdlock_lines WHERE log = the_log AND at >= since;
    IF has_since THEN
      RETURN concat_ws(chr(10), format('[%s,false,%s,%s]', now_us, dead, kept_ms), lines);
    END IF;
  END IF;
  SELECT snapshot, snapshot_at INTO the_snapshot, since FROM @schema.herdlock_logs WHERE log = the_log;
  RETURN concat_ws(chr(10), format('[%s,true,%s,%s]', now_us, dead, kept_ms), the_snapshot,
    (SELECT string_agg(line, chr(10) ORDER BY at) FROM @schema.herdlock_lines WHERE log = the_log AND at > since));
END $body$;

CREATE OR REPLACE FUNCTION @schema.herdlock_ring_${VERSION}(the_log text, bell text, since bigint)
RETURNS void LANGUAGE plpgsql SET ${NO_SCANS} AS $body$
DECLARE
  next_line text;
  parts text[] := '{}';
  part text := '';
  bytes int := 0;
BEGIN
  FOR next_line IN SELECT line FROM @schema.herdlock_lines WHERE log = the_log AND at > since ORDER BY at LOOP
    bytes := bytes + octet_length(next_line);
    IF bytes > ${MAX_NOTIFY_BYTES} OR octet_length(next_line) > ${LONGEST_NOTIFIED_ENTRY} THEN
      PERFORM pg_notify(bell, the_log);
      RETURN;
    END IF;
    IF octet_length(part) > ${NOTIFY_PART_BYTES} THEN
      parts := parts || part;
      part := '';
    END IF;
    part := part || chr(10) || next_line;
  END LOOP;
  PERFORM pg_notify(bell, the_log || each_part) FROM unnest(parts || part) AS each_part;
END $body$;

CREATE OR REPLACE PROCEDURE @schema.herdlock_compact_${VERSION}(the_log text, the_at bigint, the_snapshot text, drop_before bigint)
LANGUAGE plpgsql AS $body$
BEGIN
  ${READ_COMMITTED}
  SET LOCAL ${NO_SCANS};
  UPDATE @schema.herdlock_logs SET snapshot = the_snapshot, snapshot_at = the_at
    WHERE log = the_log AND snapshot_at < the_at
      AND EXISTS (SELECT FROM @schema.herdlock_lines WHERE log = the_log AND at = the_at);
  IF FOUND THEN
    DELETE FROM @schema.herdlock_lines WHERE log = the_log AND at < drop_before;
  END IF;
END $body$;

CREATE OR REPLACE PROCEDURE @schema.herdlock_shorten_${VERSION}(the_log text, the_at bigint, until_ms bigint)
LANGUAGE plpgsql AS $body$
BEGIN
  ${READ_COMMITTED}
  SET LOCAL ${NO_SCANS};
  UPDATE @schema.herdlock_logs SET keep_until = least(keep_until, to_timestamp(until_ms / 1e3))
    WHERE log = the_log AND last_at = the_at;
END $body$;

CREATE OR REPLACE PROCEDURE @schema.herdlock_sweep_${VERSION}(INOUT swept int) LANGUAGE plpgsql AS $body$
DECLARE
  idle text[];
BEGIN
  ${READ_COMMITTED}
  SET LOCAL ${NO_SCANS};
  idle := ARRAY(SELECT log FROM @schema.herdlock_logs WHERE keep_until < now() LIMIT ${SWEEP_BATCH} FOR UPDATE SKIP LOCKED);
  DELETE FROM @schema.herdlock_lines WHERE log = ANY (idle);
  DELETE FROM @schema.herdlock_logs WHERE log = ANY (idle);
  swept := cardinality(idle);
END $body$;

CREATE OR REPLACE PROCEDURE @schema.herdlock_exchange_${VERSION}(
  the_log text, since bigint, entry text, ask text[], bells text[], bells_since bigint[], keep_ms bigint, INOUT page text
) LANGUAGE plpgsql AS $body$
DECLARE
  now_us bigint := extract(epoch FROM clock_timestamp()) * 1000000;
  new_at bigint;
  old_at bigint;
  clock_us bigint;
  kept_ms bigint := 0;
  stamp text := '';
  dead text := '[]';
BEGIN
  ${READ_COMMITTED}
  IF entry IS NOT NULL THEN
    -- A grant must be on disk before anyone hears of it.
    IF current_setting('synchronous_commit') = 'off' THEN
      SET LOCAL synchronous_commit = on;
    END IF;
    -- The row's lock puts the writers in order. A time in whole minutes seldom changes, which spares its index.
    INSERT INTO @schema.herdlock_logs AS old (log, last_at, previous_at, keep_until)
      VALUES (the_log, now_us, 0, date_trunc('minute', clock_timestamp() + (keep_ms + 60000) * interval '1 ms'))
      ON CONFLICT (log) DO UPDATE SET
        previous_at = old.last_at,
        last_at = greatest(old.last_at + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint),
        keep_until = greatest(old.keep_until, excluded.keep_until)
      RETURNING last_at, previous_at, extract(epoch FROM keep_until) * 1000 INTO new_at, old_at, kept_ms;
    clock_us := extract(epoch FROM clock_timestamp()) * 1000000;
    -- The clock was put back. Time in the log goes on from the last line, whose stamp says when it was written.
    IF old_at > clock_us THEN
      SET LOCAL ${NO_SCANS};
      new_at := old_at + greatest(1, clock_us - (
        SELECT substring(right(line, 24) FROM '[}],([0-9]+)[]]$')::bigint
          FROM @schema.herdlock_lines WHERE log = the_log AND at = old_at));
      UPDATE @schema.herdlock_logs
        SET last_at = new_at, keep_until = greatest(keep_until, to_timestamp(new_at / 1e6 + keep_ms / 1e3))
        WHERE log = the_log;
      IF new_at - clock_us > 1000000 THEN
        stamp := ',' || clock_us;
      END IF;
    END IF;
  ELSIF current_setting('transaction_read_only') = 'on' THEN
    -- A replica may be behind, so a read fails there as a write does.
    RAISE read_only_sql_transaction USING MESSAGE = '${READ_ONLY}';
  END IF;
  IF cardinality(ask) > 0 THEN
    -- An open bell holds the advisory lock of its name.
    SELECT coalesce(array_to_json(array_agg(bell))::text, '[]') INTO dead
      FROM unnest(ask) AS bell WHERE pg_try_advisory_xact_lock_shared(hashtextextended(bell, 0));
  END IF;
  IF entry IS NOT NULL THEN
    INSERT INTO @schema.herdlock_lines
      VALUES (the_log, new_at, format('[%s,%s,%s,%s%s]', new_at, old_at, dead, entry, stamp));
  END IF;
  FOR i IN 1 .. cardinality(bells) LOOP
    PERFORM @schema.herdlock_ring_${VERSION}(the_log, bells[i], bells_since[i]);
  END LOOP;
  page := @schema.herdlock_page_${VERSION}(the_log, since, now_us, dead, kept_ms);
  -- This fails on a connection that was left inside a transaction, where a grant could still be rolled back.
  COMMIT;
END $body$;
`;

/**
 * Makes the tables and routines as `postgres()` does on first use, for those who run their own migrations. They go in
 * the schema that the setting `herdlock.schema` names, or else where the tables are, or else in `herdlock`.
 * It may be run again.
 */
export const schema: string = `DO $herdlock$
DECLARE
  place text := nullif(current_setting('herdlock.schema', true), '');
  places text[];
BEGIN
  -- Of those who come at the same time, the first makes everything and the others find it.
  PERFORM pg_advisory_xact_lock(hashtextextended('herdlock-schema', 0));
  places := ARRAY(SELECT nspname ${FROM_INSTALLATIONS});
  IF place IS NULL AND cardinality(places) > 1 THEN
    RAISE duplicate_table USING MESSAGE = format('Herdlock has tables in the schemas %s. Set herdlock.schema to one.', places);
  END IF;
  place := coalesce(place, places[1], '${DEFAULT_SCHEMA}');
  -- This would end the quotes around a routine's body.
  IF strpos(place, '$body$') > 0 THEN
    RAISE invalid_name USING MESSAGE = format('Herdlock cannot use the schema %I.', place);
  END IF;
  IF place <> ALL (places) THEN
    ${MAKE_TABLES}
  ELSIF EXISTS (
    SELECT FROM pg_catalog.pg_proc
      WHERE pronamespace = quote_ident(place)::regnamespace AND proname = 'herdlock_exchange_${VERSION}'
  ) THEN
    RETURN;
  END IF;
  EXECUTE replace($routines$${ROUTINES}$routines$, '@schema', quote_ident(place));
END $herdlock$;
`;
