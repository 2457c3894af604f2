-- 2027-01-07T05:04:04.173958+00:00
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
INSERT INTO "handrail_events" VALUES(1,1,1799298243.7054837,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(2,1,1799298243.7183411,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(3,1,1799298243.7589655,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "duplicates", "tool": "ship", "arguments": "{\"order_id\":\"A\"}"}');
INSERT INTO "handrail_events" VALUES(4,1,1799298243.7589655,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 4, "agent": "duplicates", "tool": "ship", "arguments": "{\"order_id\":\"A\"}"}');
INSERT INTO "handrail_events" VALUES(5,1,1799298243.7659938,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "duplicates", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(6,1,1799298243.7659938,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 4, "agent": "duplicates", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(7,1,1799298243.7710567,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 6, "agent": "duplicates", "tool": "pay", "arguments": "{\"amount\":2}"}');
INSERT INTO "handrail_events" VALUES(8,1,1799298243.7710567,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "duplicates", "tool": "pay", "arguments": "{\"amount\":2}"}');
INSERT INTO "handrail_events" VALUES(9,1,1799298243.7710567,'approval.requested',NULL,'host:32149:9dd12f','{"request": "78b1fb78f37a44b283a61192b7eaeda9", "kind": "tool", "step": 6, "tool": "pay", "arguments": {"amount": 2}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(10,1,1799298243.7710567,'approval.requested',NULL,'host:32149:9dd12f','{"request": "f6a770aac31f4463afe784b52cc4d5a5", "kind": "tool", "step": 7, "tool": "pay", "arguments": {"amount": 2}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(11,1,1799298243.7710567,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval (and 1 more)"}');
INSERT INTO "handrail_events" VALUES(12,2,1799298243.7904513,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(13,2,1799298243.7930751,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(14,2,1799298243.7995684,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"0\"}"}');
INSERT INTO "handrail_events" VALUES(15,2,1799298243.8014295,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(16,2,1799298243.8059595,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 5, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"1\"}"}');
INSERT INTO "handrail_events" VALUES(17,2,1799298243.8066783,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 5, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(18,2,1799298243.8100972,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"2\"}"}');
INSERT INTO "handrail_events" VALUES(19,2,1799298243.8108072,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 7, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(20,2,1799298243.8139274,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 9, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"3\"}"}');
INSERT INTO "handrail_events" VALUES(21,2,1799298243.8171294,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 9, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(22,2,1799298243.8205025,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 11, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"4\"}"}');
INSERT INTO "handrail_events" VALUES(23,2,1799298243.8212163,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 11, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(24,2,1799298243.8229814,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 13, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"5\"}"}');
INSERT INTO "handrail_events" VALUES(25,2,1799298243.8263106,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 13, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(26,2,1799298243.832932,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 15, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"6\"}"}');
INSERT INTO "handrail_events" VALUES(27,2,1799298243.8368611,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 15, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(28,2,1799298243.8395832,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 17, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"7\"}"}');
INSERT INTO "handrail_events" VALUES(29,2,1799298243.8419857,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 17, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(30,2,1799298243.8510771,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 20, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"8\"}"}');
INSERT INTO "handrail_events" VALUES(31,2,1799298243.8523502,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 20, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(32,2,1799298243.8547378,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 22, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"9\"}"}');
INSERT INTO "handrail_events" VALUES(33,2,1799298243.8564477,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 22, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(34,2,1799298243.8599093,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 24, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"10\"}"}');
INSERT INTO "handrail_events" VALUES(35,2,1799298243.8605657,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 24, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(36,2,1799298243.8628998,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 26, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"11\"}"}');
INSERT INTO "handrail_events" VALUES(37,2,1799298243.864516,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 26, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(38,2,1799298243.8678763,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 28, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"12\"}"}');
INSERT INTO "handrail_events" VALUES(39,2,1799298243.8688543,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 28, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(40,2,1799298243.8721385,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 30, "agent": "summarized", "tool": "ship", "arguments": "{\"order_id\":\"13\"}"}');
INSERT INTO "handrail_events" VALUES(41,2,1799298243.8737972,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 30, "agent": "summarized", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(42,2,1799298243.877079,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 33, "agent": "summarized", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(43,2,1799298243.877079,'approval.requested',NULL,'host:32149:9dd12f','{"request": "337cc2bfb94a4cd4ae6367db218ea107", "kind": "tool", "step": 33, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(44,2,1799298243.877079,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(45,3,1799298243.8831708,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(46,3,1799298243.8839729,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(47,3,1799298243.8892961,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "invalid_read", "tool": "find_customer", "arguments": "{\"index\":0}"}');
INSERT INTO "handrail_events" VALUES(48,3,1799298243.8892961,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "invalid_read", "tool": "find_customer", "status": "failed"}');
INSERT INTO "handrail_events" VALUES(49,3,1799298243.8929396,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 5, "agent": "invalid_read", "tool": "find_customer", "arguments": "{\"index\":1}"}');
INSERT INTO "handrail_events" VALUES(50,3,1799298243.8929396,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 5, "agent": "invalid_read", "tool": "find_customer", "status": "failed"}');
INSERT INTO "handrail_events" VALUES(51,3,1799298243.895227,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "invalid_read", "tool": "find_customer", "arguments": "{\"index\":2}"}');
INSERT INTO "handrail_events" VALUES(52,3,1799298243.895227,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 7, "agent": "invalid_read", "tool": "find_customer", "status": "failed"}');
INSERT INTO "handrail_events" VALUES(53,3,1799298243.8985577,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 9, "agent": "invalid_read", "tool": "find_customer", "arguments": "{\"index\":3}"}');
INSERT INTO "handrail_events" VALUES(54,3,1799298243.8985577,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 9, "agent": "invalid_read", "tool": "find_customer", "status": "failed"}');
INSERT INTO "handrail_events" VALUES(55,3,1799298243.90064,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 11, "agent": "invalid_read", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(56,3,1799298243.90064,'approval.requested',NULL,'host:32149:9dd12f','{"request": "bb56c724d00e4a9eae8c545c51c888b2", "kind": "tool", "step": 11, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(57,3,1799298243.90064,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(58,4,1799298243.9058962,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(59,4,1799298243.906661,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(60,4,1799298243.9104703,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "images", "tool": "take_screenshot", "arguments": "{\"index\":0}"}');
INSERT INTO "handrail_events" VALUES(61,4,1799298243.9104703,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "images", "tool": "take_screenshot", "status": "done"}');
INSERT INTO "handrail_events" VALUES(62,4,1799298243.9129093,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 5, "agent": "images", "tool": "take_screenshot", "arguments": "{\"index\":1}"}');
INSERT INTO "handrail_events" VALUES(63,4,1799298243.9129093,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 5, "agent": "images", "tool": "take_screenshot", "status": "done"}');
INSERT INTO "handrail_events" VALUES(64,4,1799298243.9164212,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "images", "tool": "take_screenshot", "arguments": "{\"index\":2}"}');
INSERT INTO "handrail_events" VALUES(65,4,1799298243.9164212,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 7, "agent": "images", "tool": "take_screenshot", "status": "done"}');
INSERT INTO "handrail_events" VALUES(66,4,1799298243.9210432,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 10, "agent": "images", "tool": "take_screenshot", "arguments": "{\"index\":3}"}');
INSERT INTO "handrail_events" VALUES(67,4,1799298243.9210432,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 10, "agent": "images", "tool": "take_screenshot", "status": "done"}');
INSERT INTO "handrail_events" VALUES(68,4,1799298243.9233952,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 12, "agent": "images", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(69,4,1799298243.9233952,'approval.requested',NULL,'host:32149:9dd12f','{"request": "84d663c1b98b49169710c648673238c3", "kind": "tool", "step": 12, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(70,4,1799298243.9233952,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(71,5,1799298243.9281831,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(72,5,1799298243.9289351,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(73,5,1799298243.9478397,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 4, "agent": "containers", "tool": "search", "arguments": "{\"tags\":\"[\\\"a\\\"]\"}"}');
INSERT INTO "handrail_events" VALUES(74,5,1799298243.9478397,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 4, "agent": "containers", "tool": "search", "status": "failed"}');
INSERT INTO "handrail_events" VALUES(75,5,1799298243.9552491,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "containers", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(76,5,1799298243.9552491,'approval.requested',NULL,'host:32149:9dd12f','{"request": "e1454d7b77c449fe92e5ded5eff2839d", "kind": "tool", "step": 7, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(77,5,1799298243.9552491,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(78,6,1799298243.9621248,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(79,6,1799298243.9635758,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(80,6,1799298243.9779985,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 9, "agent": "worker", "tool": "ship", "arguments": "{\"order_id\":\"W\"}"}');
INSERT INTO "handrail_events" VALUES(81,6,1799298243.9779985,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 10, "agent": "worker", "tool": "ship", "arguments": "{\"order_id\":\"W\"}"}');
INSERT INTO "handrail_events" VALUES(82,6,1799298243.9789169,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 10, "agent": "worker", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(83,6,1799298243.9789169,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 9, "agent": "worker", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(84,6,1799298243.9831705,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 13, "agent": "worker", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(85,6,1799298243.9831705,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 14, "agent": "worker", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(86,6,1799298243.9831705,'approval.requested',NULL,'host:32149:9dd12f','{"request": "81940469b3174d91833fd1d145aa25d7", "kind": "tool", "step": 13, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(87,6,1799298243.9831705,'approval.requested',NULL,'host:32149:9dd12f','{"request": "5d2ba0058f0b4605a0f941e967bcac76", "kind": "tool", "step": 14, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(88,6,1799298243.9831705,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval (and 1 more)"}');
INSERT INTO "handrail_events" VALUES(89,7,1799298243.9892628,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(90,7,1799298243.9901011,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(91,7,1799298244.002666,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 5, "agent": "plan.step.a", "tool": "ship", "arguments": "{\"order_id\":\"P\"}"}');
INSERT INTO "handrail_events" VALUES(92,7,1799298244.0047884,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 5, "agent": "plan.step.a", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(93,7,1799298244.0069897,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 7, "agent": "plan.step.a", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(94,7,1799298244.0069897,'approval.requested',NULL,'host:32149:9dd12f','{"request": "947afb414a3b4891ab4fce1cab229665", "kind": "tool", "step": 7, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(95,7,1799298244.0069897,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(96,8,1799298244.0128734,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(97,8,1799298244.0137496,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(98,8,1799298244.0194604,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "typed", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(99,8,1799298244.0194604,'approval.requested',NULL,'host:32149:9dd12f','{"request": "3c21d09e0ed64a1a9d07097bd29b42c3", "kind": "tool", "step": 3, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(100,8,1799298244.0194604,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(101,9,1799298244.0248692,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(102,9,1799298244.0257597,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(103,9,1799298244.0307596,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "typed", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(104,9,1799298244.0307596,'approval.requested',NULL,'host:32149:9dd12f','{"request": "5e33e3c12a2344939e6c66bcd5a04e7d", "kind": "tool", "step": 3, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(105,9,1799298244.0307596,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(106,10,1799298244.0364935,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(107,10,1799298244.0373781,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(108,10,1799298244.0564151,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "arguments": "{\"order_id\":\"S0\"}"}');
INSERT INTO "handrail_events" VALUES(109,10,1799298244.0591281,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(110,10,1799298244.0609894,'stream.text',NULL,'host:32149:9dd12f','{"step": 4, "agent": "chat", "text": "Done.", "offset": 0}');
INSERT INTO "handrail_events" VALUES(111,10,1799298244.0689013,'finish','done','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(112,11,1799298244.0749161,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(113,11,1799298244.0761244,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(114,11,1799298244.084852,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "arguments": "{\"order_id\":\"S1\"}"}');
INSERT INTO "handrail_events" VALUES(115,11,1799298244.087369,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(116,11,1799298244.0886793,'stream.text',NULL,'host:32149:9dd12f','{"step": 4, "agent": "chat", "text": "Done.", "offset": 0}');
INSERT INTO "handrail_events" VALUES(117,11,1799298244.093931,'finish','done','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(118,12,1799298244.0984962,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(119,12,1799298244.0994599,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(120,12,1799298244.1077187,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "arguments": "{\"order_id\":\"S2\"}"}');
INSERT INTO "handrail_events" VALUES(121,12,1799298244.1094334,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(122,12,1799298244.1120811,'stream.text',NULL,'host:32149:9dd12f','{"step": 4, "agent": "chat", "text": "Done.", "offset": 0}');
INSERT INTO "handrail_events" VALUES(123,12,1799298244.1169014,'finish','done','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(124,13,1799298244.1205003,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(125,13,1799298244.1214311,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(126,13,1799298244.1411817,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 6, "agent": "chat", "tool": "ship", "arguments": "{\"order_id\":\"S3\"}"}');
INSERT INTO "handrail_events" VALUES(127,13,1799298244.1428764,'stream.tool.finished',NULL,'host:32149:9dd12f','{"step": 6, "agent": "chat", "tool": "ship", "status": "done"}');
INSERT INTO "handrail_events" VALUES(128,13,1799298244.143831,'stream.text',NULL,'host:32149:9dd12f','{"step": 7, "agent": "chat", "text": "Done.", "offset": 0}');
INSERT INTO "handrail_events" VALUES(129,13,1799298244.1469564,'finish','done','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(130,14,1799298244.1540167,'start','pending','operator',NULL);
INSERT INTO "handrail_events" VALUES(131,14,1799298244.154968,'claim','running','host:32149:9dd12f',NULL);
INSERT INTO "handrail_events" VALUES(132,14,1799298244.1691766,'stream.tool.called',NULL,'host:32149:9dd12f','{"step": 3, "agent": "chat", "tool": "pay", "arguments": "{\"amount\":1}"}');
INSERT INTO "handrail_events" VALUES(133,14,1799298244.1691766,'approval.requested',NULL,'host:32149:9dd12f','{"request": "071de6e48514477288cbef9fa4aaa8fa", "kind": "tool", "step": 3, "tool": "pay", "arguments": {"amount": 1}, "why": "pay needs approval"}');
INSERT INTO "handrail_events" VALUES(134,14,1799298244.1691766,'wait','waiting_for_approval','host:32149:9dd12f','{"reason": "pay needs approval"}');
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
INSERT INTO "handrail_requests" VALUES('78b1fb78f37a44b283a61192b7eaeda9',1,NULL,6,'tool','pay','open','pay needs approval','{"amount":2}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.7707725,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('f6a770aac31f4463afe784b52cc4d5a5',1,NULL,7,'tool','pay','open','pay needs approval','{"amount":2}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.7708662,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('337cc2bfb94a4cd4ae6367db218ea107',2,NULL,33,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.8768663,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('bb56c724d00e4a9eae8c545c51c888b2',3,NULL,11,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.9002388,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('84d663c1b98b49169710c648673238c3',4,NULL,12,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.9223981,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('e1454d7b77c449fe92e5ded5eff2839d',5,NULL,7,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.9548206,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('81940469b3174d91833fd1d145aa25d7',6,NULL,13,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.9829483,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('5d2ba0058f0b4605a0f941e967bcac76',6,NULL,14,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298243.9830124,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('947afb414a3b4891ab4fce1cab229665',7,NULL,7,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298244.0066009,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('3c21d09e0ed64a1a9d07097bd29b42c3',8,NULL,3,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298244.0184326,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('5e33e3c12a2344939e6c66bcd5a04e7d',9,NULL,3,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298244.0306144,NULL,NULL,NULL,'');
INSERT INTO "handrail_requests" VALUES('071de6e48514477288cbef9fa4aaa8fa',14,NULL,3,'tool','pay','open','pay needs approval','{"amount":1}','{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}','{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}','[]',1799298244.1681306,NULL,NULL,NULL,'');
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
INSERT INTO "handrail_runs" VALUES(1,'duplicates','','3e17395ba03f4507bd8be65920f43d4e','duplicates','handrail',0,'waiting_for_approval','pay needs approval (and 1 more)',1.0,2977315241324525984,NULL,0,0,NULL,0,1799298243.705,1799298243.7710567,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,2,0,0,0.0,'scripted',0.051,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(2,'summarized','','decb1ea67a9a44ad98be72ea5830348b','summarized','handrail',0,'waiting_for_approval','pay needs approval',1.0,1835272301327516866,NULL,0,0,NULL,0,1799298243.79,1799298243.877079,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,17,0,0,0.0,'scripted',0.0078,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(3,'invalid_read','','6559ed73bdf64ad6a69122f75748f96f','invalid_read','handrail',0,'waiting_for_approval','pay needs approval',1.0,886903137623186572,NULL,0,0,NULL,0,1799298243.883,1799298243.90064,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,5,0,0,0.0,'scripted',0.0034,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(4,'images','','8981106b2ef64016bc2c8e1a6e162a02','images','handrail',0,'waiting_for_approval','pay needs approval',1.0,3122862794163517756,NULL,0,0,NULL,0,1799298243.906,1799298243.9233952,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,6,0,0,0.0,'scripted',0.003,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(5,'containers','','496161da4b834740af349ad8f0b22149','containers','handrail',0,'waiting_for_approval','pay needs approval',1.0,989722782630552381,NULL,0,0,NULL,0,1799298243.928,1799298243.9552491,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,0,0,0.0,'scripted',0.016,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(6,'team','','e32d27fcbf1f49769b4a1c8a8b1d1017','team','handrail',0,'waiting_for_approval','pay needs approval (and 1 more)',1.0,2870961825238175904,NULL,0,0,NULL,0,1799298243.962,1799298243.9831705,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,5,0,0,0.0,'scripted',0.0076,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(7,'plan','','54149db65605424fb64b040cb334e652','plan','handrail',0,'waiting_for_approval','pay needs approval',1.0,526885064457359758,NULL,0,0,NULL,0,1799298243.989,1799298244.0069897,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,0,0,0.0,'scripted',0.0078,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(8,'escalate','','fbdae2c59989464787a82ef8878a9b59','escalate','handrail',0,'waiting_for_approval','pay needs approval',1.0,2409747973448919761,NULL,0,0,NULL,0,1799298244.013,1799298244.0194604,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,0,0.0,'scripted',0.0047,NULL,NULL,NULL,NULL,'a45deb8bb08fa663383039b7','{"prompt":"Go"}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(9,'typed','','47685b5f54464b368f57ee68e46d7066','typed','handrail',0,'waiting_for_approval','pay needs approval',1.0,4465923810798254857,NULL,0,0,NULL,0,1799298244.025,1799298244.0307596,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,0,0.0,'scripted',0.004,NULL,NULL,NULL,NULL,'8094d21974a01e5e7d5bd3f6','{"order_id":"A","amount":"1.50","note":null}',NULL,NULL);
INSERT INTO "handrail_runs" VALUES(10,'8497a84cd56a4312809a29e81c67e632','','961e3e1f0a0d4da788a126d06ad8dd46','chat','handrail',0,'done',NULL,1.0,4072454620799717731,NULL,0,0,NULL,0,1799298244.036,1799298244.0689013,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,2,0,0,0.0,'scripted',0.017,NULL,'s',NULL,NULL,'07328d51627a3d082d19de3e','{"prompt":"ship S0"}','"Done."',NULL);
INSERT INTO "handrail_runs" VALUES(11,'1efb14cba5774858a9a11cd465d48b34','','707d0370e88d4dcdba772b4ff1dafcdb','chat','handrail',0,'done',NULL,1.0,4430714644237390975,NULL,0,0,NULL,0,1799298244.075,1799298244.093931,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,2,0,0,0.0,'scripted',0.0085,NULL,'s',NULL,NULL,'e81f84b7e2a966c7f302fff5','{"prompt":"ship S1"}','"Done."',NULL);
INSERT INTO "handrail_runs" VALUES(12,'9f853dd77ae94cbdb76a2495f697f0c4','','5237126ace2a40ee8609e6ef0ea40f1a','chat','handrail',0,'done',NULL,1.0,822453819636808634,NULL,0,0,NULL,0,1799298244.098,1799298244.1169014,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,2,0,0,0.0,'scripted',0.0079,NULL,'s',NULL,NULL,'99543f6ab3b1050900218db5','{"prompt":"ship S2"}','"Done."',NULL);
INSERT INTO "handrail_runs" VALUES(13,'c51a07c7ba694043b95e918cbc4e6f5c','','7eaf7e3ff8e5444eb897b26d7830ff27','chat','handrail',0,'done',NULL,1.0,13437747678465077,NULL,0,0,NULL,0,1799298244.121,1799298244.1469564,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,0,0,0.0,'scripted',0.0087,NULL,'s',NULL,NULL,'b2a10fd3bddefb6a614d48ee','{"prompt":"ship S3"}','"Done."',NULL);
INSERT INTO "handrail_runs" VALUES(14,'chat','','2fa5c4bb73da47e89f260a74d84bfd44','chat','handrail',0,'waiting_for_approval','pay needs approval',1.0,2792715453569245858,NULL,0,0,NULL,0,1799298244.154,1799298244.1691766,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,0,0,0.0,'scripted',0.012,NULL,'s',NULL,NULL,'c3a878de2f6660a76610f9b3','{"prompt":"pay 1"}',NULL,NULL);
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
INSERT INTO "handrail_sessions" VALUES(1,'s','',NULL,14,4,2,2592000.0,1801890244.1469564);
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
INSERT INTO "handrail_steps" VALUES(1,1,'value','duplicates.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.7387762,1799298243.7465198,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(1,2,'model','duplicates.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.7551618,1799298243.7555294,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"A\"}"},{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"A\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(1,3,'write','ship','4c2b9262345b6ef1782b0d35',1,'done',3,NULL,NULL,1,0,1,0,1799298304.7577334,NULL,NULL,1799298243.7576487,1799298243.7648208,NULL,NULL,NULL,NULL,'{"order_id":"A"}','"tracking T-A leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(1,4,'write','ship','4c2b9262345b6ef1782b0d35',2,'done',4,NULL,NULL,1,0,1,0,1799298304.7578116,NULL,NULL,1799298243.7576509,1799298243.7648804,NULL,NULL,NULL,NULL,'{"order_id":"A"}','"tracking T-A leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(1,5,'model','duplicates.model','1:0:1',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.7680519,1799298243.7682757,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":2}"},{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":2}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(1,6,'write','pay','f9fc39c4bf53a1253d449de9',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.7706688,NULL,NULL,NULL,NULL,NULL,'{"amount":2}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(1,7,'write','pay','f9fc39c4bf53a1253d449de9',2,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.7706714,NULL,NULL,NULL,NULL,NULL,'{"amount":2}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(2,1,'value','summarized.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.7953436,1799298243.7954581,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 99, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 900, "history": 450, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(2,2,'model','summarized.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.7975636,1799298243.7977526,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"0\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,3,'write','ship','2176c034bd5e5a91885accac',1,'done',3,NULL,NULL,1,0,1,0,1799298304.7994287,NULL,NULL,1799298243.7993636,1799298243.8002424,NULL,NULL,NULL,NULL,'{"order_id":"0"}','"tracking T-0 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,4,'model','summarized.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8031025,1799298243.8032649,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"1\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,5,'write','ship','a07bef257c1690a266d40119',1,'done',5,NULL,NULL,1,0,1,0,1799298304.8049035,NULL,NULL,1799298243.8048534,1799298243.806596,NULL,NULL,NULL,NULL,'{"order_id":"1"}','"tracking T-1 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,6,'model','summarized.model','1:0:2',1,'done',6,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8072591,1799298243.8074057,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"2\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,7,'write','ship','671aac5a070230d351e10b52',1,'done',7,NULL,NULL,1,0,1,0,1799298304.8099663,NULL,NULL,1799298243.8099084,1799298243.8107259,NULL,NULL,NULL,NULL,'{"order_id":"2"}','"tracking T-2 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,8,'model','summarized.model','1:0:3',1,'done',8,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.811362,1799298243.811496,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"3\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,9,'write','ship','521cca93637d0cc8bcf31616',1,'done',9,NULL,NULL,1,0,1,0,1799298304.8129025,NULL,NULL,1799298243.8128567,1799298243.8170409,NULL,NULL,NULL,NULL,'{"order_id":"3"}','"tracking T-3 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,10,'model','summarized.model','1:0:4',1,'done',10,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8183324,1799298243.8184602,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"4\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,11,'write','ship','a22d516a05f5b254ff3752a2',1,'done',11,NULL,NULL,1,0,1,0,1799298304.8203957,NULL,NULL,1799298243.8203557,1799298243.8211088,NULL,NULL,NULL,NULL,'{"order_id":"4"}','"tracking T-4 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,12,'model','summarized.model','1:0:5',1,'done',12,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8218291,1799298243.8219624,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"5\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,13,'write','ship','3a0c40b7ff30f158ad255982',1,'done',13,NULL,NULL,1,0,1,0,1799298304.8228297,NULL,NULL,1799298243.8227911,1799298243.8261831,NULL,NULL,NULL,NULL,'{"order_id":"5"}','"tracking T-5 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,14,'model','summarized.model','1:0:6',1,'done',14,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8285797,1799298243.8287058,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"6\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,15,'write','ship','12f6421150cac637eda8d9d2',1,'done',15,NULL,NULL,1,0,1,0,1799298304.8327551,NULL,NULL,1799298243.831233,1799298243.8337786,NULL,NULL,NULL,NULL,'{"order_id":"6"}','"tracking T-6 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,16,'model','summarized.model','1:0:7',1,'done',16,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8377273,1799298243.8378618,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"7\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,17,'write','ship','58c1675afea4a0b755738ca8',1,'done',17,NULL,NULL,1,0,1,0,1799298304.8394585,NULL,NULL,1799298243.8394144,1799298243.8402689,NULL,NULL,NULL,NULL,'{"order_id":"7"}','"tracking T-7 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,18,'model','summarized.summary','1:0:8',1,'done',18,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8451901,1799298243.8454354,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"(A summary.)"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,19,'model','summarized.model','1:0:9',1,'done',19,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8483479,1799298243.84849,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"8\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,20,'write','ship','d8f3d2d177f9f6b437619408',1,'done',20,NULL,NULL,1,0,1,0,1799298304.8509607,NULL,NULL,1799298243.8509164,1799298243.8522511,NULL,NULL,NULL,NULL,'{"order_id":"8"}','"tracking T-8 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,21,'model','summarized.model','1:0:10',1,'done',21,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8529062,1799298243.8530419,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"9\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,22,'write','ship','468921f9e73601b755066957',1,'done',22,NULL,NULL,1,0,1,0,1799298304.8546162,NULL,NULL,1799298243.8545735,1799298243.8563511,NULL,NULL,NULL,NULL,'{"order_id":"9"}','"tracking T-9 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,23,'model','summarized.model','1:0:11',1,'done',23,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.857028,1799298243.8571589,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"10\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,24,'write','ship','4f5eb0b3f8cd736f2ec0bb8b',1,'done',24,NULL,NULL,1,0,1,0,1799298304.8588805,NULL,NULL,1799298243.8588381,1799298243.8604899,NULL,NULL,NULL,NULL,'{"order_id":"10"}','"tracking T-10 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,25,'model','summarized.model','1:0:12',1,'done',25,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8611324,1799298243.8612766,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"11\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,26,'write','ship','f0a0ee4cc7319476b0b6ae62',1,'done',26,NULL,NULL,1,0,1,0,1799298304.8627744,NULL,NULL,1799298243.8627334,1799298243.8644118,NULL,NULL,NULL,NULL,'{"order_id":"11"}','"tracking T-11 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,27,'model','summarized.model','1:0:13',1,'done',27,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8650665,1799298243.8652103,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"12\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,28,'write','ship','f12e30f81a2cb804211c1932',1,'done',28,NULL,NULL,1,0,1,0,1799298304.8668237,NULL,NULL,1799298243.8667848,1799298243.8687418,NULL,NULL,NULL,NULL,'{"order_id":"12"}','"tracking T-12 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,29,'model','summarized.model','1:0:14',1,'done',29,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8701286,1799298243.8702707,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"13\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,30,'write','ship','e12d9b116488447163aa3cf0',1,'done',30,NULL,NULL,1,0,1,0,1799298304.8720315,NULL,NULL,1799298243.8719897,1799298243.873714,NULL,NULL,NULL,NULL,'{"order_id":"13"}','"tracking T-13 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(2,31,'model','summarized.summary','1:0:15',1,'done',31,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8744206,1799298243.8745835,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"(A summary.)"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,32,'model','summarized.model','1:0:16',1,'done',32,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.87605,1799298243.8761714,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(2,33,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.8767703,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(3,1,'value','invalid_read.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8852727,1799298243.8853684,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(3,2,'model','invalid_read.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8862896,1799298243.8864491,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"find_customer","args":"{\"index\":0}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(3,3,'read','find_customer','104ba25bf3d013adc8694806',1,'failed',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8880904,1799298243.8891492,NULL,NULL,NULL,NULL,'{"index":0}',NULL,'{"code": "invalid_result", "type": "InvalidResult", "message": "find_customer ran, but its result cannot be stored: Input should be a valid dictionary or instance of Customer"}');
INSERT INTO "handrail_steps" VALUES(3,4,'model','invalid_read.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.89008,1799298243.8902252,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"find_customer","args":"{\"index\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(3,5,'read','find_customer','d13be7c1495429a97d3e9a9a',1,'failed',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8917,1799298243.8918917,NULL,NULL,NULL,NULL,'{"index":1}',NULL,'{"code": "invalid_result", "type": "InvalidResult", "message": "find_customer ran, but its result cannot be stored: Input should be a valid dictionary or instance of Customer"}');
INSERT INTO "handrail_steps" VALUES(3,6,'model','invalid_read.model','1:0:2',1,'done',6,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8936203,1799298243.8937459,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"find_customer","args":"{\"index\":2}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(3,7,'read','find_customer','1e841cab76814a2736b4f1a8',1,'failed',7,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8946359,1799298243.8948269,NULL,NULL,NULL,NULL,'{"index":2}',NULL,'{"code": "invalid_result", "type": "InvalidResult", "message": "find_customer ran, but its result cannot be stored: Input should be a valid dictionary or instance of Customer"}');
INSERT INTO "handrail_steps" VALUES(3,8,'model','invalid_read.model','1:0:3',1,'done',8,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8965495,1799298243.8966785,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"find_customer","args":"{\"index\":3}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(3,9,'read','find_customer','2e0c8fff49252873e5880342',1,'failed',9,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.8976777,1799298243.8981035,NULL,NULL,NULL,NULL,'{"index":3}',NULL,'{"code": "invalid_result", "type": "InvalidResult", "message": "find_customer ran, but its result cannot be stored: Input should be a valid dictionary or instance of Customer"}');
INSERT INTO "handrail_steps" VALUES(3,10,'model','invalid_read.model','1:0:4',1,'done',10,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.899416,1799298243.8995361,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(3,11,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.900147,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(4,1,'value','images.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9074571,1799298243.9075475,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 99, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 900, "history": 450, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(4,2,'model','images.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9087935,1799298243.9089561,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"take_screenshot","args":"{\"index\":0}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,3,'read','take_screenshot','104ba25bf3d013adc8694806',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9101791,1799298243.9103816,NULL,NULL,NULL,NULL,'{"index":0}','[{"type":"image","data":"iVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORw","mimeType":"image/png"}]',NULL);
INSERT INTO "handrail_steps" VALUES(4,4,'model','images.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9111135,1799298243.9112597,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"take_screenshot","args":"{\"index\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,5,'read','take_screenshot','d13be7c1495429a97d3e9a9a',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9126508,1799298243.9127984,NULL,NULL,NULL,NULL,'{"index":1}','[{"type":"image","data":"iVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORw","mimeType":"image/png"}]',NULL);
INSERT INTO "handrail_steps" VALUES(4,6,'model','images.model','1:0:2',1,'done',6,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9135647,1799298243.9136941,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"take_screenshot","args":"{\"index\":2}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,7,'read','take_screenshot','1e841cab76814a2736b4f1a8',1,'done',7,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9153166,1799298243.9163175,NULL,NULL,NULL,NULL,'{"index":2}','[{"type":"image","data":"iVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORw","mimeType":"image/png"}]',NULL);
INSERT INTO "handrail_steps" VALUES(4,8,'model','images.summary','1:0:3',1,'done',8,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9175558,1799298243.9176941,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"(A summary.)"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,9,'model','images.model','1:0:4',1,'done',9,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9182656,1799298243.9183765,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"take_screenshot","args":"{\"index\":3}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,10,'read','take_screenshot','2e0c8fff49252873e5880342',1,'done',10,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9198906,1799298243.9209275,NULL,NULL,NULL,NULL,'{"index":3}','[{"type":"image","data":"iVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORwiVBORw","mimeType":"image/png"}]',NULL);
INSERT INTO "handrail_steps" VALUES(4,11,'model','images.model','1:0:5',1,'done',11,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9216118,1799298243.9217277,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(4,12,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9223261,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(5,1,'value','containers.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9305539,1799298243.930645,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": true, "learns": ["notes", "approval"], "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(5,2,'value','containers.recall','1:',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9367516,1799298243.9387088,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(5,3,'model','containers.model','1:0:0',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.943805,1799298243.9439936,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"search","args":"{\"tags\":\"[\\\"a\\\"]\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(5,4,'read','search','271f6291c8c24df35681d2c2',1,'failed',4,NULL,NULL,0,0,0,0,NULL,NULL,NULL,1799298243.947315,1799298243.9473777,NULL,NULL,NULL,NULL,NULL,NULL,'{"code": "invalid_input", "type": "InvalidInput", "message": "Bad arguments for search: tags: Input should be a valid array"}');
INSERT INTO "handrail_steps" VALUES(5,5,'model','containers.model','1:0:1',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9502497,1799298243.9503958,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"remember","args":"{\"conclusion\":\"A fact.\",\"steps\":\"[1]\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(5,6,'model','containers.model','1:0:2',1,'done',6,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9530108,1799298243.9531522,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(5,7,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9547441,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(6,1,'value','team.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9658046,1799298243.9659641,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"worker": {"description": "", "schema": {"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "worker", "type": "object"}, "effect": "agent", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": {"kind": "supervisor", "members": ["worker"]}, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(6,2,'model','team.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9694014,1799298243.9695878,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"worker","args":"{\"prompt\":\"Go\"}"},{"part_kind":"tool-call","tool_call_id":"call","tool_name":"worker","args":"{\"prompt\":\"Go\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(6,3,'value','worker.setup','1:61b3b2fb923f1c0c69946d63',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9713874,1799298243.9715221,NULL,NULL,NULL,NULL,NULL,'{"key": 3, "prompt": "Go", "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(6,4,'value','worker.setup','1:61b3b2fb923f1c0c69946d63',2,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9713893,1799298243.9715946,NULL,NULL,NULL,NULL,NULL,'{"key": 4, "prompt": "Go", "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(6,5,'note','team.whiteboard','1:team:task:worker',1,'done',5,NULL,NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9732595,1799298243.9732997,NULL,NULL,NULL,NULL,NULL,'{"author": "team", "kind": "task", "text": "Go", "to": "worker", "status": null}',NULL);
INSERT INTO "handrail_steps" VALUES(6,6,'note','team.whiteboard','1:team:task:worker',2,'done',6,NULL,NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9732614,1799298243.9733119,NULL,NULL,NULL,NULL,NULL,'{"author": "team", "kind": "task", "text": "Go", "to": "worker", "status": null}',NULL);
INSERT INTO "handrail_steps" VALUES(6,7,'model','worker.model','3:0:0',1,'done',7,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9749734,1799298243.9751306,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"W\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(6,8,'model','worker.model','4:0:0',1,'done',8,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9749749,1799298243.9752393,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"W\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(6,9,'write','ship','ce7e7e409548345b4e89d9d3',1,'done',10,NULL,NULL,1,0,1,0,1799298304.9769788,NULL,NULL,1799298243.9769247,1799298243.9788177,NULL,NULL,NULL,NULL,'{"order_id":"W"}','"tracking T-W leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(6,10,'write','ship','ce7e7e409548345b4e89d9d3',2,'done',9,NULL,NULL,1,0,1,0,1799298304.9770153,NULL,NULL,1799298243.9769268,1799298243.9788005,NULL,NULL,NULL,NULL,'{"order_id":"W"}','"tracking T-W leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(6,11,'model','worker.model','4:0:1',1,'done',11,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9808846,1799298243.9810147,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(6,12,'model','worker.model','3:0:1',1,'done',12,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9808862,1799298243.981091,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(6,13,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9828715,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(6,14,'write','pay','d4260d96bb84cfb38ac9cfa6',2,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298243.9828739,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(7,1,'value','plan.setup','c9c5f251f1bbea0dae41060c',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9917426,1799298243.9918456,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": {"kind": "plan", "route": false, "reflect": true, "revisions": 2, "pass_score": 0.7, "max_steps": 8}, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(7,2,'model','plan.plan.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9966581,1799298243.9968479,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"{\"steps\":[{\"id\":\"a\",\"goal\":\"Ship and pay\",\"tools\":[\"ship\",\"pay\"]}]}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(7,3,'value','plan.plan.check','2:d6218121eb6c8ba5b94e10a2',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9983099,1799298243.9984729,NULL,NULL,NULL,NULL,NULL,'{"output": {"steps": [{"id": "a", "goal": "Ship and pay", "after": [], "tools": ["ship", "pay"]}]}, "evidence": []}',NULL);
INSERT INTO "handrail_steps" VALUES(7,4,'model','plan.step.a.model','1:0:0',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298243.9993925,1799298243.999527,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"P\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(7,5,'write','ship','d0c89422903b20817c5c4688',1,'done',5,NULL,NULL,1,0,1,0,1799298305.001394,NULL,NULL,1799298244.001348,1799298244.0042505,NULL,NULL,NULL,NULL,'{"order_id":"P"}','"tracking T-P leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(7,6,'model','plan.step.a.model','1:0:1',1,'done',6,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0056825,1799298244.0058069,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(7,7,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298244.0065329,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(8,1,'value','typed.setup','f929ed4f59ded788c5861976',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0156491,1799298244.0157437,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": "{\"order_id\":\"B\",\"amount\":\"2\",\"note\":null}", "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(8,2,'model','typed.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0175526,1799298244.0176945,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(8,3,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298244.0183585,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(9,1,'value','typed.setup','8094d21974a01e5e7d5bd3f6',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0275064,1799298244.0275981,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": "{\"order_id\":\"A\",\"amount\":\"1.50\",\"note\":null}", "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": null}',NULL);
INSERT INTO "handrail_steps" VALUES(9,2,'model','typed.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0288034,1799298244.0289505,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(9,3,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298244.030546,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
INSERT INTO "handrail_steps" VALUES(10,1,'value','chat.setup','342941ed1bd3dfd713450ed7',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0449569,1799298244.0487673,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 300, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 0, "tokens": 4}}',NULL);
INSERT INTO "handrail_steps" VALUES(10,2,'model','chat.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0523975,1799298244.0530872,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"S0\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(10,3,'write','ship','9a11c0b2e53fa3609df128d5',1,'done',3,NULL,NULL,1,0,1,0,1799298305.0550876,NULL,NULL,1799298244.0550318,1799298244.0584619,NULL,NULL,NULL,NULL,'{"order_id":"S0"}','"tracking T-S0 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(10,4,'model','chat.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0598867,1799298244.0600505,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Done."}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(10,5,'value','chat.session','1:',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0620191,1799298244.0668967,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(11,1,'value','chat.setup','9bb28bb0715814a344a6282a',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0785279,1799298244.0802598,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 300, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 1, "tokens": 118}}',NULL);
INSERT INTO "handrail_steps" VALUES(11,2,'model','chat.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0813623,1799298244.0834608,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"S1\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(11,3,'write','ship','ab65f1604058d667e41c8fd9',1,'done',3,NULL,NULL,1,0,1,0,1799298305.0844843,NULL,NULL,1799298244.0844333,1799298244.0872583,NULL,NULL,NULL,NULL,'{"order_id":"S1"}','"tracking T-S1 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(11,4,'model','chat.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0880973,1799298244.0882807,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Done."}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(11,5,'value','chat.session','1:',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.0903742,1799298244.0922129,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(12,1,'value','chat.setup','b057f30c47d75c53efaff257',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1013484,1799298244.1034391,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 300, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 2, "tokens": 232}}',NULL);
INSERT INTO "handrail_steps" VALUES(12,2,'model','chat.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1043341,1799298244.1058996,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"S2\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(12,3,'write','ship','8355da8ec13a06ea10905a67',1,'done',3,NULL,NULL,1,0,1,0,1799298305.1075907,NULL,NULL,1799298244.1075385,1799298244.1087582,NULL,NULL,NULL,NULL,'{"order_id":"S2"}','"tracking T-S2 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(12,4,'model','chat.model','1:0:1',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1105456,1799298244.1107001,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Done."}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(12,5,'value','chat.session','1:',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1134477,1799298244.1152129,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(13,1,'value','chat.setup','919d9c03e8cf26131973657b',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1233342,1799298244.1246262,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 300, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 3, "tokens": 346}}',NULL);
INSERT INTO "handrail_steps" VALUES(13,2,'value','chat.history','1:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1261258,1799298244.1274209,NULL,NULL,NULL,NULL,NULL,'[2, 114]',NULL);
INSERT INTO "handrail_steps" VALUES(13,3,'model','chat.history.summary','1:0:0',1,'done',3,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1280668,1799298244.1297004,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"(A summary.)"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(13,4,'value','chat.history.save','1:2',1,'done',4,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1304452,1799298244.1347354,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(13,5,'model','chat.model','1:0:0',1,'done',5,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1369326,1799298244.1392822,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"ship","args":"{\"order_id\":\"S3\"}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(13,6,'write','ship','b9b950c152eeea6a5ce29a36',1,'done',6,NULL,NULL,1,0,1,0,1799298305.1401436,NULL,NULL,1799298244.1400883,1799298244.1419306,NULL,NULL,NULL,NULL,'{"order_id":"S3"}','"tracking T-S3 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "',NULL);
INSERT INTO "handrail_steps" VALUES(13,7,'model','chat.model','1:0:1',1,'done',7,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1435955,1799298244.1437368,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Done."}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(13,8,'value','chat.session','1:',1,'done',8,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1444316,1799298244.1462762,NULL,NULL,NULL,NULL,NULL,'null',NULL);
INSERT INTO "handrail_steps" VALUES(14,1,'value','chat.setup','c5384cefd31f3406351b83f4',1,'done',1,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.158422,1799298244.1597652,NULL,NULL,NULL,NULL,NULL,'{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 300, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}, "ship": {"description": "", "schema": {"additionalProperties": false, "properties": {"order_id": {"title": "Order Id", "type": "string"}}, "required": ["order_id"], "title": "ship", "type": "object"}, "effect": "write", "max_chars": 10000}, "find_customer": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "find_customer", "type": "object"}, "effect": "read", "max_chars": 10000}, "take_screenshot": {"description": "", "schema": {"additionalProperties": false, "properties": {"index": {"title": "Index", "type": "integer"}}, "required": ["index"], "title": "take_screenshot", "type": "object"}, "effect": "read", "max_chars": 10000}, "search": {"description": "", "schema": {"additionalProperties": false, "properties": {"tags": {"items": {"type": "string"}, "title": "Tags", "type": "array"}}, "required": ["tags"], "title": "search", "type": "object"}, "effect": "read", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 2, "through": 4, "tokens": 235}}',NULL);
INSERT INTO "handrail_steps" VALUES(14,2,'model','chat.model','1:0:0',1,'done',2,NULL,NULL,1,0,0,0,NULL,NULL,NULL,1799298244.1644609,1799298244.1663981,0,0,0.0,'{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}',NULL,'{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":1}"}]}}',NULL);
INSERT INTO "handrail_steps" VALUES(14,3,'write','pay','d4260d96bb84cfb38ac9cfa6',1,'awaiting_approval',NULL,'pay needs approval',NULL,0,0,0,0,NULL,NULL,NULL,1799298244.1680455,NULL,NULL,NULL,NULL,NULL,'{"amount":1}',NULL,NULL);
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
INSERT INTO "handrail_turns" VALUES(1,1,'79b1ba93-af91-59fa-8f2b-2c938a9ac800','8497a84cd56a4312809a29e81c67e632','chat','success',1799298244.0621247,114,'"ship S0"','[{"text": "", "calls": [{"id": "call", "name": "ship", "arguments": "{\"order_id\":\"S0\"}", "outcome": "success", "result": "tracking T-S0 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "}]}]','"Done."',NULL);
INSERT INTO "handrail_turns" VALUES(1,2,'9fb8c08d-c863-5d70-814d-e08300595887','1efb14cba5774858a9a11cd465d48b34','chat','success',1799298244.090466,114,'"ship S1"','[{"text": "", "calls": [{"id": "call", "name": "ship", "arguments": "{\"order_id\":\"S1\"}", "outcome": "success", "result": "tracking T-S1 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "}]}]','"Done."','"(A summary.)"');
INSERT INTO "handrail_turns" VALUES(1,3,'5e538de4-a6eb-5829-a557-feda4e2785ce','9f853dd77ae94cbdb76a2495f697f0c4','chat','success',1799298244.1135306,114,'"ship S2"','[{"text": "", "calls": [{"id": "call", "name": "ship", "arguments": "{\"order_id\":\"S2\"}", "outcome": "success", "result": "tracking T-S2 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "}]}]','"Done."',NULL);
INSERT INTO "handrail_turns" VALUES(1,4,'793ebd48-892e-5ab7-92e8-64f7393b4184','c51a07c7ba694043b95e918cbc4e6f5c','chat','success',1799298244.1445265,114,'"ship S3"','[{"text": "", "calls": [{"id": "call", "name": "ship", "arguments": "{\"order_id\":\"S3\"}", "outcome": "success", "result": "tracking T-S3 leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg leg "}]}]','"Done."',NULL);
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
INSERT INTO "handrail_workflows" VALUES('chat','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "chat", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('containers','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "containers", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('duplicates','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "duplicates", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('escalate','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "escalate", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('images','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "images", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('invalid_read','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "invalid_read", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('plan','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "plan", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('summarized','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "summarized", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('team','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "team", "type": "object"}','["prompt"]');
INSERT INTO "handrail_workflows" VALUES('typed','{"properties": {"order_id": {"title": "Order Id", "type": "string"}, "amount": {"anyOf": [{"type": "number"}, {"type": "string"}], "title": "Amount"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": null, "title": "Note"}}, "required": ["order_id", "amount"], "title": "Claim", "type": "object"}','["order_id", "amount", "note"]');
INSERT INTO "handrail_workflows" VALUES('worker','{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "worker", "type": "object"}','["prompt"]');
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
INSERT INTO "sqlite_sequence" VALUES('handrail_runs',14);
INSERT INTO "sqlite_sequence" VALUES('handrail_events',134);
INSERT INTO "sqlite_sequence" VALUES('handrail_sessions',9);
COMMIT;
