export const NAME = 'VARCHAR(48) CHARACTER SET ascii COLLATE ascii_bin';
export const TEXT = 'LONGTEXT CHARACTER SET ascii';

export const TABLES = [
  `CREATE TABLE IF NOT EXISTS herdlock_logs (
  log ${NAME} PRIMARY KEY,
  last_at BIGINT NOT NULL,
  previous_at BIGINT NOT NULL,
  keep_until BIGINT NOT NULL,
  snapshot_at BIGINT NOT NULL DEFAULT 0,
  snapshot ${TEXT},
  INDEX (keep_until)
) ENGINE = InnoDB`,

  `CREATE TABLE IF NOT EXISTS herdlock_lines (
  log ${NAME} NOT NULL,
  at BIGINT NOT NULL,
  line ${TEXT} NOT NULL,
  PRIMARY KEY (log, at)
) ENGINE = InnoDB`,

  `CREATE TABLE IF NOT EXISTS herdlock_rings (
  bell ${NAME} NOT NULL,
  rung_at BIGINT NOT NULL,
  log ${NAME} NOT NULL,
  since BIGINT NOT NULL,
  PRIMARY KEY (bell, rung_at, log)
) ENGINE = InnoDB`,
];
