-- A state file as format 1 writes it. Every later version must open it whole, so it is never edited.
CREATE TABLE sessions (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL, tally TEXT NOT NULL,
  updated INTEGER NOT NULL);
CREATE INDEX sessions_by_root ON sessions (root);
CREATE TABLE days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece)) WITHOUT ROWID;
CREATE TABLE fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
  PRIMARY KEY (session, model));
CREATE TABLE learned (model TEXT, name TEXT, value INTEGER NOT NULL, guessed INTEGER NOT NULL,
  basis TEXT NOT NULL, expires INTEGER NOT NULL, PRIMARY KEY (model, name)) WITHOUT ROWID;
CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ticket INTEGER, owner TEXT NOT NULL,
  pid INTEGER NOT NULL, provider TEXT NOT NULL, model TEXT, providerLimit INTEGER, modelLimit INTEGER,
  held INTEGER NOT NULL, since INTEGER NOT NULL, expires INTEGER);
CREATE TABLE told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL, place TEXT NOT NULL, fault TEXT,
  at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
PRAGMA user_version = 1;
INSERT INTO sessions VALUES ('root', 'root', '/project', '{"steps":2,"cost":2,"tokensIn":40000,"tokensOut":20,"cacheRead":0,"cacheWrite":0,"edits":0,"tools":2,"compactions":0,"retries":0,"reads":2,"readCounts":{"r36jpe4gveyg7q":2},"trail":{"recent":["rvnuphdt6otv","rvnuphdt6otv"],"matches":[1]},"stalled":0,"blocked":{"steps":0},"started":true,"denied":[],"base":{},"tree":{"cost":3,"tokens":60030,"subagents":1},"grants":{"cost":2},"told":["reads warn"],"stop":"Stopped at the hard limit of cost $3.00/$3 (US dollars, with subagents). To go on, the user can type /budget +5, or raise the limit in opencode-tripwire.jsonc or by OPENCODE_TRIPWIRE_COST_HARD."}', 4102488000000);
INSERT INTO sessions VALUES ('child', 'root', '/project', '{"steps":1,"cost":1,"tokensIn":20000,"tokensOut":10,"cacheRead":0,"cacheWrite":0,"edits":0,"tools":1,"compactions":0,"retries":0,"reads":1,"readCounts":{"r36jpe4gveyg7q":1},"trail":{"recent":["rvnuphdt6otv"],"matches":[]},"stalled":0,"blocked":{"steps":0},"started":true,"denied":[],"base":{},"tree":{"cost":0,"tokens":0,"subagents":0},"grants":{},"told":[]}', 4102488000000);
INSERT INTO days VALUES ('2100-01-01', 3);
INSERT INTO lines VALUES ('child', 'm0:0', '[BUDGET] cost $1.00/$3 · steps 0/120 · edits 0/50 · compactions 0/4');
INSERT INTO lines VALUES ('root', 'm0:0', '[BUDGET] cost $0.00/$3 · steps 0/120 · edits 0/50 · compactions 0/4');
INSERT INTO fits VALUES ('child', 'local/big', '{"plan":{"amounts":{"m0:0":94288},"omitted":[]},"passed":{"contextLimit":23957,"maxBodyBytes":103497,"maxImages":4,"maxImageBytes":96,"maxImagePixels":4,"maxPdfPages":0},"trials":{},"terms":"1yh67xiuzcknr","cuts":"1 text shortened","calibration":{"base":1821.4820124097569,"ratio":0.9107410062048785,"fixed":2000},"through":"m0"}', 4102488000000);
INSERT INTO fits VALUES ('root', 'local/big', '{"plan":{"amounts":{"m0:0":117070,"m0:1":0},"omitted":[]},"passed":{"contextLimit":23958,"maxBodyBytes":126255,"maxImages":4,"maxImageBytes":96,"maxImagePixels":4,"maxPdfPages":0},"trials":{},"terms":"2eu576hcztmx4","cuts":"1 text shortened, 1 attachment left out","calibration":{"base":1821.4820124097569,"ratio":0.7479289560804934,"fixed":2000},"through":"m0"}', 4102488000000);
INSERT INTO learned VALUES ('local/big', 'maxImages', 3, 0, '2nz11akg1mkiv', 4103092800000);
INSERT INTO leases VALUES (1, NULL, '20353055-2c3b-44aa-bbab-1b12bf34bde0', 10162, 'local', 'local/big', 1, NULL, 1, 4102488000000, NULL);
INSERT INTO told VALUES ('cut root', 4102488000000);
INSERT INTO loads VALUES ('tripwire', '2.2.5', '/project', '/config', '{"configDirectory":"/config","worktree":"/project","directory":"/project"}', NULL, 4102488000000);
