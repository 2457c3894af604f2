-- {"token": "9-2-f40838f8-9d81cb73c8fdfe456fb17556a19f5c9a", "stored_at": "2027-01-04T17:09:09.068501+00:00"}
BEGIN TRANSACTION;
CREATE TABLE handrail_batches (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	template TEXT NOT NULL, 
	state TEXT NOT NULL, 
	reason TEXT, 
	concurrency INTEGER, 
	max_cost DOUBLE, 
	max_failure_rate DOUBLE, 
	loaded BOOLEAN NOT NULL, 
	total INTEGER NOT NULL, 
	fed INTEGER NOT NULL, 
	rank DOUBLE NOT NULL, 
	retry_from INTEGER, 
	invalid INTEGER NOT NULL, 
	active INTEGER NOT NULL, 
	open INTEGER NOT NULL, 
	done INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	cancelled INTEGER NOT NULL, 
	model_calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost DOUBLE, 
	sweep TEXT, 
	worked DOUBLE NOT NULL, 
	running_since DOUBLE NOT NULL, 
	created_at DOUBLE NOT NULL, 
	updated_at DOUBLE NOT NULL
);
INSERT INTO "handrail_batches" VALUES(1,'batch','','job','{"origin": {"id": "batch", "tenant": "", "uid": "0f900788b68f454896e3404143dc2290", "workflow": "job", "queue": "handrail", "priority": 0, "principal": null, "tags": null, "digest": "", "input": "", "created_at": 0.0, "context": null, "parent_pk": null, "parent_step": null, "root_pk": null, "batch_pk": null, "batch_index": null, "session": null}, "actor": "operator", "delay": null, "deadline": null}','running',NULL,1,NULL,NULL,1,3,2,1.0,NULL,0,0,1,1,0,0,0,0,0,0.0,NULL,0.0,1.79908254842050194743e+09,1.79908254842050194743e+09,1.79908254847765398023e+09);
CREATE TABLE handrail_cache (
	"key" TEXT NOT NULL, 
	output TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE handrail_deliveries (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	subscriber TEXT NOT NULL, 
	event TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	run_pk BIGINT, 
	status TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	failures INTEGER NOT NULL, 
	due_at DOUBLE NOT NULL, 
	created_at DOUBLE NOT NULL, 
	log TEXT NOT NULL, 
	data TEXT NOT NULL
);
CREATE TABLE handrail_evaluations (
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	summary TEXT NOT NULL, 
	report TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE handrail_events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run_pk BIGINT NOT NULL, 
	at DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	state TEXT, 
	actor TEXT NOT NULL, 
	detail TEXT
);
INSERT INTO "handrail_events" VALUES(1,1,1.79908254795963025093e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(2,1,1.79908254797485184671e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(3,1,1.79908254800327086454e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "9c5764d2fba744c2a1662d373c79d578", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(4,1,1.79908254800327086454e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(5,2,1.79908254802633571622e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(6,2,1.79908254802793955802e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(7,2,1.79908254805277061463e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "1d326ae582604a7ca2c174454b3626b0", "kind": "in_doubt", "step": 2, "tool": "lose", "arguments": {}, "why": "lose may or may not have happened: ConnectionError"}');
INSERT INTO "handrail_events" VALUES(8,2,1.79908254805277061463e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "lose may or may not have happened: ConnectionError"}');
INSERT INTO "handrail_events" VALUES(9,3,1.79908254806432628628e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(10,3,1.79908254806587243083e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(11,3,1.79908254807083272937e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "d02b3fcc369446dc99345252d679561b", "kind": "question", "step": 2, "tool": "handrail.ask", "arguments": {"question": "Which?"}, "why": "Which?"}');
INSERT INTO "handrail_events" VALUES(12,3,1.79908254807083272937e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "Which?"}');
INSERT INTO "handrail_events" VALUES(13,4,1.79908254809372639658e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(14,4,1.79908254809590458867e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(15,4,1.79908254810167050367e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Sleeping until 2027-01-06 17:09:08 UTC"}');
INSERT INTO "handrail_events" VALUES(16,5,1.79908254811261415478e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(17,5,1.79908254811490178103e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(18,5,1.7990825481235775947e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Waiting for the signal \"go\""}');
INSERT INTO "handrail_events" VALUES(19,6,1.79908254813188600539e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(20,6,1.79908254813334774965e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(21,7,1.7990825481417579651e+09,'start','pending','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(22,8,1.7990825481417579651e+09,'start','pending','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(23,7,1.79908254814595484731e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(24,8,1.79908254814595484731e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(25,6,1.79908254814880204201e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Waiting for job in the run 3d2fecff2bb45447b947d6f950ffbbcd, on the queue \"handrail\" (and 1 more)"}');
INSERT INTO "handrail_events" VALUES(26,8,1.79908254815947079661e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Sleeping until 2027-01-06 17:09:08 UTC"}');
INSERT INTO "handrail_events" VALUES(27,7,1.79908254816201901432e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "d9286afac91d420092e4c2f342d1f55d", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(28,7,1.79908254816201901432e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(29,9,1.79908254817358326908e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(30,9,1.79908254817514276502e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(31,9,1.79908254818508934972e+09,'wait','awaiting_tool','host:21025:8b2c41','{"reason": "Waiting for the result of render to be sent in, until 2027-01-11 17:09:08 UTC"}');
INSERT INTO "handrail_events" VALUES(32,10,1.79908254819501304622e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(33,10,1.79908254819777178759e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(34,10,1.79908254821118259434e+09,'wait','awaiting_tool','host:21025:8b2c41','{"reason": "Attempt 1 of busy failed; the next is at 2027-01-04 18:09:08 UTC"}');
INSERT INTO "handrail_events" VALUES(35,11,1.7990825482192659378e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(36,11,1.79908254822138309481e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(37,11,1.7990825482306184768e+09,'fail','failed','host:21025:8b2c41','{"reason": "Not yet."}');
INSERT INTO "handrail_events" VALUES(38,12,1.79908254824020767213e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(39,12,1.79908254824271893503e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(40,12,1.79908254825570082663e+09,'finish','done','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(41,13,1.79908254826615262027e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(42,13,1.79908254826786136626e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(43,13,1.79908254827755784989e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Waiting for the signal \"go\""}');
INSERT INTO "handrail_events" VALUES(44,13,1799082548.28812,'pause','paused','operator','{"reason": "Paused by operator. To go on, run: handrail resume paused"}');
INSERT INTO "handrail_events" VALUES(45,14,1.79908254829101634029e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(46,14,1.79908254829303741457e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(47,14,1.79908254830040502544e+09,'wait','waiting','host:21025:8b2c41','{"reason": "Waiting for the signal \"go\""}');
INSERT INTO "handrail_events" VALUES(48,14,1.79908254830985045438e+09,'cancel','cancelled','operator','{"reason": "Cancelled by operator"}');
INSERT INTO "handrail_events" VALUES(49,15,1.79908254832118606565e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(50,15,1.79908254832446432109e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(51,15,1.79908254835869336127e+09,'stream.text',NULL,'host:21025:8b2c41','{"step": 2, "agent": "agent", "text": "Hello.", "offset": 0}');
INSERT INTO "handrail_events" VALUES(52,15,1.79908254837236165997e+09,'finish','done','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(53,16,1.7990825483864760399e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(54,16,1.79908254838829088214e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(55,16,1.79908254840961503986e+09,'stream.tool.called',NULL,'host:21025:8b2c41','{"step": 3, "agent": "agent", "tool": "pay", "arguments": "{\"amount\":7}"}');
INSERT INTO "handrail_events" VALUES(56,16,1.79908254840961503986e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "5e00e4d29591402dab2879cbdf5baa2c", "kind": "tool", "step": 3, "tool": "pay", "arguments": {"amount": 7}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(57,16,1.79908254840961503986e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(58,17,1.79908254842050194743e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(59,17,1.79908254844277620309e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(60,18,1.79908254845709753033e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(61,17,1.79908254845709753033e+09,'finish','done','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(62,18,1.79908254846975445748e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(63,18,1.79908254847765398023e+09,'approval.requested',NULL,'host:21025:8b2c41','{"request": "65b97472a0c649e6b7ebc1ea17137599", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(64,18,1.79908254847765398023e+09,'wait','waiting_for_approval','host:21025:8b2c41','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(65,19,1.7990825484866149425e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(66,19,1.79908254848866724969e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(67,19,1.79908254897383141517e+09,'wait','awaiting_tool','host:21025:8b2c41','{"reason": "Calling look"}');
INSERT INTO "handrail_events" VALUES(68,20,1.79908254898104333872e+09,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(69,20,1.79908254898303985591e+09,'claim','running','host:21025:8b2c41',NULL);
INSERT INTO "handrail_events" VALUES(70,21,1.79908254905806303022e+09,'start','pending','operator',NULL);
CREATE TABLE handrail_feedback (
	run_pk BIGINT NOT NULL, 
	author TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	comment TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (run_pk, author)
);
CREATE TABLE handrail_items (
	batch_pk BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	line INTEGER, 
	source TEXT, 
	input TEXT, 
	problem TEXT, 
	PRIMARY KEY (batch_pk, number), 
	CONSTRAINT handrail_items_have_an_input_or_a_problem CHECK ((input IS NULL) != (problem IS NULL))
)
 WITHOUT ROWID

;
INSERT INTO "handrail_items" VALUES(1,0,NULL,'"done"','{"kind":"done"}',NULL);
INSERT INTO "handrail_items" VALUES(1,1,NULL,'"approval"','{"kind":"approval"}',NULL);
INSERT INTO "handrail_items" VALUES(1,2,NULL,'"done"','{"kind":"done"}',NULL);
CREATE TABLE handrail_keys (
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	tenant TEXT, 
	scopes TEXT NOT NULL, 
	roles TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, 
	PRIMARY KEY (digest)
);
CREATE TABLE handrail_limits (
	"key" TEXT NOT NULL, 
	state TEXT, 
	pump_at DOUBLE, 
	troubled_until DOUBLE, 
	idle_after DOUBLE, 
	PRIMARY KEY ("key")
);
INSERT INTO "handrail_limits" VALUES('breaker:tool:lose','{"rules":{"name":"lose","windows":[],"concurrency":null,"trips_after":5,"trip_seconds":30.0,"batch_pk":null},"logs":{},"paced_until":0.0,"held_until":0.0,"slots":{},"invited":{},"circuit":{"failures":1,"failed_at":1799082548.0405385,"first_failed":"2:2","widespread":false,"open_until":null,"failed_probes":0,"probe":null,"probe_worker":null},"budget":null,"spent":0.0,"reserved":{}}',NULL,1.79908614804053854944e+09,1.79908614804053854944e+09);
INSERT INTO "handrail_limits" VALUES('breaker:tool:busy','{"rules":{"name":"busy","windows":[],"concurrency":null,"trips_after":5,"trip_seconds":30.0,"batch_pk":null},"logs":{},"paced_until":0.0,"held_until":1799086148.2091475,"slots":{},"invited":{},"circuit":{"failures":0,"failed_at":0.0,"first_failed":"","widespread":false,"open_until":null,"failed_probes":0,"probe":null,"probe_worker":null},"budget":null,"spent":0.0,"reserved":{}}',NULL,1.79908614820914745328e+09,1.79908614820914745328e+09);
CREATE TABLE handrail_memories (
	id TEXT NOT NULL, 
	shelf_pk BIGINT NOT NULL, 
	number BIGINT NOT NULL, 
	at DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	source TEXT NOT NULL, 
	vector BLOB NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE handrail_messages (
	run_pk BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	step INTEGER, 
	name TEXT, 
	sender_id TEXT, 
	body TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	consumed BOOLEAN NOT NULL, 
	PRIMARY KEY (run_pk, number)
);
CREATE TABLE handrail_requests (
	id TEXT NOT NULL, 
	run_pk BIGINT NOT NULL, 
	root_pk BIGINT, 
	step INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	status TEXT NOT NULL, 
	note TEXT NOT NULL, 
	arguments TEXT NOT NULL, 
	schema TEXT NOT NULL, 
	policy TEXT NOT NULL, 
	decisions TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	closed_at DOUBLE, 
	escalate_at DOUBLE, 
	tenant TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_requests" VALUES('9c5764d2fba744c2a1662d373c79d578',1,NULL,2,'tool','pay','open','pay needs approval','{"amount":5}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1.7990825480017421246e+09,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('1d326ae582604a7ca2c174454b3626b0',2,NULL,2,'in_doubt','lose','open','lose may or may not have happened: ConnectionError','{}','{"type": "string"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1.79908254805178236968e+09,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('d02b3fcc369446dc99345252d679561b',3,NULL,2,'question','handrail.ask','open','Which?','{"question": "Which?"}','{"type": "string"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": true, "escalate_after": null, "escalate_to": []}','[]',1.79908254807016825677e+09,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('d9286afac91d420092e4c2f342d1f55d',7,6,2,'tool','pay','open','pay needs approval','{"amount":5}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1.79908254815923190116e+09,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('5e00e4d29591402dab2879cbdf5baa2c',16,NULL,3,'tool','pay','open','pay needs approval','{"amount":7}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1.79908254840790224077e+09,NULL,NULL,NULL,'acme');
INSERT INTO "handrail_requests" VALUES('65b97472a0c649e6b7ebc1ea17137599',18,NULL,2,'tool','pay','open','pay needs approval','{"amount":5}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1.79908254847568702702e+09,NULL,NULL,NULL,'');
CREATE TABLE handrail_runs (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	uid TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	reason TEXT, 
	rank DOUBLE NOT NULL, 
	claim BIGINT NOT NULL, 
	worker_id TEXT, 
	inbox INTEGER NOT NULL, 
	poked BOOLEAN NOT NULL, 
	wake_at DOUBLE, 
	crashes INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	begins_at DOUBLE, 
	deadline DOUBLE, 
	cancelling TEXT, 
	refused_by TEXT, 
	parent_pk BIGINT, 
	parent_step INTEGER, 
	root_pk BIGINT, 
	batch_pk BIGINT, 
	batch_index INTEGER, 
	model_calls INTEGER, 
	input_tokens BIGINT, 
	output_tokens BIGINT, 
	cost DOUBLE, 
	model TEXT, 
	responded_in DOUBLE, 
	context TEXT, 
	session TEXT, 
	principal TEXT, 
	tags TEXT, 
	digest TEXT NOT NULL, 
	input TEXT NOT NULL, 
	output TEXT, 
	error TEXT, 
	CONSTRAINT handrail_running_runs_have_a_worker CHECK (state != 'running' OR worker_id IS NOT NULL), 
	CONSTRAINT handrail_runs_have_a_known_state CHECK (state IN ('pending', 'running', 'awaiting_tool', 'waiting_for_approval', 'waiting', 'paused', 'done', 'failed', 'cancelled')), 
	CONSTRAINT handrail_idle_runs_have_no_worker CHECK (state NOT IN ('pending', 'done', 'failed') OR worker_id IS NULL)
);
INSERT INTO "handrail_runs" VALUES(1,'approval','','4643615ed3bf4e5fb26de104b5a8ed2b','job','handrail',0,'waiting_for_approval','pay needs approval',1.0,4331384070862738890,NULL,0,0,NULL,0,1799082547.96,1.79908254800327086454e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'9de770dbf4c08d93eaae4466','{"kind":"approval"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(2,'doubt','','7ca604e5899b4de492b168e9323a1518','job','handrail',0,'waiting_for_approval','lose may or may not have happened: ConnectionError',1.0,4494290694589185003,NULL,0,0,NULL,0,1799082548.026,1.79908254805277061463e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'4f665849ef2747acd98312a1','{"kind":"doubt"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(3,'question','','c58ed3c5182a4c84895c60fa1ccb6bae','job','handrail',0,'waiting_for_approval','Which?',1.0,3373950071001524961,NULL,0,0,NULL,0,1799082548.064,1.79908254807083272937e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'0fa53c18630f118dbef30756','{"kind":"question"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(4,'timer','','02baf59e0680459fa5b956598cc2f2ac','job','handrail',0,'waiting','Sleeping until 2027-01-06 17:09:08 UTC',1.0,3504730022347379434,NULL,0,0,1.79925534810055780406e+09,0,1799082548.094,1.79908254810167050367e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'5f6ca6b2316de3954a715dfa','{"kind":"timer"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(5,'signal','','897a137476b243c2af368b976726f9d6','job','handrail',0,'waiting','Waiting for the signal "go"',1.0,92703506852121433,NULL,0,0,NULL,0,1799082548.113,1.7990825481235775947e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2ae679ffab78386ef170480c','{"kind":"signal"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(6,'children','','86f4bfd97a6844ddbf497b0b8a214390','job','handrail',0,'waiting','Waiting for job in the run 3d2fecff2bb45447b947d6f950ffbbcd, on the queue "handrail" (and 1 more)',1.0,3581011299709967204,NULL,0,0,NULL,0,1799082548.132,1.79908254814880204201e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'ed89213ba0aea435657343cc','{"kind":"children"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(7,'3d2fecff2bb45447b947d6f950ffbbcd','','2a76c78dd96a5baebbedbe170b36f12b','job','handrail',0,'waiting_for_approval','pay needs approval',1.0,1141395745940003148,NULL,0,0,NULL,0,1799082548.142,1.79908254816201901432e+09,NULL,NULL,NULL,NULL,6,3,6,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','{"kind":"approval"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(8,'25d60c6f30a953dfbea16734f58934eb','','6be853a0dedf53df8251be9eb140005a','job','handrail',0,'waiting','Sleeping until 2027-01-06 17:09:08 UTC',2.0,1141395745940003148,NULL,0,0,1.7992553481589944362e+09,0,1799082548.142,1.79908254815947079661e+09,NULL,NULL,NULL,NULL,6,4,6,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','{"kind":"timer"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(9,'deferred','','975784b5c6c649349ccf347c034c62b1','job','handrail',0,'awaiting_tool','Waiting for the result of render to be sent in, until 2027-01-11 17:09:08 UTC',1.0,2226941626951495942,NULL,0,0,1.79968734818436169623e+09,0,1799082548.174,1.79908254818508934972e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'479026fe99820f59536c6a3c','{"kind":"deferred"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(10,'throttled','','0c49491c5cc54cae8bf91f859e45efeb','job','handrail',0,'awaiting_tool','Attempt 1 of busy failed; the next is at 2027-01-04 18:09:08 UTC',1.0,27572018292013193,NULL,0,0,1.7990861482075326443e+09,0,1799082548.195,1.79908254821118259434e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'7a13e0f63e22efb4b6df9976','{"kind":"throttled"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(11,'fail','','29116e4923b149048228d6a4968309bf','job','handrail',0,'failed','Not yet.',1.0,2041277351177346846,NULL,0,0,NULL,0,1799082548.219,1.7990825482306184768e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'65c5e9763b8de31b331f4b9a','{"kind":"fail"}',NULL,'{"code": "tool_error", "type": "ToolError", "message": "Not yet.", "steps": [2]}');
INSERT INTO "handrail_runs" VALUES(12,'done','','cbf36d7158ce46078bdb8a3566e99d39','job','handrail',0,'done',NULL,1.0,3780202193115606350,NULL,0,0,NULL,0,1799082548.24,1.79908254825570082663e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'583c1109f11cdddf8e31083e','{"kind":"done"}','"done"',NULL);
INSERT INTO "handrail_runs" VALUES(13,'paused','','f4690d3b6109486ab97c5edd0eb495a6','job','handrail',0,'paused','Paused by operator. To go on, run: handrail resume paused',1.0,3690033922476792538,NULL,1,0,NULL,0,1799082548.266,1799082548.28812,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2ae679ffab78386ef170480c','{"kind":"signal"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(14,'cancelled','','d17e21712b00473f9677446a949bbd1b','job','handrail',0,'cancelled','Cancelled by operator',1.0,134360733851142395,NULL,1,0,NULL,0,1799082548.291,1.79908254830985045438e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2ae679ffab78386ef170480c','{"kind":"signal"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(15,'turn-1','acme','4af24c24f3094c5ea4a812bfbc4f73eb','agent','handrail',0,'done',NULL,1.0,1028371462134452003,NULL,0,0,NULL,0,1799082548.321,1.79908254837236165997e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,0,0.0,'scripted',0.037,NULL,'chat',NULL,NULL,'7158f9c6985d0c1227420290','{"prompt":"Hi"}','"Hello."',NULL);
INSERT INTO "handrail_runs" VALUES(16,'turn-2','acme','78486b75ec4140d7b1d40f06c891107b','agent','handrail',0,'waiting_for_approval','pay needs approval',1.0,1273890791920747865,NULL,0,0,NULL,0,1799082548.386,1.79908254840961503986e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,0,0.0,'scripted',0.018,NULL,'chat',NULL,NULL,'5491ce7e7eef504197ba537e','{"prompt":"Pay me"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(17,'batch-1','','0f900788b68f454896e3404100000000','job','handrail',0,'done',NULL,1.0,4098675311555538944,NULL,0,0,NULL,0,1799082548.421,1.79908254845709753033e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','{"kind":"done"}','"done"',NULL);
INSERT INTO "handrail_runs" VALUES(18,'batch-2','','0f900788b68f454896e3404100000001','job','handrail',0,'waiting_for_approval','pay needs approval',1.0,4218739491499835447,NULL,0,0,NULL,0,1799082548.457,1.79908254847765398023e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','{"kind":"approval"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(19,'held','','9f8ef4d0a383449d824dbf8ac73ca9ef','job','handrail',0,'awaiting_tool','Calling look',1.0,624235831844035265,'host:21025:8b2c41',0,0,NULL,0,1799082548.487,1.79908254897383141517e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'908a0c777c2c19744db013d0','{"kind":"hang"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(20,'running','','3baf813702984272b1e23b56943dac9e','job','handrail',0,'running',NULL,1.0,994089287310653633,'host:21025:8b2c41',0,0,NULL,0,1799082548.981,1.79908254898303985591e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'908a0c777c2c19744db013d0','{"kind":"hang"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(21,'pending','','68d6dcbf5c9d4575bc49c5ac3508046c','job','later',0,'pending',NULL,1.0,0,NULL,0,0,NULL,0,1799082549.058,1799082549.058,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'583c1109f11cdddf8e31083e','{"kind":"done"}',NULL,NULL);
CREATE TABLE handrail_schedules (
	name TEXT NOT NULL, 
	timing TEXT NOT NULL, 
	last_tick DOUBLE NOT NULL, 
	last_run_pk BIGINT, 
	PRIMARY KEY (name, timing)
);
CREATE TABLE handrail_sessions (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	owner TEXT, 
	holder BIGINT, 
	turns INTEGER NOT NULL, 
	summarised INTEGER NOT NULL, 
	lifetime DOUBLE NOT NULL, 
	expires_at DOUBLE NOT NULL
);
INSERT INTO "handrail_sessions" VALUES(1,'chat','acme',NULL,16,1,0,2592000.0,1.80167454837236166e+09);
CREATE TABLE handrail_shelves (
	pk INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	memory TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	embedder TEXT NOT NULL, 
	last_number BIGINT NOT NULL
);
CREATE TABLE handrail_site (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE handrail_steps (
	run_pk BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	occurrence INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	position INTEGER, 
	note TEXT, 
	remark TEXT, 
	attempts INTEGER NOT NULL, 
	failures INTEGER NOT NULL, 
	cleared BOOLEAN NOT NULL, 
	doubt BOOLEAN NOT NULL, 
	deadline DOUBLE, 
	alive_until DOUBLE, 
	wake_at DOUBLE, 
	started_at DOUBLE NOT NULL, 
	finished_at DOUBLE, 
	input_tokens INTEGER, 
	output_tokens INTEGER, 
	cost DOUBLE, 
	facts TEXT, 
	input TEXT, 
	output TEXT, 
	error TEXT, 
	PRIMARY KEY (run_pk, number), 
	CONSTRAINT handrail_code_sees_no_step_in_doubt CHECK (position IS NULL OR NOT doubt)
);
INSERT INTO "handrail_steps" VALUES(1,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254798688101768e+09,1.79908254798712873455e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(1,2,'write','pay','832196a991fadc774185f1b9',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254800093674657e+09,NULL,NULL,NULL,NULL,NULL,'{"amount":5}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(2,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254803132557865e+09,1.79908254803148698807e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(2,2,'write','lose','bf78e4a953b40eee238ca2e9',1,'in_doubt',NULL,'lose may or may not have happened: ConnectionError',NULL,1,1,1,1,1.79908260903426527976e+09,NULL,NULL,1.79908254803414559361e+09,NULL,NULL,NULL,NULL,NULL,'{}',NULL,'{"code": "step_failed", "type": "ConnectionError", "message": "ConnectionError", "traceback": "Traceback (most recent call last):\n  File \"handrail/tools/attempt.py\", line 53, in make\n    value = await attempt.run(arguments, tool.timeout)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"handrail/calls/attempts.py\", line 67, in run\n    result = await asyncio.shield(thread)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"handrail/core/threads.py\", line 53, in _run\n    outcome: tuple[Any, Any] = future.set_result, None if future.cancelled() else job()\n                                                                                  ^^^^^\n  File \"handrail/calls/attempts.py\", line 97, in _call\n    return fn(**arguments)\n           ^^^^^^^^^^^^^^^\n  File \"tests/stored/app.py\", line 32, in lose\n    raise ConnectionError\nConnectionError\n"}');
INSERT INTO "handrail_steps" VALUES(3,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254806753277778e+09,1.79908254806765294077e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(3,2,'question','handrail.ask','6b38f4677ce700e8bb066ecf',1,'awaiting_approval',NULL,'Which?',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254806976199147e+09,NULL,NULL,NULL,NULL,NULL,'{"question": "Which?"}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(4,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254809847712512e+09,1.79908254809865355487e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(4,2,'timer','handrail.sleep','65651f03329a4ac1ea062e05',1,'waiting',NULL,'Sleeping until 2027-01-06 17:09:08 UTC',NULL,0,0,0,0,NULL,NULL,1.79925534810055780406e+09,1.79908254810055780407e+09,NULL,NULL,NULL,NULL,NULL,'{"seconds": 172800.0}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(5,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254811788535115e+09,1.79908254811807775497e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(5,2,'signal','handrail.receive','bfff610da56d5ed433f1acf8',1,'waiting',NULL,'Waiting for the signal "go"',NULL,0,0,0,0,NULL,NULL,NULL,1799082548.12203,NULL,NULL,NULL,NULL,NULL,'{"name": "go", "schema": {}}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(6,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.7990825481355586052e+09,1.79908254813567161558e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(6,2,'value','job.map','',1,'done',2,NULL,NULL,0,0,0,0,NULL,NULL,NULL,1.79908254813789057736e+09,1.79908254813796710967e+09,NULL,NULL,NULL,NULL,NULL,'100',NULL);
INSERT INTO "handrail_steps" VALUES(6,3,'child','job','9de770dbf4c08d93eaae4466',1,'waiting',NULL,'Waiting for job in the run 3d2fecff2bb45447b947d6f950ffbbcd, on the queue "handrail"',NULL,1,0,0,0,NULL,NULL,NULL,1.79908254814108705516e+09,NULL,NULL,NULL,NULL,'{"child": "3d2fecff2bb45447b947d6f950ffbbcd"}',NULL,NULL,NULL);
INSERT INTO "handrail_steps" VALUES(6,4,'child','job','5f6ca6b2316de3954a715dfa',1,'waiting',NULL,'Waiting for job in the run 25d60c6f30a953dfbea16734f58934eb, on the queue "handrail"',NULL,1,0,0,0,NULL,NULL,NULL,1.79908254814108967785e+09,NULL,NULL,NULL,NULL,'{"child": "25d60c6f30a953dfbea16734f58934eb"}',NULL,NULL,NULL);
INSERT INTO "handrail_steps" VALUES(7,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.7990825481496598721e+09,1.79908254814991378778e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(8,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254814975166325e+09,1.79908254814997458454e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(8,2,'timer','handrail.sleep','65651f03329a4ac1ea062e05',1,'waiting',NULL,'Sleeping until 2027-01-06 17:09:08 UTC',NULL,0,0,0,0,NULL,NULL,1.7992553481589944362e+09,1.79908254815899443625e+09,NULL,NULL,NULL,NULL,NULL,'{"seconds": 172800.0}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(7,2,'write','pay','832196a991fadc774185f1b9',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254815890574452e+09,NULL,NULL,NULL,NULL,NULL,'{"amount":5}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(9,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254817827916146e+09,1.79908254817838859562e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(9,2,'write','render','bf78e4a953b40eee238ca2e9',1,'deferred',NULL,'Waiting for the result of render to be sent in, until 2027-01-11 17:09:08 UTC',NULL,1,0,1,1,1.79908260917976379391e+09,NULL,1.79968734818436169623e+09,1.79908254817966508859e+09,NULL,NULL,NULL,NULL,'{"expects": {"type": "string"}}','{}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(10,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.7990825482023530006e+09,1.79908254820247817044e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(10,2,'read','busy','bf78e4a953b40eee238ca2e9',1,'delayed',NULL,'Attempt 1 of busy failed; the next is at 2027-01-04 18:09:08 UTC',NULL,1,0,0,0,NULL,NULL,1.7990861482075326443e+09,1.79908254820664930337e+09,NULL,NULL,NULL,NULL,NULL,'{}',NULL,'{"code": "unavailable", "type": "Unavailable", "message": "Come back later."}');
INSERT INTO "handrail_steps" VALUES(11,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254822382497788e+09,1.79908254822396922113e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(11,2,'read','look','185c9ae98b53a1a35a79e849',1,'failed',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254822717952729e+09,1.79908254822738051421e+09,NULL,NULL,NULL,NULL,'{"what":"fail"}',NULL,'{"code": "tool_error", "type": "ToolError", "message": "Not yet."}');
INSERT INTO "handrail_steps" VALUES(12,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254824685549734e+09,1.79908254824699401861e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(12,2,'read','look','1305cd24b692e532b08815fe',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254825094985956e+09,1.7990825482510750294e+09,NULL,NULL,NULL,NULL,'{"what":"done"}','"done"',NULL);
INSERT INTO "handrail_steps" VALUES(13,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254827176046367e+09,1.79908254827193427082e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(13,2,'signal','handrail.receive','bfff610da56d5ed433f1acf8',1,'waiting',NULL,'Waiting for the signal "go"',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254827645182607e+09,NULL,NULL,NULL,NULL,NULL,'{"name": "go", "schema": {}}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(14,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254829624319071e+09,1.7990825482963969707e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(14,2,'signal','handrail.receive','bfff610da56d5ed433f1acf8',1,'withdrawn',NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,1.79908254829948425299e+09,1.79908254830985045438e+09,NULL,NULL,NULL,NULL,'{"name": "go", "schema": {}}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(15,1,'value','agent.setup','fbe5445dd40144002b9f9f62',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254833898162841e+09,1.79908254835316133496e+09,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 0, "tokens": 4}}',NULL);
INSERT INTO "handrail_steps" VALUES(15,2,'model','agent.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254835772323607e+09,1.79908254835835886e+09,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Hello."}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(15,3,'value','agent.session','1:',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254836136531837e+09,1.79908254836874222752e+09,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(16,1,'value','agent.setup','235ccc62d7047abbd9afb19c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254839225363727e+09,1.79908254839771580696e+09,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 1, "tokens": 22}}',NULL);
INSERT INTO "handrail_steps" VALUES(16,2,'model','agent.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254840060400966e+09,1.79908254840446209903e+09,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":7}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(16,3,'write','pay','9fb76c1087ed2d7fc2a3b196',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254840773415561e+09,NULL,NULL,NULL,NULL,NULL,'{"amount":7}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(17,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254844933128361e+09,1.79908254844947171208e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(17,2,'read','look','1305cd24b692e532b08815fe',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254845240473751e+09,1.79908254845252370832e+09,NULL,NULL,NULL,NULL,'{"what":"done"}','"done"',NULL);
INSERT INTO "handrail_steps" VALUES(18,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.7990825484725580215e+09,1.79908254847265362741e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(18,2,'write','pay','832196a991fadc774185f1b9',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1.79908254847556447987e+09,NULL,NULL,NULL,NULL,NULL,'{"amount":5}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(19,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254849049019808e+09,1.79908254849058914185e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
INSERT INTO "handrail_steps" VALUES(19,2,'read','look','15a7226d6f7926cc6f3b07b9',1,'started',NULL,'Calling look',NULL,1,0,0,0,NULL,NULL,NULL,1799082548.49173,NULL,NULL,NULL,NULL,NULL,'{"what":"hang"}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(20,1,'read','look','57b42319f4ec1d1c0d7e170d',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1.79908254898452758785e+09,1.79908254898462533952e+09,NULL,NULL,NULL,NULL,'{"what":"first"}','"first"',NULL);
CREATE TABLE handrail_subscriptions (
	event TEXT NOT NULL, 
	subscriber TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	PRIMARY KEY (event, subscriber)
);
CREATE TABLE handrail_tickets (
	digest TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	key_digest TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE handrail_turns (
	session_pk BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	status TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	tokens INTEGER NOT NULL, 
	prompt TEXT NOT NULL, 
	calls TEXT NOT NULL, 
	answer TEXT NOT NULL, 
	summary TEXT, 
	PRIMARY KEY (session_pk, number)
);
INSERT INTO "handrail_turns" VALUES(1,1,'e61c3c72-9e2a-5a34-8faf-d1607ccd0471','turn-1','agent','success',1.79908254836158442496e+09,18,'"Hi"','[]','"Hello."',NULL);
CREATE TABLE handrail_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT handrail_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "handrail_version" VALUES('0001');
CREATE TABLE handrail_waiters (
	run_pk BIGINT NOT NULL, 
	step INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	rank DOUBLE NOT NULL, 
	tokens BIGINT NOT NULL, 
	cost DOUBLE NOT NULL, 
	PRIMARY KEY (run_pk, step)
);
CREATE TABLE handrail_workers (
	id TEXT NOT NULL, 
	queues TEXT NOT NULL, 
	workflows TEXT NOT NULL, 
	capacity INTEGER NOT NULL, 
	beat_at DOUBLE NOT NULL, 
	exited BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE handrail_workflows (
	name TEXT NOT NULL, 
	schema TEXT NOT NULL, 
	positional TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "handrail_workflows" VALUES('agent','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "agent", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('job','{"additionalProperties": false, "properties": {"kind": {"title": "Kind", "type": "string"}}, "required": ["kind"], "title": "job", "type": "object"}','["kind"]');
CREATE UNIQUE INDEX handrail_batches_by_id ON handrail_batches (id, tenant);
CREATE INDEX handrail_batches_running ON handrail_batches (tenant) WHERE state = 'running';
CREATE INDEX handrail_batches_to_sweep ON handrail_batches (pk) WHERE sweep IS NOT NULL;
CREATE INDEX handrail_cache_expiry ON handrail_cache (expires_at);
CREATE UNIQUE INDEX handrail_deliveries_by_id ON handrail_deliveries (id);
CREATE INDEX handrail_deliveries_by_run ON handrail_deliveries (run_pk);
CREATE INDEX handrail_deliveries_by_status ON handrail_deliveries (status, pk);
CREATE INDEX handrail_deliveries_due ON handrail_deliveries (subscriber, due_at) WHERE status = 'pending';
CREATE INDEX handrail_deliveries_over ON handrail_deliveries (due_at) WHERE status != 'pending';
CREATE INDEX handrail_events_by_run ON handrail_events (run_pk, id);
CREATE UNIQUE INDEX handrail_keys_by_name ON handrail_keys (name) WHERE revoked_at IS NULL;
CREATE INDEX handrail_limits_to_pump ON handrail_limits (pump_at) WHERE pump_at IS NOT NULL;
CREATE INDEX handrail_limits_troubled ON handrail_limits (troubled_until) WHERE troubled_until IS NOT NULL;
CREATE INDEX handrail_memories_by_time ON handrail_memories (at, id);
CREATE UNIQUE INDEX handrail_memories_in_order ON handrail_memories (shelf_pk, number);
CREATE UNIQUE INDEX handrail_messages_once ON handrail_messages (run_pk, sender_id) WHERE sender_id IS NOT NULL;
CREATE INDEX handrail_requests_by_root ON handrail_requests (root_pk) WHERE status = 'open';
CREATE INDEX handrail_requests_by_run ON handrail_requests (run_pk);
CREATE INDEX handrail_requests_by_tenant ON handrail_requests (tenant, created_at, step, id) WHERE status = 'open';
CREATE INDEX handrail_requests_escalation ON handrail_requests (escalate_at) WHERE escalate_at IS NOT NULL;
CREATE INDEX handrail_requests_expiry ON handrail_requests (expires_at) WHERE status = 'open';
CREATE INDEX handrail_requests_inbox ON handrail_requests (created_at, step, id) WHERE status = 'open';
CREATE UNIQUE INDEX handrail_requests_one_open ON handrail_requests (run_pk, step) WHERE status = 'open';
CREATE INDEX handrail_runs_backlog ON handrail_runs (queue, rank, pk) WHERE state = 'pending';
CREATE UNIQUE INDEX handrail_runs_by_id ON handrail_runs (id, tenant);
CREATE UNIQUE INDEX handrail_runs_by_item ON handrail_runs (batch_pk, batch_index) WHERE batch_index IS NOT NULL;
CREATE INDEX handrail_runs_by_parent ON handrail_runs (parent_pk, parent_step) WHERE parent_pk IS NOT NULL;
CREATE INDEX handrail_runs_by_root ON handrail_runs (root_pk) WHERE root_pk IS NOT NULL;
CREATE INDEX handrail_runs_by_state ON handrail_runs (state, pk, workflow, tenant);
CREATE INDEX handrail_runs_deadlines ON handrail_runs (deadline) WHERE deadline IS NOT NULL AND cancelling IS NULL AND state NOT IN ('done', 'failed', 'cancelled');
CREATE INDEX handrail_runs_ended_by_both ON handrail_runs (state, tenant, workflow, pk) WHERE state IN ('done', 'failed', 'cancelled') AND tenant != '';
CREATE INDEX handrail_runs_ended_by_tenant ON handrail_runs (state, tenant, pk, workflow) WHERE state IN ('done', 'failed', 'cancelled') AND tenant != '';
CREATE INDEX handrail_runs_ended_by_workflow ON handrail_runs (state, workflow, pk) WHERE state IN ('done', 'failed', 'cancelled');
CREATE INDEX handrail_runs_held ON handrail_runs (worker_id, poked) WHERE worker_id IS NOT NULL;
CREATE INDEX handrail_runs_in_session ON handrail_runs (tenant, session, pk) WHERE session IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled');
CREATE INDEX handrail_runs_lanes ON handrail_runs (queue, tenant, rank) WHERE state = 'pending' AND batch_index IS NULL;
CREATE INDEX handrail_runs_open_in_batch ON handrail_runs (batch_pk, state) WHERE batch_pk IS NOT NULL AND state NOT IN ('done', 'failed', 'cancelled');
CREATE INDEX handrail_runs_timers ON handrail_runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE UNIQUE INDEX handrail_sessions_by_id ON handrail_sessions (id, tenant);
CREATE INDEX handrail_sessions_expiry ON handrail_sessions (expires_at);
CREATE UNIQUE INDEX handrail_shelves_by_name ON handrail_shelves (tenant, memory, owner);
CREATE UNIQUE INDEX handrail_turns_once ON handrail_turns (session_pk, "key");
CREATE INDEX handrail_waiters_in_line ON handrail_waiters ("key", rank);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('handrail_runs',21);
INSERT INTO "sqlite_sequence" VALUES('handrail_events',70);
INSERT INTO "sqlite_sequence" VALUES('handrail_sessions',3);
INSERT INTO "sqlite_sequence" VALUES('handrail_batches',1);
COMMIT;
