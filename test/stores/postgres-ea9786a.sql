-- What release ea9786a installed in Postgres. Databases that have it must go on working, so it never changes.
CREATE TABLE IF NOT EXISTS herdlock_logs (
  log text COLLATE "C" PRIMARY KEY,
  last_at bigint NOT NULL,
  previous_at bigint NOT NULL,
  keep_until timestamptz NOT NULL,
  snapshot_at bigint NOT NULL DEFAULT 0,
  snapshot text
);
CREATE INDEX IF NOT EXISTS herdlock_logs_keep_until ON herdlock_logs (keep_until);

CREATE TABLE IF NOT EXISTS herdlock_lines (
  log text COLLATE "C",
  at bigint,
  line text NOT NULL,
  PRIMARY KEY (log, at)
);

-- A stable function sees one state of the tables throughout.
CREATE OR REPLACE FUNCTION herdlock_page_1(the_log text, since bigint, now_us bigint, dead text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  is_whole boolean := NOT EXISTS (SELECT FROM herdlock_lines WHERE log = the_log AND at = since);
  the_snapshot text;
BEGIN
  IF is_whole THEN
    SELECT snapshot, snapshot_at INTO the_snapshot, since FROM herdlock_logs WHERE log = the_log;
  END IF;
  RETURN concat_ws(chr(10), format('[%s,%s,%s]', now_us, is_whole::text, dead), the_snapshot,
    (SELECT string_agg(line, chr(10) ORDER BY at) FROM herdlock_lines WHERE log = the_log AND at > since));
END $$;

CREATE OR REPLACE FUNCTION herdlock_ring_1(the_log text, bell text, since bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  next_line text;
  parts text[] := '{}';
  part text := '';
  bytes int := 0;
BEGIN
  FOR next_line IN SELECT line FROM herdlock_lines WHERE log = the_log AND at > since ORDER BY at LOOP
    bytes := bytes + octet_length(next_line);
    IF bytes > 65536 OR octet_length(next_line) > 3900 THEN
      PERFORM pg_notify(bell, the_log);
      RETURN;
    END IF;
    IF octet_length(part) > 4000 THEN
      parts := parts || part;
      part := '';
    END IF;
    part := part || chr(10) || next_line;
  END LOOP;
  PERFORM pg_notify(bell, the_log || each_part) FROM unnest(parts || part) AS each_part;
END $$;

CREATE OR REPLACE PROCEDURE herdlock_compact_1(the_log text, the_at bigint, the_snapshot text, drop_before bigint)
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  UPDATE herdlock_logs SET snapshot = the_snapshot, snapshot_at = the_at
    WHERE log = the_log AND snapshot_at < the_at
      AND EXISTS (SELECT FROM herdlock_lines WHERE log = the_log AND at = the_at);
  IF FOUND THEN
    DELETE FROM herdlock_lines WHERE log = the_log AND at < drop_before;
  END IF;
END $$;

CREATE OR REPLACE PROCEDURE herdlock_sweep_1(INOUT swept int) LANGUAGE plpgsql AS $$
DECLARE
  idle text[];
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  idle := ARRAY(SELECT log FROM herdlock_logs WHERE keep_until < now() LIMIT 500 FOR UPDATE SKIP LOCKED);
  DELETE FROM herdlock_lines WHERE log = ANY (idle);
  DELETE FROM herdlock_logs WHERE log = ANY (idle);
  swept := cardinality(idle);
END $$;

CREATE OR REPLACE PROCEDURE herdlock_exchange_1(
  the_log text, since bigint, entry text, ask text[], bells text[], bells_since bigint[], keep_ms bigint, INOUT page text
) LANGUAGE plpgsql AS $$
DECLARE
  now_us bigint := extract(epoch FROM clock_timestamp()) * 1000000;
  new_at bigint;
  old_at bigint;
  dead text := '[]';
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  IF entry IS NOT NULL THEN
    -- A grant must be on disk before anyone hears of it.
    IF current_setting('synchronous_commit') = 'off' THEN
      SET LOCAL synchronous_commit = on;
    END IF;
    -- The row's lock puts the writers in order. A time in whole minutes seldom changes, which spares its index.
    INSERT INTO herdlock_logs AS old (log, last_at, previous_at, keep_until)
      VALUES (the_log, now_us, 0, date_trunc('minute', clock_timestamp() + (keep_ms + 60000) * interval '1 ms'))
      ON CONFLICT (log) DO UPDATE SET
        previous_at = old.last_at,
        last_at = greatest(old.last_at + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint),
        keep_until = greatest(old.keep_until, excluded.keep_until)
      RETURNING last_at, previous_at INTO new_at, old_at;
  END IF;
  IF cardinality(ask) > 0 THEN
    -- An open bell holds the advisory lock of its name.
    SELECT coalesce(array_to_json(array_agg(bell))::text, '[]') INTO dead
      FROM unnest(ask) AS bell WHERE pg_try_advisory_xact_lock_shared(hashtextextended(bell, 0));
  END IF;
  IF entry IS NOT NULL THEN
    INSERT INTO herdlock_lines VALUES (the_log, new_at, format('[%s,%s,%s,%s]', new_at, old_at, dead, entry));
  END IF;
  FOR i IN 1 .. cardinality(bells) LOOP
    PERFORM herdlock_ring_1(the_log, bells[i], bells_since[i]);
  END LOOP;
  page := herdlock_page_1(the_log, since, now_us, dead);
  -- This fails on a connection that was left inside a transaction, where a grant could still be rolled back.
  COMMIT;
END $$;
