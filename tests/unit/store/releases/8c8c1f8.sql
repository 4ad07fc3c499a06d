-- A state file as release 8c8c1f8 wrote it on OpenCode 2.2.5, with shorter paths. It is never edited.
BEGIN TRANSACTION;
CREATE TABLE days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
INSERT INTO "days" VALUES('2026-12-29',4.0);
CREATE TABLE fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (session, model));
INSERT INTO "fits" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','local/big','{"plan":{"amounts":{"msg_2c164a271001SOZ4KPeGXhGY49:0":157167},"omitted":[]},"passed":{"contextLimit":47890,"maxBodyBytes":181063,"maxImages":0,"maxImageBytes":0,"maxImagePixels":0,"maxPdfPages":0},"trials":{},"terms":"1tbspw90ow0ap","cuts":"1 text shortened","calibration":{"base":5478.200592300454,"ratio":0.9533193108955413,"fixed":5747},"through":"msg_2c164a6ae001T761hRkoYAuYCW"}',1798540928767);
CREATE TABLE learned (model TEXT, name TEXT, value INTEGER NOT NULL, guessed INTEGER NOT NULL,
    basis TEXT NOT NULL, expires INTEGER NOT NULL, PRIMARY KEY (model, name)) WITHOUT ROWID;
INSERT INTO "learned" VALUES('local/big','contextLimit',64000,0,'38wzjixuvaakg',1799145727986);
CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ticket INTEGER, owner TEXT NOT NULL,
    pid INTEGER NOT NULL, provider TEXT NOT NULL, model TEXT, providerLimit INTEGER, modelLimit INTEGER,
    held INTEGER NOT NULL, since INTEGER NOT NULL, expires INTEGER);
CREATE TABLE lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece)) WITHOUT ROWID;
INSERT INTO "lines" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','msg_2c164a271001SOZ4KPeGXhGY49:0','[BUDGET] cost $0.00/$12 · steps 0/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','msg_2c164a39c001d4NEXmm4JqsP6F:call_2','[BUDGET] cost $1.00/$12 · steps 1/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','msg_2c164a495001BKo5QYRQ3nC4Zw:call_4','[BUDGET] cost $2.00/$12 · steps 2/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','msg_2c164a6ae001T761hRkoYAuYCW:0','[BUDGET] cost $3.00/$12 · steps 3/4 · edits 0/50 · compactions 0/4');
CREATE TABLE loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL, place TEXT NOT NULL, fault TEXT,
    at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
INSERT INTO "loads" VALUES('context-guard','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project"}',NULL,1798540927726);
INSERT INTO "loads" VALUES('provider-concurrency','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project"}',NULL,1798540927733);
INSERT INTO "loads" VALUES('tripwire','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project"}',NULL,1798540927740);
CREATE TABLE sessions (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL, tally TEXT NOT NULL,
    updated INTEGER NOT NULL);
INSERT INTO "sessions" VALUES('ses_d3e9b5e28ffeSRhHjgHo0f83SL','ses_d3e9b5e28ffeSRhHjgHo0f83SL','/home/user/project','{"steps":4,"cost":4,"tokensIn":168305,"tokensOut":40,"cacheRead":0,"cacheWrite":0,"edits":0,"tools":4,"compactions":0,"retries":0,"reads":0,"readCounts":{},"trail":{"recent":["18n99khb6x5fw","6h1c236x5dar","20ngelwgk38c9","3swhviazerila"],"matches":[0,0,0]},"stalled":0,"blocked":{"steps":0},"started":true,"denied":[],"base":{},"tree":{"cost":4,"tokens":168345,"subagents":0},"grants":{"steps":1},"told":[],"stop":"Stopped at the hard limit of steps 4/4 (model turns). To go on, the user can type /budget steps +2, or raise the limit in opencode-tripwire.jsonc or by OPENCODE_TRIPWIRE_STEPS_HARD."}',1798540929177);
CREATE TABLE told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "told" VALUES('cut ses_d3e9b5e28ffeSRhHjgHo0f83SL',1798540928070);
INSERT INTO "told" VALUES('pruned 2026-12-29',1798540927726);
CREATE INDEX sessions_by_root ON sessions (root);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 1;
