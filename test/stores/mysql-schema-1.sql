-- The first release's tables and procedures, as its users have them. Never change this file.

CREATE TABLE IF NOT EXISTS herdlock_logs (
  log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin PRIMARY KEY,
  last_at BIGINT NOT NULL,
  previous_at BIGINT NOT NULL,
  keep_until BIGINT NOT NULL,
  snapshot_at BIGINT NOT NULL DEFAULT 0,
  snapshot LONGTEXT CHARACTER SET ascii,
  INDEX (keep_until)
) ENGINE = InnoDB
$$
CREATE TABLE IF NOT EXISTS herdlock_lines (
  log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
  at BIGINT NOT NULL,
  line LONGTEXT CHARACTER SET ascii NOT NULL,
  PRIMARY KEY (log, at)
) ENGINE = InnoDB
$$
CREATE TABLE IF NOT EXISTS herdlock_rings (
  bell VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
  rung_at BIGINT NOT NULL,
  log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin NOT NULL,
  since BIGINT NOT NULL,
  PRIMARY KEY (bell, rung_at, log)
) ENGINE = InnoDB
$$
CREATE PROCEDURE herdlock_compact_1(the_log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin, the_at BIGINT, the_snapshot LONGTEXT CHARACTER SET ascii, drop_before BIGINT)
SQL SECURITY INVOKER
BEGIN
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  START TRANSACTION;
  UPDATE herdlock_logs SET snapshot = the_snapshot, snapshot_at = the_at
    WHERE log = the_log AND snapshot_at < the_at
      AND EXISTS (SELECT 1 FROM herdlock_lines WHERE log = the_log AND at = the_at);
  IF ROW_COUNT() > 0 THEN
    DELETE FROM herdlock_lines WHERE log = the_log AND at < drop_before;
  END IF;
  COMMIT;
END
$$
CREATE PROCEDURE herdlock_sweep_1()
SQL SECURITY INVOKER
BEGIN
  DECLARE now_us BIGINT DEFAULT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
  DECLARE idle VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin;
  DECLARE swept INT DEFAULT 0;
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET idle = NULL;
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  START TRANSACTION;
  REPEAT
    SELECT log INTO idle FROM herdlock_logs WHERE keep_until < now_us LIMIT 1 FOR UPDATE SKIP LOCKED;
    DELETE FROM herdlock_lines WHERE log = idle;
    DELETE FROM herdlock_logs WHERE log = idle;
    SET swept = swept + (idle IS NOT NULL);
  UNTIL idle IS NULL OR swept = 200 END REPEAT;
  DELETE FROM herdlock_rings WHERE rung_at < now_us - 60000000;
  COMMIT;
  SELECT swept;
END
$$
CREATE PROCEDURE herdlock_wait_1(the_bell VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin, heard_at BIGINT, heard_log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin)
SQL SECURITY INVOKER
BEGIN
  DECLARE the_log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin;
  DECLARE the_rung_at, the_since, last_shown BIGINT;
  DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
  IF heard_at > 0 THEN
    DELETE FROM herdlock_rings WHERE bell = the_bell AND rung_at = heard_at AND log = heard_log;
  END IF;
  SELECT log, rung_at, since INTO the_log, the_rung_at, the_since
    FROM herdlock_rings WHERE bell = the_bell AND IS_FREE_LOCK(CONCAT(log, rung_at)) ORDER BY rung_at LIMIT 1;
  IF the_log IS NOT NULL THEN
    SELECT COALESCE((SELECT at FROM herdlock_lines
      WHERE log = the_log AND at > the_since AND IS_FREE_LOCK(CONCAT(log, at)) ORDER BY at DESC LIMIT 1), 0) INTO last_shown;
    SELECT the_log, the_rung_at;
    SELECT line FROM herdlock_lines WHERE log = the_log AND at > the_since AND at <= last_shown ORDER BY at;
  -- The bell's other connection holds this lock, so the wait ends only when it is interrupted or runs out.
  ELSEIF GET_LOCK(the_bell, 1) THEN
    DO RELEASE_LOCK(the_bell);
    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'The bell has lost its other connection.';
  END IF;
END
$$
CREATE PROCEDURE herdlock_exchange_1(
  the_log VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin, since BIGINT, entry LONGTEXT CHARACTER SET ascii, ask LONGTEXT CHARACTER SET ascii, ring LONGTEXT CHARACTER SET ascii, keep_ms BIGINT
)
SQL SECURITY INVOKER
BEGIN
  DECLARE now_us BIGINT DEFAULT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
  -- A time in whole minutes seldom changes, which spares its index.
  DECLARE until_us BIGINT DEFAULT ((now_us + keep_ms * 1000) DIV 60000000 + 1) * 60000000;
  DECLARE new_at, old_at, last_shown, listener BIGINT;
  DECLARE dead, the_snapshot LONGTEXT CHARACTER SET ascii;
  DECLARE is_whole, i INT;
  -- The listener has gone, or belongs to another user.
  DECLARE CONTINUE HANDLER FOR 1094, 1095 BEGIN END;
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  START TRANSACTION;
  -- A listener needs a round trip to look, so it is sent now. One that is back before the commit is interrupted again.
  SET i = 0;
  WHILE i < JSON_LENGTH(ring) DO
    SET listener = IS_USED_LOCK(CONCAT(JSON_UNQUOTE(JSON_EXTRACT(ring, CONCAT('$[', i, '].bell'))), '.listener'));
    IF listener IS NOT NULL THEN
      KILL QUERY listener;
    END IF;
    SET i = i + 1;
  END WHILE;
  IF entry IS NOT NULL THEN
    -- The row's lock puts the writers in order.
    INSERT INTO herdlock_logs (log, last_at, previous_at, keep_until) VALUES (the_log, now_us, 0, until_us)
      ON DUPLICATE KEY UPDATE
        previous_at = last_at,
        last_at = GREATEST(last_at + 1, now_us),
        keep_until = GREATEST(keep_until, until_us);
    SELECT last_at, previous_at INTO new_at, old_at FROM herdlock_logs WHERE log = the_log;
  END IF;
  -- An open bell holds the lock of its name.
  SET i = 0;
  WHILE i < JSON_LENGTH(ask) DO
    IF IS_FREE_LOCK(JSON_UNQUOTE(JSON_EXTRACT(ask, CONCAT('$[', i, ']')))) THEN
      SET dead = CONCAT_WS(',', dead, JSON_EXTRACT(ask, CONCAT('$[', i, ']')));
    END IF;
    SET i = i + 1;
  END WHILE;
  SET dead = CONCAT('[', COALESCE(dead, ''), ']');
  SELECT COUNT(*) = 0 INTO is_whole FROM herdlock_lines WHERE log = the_log AND at = since;
  IF entry IS NOT NULL THEN
    INSERT INTO herdlock_lines VALUES (the_log, new_at, CONCAT('[', new_at, ',', old_at, ',', dead, ',', entry, ']'));
  END IF;
  SET i = 0;
  WHILE i < JSON_LENGTH(ring) DO
    INSERT IGNORE INTO herdlock_rings VALUES (
      JSON_UNQUOTE(JSON_EXTRACT(ring, CONCAT('$[', i, '].bell'))), COALESCE(new_at, now_us), the_log,
      CAST(JSON_EXTRACT(ring, CONCAT('$[', i, '].since')) AS SIGNED)
    );
    SET i = i + 1;
  END WHILE;
  IF is_whole THEN
    SELECT MAX(snapshot), COALESCE(MAX(snapshot_at), 0) INTO the_snapshot, since FROM herdlock_logs WHERE log = the_log;
  END IF;
  SET last_shown = new_at;
  IF entry IS NULL THEN
    SELECT COALESCE((SELECT at FROM herdlock_lines
      WHERE log = the_log AND at > since AND IS_FREE_LOCK(CONCAT(log, at)) ORDER BY at DESC LIMIT 1), 0) INTO last_shown;
  END IF;
  SELECT CONCAT('[', now_us, ',', IF(is_whole, 'true', 'false'), ',', dead, ']'), the_snapshot;
  SELECT line FROM herdlock_lines WHERE log = the_log AND at > since AND at <= last_shown ORDER BY at;
  IF entry IS NOT NULL THEN
    DO GET_LOCK(CONCAT(the_log, new_at), 0);
  END IF;
  COMMIT;
  IF entry IS NOT NULL THEN
    DO RELEASE_LOCK(CONCAT(the_log, new_at));
  END IF;
  SET i = 0;
  WHILE i < JSON_LENGTH(ring) DO
    SET listener = IS_USED_LOCK(CONCAT(JSON_UNQUOTE(JSON_EXTRACT(ring, CONCAT('$[', i, '].bell'))), '.listener'));
    IF listener IS NOT NULL THEN
      KILL QUERY listener;
    END IF;
    SET i = i + 1;
  END WHILE;
END
