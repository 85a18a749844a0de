-- A file of format 2, written in the year 2100 so that its records still last. Never edit it.
CREATE TABLE herdlock_meta (format INTEGER NOT NULL, serial INTEGER NOT NULL, boot TEXT, offset_ms REAL, now_ms REAL NOT NULL);
CREATE TABLE herdlock_keys (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, last_fence INTEGER NOT NULL, next_place INTEGER NOT NULL, used_ms REAL NOT NULL, due_ms REAL NOT NULL);
CREATE INDEX herdlock_keys_by_due ON herdlock_keys (due_ms);
CREATE TABLE herdlock_claims (key_id INTEGER NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL, socket TEXT, claim TEXT, ended TEXT, PRIMARY KEY (key_id, id)) WITHOUT ROWID;
CREATE INDEX herdlock_claims_by_version ON herdlock_claims (key_id, version);
CREATE TABLE herdlock_sessions (name TEXT PRIMARY KEY, thread TEXT NOT NULL, heard_ms REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE herdlock_mail (session TEXT NOT NULL, serial INTEGER NOT NULL, letter TEXT NOT NULL, PRIMARY KEY (session, serial)) WITHOUT ROWID;
CREATE TABLE herdlock_records (key TEXT PRIMARY KEY, until_ms REAL, records TEXT NOT NULL);
CREATE INDEX herdlock_records_by_end ON herdlock_records (until_ms);
INSERT INTO herdlock_meta VALUES (2, 1, 'b9c01d5f-0000-4800-989c-bb8c20d12213', 4102444000000.0, 4102444800000.0);
INSERT INTO herdlock_keys VALUES (1, '"paused"', 1, 0, 1, 0.0, 4102444920000.0);
INSERT INTO herdlock_claims VALUES (1, 'waiter-0000000000', 1, 'one.1', '{"id":"waiter-0000000000","owner":"web-1:812","weight":1,"limit":1,"ttlMs":10000,"graceMs":null,"minHoldMs":0,"headStartMs":500,"once":{"fingerprint":null,"retainMs":86400000},"mode":"once","place":0,"sinceMs":4102444800000,"deadlineMs":4102444920000,"to":{"socket":"one.1","ref":1}}', NULL);
INSERT INTO herdlock_sessions VALUES ('one', '{"boot":"b9c01d5f-0000-4800-989c-bb8c20d12213","space":"pid:[4026531836] time:[4026531834]","pid":812,"tid":812,"started":"79000"}', 4102444800000.0);
INSERT INTO herdlock_records VALUES ('"charge:7"', 4102531200000.0, '{"once":{"fingerprint":"abc","retainMs":86400000,"attempts":2,"id":"holder-0000000000","untilMs":4102531200000,"success":{"atMs":4102444800000,"value":{"receipt":7}}}}');
INSERT INTO herdlock_records VALUES ('"calls"', 4102448400000.0, '{"rate":{"perMs":3600000,"perUntilMs":4102448400000,"spends":[[4102444800000,1]],"droppedUntilMs":4102444799999,"recent":[["spender-000000000",4102444800000,1]],"untilMs":4102448400000}}');
INSERT INTO herdlock_records VALUES ('"paused"', NULL, '{"cap":{"limit":0,"untilMs":null,"reason":"incident"}}');
