-- A state file of schema version 1. Every later release must read it, so never regenerate it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE clients (id BLOB PRIMARY KEY, rank REAL NOT NULL, summary TEXT NOT NULL, detail TEXT NOT NULL);
INSERT INTO "clients" VALUES(X'61636D65',1808036700.0,'["acme","Acme \ud83e\udd85",1800000000.0,1800000060.0,1,2,0,"user","ws_2",{"ext.connector":["acme"]},2,2]','{"sampled":true,"tools":{"get_icp":2,"list_signals":1},"kinds":["user"],"subjects":["3f4d5e61ce","5f1f9a6fda"],"workspaces":["316378bac0","8414624a65"]}');
INSERT INTO "clients" VALUES(X'726F626F7400',1800086401.0,'["robot\u0000",null,1800000001.0,1800000001.0,0,0,1,"machine",null,{},1,0]','{"sampled":false,"tools":{},"kinds":["machine"],"subjects":["3a784bd623"],"workspaces":[]}');
CREATE TABLE counters (ends INTEGER, period INTEGER, key BLOB, used INTEGER NOT NULL, PRIMARY KEY (ends, period, key)) WITHOUT ROWID;
INSERT INTO "counters" VALUES(1800000060,60,X'5A76E876DCD6B3AB026ACC89096A7A67',3);
CREATE TABLE history (start INTEGER PRIMARY KEY, live INTEGER NOT NULL, sample INTEGER NOT NULL, refused INTEGER NOT NULL);
INSERT INTO "history" VALUES(1800000000,0,2,1);
INSERT INTO "history" VALUES(1800000060,1,0,0);
CREATE INDEX clients_by_rank ON clients (rank);
COMMIT;
