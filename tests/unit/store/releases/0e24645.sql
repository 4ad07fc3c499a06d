-- A state file as release 0e24645 wrote it on OpenCode 2.2.5, with shorter paths. It is never edited.
BEGIN TRANSACTION;
CREATE TABLE activity (session TEXT PRIMARY KEY, title TEXT, owner TEXT, updated INTEGER NOT NULL);
INSERT INTO "activity" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','t',NULL,1798540990665);
CREATE TABLE days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
INSERT INTO "days" VALUES('2026-12-29',4.0);
CREATE TABLE fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (session, model));
INSERT INTO "fits" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','local/big','{"plan":{"amounts":{"msg_2c1658b8d001QGQGsle2JL1Xdq:0":157149},"omitted":[]},"passed":{"contextLimit":47893,"maxBodyBytes":181045,"maxImages":0,"maxImageBytes":0,"maxImagePixels":0,"maxPdfPages":0,"maxDocuments":0,"maxDocumentBytes":0,"maxRecordings":0},"cuts":"1 text shortened","calibration":{"base":5481.418519295206,"ratio":0.9530513033960908,"fixed":5752},"mostReported":42149,"trials":{},"terms":"3lqflwunxhneg","through":"msg_2c16595eb001F2YoXX372zdYe7"}',1798540990243);
CREATE TABLE learned (model TEXT, name TEXT, value INTEGER NOT NULL, guessed INTEGER NOT NULL,
    basis TEXT NOT NULL, expires INTEGER NOT NULL, PRIMARY KEY (model, name)) WITHOUT ROWID;
INSERT INTO "learned" VALUES('local/big','contextLimit',64000,0,'38wzjixuvaakg',1799145789027);
CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ticket INTEGER, owner TEXT NOT NULL,
    pid INTEGER NOT NULL, provider TEXT NOT NULL, model TEXT, providerLimit INTEGER, modelLimit INTEGER,
    held INTEGER NOT NULL, since INTEGER NOT NULL, expires INTEGER);
CREATE TABLE lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece))
    WITHOUT ROWID;
INSERT INTO "lines" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','msg_2c1658b8d001QGQGsle2JL1Xdq:0','[BUDGET] cost $0.00/$12 · steps 0/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','msg_2c165903d001RqoYKfeWlMzQZV:call_2','[BUDGET] cost $1.00/$12 · steps 1/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','msg_2c1659255001hksONmjyGuIVSL:call_4','[BUDGET] cost $2.00/$12 · steps 2/3 · edits 0/50 · compactions 0/4');
INSERT INTO "lines" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','msg_2c16595eb001F2YoXX372zdYe7:0','[BUDGET] cost $3.00/$12 · steps 3/4 · edits 0/50 · compactions 0/4');
CREATE TABLE loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL,
    place TEXT NOT NULL, fault TEXT, at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
INSERT INTO "loads" VALUES('context-guard','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project","major":2}',NULL,1798540987586);
INSERT INTO "loads" VALUES('provider-concurrency','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project","major":2}',NULL,1798540987614);
INSERT INTO "loads" VALUES('tripwire','2.2.5','/home/user/project','/home/user/.config/opencode','{"configDirectory":"/home/user/.config/opencode","worktree":"/home/user/project","directory":"/home/user/project","major":2}',NULL,1798540987638);
CREATE TABLE migrations (number INTEGER PRIMARY KEY, at INTEGER NOT NULL);
INSERT INTO "migrations" VALUES(1,1798540987540);
INSERT INTO "migrations" VALUES(2,1798540987544);
INSERT INTO "migrations" VALUES(3,1798540987544);
INSERT INTO "migrations" VALUES(4,1798540987544);
INSERT INTO "migrations" VALUES(5,1798540987544);
CREATE TABLE pacing (id TEXT PRIMARY KEY, owner TEXT, value TEXT NOT NULL, written INTEGER NOT NULL,
    expires INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE processes (owner TEXT, checkout TEXT, pid INTEGER NOT NULL, host TEXT NOT NULL,
    loaded INTEGER NOT NULL, PRIMARY KEY (owner, checkout)) WITHOUT ROWID;
INSERT INTO "processes" VALUES('7381b91c-834e-47eb-aa9a-7ad7a65fdc96','/home/user/.config/opencode',32564,'2.2.5',1798540987532);
CREATE TABLE refused (model TEXT, name TEXT, size INTEGER NOT NULL, expires INTEGER NOT NULL,
    PRIMARY KEY (model, name)) WITHOUT ROWID;
CREATE TABLE rescued_spend (source TEXT, day TEXT, cost REAL NOT NULL, PRIMARY KEY (day, source)) WITHOUT ROWID;
CREATE TABLE sessions (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL,
    tally TEXT NOT NULL, updated INTEGER NOT NULL);
INSERT INTO "sessions" VALUES('ses_d3e9a761bffe1DVlltiIcnkLy6','ses_d3e9a761bffe1DVlltiIcnkLy6','/home/user/project','{"steps":4,"cost":4,"tokensIn":168269,"tokensOut":40,"cacheRead":0,"cacheWrite":0,"estimates":0,"minutes":0,"edits":0,"tools":4,"compactions":0,"retries":0,"reads":0,"readCounts":{},"blocked":{"steps":0},"started":true,"denied":[],"files":[],"nudgesSent":[],"tree":{"cost":4,"tokens":168309,"subagents":0,"estimates":0},"prompt":2,"atPrompt":{"steps":0,"edits":0,"tools":3,"compactions":0,"minutes":0,"cost":3,"tokens":126150,"subagents":0,"reads":0},"readCountsAtPrompt":{},"resuming":[],"grants":{"steps":1},"stopFacts":{"id":"9a7adf16-7093-423d-a926-19be3fd12acc","textHash":"c751qhl91i02","grants":["steps +2"],"gauges":[{"name":"steps","used":4,"warn":41,"hard":4,"tier":"hard","earlier":0}]},"stop":"Stopped at the hard limit of steps 4/4 (model turns).\nSpent $4.00 and 168,309 tokens. No file was edited.\nTo go on, you can type /budget steps +2, or raise the limit in opencode-tripwire.jsonc or by OPENCODE_TRIPWIRE_STEPS_HARD.\nFrom a shell: guardrails grant ses_d3e9a761bffe1DVlltiIcnkLy6 steps +2 && opencode run -s ses_d3e9a761bffe1DVlltiIcnkLy6 \"Go on\"","trail":{"recent":["18n99khb6x5fw"],"matches":[]},"stalled":0,"base":{},"told":[]}',1798540990665);
CREATE TABLE sights (provider TEXT PRIMARY KEY, sight TEXT NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "sights" VALUES('local','seen',1798540988607);
CREATE TABLE team_spend (team TEXT, day TEXT, source TEXT, cost REAL NOT NULL, PRIMARY KEY (team, day, source))
    WITHOUT ROWID;
INSERT INTO "team_spend" VALUES('redis://127.0.0.1:42969 guardrails','2026-12-29','b6c049122922',4.0);
CREATE TABLE told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "told" VALUES('cut ses_d3e9a761bffe1DVlltiIcnkLy6',1798540989027);
INSERT INTO "told" VALUES('pruned 2026-12-29',1798540987588);
CREATE INDEX sessions_by_root ON sessions (root);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 1;
