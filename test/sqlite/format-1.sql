-- A file of format 1, written in the year 2100 so that its leases are still running. Never edit it.
CREATE TABLE herdlock_meta (format INTEGER NOT NULL, serial INTEGER NOT NULL, boot TEXT, offset_ms REAL, now_ms REAL NOT NULL);
CREATE TABLE herdlock_keys (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, last_fence INTEGER NOT NULL, next_place INTEGER NOT NULL, used_ms REAL NOT NULL, due_ms REAL NOT NULL);
CREATE INDEX herdlock_keys_by_due ON herdlock_keys (due_ms);
CREATE TABLE herdlock_claims (key_id INTEGER NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL, socket TEXT, claim TEXT, ended TEXT, PRIMARY KEY (key_id, id)) WITHOUT ROWID;
CREATE INDEX herdlock_claims_by_version ON herdlock_claims (key_id, version);
CREATE TABLE herdlock_sessions (name TEXT PRIMARY KEY, thread TEXT NOT NULL, heard_ms REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE herdlock_mail (session TEXT NOT NULL, serial INTEGER NOT NULL, letter TEXT NOT NULL, PRIMARY KEY (session, serial)) WITHOUT ROWID;
INSERT INTO herdlock_meta VALUES (1, 3, 'b9c01d5f-0000-4800-989c-bb8c20d12213', 4102444000000.0, 4102444800000.0);
INSERT INTO herdlock_keys VALUES (1, '"invoice:42"', 2, 4102444800000000, 1, 4102444800000.0, 4102444860000.0);
INSERT INTO herdlock_keys VALUES (2, '"nightly"', 2, 4102444800000000, 0, 4102444800000.0, 4102448400000.0);
INSERT INTO herdlock_claims VALUES (1, 'holder-0000000000', 1, 'one.1', '{"id":"holder-0000000000","owner":"web-1:812","weight":1,"limit":1,"fence":4102444800000000,"ttlMs":60000,"graceMs":null,"minHoldMs":0,"grantedAtMs":4102444800000,"expiresAtMs":4102444860000,"socket":"one.1","ended":null}', NULL);
INSERT INTO herdlock_claims VALUES (1, 'waiter-0000000000', 2, 'two.1', '{"id":"waiter-0000000000","owner":"web-1:813","weight":1,"limit":1,"ttlMs":10000,"graceMs":null,"minHoldMs":0,"mode":"any","place":0,"sinceMs":4102444800000,"deadlineMs":4102444920000,"to":{"socket":"two.1","ref":1}}', NULL);
INSERT INTO herdlock_claims VALUES (1, 'forced-0000000000', 1, NULL, NULL, 'forced');
INSERT INTO herdlock_claims VALUES (2, 'nightly-000000000', 2, NULL, '{"id":"nightly-000000000","owner":"web-1:812","weight":1,"limit":1,"fence":4102444800000000,"ttlMs":10000,"graceMs":null,"minHoldMs":3600000,"grantedAtMs":4102444800000,"expiresAtMs":4102444810000,"socket":null,"ended":"released"}', NULL);
INSERT INTO herdlock_sessions VALUES ('one', '{"boot":"b9c01d5f-0000-4800-989c-bb8c20d12213","space":"pid:[4026531836] time:[4026531834]","pid":812,"tid":812,"started":"79000"}', 4102444800000.0);
INSERT INTO herdlock_sessions VALUES ('two', '{"boot":"b9c01d5f-0000-4800-989c-bb8c20d12213","space":"pid:[4026531836] time:[4026531834]","pid":813,"tid":813,"started":"79010"}', 4102444800000.0);
INSERT INTO herdlock_mail VALUES ('two', 3, '{"sends":[{"socket":"two.2","ref":1,"message":{"status":"done"},"value":0}],"values":[{"result":7}]}');
