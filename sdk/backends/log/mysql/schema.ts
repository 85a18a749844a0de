import { NAME, TABLES, TEXT } from './tables.ts';

/**
 * A release that changes a procedure gives them all the next number, since MySQL cannot replace one while it is in use.
 * The earlier numbers are made too. A client that missed its own would make them, and perhaps over other tables.
 */
export const VERSION = 2;
export const SWEEP_BATCH = 200;
/** A wake-up connection looks for wake-ups this often unprompted, in case the sender's user may not interrupt it. */
const WAKE_UP_WAIT_SECONDS = 1;

export const NOW_US = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
/** The server itself lets an administrator write regardless. Newer MariaDB gives the setting as a word. */
export const IS_READ_ONLY = "(CONCAT(@@global.read_only) NOT IN ('0', 'OFF') OR @@global.innodb_read_only)";

/** MySQL and MariaDB each skip the other's comment. A MySQL that lacks the clause skips both. */
const IF_NOT_EXISTS = '/*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */';

/** A database that has only the tables, apart from the one that has the procedures. */
export interface Annex {
  /** Its name, quoted. */
  name: string;
  /** The name of the procedures' database, in hexadecimal. */
  ownerHex: string;
}

/**
 * InnoDB shows a commit to others a moment before it is on disk, and a waiter must not act on a grant that a crash
 * could undo. So a writer holds a lock, named after its entry, until its commit returns, and readers stop short of it.
 */
const lockOf = (log: string, at: string) => `CONCAT(${log}, ${at})`;

/** A time in whole minutes seldom changes, which spares its index. */
const keptFrom = (at: string) => `((${at} + keep_ms * 1000) DIV 60000000 + 1) * 60000000`;

/** Without these words, the session's `completion_type` could begin another transaction or end the connection. */
const FINALLY = 'AND NO CHAIN NO RELEASE';

/** Under `sql_safe_updates`, a `DELETE` with no limit is refused whenever the server would rather scan a small table. */
const ALL = 'LIMIT 1000000000';

/** MySQL has no notifications. A listener that is interrupted looks for its wake-ups. */
const INTERRUPT_LISTENERS = `SET i = 0;
  WHILE i < JSON_LENGTH(ring) DO
    SET listener = IS_USED_LOCK(CONCAT(JSON_UNQUOTE(JSON_EXTRACT(ring, CONCAT('$[', i, '].bell'))), '.listener'));
    IF listener IS NOT NULL THEN
      KILL QUERY listener;
    END IF;
    SET i = i + 1;
  END WHILE;`;

/** The stricter isolation levels lock gaps, and so make the writers of different keys deadlock. */
function transaction(declarations: string, statements: string): string {
  return `-- This fails in a transaction that is already open, and no handler is there yet to roll that back.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
BEGIN
  ${declarations}
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK ${FINALLY}; RESIGNAL; END;
  START TRANSACTION;
  ${statements}
END;`;
}

/** Returns the statements that make the procedures. They have no empty string, which one `sql_mode` reads as NULL. */
export function procedures(version: number, annex?: Annex): string[] {
  const [logs, entries, notifications] = ['logs', 'lines', 'rings'].map(
    (table) => `${annex ? `${annex.name}.` : ''}herdlock_${table}`,
  );
  const procedure = (name: string, parameters: string, body: string) =>
    `CREATE PROCEDURE ${IF_NOT_EXISTS} herdlock_${name}_${version}(${parameters})
SQL SECURITY INVOKER${annex ? " COMMENT 'Its tables are in a database of their own.'" : ''}
BEGIN
${body}
END`;
  const lastDurableAfter = (since: string) => `COALESCE((SELECT at FROM ${entries}
      WHERE log = the_log AND at > ${since} AND IS_FREE_LOCK(${lockOf('log', 'at')}) ORDER BY at DESC LIMIT 1), 0)`;
  const refuseReadOnly = `IF ${IS_READ_ONLY} THEN
    SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, MESSAGE_TEXT = 'The server has read_only set.';
  END IF;`;
  // A copy of the database, such as one for staging, must not share the locks and the results of the original.
  const refuseCopy = annex
    ? `IF HEX(DATABASE()) <> '${annex.ownerHex}' THEN
    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'The herdlock_ procedures are copies from another database, and lead to its locks. Drop them.';
  END IF;`
    : '';
  // The first version cannot shorten a log's life, and so does not say how long that is.
  const canShorten = version > 1;
  const shorten = procedure(
    'shorten',
    `the_log ${NAME}, the_at BIGINT, until_ms BIGINT`,
    transaction(
      '',
      `${refuseReadOnly}
  UPDATE ${logs} SET keep_until = LEAST(keep_until, until_ms * 1000) WHERE log = the_log AND last_at = the_at;
  COMMIT ${FINALLY};`,
    ),
  );

  return [
    ...(canShorten ? [shorten] : []),

    procedure(
      'compact',
      `the_log ${NAME}, the_at BIGINT, the_snapshot ${TEXT}, drop_before BIGINT`,
      transaction(
        '',
        `${refuseReadOnly}
  UPDATE ${logs} SET snapshot = the_snapshot, snapshot_at = the_at
    WHERE log = the_log AND snapshot_at < the_at
      AND EXISTS (SELECT 1 FROM ${entries} WHERE log = the_log AND at = the_at);
  IF ROW_COUNT() > 0 THEN
    DELETE FROM ${entries} WHERE log = the_log AND at < drop_before ${ALL};
  END IF;
  COMMIT ${FINALLY};`,
      ),
    ),

    procedure(
      'sweep',
      '',
      transaction(
        `DECLARE now_us BIGINT DEFAULT ${NOW_US};
  DECLARE idle ${NAME};
  DECLARE swept INT DEFAULT 0;
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET idle = NULL;`,
        `${refuseReadOnly}
  REPEAT
    SELECT log INTO idle FROM ${logs} WHERE keep_until < now_us LIMIT 1 FOR UPDATE SKIP LOCKED;
    DELETE FROM ${entries} WHERE log = idle ${ALL};
    DELETE FROM ${logs} WHERE log = idle ${ALL};
    SET swept = swept + (idle IS NOT NULL);
  UNTIL idle IS NULL OR swept = ${SWEEP_BATCH} END REPEAT;
  DELETE FROM ${notifications} WHERE rung_at < now_us - 60000000 ${ALL};
  COMMIT ${FINALLY};
  SELECT swept;`,
      ),
    ),

    procedure(
      'wait',
      `the_bell ${NAME}, heard_at BIGINT, heard_log ${NAME}`,
      `  DECLARE the_log ${NAME};
  DECLARE the_rung_at, the_since, last_shown BIGINT;
  DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
  ${refuseReadOnly}
  IF heard_at > 0 THEN
    DELETE FROM ${notifications} WHERE bell = the_bell AND rung_at = heard_at AND log = heard_log ${ALL};
  END IF;
  SELECT log, rung_at, since INTO the_log, the_rung_at, the_since
    FROM ${notifications} WHERE bell = the_bell AND IS_FREE_LOCK(${lockOf('log', 'rung_at')}) ORDER BY rung_at LIMIT 1;
  IF the_log IS NOT NULL THEN
    SELECT ${lastDurableAfter('the_since')} INTO last_shown;
    SELECT the_log, the_rung_at;
    SELECT line FROM ${entries} WHERE log = the_log AND at > the_since AND at <= last_shown ORDER BY at;
  -- The bell's other connection holds this lock, so the wait ends only when it is interrupted or runs out.
  ELSEIF GET_LOCK(the_bell, ${WAKE_UP_WAIT_SECONDS}) THEN
    DO RELEASE_LOCK(the_bell);
    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'The bell has lost its other connection.';
  END IF;`,
    ),

    // This is last because a client that finds it takes the rest for made.
    procedure(
      'exchange',
      `the_log ${NAME}, since BIGINT, entry ${TEXT}, ask ${TEXT}, ring ${TEXT}, keep_ms BIGINT`,
      transaction(
        `DECLARE now_us BIGINT DEFAULT ${NOW_US};
  DECLARE until_us BIGINT DEFAULT ${keptFrom('now_us')};
  DECLARE new_at, old_at, last_shown, listener, stamp BIGINT;
  DECLARE dead, the_snapshot ${TEXT};
  DECLARE kept_ms BIGINT DEFAULT 0;
  DECLARE is_whole, i INT;
  -- The listener has gone, or belongs to another user.
  DECLARE CONTINUE HANDLER FOR 1094, 1095 BEGIN END;`,
        `${refuseReadOnly}
  ${refuseCopy}
  -- A listener needs a round trip to look, so it is sent now. One that is back before the commit is interrupted again.
  ${INTERRUPT_LISTENERS}
  IF entry IS NOT NULL THEN
    -- The row's lock puts the writers in order.
    INSERT INTO ${logs} (log, last_at, previous_at, keep_until) VALUES (the_log, now_us, 0, until_us)
      ON DUPLICATE KEY UPDATE
        previous_at = last_at,
        last_at = GREATEST(last_at + 1, now_us),
        keep_until = GREATEST(keep_until, until_us);
    SELECT last_at, previous_at, keep_until DIV 1000 INTO new_at, old_at, kept_ms FROM ${logs} WHERE log = the_log;
    IF old_at > now_us THEN
      -- Most likely this call has waited for the row. If not, the clock was put back, and the log keeps its lead.
      SET now_us = ${NOW_US};
      IF old_at > now_us THEN
        SELECT MAX(CAST(JSON_EXTRACT(line, '$[4]') AS SIGNED)) INTO stamp FROM ${entries} WHERE log = the_log AND at = old_at;
        SET new_at = old_at + GREATEST(1, COALESCE(now_us - stamp, 1));
        SET stamp = IF(new_at > now_us + 1000000, now_us, NULL);
        UPDATE ${logs} SET last_at = new_at, keep_until = GREATEST(keep_until, ${keptFrom('new_at')}) WHERE log = the_log;
      END IF;
    END IF;
  END IF;
  -- An open bell holds the lock of its name.
  SET i = 0;
  WHILE i < JSON_LENGTH(ask) DO
    IF IS_FREE_LOCK(JSON_UNQUOTE(JSON_EXTRACT(ask, CONCAT('$[', i, ']')))) THEN
      SET dead = CONCAT_WS(',', dead, JSON_EXTRACT(ask, CONCAT('$[', i, ']')));
    END IF;
    SET i = i + 1;
  END WHILE;
  SET dead = COALESCE(CONCAT('[', dead, ']'), '[]');
  SELECT COUNT(*) = 0 INTO is_whole FROM ${entries} WHERE log = the_log AND at = since;
  IF entry IS NOT NULL THEN
    INSERT INTO ${entries} VALUES (the_log, new_at, CONCAT('[', CONCAT_WS(',', new_at, old_at, dead, entry, stamp), ']'));
  END IF;
  SET i = 0;
  WHILE i < JSON_LENGTH(ring) DO
    INSERT IGNORE INTO ${notifications} VALUES (
      JSON_UNQUOTE(JSON_EXTRACT(ring, CONCAT('$[', i, '].bell'))), COALESCE(new_at, now_us), the_log,
      CAST(JSON_EXTRACT(ring, CONCAT('$[', i, '].since')) AS SIGNED)
    );
    SET i = i + 1;
  END WHILE;
  IF is_whole THEN
    SELECT MAX(snapshot), COALESCE(MAX(snapshot_at), 0) INTO the_snapshot, since FROM ${logs} WHERE log = the_log;
  END IF;
  SET last_shown = new_at;
  IF entry IS NULL THEN
    SELECT ${lastDurableAfter('since')} INTO last_shown;
  END IF;
  SELECT CONCAT('[', now_us, ',', IF(is_whole, 'true', 'false'), ',', dead${canShorten ? ", ',', kept_ms" : ''}, ']'), the_snapshot;
  SELECT line FROM ${entries} WHERE log = the_log AND at > since AND at <= last_shown ORDER BY at;
  IF entry IS NOT NULL THEN
    DO GET_LOCK(${lockOf('the_log', 'new_at')}, 0);
  END IF;
  COMMIT ${FINALLY};
  IF entry IS NOT NULL THEN
    DO RELEASE_LOCK(${lockOf('the_log', 'new_at')});
  END IF;
  ${INTERRUPT_LISTENERS}`,
      ),
    ),
  ];
}

/** The statements that put Herdlock's tables and procedures in the current database, for those who run their own migrations. */
export const schema: readonly string[] = [...TABLES, ...procedures(1), ...procedures(VERSION)];
