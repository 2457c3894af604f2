-- {"token": "9-2-2d9f9c47-4b5203bddc337dbed00ce0e8e7c8f68d", "stored_at": "2027-01-04T17:09:10.887776+00:00"}
SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.handrail_batches (
    pk bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL,
    workflow text NOT NULL,
    template text NOT NULL,
    state text NOT NULL,
    reason text,
    concurrency integer,
    max_cost double precision,
    max_failure_rate double precision,
    loaded boolean NOT NULL,
    total integer NOT NULL,
    fed integer NOT NULL,
    rank double precision NOT NULL,
    retry_from integer,
    invalid integer NOT NULL,
    active integer NOT NULL,
    open integer NOT NULL,
    done integer NOT NULL,
    failed integer NOT NULL,
    cancelled integer NOT NULL,
    model_calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost double precision,
    sweep text,
    worked double precision NOT NULL,
    running_since double precision NOT NULL,
    created_at double precision NOT NULL,
    updated_at double precision NOT NULL
);
CREATE SEQUENCE public.handrail_batches_pk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_batches_pk_seq OWNED BY public.handrail_batches.pk;
CREATE TABLE public.handrail_cache (
    key text NOT NULL COLLATE pg_catalog."C",
    output text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.handrail_deliveries (
    pk bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    subscriber text NOT NULL,
    event text NOT NULL,
    subject text NOT NULL,
    run_pk bigint,
    status text NOT NULL,
    attempts integer NOT NULL,
    failures integer NOT NULL,
    due_at double precision NOT NULL,
    created_at double precision NOT NULL,
    log text NOT NULL,
    data text NOT NULL
);
CREATE SEQUENCE public.handrail_deliveries_pk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_deliveries_pk_seq OWNED BY public.handrail_deliveries.pk;
CREATE TABLE public.handrail_evaluations (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at double precision NOT NULL,
    summary text NOT NULL,
    report text NOT NULL
);
CREATE TABLE public.handrail_events (
    id bigint NOT NULL,
    run_pk bigint NOT NULL,
    at double precision NOT NULL,
    kind text NOT NULL,
    state text,
    actor text NOT NULL,
    detail text
);
CREATE SEQUENCE public.handrail_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_events_id_seq OWNED BY public.handrail_events.id;
CREATE TABLE public.handrail_feedback (
    run_pk bigint NOT NULL,
    author text NOT NULL,
    verdict text NOT NULL,
    comment text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.handrail_items (
    batch_pk bigint NOT NULL,
    number integer NOT NULL,
    line integer,
    source text,
    input text,
    problem text,
    CONSTRAINT handrail_items_have_an_input_or_a_problem CHECK (((input IS NULL) <> (problem IS NULL)))
);
CREATE TABLE public.handrail_keys (
    digest text NOT NULL,
    name text NOT NULL,
    tenant text,
    scopes text NOT NULL,
    roles text NOT NULL,
    created_at double precision NOT NULL,
    revoked_at double precision
);
CREATE TABLE public.handrail_limits (
    key text NOT NULL COLLATE pg_catalog."C",
    state text,
    pump_at double precision,
    troubled_until double precision,
    idle_after double precision
);
CREATE TABLE public.handrail_memories (
    id text NOT NULL COLLATE pg_catalog."C",
    shelf_pk bigint NOT NULL,
    number bigint NOT NULL,
    at double precision NOT NULL,
    text text NOT NULL,
    source text NOT NULL,
    vector bytea NOT NULL
);
CREATE TABLE public.handrail_messages (
    run_pk bigint NOT NULL,
    number integer NOT NULL,
    kind text NOT NULL,
    step integer,
    name text,
    sender_id text,
    body text NOT NULL,
    created_at double precision NOT NULL,
    consumed boolean NOT NULL
);
CREATE TABLE public.handrail_requests (
    id text NOT NULL COLLATE pg_catalog."C",
    run_pk bigint NOT NULL,
    root_pk bigint,
    step integer NOT NULL,
    kind text NOT NULL,
    tool text NOT NULL,
    status text NOT NULL,
    note text NOT NULL,
    arguments text NOT NULL,
    schema text NOT NULL,
    policy text NOT NULL,
    decisions text NOT NULL,
    created_at double precision NOT NULL,
    expires_at double precision,
    closed_at double precision,
    escalate_at double precision,
    tenant text NOT NULL
);
CREATE TABLE public.handrail_runs (
    pk bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL,
    uid text NOT NULL,
    workflow text NOT NULL,
    queue text NOT NULL,
    priority integer NOT NULL,
    state text NOT NULL,
    reason text,
    rank double precision NOT NULL,
    claim bigint NOT NULL,
    worker_id text,
    inbox integer NOT NULL,
    poked boolean NOT NULL,
    wake_at double precision,
    crashes integer NOT NULL,
    created_at double precision NOT NULL,
    updated_at double precision NOT NULL,
    begins_at double precision,
    deadline double precision,
    cancelling text,
    refused_by text,
    parent_pk bigint,
    parent_step integer,
    root_pk bigint,
    batch_pk bigint,
    batch_index integer,
    model_calls integer,
    input_tokens bigint,
    output_tokens bigint,
    cost double precision,
    model text,
    responded_in double precision,
    context text,
    session text COLLATE pg_catalog."C",
    principal text,
    tags text,
    digest text NOT NULL,
    input text NOT NULL,
    output text,
    error text,
    CONSTRAINT handrail_idle_runs_have_no_worker CHECK (((state <> ALL (ARRAY['pending'::text, 'done'::text, 'failed'::text])) OR (worker_id IS NULL))),
    CONSTRAINT handrail_running_runs_have_a_worker CHECK (((state <> 'running'::text) OR (worker_id IS NOT NULL))),
    CONSTRAINT handrail_runs_have_a_known_state CHECK ((state = ANY (ARRAY['pending'::text, 'running'::text, 'awaiting_tool'::text, 'waiting_for_approval'::text, 'waiting'::text, 'paused'::text, 'done'::text, 'failed'::text, 'cancelled'::text])))
);
CREATE SEQUENCE public.handrail_runs_pk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_runs_pk_seq OWNED BY public.handrail_runs.pk;
CREATE TABLE public.handrail_schedules (
    name text NOT NULL,
    timing text NOT NULL,
    last_tick double precision NOT NULL,
    last_run_pk bigint
);
CREATE TABLE public.handrail_sessions (
    pk bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL,
    owner text,
    holder bigint,
    turns integer NOT NULL,
    summarised integer NOT NULL,
    lifetime double precision NOT NULL,
    expires_at double precision NOT NULL
);
CREATE SEQUENCE public.handrail_sessions_pk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_sessions_pk_seq OWNED BY public.handrail_sessions.pk;
CREATE TABLE public.handrail_shelves (
    pk bigint NOT NULL,
    memory text NOT NULL,
    tenant text NOT NULL,
    owner text NOT NULL,
    embedder text NOT NULL,
    last_number bigint NOT NULL
);
CREATE SEQUENCE public.handrail_shelves_pk_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.handrail_shelves_pk_seq OWNED BY public.handrail_shelves.pk;
CREATE TABLE public.handrail_site (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.handrail_steps (
    run_pk bigint NOT NULL,
    number integer NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    digest text NOT NULL,
    occurrence integer NOT NULL,
    status text NOT NULL,
    "position" integer,
    note text,
    remark text,
    attempts integer NOT NULL,
    failures integer NOT NULL,
    cleared boolean NOT NULL,
    doubt boolean NOT NULL,
    deadline double precision,
    alive_until double precision,
    wake_at double precision,
    started_at double precision NOT NULL,
    finished_at double precision,
    input_tokens integer,
    output_tokens integer,
    cost double precision,
    facts text,
    input text,
    output text,
    error text,
    CONSTRAINT handrail_code_sees_no_step_in_doubt CHECK ((("position" IS NULL) OR (NOT doubt)))
);
CREATE TABLE public.handrail_subscriptions (
    event text NOT NULL,
    subscriber text NOT NULL,
    seen_at double precision NOT NULL
);
CREATE TABLE public.handrail_tickets (
    digest text NOT NULL,
    kind text NOT NULL,
    key_digest text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.handrail_turns (
    session_pk bigint NOT NULL,
    number integer NOT NULL,
    key text NOT NULL,
    run_id text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    at double precision NOT NULL,
    tokens integer NOT NULL,
    prompt text NOT NULL,
    calls text NOT NULL,
    answer text NOT NULL,
    summary text
);
CREATE TABLE public.handrail_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.handrail_waiters (
    run_pk bigint NOT NULL,
    step integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    rank double precision NOT NULL,
    tokens bigint NOT NULL,
    cost double precision NOT NULL
);
CREATE TABLE public.handrail_workers (
    id text NOT NULL,
    queues text NOT NULL,
    workflows text NOT NULL,
    capacity integer NOT NULL,
    beat_at double precision NOT NULL,
    exited boolean NOT NULL
);
CREATE TABLE public.handrail_workflows (
    name text NOT NULL,
    schema text NOT NULL,
    positional text NOT NULL
);
ALTER TABLE ONLY public.handrail_batches ALTER COLUMN pk SET DEFAULT nextval('public.handrail_batches_pk_seq'::regclass);
ALTER TABLE ONLY public.handrail_deliveries ALTER COLUMN pk SET DEFAULT nextval('public.handrail_deliveries_pk_seq'::regclass);
ALTER TABLE ONLY public.handrail_events ALTER COLUMN id SET DEFAULT nextval('public.handrail_events_id_seq'::regclass);
ALTER TABLE ONLY public.handrail_runs ALTER COLUMN pk SET DEFAULT nextval('public.handrail_runs_pk_seq'::regclass);
ALTER TABLE ONLY public.handrail_sessions ALTER COLUMN pk SET DEFAULT nextval('public.handrail_sessions_pk_seq'::regclass);
ALTER TABLE ONLY public.handrail_shelves ALTER COLUMN pk SET DEFAULT nextval('public.handrail_shelves_pk_seq'::regclass);
INSERT INTO public.handrail_batches VALUES (1, 'batch', '', 'job', '{"origin": {"id": "batch", "tenant": "", "uid": "8ce381fedd654a05a67e41f0234d0ad7", "workflow": "job", "queue": "handrail", "priority": 0, "principal": null, "tags": null, "digest": "", "input": "", "created_at": 0.0, "context": null, "parent_pk": null, "parent_step": null, "root_pk": null, "batch_pk": null, "batch_index": null, "session": null}, "actor": "operator", "delay": null, "deadline": null}', 'running', NULL, 1, NULL, NULL, true, 3, 2, 1, NULL, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, NULL, 0, 1799082550.2316103, 1799082550.2316103, 1799082550.3236153);
INSERT INTO public.handrail_events VALUES (1, 1, 1799082549.3980234, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (2, 1, 1799082549.4217584, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (3, 1, 1799082549.4766495, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "ad1e0d4bf65e467bbf82b51d70af1d4b", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (4, 1, 1799082549.4766495, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (5, 2, 1799082549.5163295, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (6, 2, 1799082549.5215914, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (7, 2, 1799082549.5513585, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "695ba07458264fc2bc9855c0ed05a1da", "kind": "in_doubt", "step": 2, "tool": "lose", "arguments": {}, "why": "lose may or may not have happened: ConnectionError"}');
INSERT INTO public.handrail_events VALUES (8, 2, 1799082549.5513585, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "lose may or may not have happened: ConnectionError"}');
INSERT INTO public.handrail_events VALUES (9, 3, 1799082549.5762007, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (10, 3, 1799082549.5848327, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (11, 3, 1799082549.6092825, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "be3948040bc441a78cbb53cae361779e", "kind": "question", "step": 2, "tool": "handrail.ask", "arguments": {"question": "Which?"}, "why": "Which?"}');
INSERT INTO public.handrail_events VALUES (12, 3, 1799082549.6092825, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "Which?"}');
INSERT INTO public.handrail_events VALUES (13, 4, 1799082549.6375072, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (14, 4, 1799082549.6487877, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (15, 4, 1799082549.6595433, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Sleeping until 2027-01-06 17:09:09 UTC"}');
INSERT INTO public.handrail_events VALUES (16, 5, 1799082549.7026238, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (17, 5, 1799082549.708243, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (18, 5, 1799082549.7182598, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Waiting for the signal \"go\""}');
INSERT INTO public.handrail_events VALUES (19, 6, 1799082549.7352428, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (20, 6, 1799082549.740322, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (21, 7, 1799082549.758545, 'start', 'pending', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (22, 8, 1799082549.758545, 'start', 'pending', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (23, 6, 1799082549.7667298, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Waiting for job in the run 6da7f68c9aa055f7a2c3f89c5ece234f, on the queue \"handrail\" (and 1 more)"}');
INSERT INTO public.handrail_events VALUES (24, 7, 1799082549.7670672, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (25, 8, 1799082549.7670672, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (26, 8, 1799082549.7814023, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Sleeping until 2027-01-06 17:09:09 UTC"}');
INSERT INTO public.handrail_events VALUES (27, 7, 1799082549.7821312, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "8b7ef357dc814c728d7568a9fab42750", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (28, 7, 1799082549.7821312, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (29, 9, 1799082549.8064687, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (30, 9, 1799082549.8101523, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (31, 9, 1799082549.8287838, 'wait', 'awaiting_tool', 'host:21025:d5259b', '{"reason": "Waiting for the result of render to be sent in, until 2027-01-11 17:09:09 UTC"}');
INSERT INTO public.handrail_events VALUES (32, 10, 1799082549.8473644, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (33, 10, 1799082549.8524213, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (34, 10, 1799082549.864051, 'wait', 'awaiting_tool', 'host:21025:d5259b', '{"reason": "Attempt 1 of busy failed; the next is at 2027-01-04 18:09:09 UTC"}');
INSERT INTO public.handrail_events VALUES (35, 11, 1799082549.8884172, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (36, 11, 1799082549.8937001, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (37, 11, 1799082549.9104874, 'fail', 'failed', 'host:21025:d5259b', '{"reason": "Not yet."}');
INSERT INTO public.handrail_events VALUES (38, 12, 1799082549.9368496, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (39, 12, 1799082549.9411862, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (40, 12, 1799082549.9503493, 'finish', 'done', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (41, 13, 1799082549.9713278, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (42, 13, 1799082549.9772484, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (43, 13, 1799082549.9887486, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Waiting for the signal \"go\""}');
INSERT INTO public.handrail_events VALUES (44, 13, 1799082550.008897, 'pause', 'paused', 'operator', '{"reason": "Paused by operator. To go on, run: handrail resume paused"}');
INSERT INTO public.handrail_events VALUES (45, 14, 1799082550.0149546, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (46, 14, 1799082550.0195544, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (47, 14, 1799082550.0268352, 'wait', 'waiting', 'host:21025:d5259b', '{"reason": "Waiting for the signal \"go\""}');
INSERT INTO public.handrail_events VALUES (48, 14, 1799082550.0426307, 'cancel', 'cancelled', 'operator', '{"reason": "Cancelled by operator"}');
INSERT INTO public.handrail_events VALUES (49, 15, 1799082550.0594828, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (50, 15, 1799082550.063714, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (51, 15, 1799082550.1067567, 'stream.text', NULL, 'host:21025:d5259b', '{"step": 2, "agent": "agent", "text": "Hello.", "offset": 0}');
INSERT INTO public.handrail_events VALUES (52, 15, 1799082550.136372, 'finish', 'done', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (53, 16, 1799082550.1671689, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (54, 16, 1799082550.1722867, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (55, 16, 1799082550.2022293, 'stream.tool.called', NULL, 'host:21025:d5259b', '{"step": 3, "agent": "agent", "tool": "pay", "arguments": "{\"amount\":7}"}');
INSERT INTO public.handrail_events VALUES (56, 16, 1799082550.2022293, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "86f4580c9c4748eb93362157c8e1bfa3", "kind": "tool", "step": 3, "tool": "pay", "arguments": {"amount": 7}, "why": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (57, 16, 1799082550.2022293, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (58, 17, 1799082550.2316103, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (59, 17, 1799082550.273856, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (60, 18, 1799082550.292365, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (61, 17, 1799082550.292365, 'finish', 'done', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (62, 18, 1799082550.312044, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (63, 18, 1799082550.3236153, 'approval.requested', NULL, 'host:21025:d5259b', '{"request": "ce43a3417ef6456ca72f64a230c17cde", "kind": "tool", "step": 2, "tool": "pay", "arguments": {"amount": 5}, "why": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (64, 18, 1799082550.3236153, 'wait', 'waiting_for_approval', 'host:21025:d5259b', '{"reason": "pay needs approval"}');
INSERT INTO public.handrail_events VALUES (65, 19, 1799082550.3424382, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (66, 19, 1799082550.345757, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (67, 19, 1799082550.6852584, 'wait', 'awaiting_tool', 'host:21025:d5259b', '{"reason": "Calling look"}');
INSERT INTO public.handrail_events VALUES (68, 20, 1799082550.69623, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_events VALUES (69, 20, 1799082550.7002978, 'claim', 'running', 'host:21025:d5259b', NULL);
INSERT INTO public.handrail_events VALUES (70, 21, 1799082550.7411678, 'start', 'pending', 'operator', NULL);
INSERT INTO public.handrail_items VALUES (1, 0, NULL, '"done"', '{"kind":"done"}', NULL);
INSERT INTO public.handrail_items VALUES (1, 1, NULL, '"approval"', '{"kind":"approval"}', NULL);
INSERT INTO public.handrail_items VALUES (1, 2, NULL, '"done"', '{"kind":"done"}', NULL);
INSERT INTO public.handrail_limits VALUES ('breaker:tool:lose', '{"rules":{"name":"lose","windows":[],"concurrency":null,"trips_after":5,"trip_seconds":30.0,"batch_pk":null},"logs":{},"paced_until":0.0,"held_until":0.0,"slots":{},"invited":{},"circuit":{"failures":1,"failed_at":1799082549.5368893,"first_failed":"2:2","widespread":false,"open_until":null,"failed_probes":0,"probe":null,"probe_worker":null},"budget":null,"spent":0.0,"reserved":{}}', NULL, 1799086149.5368893, 1799086149.5368893);
INSERT INTO public.handrail_limits VALUES ('breaker:tool:busy', '{"rules":{"name":"busy","windows":[],"concurrency":null,"trips_after":5,"trip_seconds":30.0,"batch_pk":null},"logs":{},"paced_until":0.0,"held_until":1799086149.864522,"slots":{},"invited":{},"circuit":{"failures":0,"failed_at":0.0,"first_failed":"","widespread":false,"open_until":null,"failed_probes":0,"probe":null,"probe_worker":null},"budget":null,"spent":0.0,"reserved":{}}', NULL, 1799086149.864522, 1799086149.864522);
INSERT INTO public.handrail_requests VALUES ('ad1e0d4bf65e467bbf82b51d70af1d4b', 1, NULL, 2, 'tool', 'pay', 'open', 'pay needs approval', '{"amount":5}', '{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}', '[]', 1799082549.4757173, NULL, NULL, NULL, '');
INSERT INTO public.handrail_requests VALUES ('695ba07458264fc2bc9855c0ed05a1da', 2, NULL, 2, 'in_doubt', 'lose', 'open', 'lose may or may not have happened: ConnectionError', '{}', '{"type": "string"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}', '[]', 1799082549.5492942, NULL, NULL, NULL, '');
INSERT INTO public.handrail_requests VALUES ('be3948040bc441a78cbb53cae361779e', 3, NULL, 2, 'question', 'handrail.ask', 'open', 'Which?', '{"question": "Which?"}', '{"type": "string"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": true, "escalate_after": null, "escalate_to": []}', '[]', 1799082549.6082973, NULL, NULL, NULL, '');
INSERT INTO public.handrail_requests VALUES ('8b7ef357dc814c728d7568a9fab42750', 7, 6, 2, 'tool', 'pay', 'open', 'pay needs approval', '{"amount":5}', '{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}', '[]', 1799082549.7809281, NULL, NULL, NULL, '');
INSERT INTO public.handrail_requests VALUES ('86f4580c9c4748eb93362157c8e1bfa3', 16, NULL, 3, 'tool', 'pay', 'open', 'pay needs approval', '{"amount":7}', '{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}', '[]', 1799082550.1998577, NULL, NULL, NULL, 'acme');
INSERT INTO public.handrail_requests VALUES ('ce43a3417ef6456ca72f64a230c17cde', 18, NULL, 2, 'tool', 'pay', 'open', 'pay needs approval', '{"amount":5}', '{"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}', '{"approvers": [], "quorum": 1, "allow_edit": true, "allow_self": false, "escalate_after": null, "escalate_to": []}', '[]', 1799082550.3228638, NULL, NULL, NULL, '');
INSERT INTO public.handrail_runs VALUES (1, 'approval', '', '41e740e4c2574f828c4eb63057106f95', 'job', 'handrail', 0, 'waiting_for_approval', 'pay needs approval', 1, 2696004372796951792, NULL, 0, false, NULL, 0, 1799082549.398, 1799082549.4766495, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '9de770dbf4c08d93eaae4466', '{"kind":"approval"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (2, 'doubt', '', '7b85fb2730c5455881976804969f1aa7', 'job', 'handrail', 0, 'waiting_for_approval', 'lose may or may not have happened: ConnectionError', 1, 3194391049357942559, NULL, 0, false, NULL, 0, 1799082549.516, 1799082549.5513585, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '4f665849ef2747acd98312a1', '{"kind":"doubt"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (3, 'question', '', '3d7d8d0e8e8345b087ad72125e2db3a9', 'job', 'handrail', 0, 'waiting_for_approval', 'Which?', 1, 3839423778186698697, NULL, 0, false, NULL, 0, 1799082549.576, 1799082549.6092825, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '0fa53c18630f118dbef30756', '{"kind":"question"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (4, 'timer', '', '40780a67aa4a4a4c91c00a180e725418', 'job', 'handrail', 0, 'waiting', 'Sleeping until 2027-01-06 17:09:09 UTC', 1, 4582343530643399014, NULL, 0, false, 1799255349.6584485, 0, 1799082549.638, 1799082549.6595433, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '5f6ca6b2316de3954a715dfa', '{"kind":"timer"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (5, 'signal', '', '30d9f303e57b455eb5846a4892ad7915', 'job', 'handrail', 0, 'waiting', 'Waiting for the signal "go"', 1, 3482786258475151681, NULL, 0, false, NULL, 0, 1799082549.703, 1799082549.7182598, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2ae679ffab78386ef170480c', '{"kind":"signal"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (6, 'children', '', '4f87ee0b90534a99b7c2c43a630f6842', 'job', 'handrail', 0, 'waiting', 'Waiting for job in the run 6da7f68c9aa055f7a2c3f89c5ece234f, on the queue "handrail" (and 1 more)', 1, 4277921609049686441, NULL, 0, false, NULL, 0, 1799082549.735, 1799082549.7667298, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'ed89213ba0aea435657343cc', '{"kind":"children"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (8, 'f93e6b82795a5205a51082de1d455c1c', '', '34e492ad040d5b5bbf3ff03bb649cd97', 'job', 'handrail', 0, 'waiting', 'Sleeping until 2027-01-06 17:09:09 UTC', 2, 1255984233966803618, NULL, 0, false, 1799255349.7806559, 0, 1799082549.759, 1799082549.7814023, NULL, NULL, NULL, NULL, 6, 4, 6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '', '{"kind":"timer"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (7, '6da7f68c9aa055f7a2c3f89c5ece234f', '', 'c06a2773da0c52f982a4b89e61ffc071', 'job', 'handrail', 0, 'waiting_for_approval', 'pay needs approval', 1, 1255984233966803618, NULL, 0, false, NULL, 0, 1799082549.759, 1799082549.7821312, NULL, NULL, NULL, NULL, 6, 3, 6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '', '{"kind":"approval"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (9, 'deferred', '', 'fcc3ed11f6a84828b82dc6edd6d98107', 'job', 'handrail', 0, 'awaiting_tool', 'Waiting for the result of render to be sent in, until 2027-01-11 17:09:09 UTC', 1, 3994908867900861111, NULL, 0, false, 1799687349.8273365, 0, 1799082549.806, 1799082549.8287838, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '479026fe99820f59536c6a3c', '{"kind":"deferred"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (10, 'throttled', '', '355b286a953a4c0cbd5550c718ec8f50', 'job', 'handrail', 0, 'awaiting_tool', 'Attempt 1 of busy failed; the next is at 2027-01-04 18:09:09 UTC', 1, 2739268725720976109, NULL, 0, false, 1799086149.8622556, 0, 1799082549.847, 1799082549.864051, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '7a13e0f63e22efb4b6df9976', '{"kind":"throttled"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (11, 'fail', '', 'd77974b4f4b8410aa558786e68d87e0a', 'job', 'handrail', 0, 'failed', 'Not yet.', 1, 2461952225305659268, NULL, 0, false, NULL, 0, 1799082549.888, 1799082549.9104874, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '65c5e9763b8de31b331f4b9a', '{"kind":"fail"}', NULL, '{"code": "tool_error", "type": "ToolError", "message": "Not yet.", "steps": [2]}');
INSERT INTO public.handrail_runs VALUES (12, 'done', '', '9d53ad4f24b04a9fb054a0fb2f3c69b6', 'job', 'handrail', 0, 'done', NULL, 1, 3678357086786759177, NULL, 0, false, NULL, 0, 1799082549.937, 1799082549.9503493, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '583c1109f11cdddf8e31083e', '{"kind":"done"}', '"done"', NULL);
INSERT INTO public.handrail_runs VALUES (13, 'paused', '', '58a3c35d1b8f4b93a8a0f0179fda9874', 'job', 'handrail', 0, 'paused', 'Paused by operator. To go on, run: handrail resume paused', 1, 2382111888253637202, NULL, 1, false, NULL, 0, 1799082549.971, 1799082550.008897, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2ae679ffab78386ef170480c', '{"kind":"signal"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (14, 'cancelled', '', 'c21182270cb143fdab5a6d7a284a2e84', 'job', 'handrail', 0, 'cancelled', 'Cancelled by operator', 1, 2187103059449951505, NULL, 1, false, NULL, 0, 1799082550.015, 1799082550.0426307, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2ae679ffab78386ef170480c', '{"kind":"signal"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (21, 'pending', '', 'df621d0eb3b64e479028a043f337f666', 'job', 'later', 0, 'pending', NULL, 1, 0, NULL, 0, false, NULL, 0, 1799082550.741, 1799082550.741, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '583c1109f11cdddf8e31083e', '{"kind":"done"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (15, 'turn-1', 'acme', 'f245df79bfbd45b68eabe80920bd023b', 'agent', 'handrail', 0, 'done', NULL, 1, 192742115204898586, NULL, 0, false, NULL, 0, 1799082550.059, 1799082550.136372, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 'scripted', 0.047, NULL, 'chat', NULL, NULL, '7158f9c6985d0c1227420290', '{"prompt":"Hi"}', '"Hello."', NULL);
INSERT INTO public.handrail_runs VALUES (16, 'turn-2', 'acme', 'dfdabb8a654544dc82740fbd54d14636', 'agent', 'handrail', 0, 'waiting_for_approval', 'pay needs approval', 1, 4086215552572862761, NULL, 0, false, NULL, 0, 1799082550.167, 1799082550.2022293, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 'scripted', 0.027, NULL, 'chat', NULL, NULL, '5491ce7e7eef504197ba537e', '{"prompt":"Pay me"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (17, 'batch-1', '', '8ce381fedd654a05a67e41f000000000', 'job', 'handrail', 0, 'done', NULL, 1, 2509752131036824281, NULL, 0, false, NULL, 0, 1799082550.232, 1799082550.292365, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '', '{"kind":"done"}', '"done"', NULL);
INSERT INTO public.handrail_runs VALUES (18, 'batch-2', '', '8ce381fedd654a05a67e41f000000001', 'job', 'handrail', 0, 'waiting_for_approval', 'pay needs approval', 1, 1565977297398267718, NULL, 0, false, NULL, 0, 1799082550.292, 1799082550.3236153, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '', '{"kind":"approval"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (19, 'held', '', '08c43e6476654acaa94b2d3f931a44e1', 'job', 'handrail', 0, 'awaiting_tool', 'Calling look', 1, 4024916005142041895, 'host:21025:d5259b', 0, false, NULL, 0, 1799082550.342, 1799082550.6852584, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '908a0c777c2c19744db013d0', '{"kind":"hang"}', NULL, NULL);
INSERT INTO public.handrail_runs VALUES (20, 'running', '', 'f14cd34bed77476c9ffc2b64cd4a3a1e', 'job', 'handrail', 0, 'running', NULL, 1, 129477590602902002, 'host:21025:d5259b', 0, false, NULL, 0, 1799082550.696, 1799082550.7002978, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '908a0c777c2c19744db013d0', '{"kind":"hang"}', NULL, NULL);
INSERT INTO public.handrail_sessions VALUES (1, 'chat', 'acme', NULL, 16, 1, 0, 2592000, 1801674550.136372);
INSERT INTO public.handrail_steps VALUES (1, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.4482646, 1799082549.4483783, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (1, 2, 'write', 'pay', '832196a991fadc774185f1b9', 1, 'awaiting_approval', NULL, 'pay needs approval', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.4751801, NULL, NULL, NULL, NULL, NULL, '{"amount":5}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (2, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.527805, 1799082549.527929, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (2, 2, 'write', 'lose', 'bf78e4a953b40eee238ca2e9', 1, 'in_doubt', NULL, 'lose may or may not have happened: ConnectionError', NULL, 1, 1, true, true, 1799082610.5321877, NULL, NULL, 1799082549.532057, NULL, NULL, NULL, NULL, NULL, '{}', NULL, '{"code": "step_failed", "type": "ConnectionError", "message": "ConnectionError", "traceback": "Traceback (most recent call last):\n  File \"handrail/tools/attempt.py\", line 53, in make\n    value = await attempt.run(arguments, tool.timeout)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"handrail/calls/attempts.py\", line 67, in run\n    result = await asyncio.shield(thread)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"handrail/core/threads.py\", line 53, in _run\n    outcome: tuple[Any, Any] = future.set_result, None if future.cancelled() else job()\n                                                                                  ^^^^^\n  File \"handrail/calls/attempts.py\", line 97, in _call\n    return fn(**arguments)\n           ^^^^^^^^^^^^^^^\n  File \"tests/stored/app.py\", line 32, in lose\n    raise ConnectionError\nConnectionError\n"}');
INSERT INTO public.handrail_steps VALUES (3, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.5909529, 1799082549.5910518, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (3, 2, 'question', 'handrail.ask', '6b38f4677ce700e8bb066ecf', 1, 'awaiting_approval', NULL, 'Which?', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.6081796, NULL, NULL, NULL, NULL, NULL, '{"question": "Which?"}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (4, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.654928, 1799082549.6550267, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (4, 2, 'timer', 'handrail.sleep', '65651f03329a4ac1ea062e05', 1, 'waiting', NULL, 'Sleeping until 2027-01-06 17:09:09 UTC', NULL, 0, 0, false, false, NULL, NULL, 1799255349.6584485, 1799082549.6584485, NULL, NULL, NULL, NULL, NULL, '{"seconds": 172800.0}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (5, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.7132568, 1799082549.7134178, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (5, 2, 'signal', 'handrail.receive', 'bfff610da56d5ed433f1acf8', 1, 'waiting', NULL, 'Waiting for the signal "go"', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.7179954, NULL, NULL, NULL, NULL, NULL, '{"name": "go", "schema": {}}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (6, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.7455113, 1799082549.7456734, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (6, 2, 'value', 'job.map', '', 1, 'done', 2, NULL, NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.7514725, 1799082549.7515311, NULL, NULL, NULL, NULL, NULL, '100', NULL);
INSERT INTO public.handrail_steps VALUES (6, 3, 'child', 'job', '9de770dbf4c08d93eaae4466', 1, 'waiting', NULL, 'Waiting for job in the run 6da7f68c9aa055f7a2c3f89c5ece234f, on the queue "handrail"', NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.756581, NULL, NULL, NULL, NULL, '{"child": "6da7f68c9aa055f7a2c3f89c5ece234f"}', NULL, NULL, NULL);
INSERT INTO public.handrail_steps VALUES (6, 4, 'child', 'job', '5f6ca6b2316de3954a715dfa', 1, 'waiting', NULL, 'Waiting for job in the run f93e6b82795a5205a51082de1d455c1c, on the queue "handrail"', NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.7565846, NULL, NULL, NULL, NULL, '{"child": "f93e6b82795a5205a51082de1d455c1c"}', NULL, NULL, NULL);
INSERT INTO public.handrail_steps VALUES (7, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.7751079, 1799082549.7756836, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (8, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.7751698, 1799082549.7757547, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (7, 2, 'write', 'pay', '832196a991fadc774185f1b9', 1, 'awaiting_approval', NULL, 'pay needs approval', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.7805474, NULL, NULL, NULL, NULL, NULL, '{"amount":5}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (8, 2, 'timer', 'handrail.sleep', '65651f03329a4ac1ea062e05', 1, 'waiting', NULL, 'Sleeping until 2027-01-06 17:09:09 UTC', NULL, 0, 0, false, false, NULL, NULL, 1799255349.7806559, 1799082549.7806559, NULL, NULL, NULL, NULL, NULL, '{"seconds": 172800.0}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (9, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.819102, 1799082549.8191833, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (9, 2, 'write', 'render', 'bf78e4a953b40eee238ca2e9', 1, 'deferred', NULL, 'Waiting for the result of render to be sent in, until 2027-01-11 17:09:09 UTC', NULL, 1, 0, true, true, 1799082610.8231046, NULL, 1799687349.8273365, 1799082549.8230155, NULL, NULL, NULL, NULL, '{"expects": {"type": "string"}}', '{}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (10, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.856125, 1799082549.8562915, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (10, 2, 'read', 'busy', 'bf78e4a953b40eee238ca2e9', 1, 'delayed', NULL, 'Attempt 1 of busy failed; the next is at 2027-01-04 18:09:09 UTC', NULL, 1, 0, false, false, NULL, NULL, 1799086149.8622556, 1799082549.8601718, NULL, NULL, NULL, NULL, NULL, '{}', NULL, '{"code": "unavailable", "type": "Unavailable", "message": "Come back later."}');
INSERT INTO public.handrail_steps VALUES (11, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.9018693, 1799082549.901966, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (11, 2, 'read', 'look', '185c9ae98b53a1a35a79e849', 1, 'failed', 2, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.9068317, 1799082549.9070191, NULL, NULL, NULL, NULL, '{"what":"fail"}', NULL, '{"code": "tool_error", "type": "ToolError", "message": "Not yet."}');
INSERT INTO public.handrail_steps VALUES (12, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.9455204, 1799082549.9456253, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (12, 2, 'read', 'look', '1305cd24b692e532b08815fe', 1, 'done', 2, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.9489467, 1799082549.9490356, NULL, NULL, NULL, NULL, '{"what":"done"}', '"done"', NULL);
INSERT INTO public.handrail_steps VALUES (13, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082549.9810922, 1799082549.9811652, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (13, 2, 'signal', 'handrail.receive', 'bfff610da56d5ed433f1acf8', 1, 'waiting', NULL, 'Waiting for the signal "go"', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082549.9881494, NULL, NULL, NULL, NULL, NULL, '{"name": "go", "schema": {}}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (14, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.0226247, 1799082550.022768, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (14, 2, 'signal', 'handrail.receive', 'bfff610da56d5ed433f1acf8', 1, 'withdrawn', NULL, NULL, NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082550.0258167, 1799082550.0426307, NULL, NULL, NULL, NULL, '{"name": "go", "schema": {}}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (15, 1, 'value', 'agent.setup', 'fbe5445dd40144002b9f9f62', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.083813, 1799082550.1018028, NULL, NULL, NULL, NULL, NULL, '{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 0, "tokens": 4}}', NULL);
INSERT INTO public.handrail_steps VALUES (15, 2, 'model', 'agent.model', '1:0:0', 1, 'done', 2, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.1051135, 1799082550.1055033, 0, 0, 0, '{"worked": 0.0, "model": "scripted", "stop_reason": "stop", "spent": [0, 0]}', NULL, '{"format":1,"message":{"kind":"response","parts":[{"part_kind":"text","content":"Hello."}]}}', NULL);
INSERT INTO public.handrail_steps VALUES (15, 3, 'value', 'agent.session', '1:', 1, 'done', 3, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.12042, 1799082550.1303282, NULL, NULL, NULL, NULL, NULL, 'null', NULL);
INSERT INTO public.handrail_steps VALUES (18, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.3179038, 1799082550.3180597, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (16, 1, 'value', 'agent.setup', '235ccc62d7047abbd9afb19c', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.180404, 1799082550.1834602, NULL, NULL, NULL, NULL, NULL, '{"key": 1, "prompt": null, "model": "scripted", "instructions": null, "limits": {"turns": 30, "cost": 10.0, "tokens": 2000000, "seconds": 3600.0, "repeats": 3, "failures": 3, "reasks": 3, "parallel_tools": 4, "calls": {}, "on_exceeded": "ask"}, "context": {"tokens": 100000, "history": 16000, "lifetime": 2592000.0}, "tools": {"pay": {"description": "", "schema": {"additionalProperties": false, "properties": {"amount": {"title": "Amount", "type": "integer"}}, "required": ["amount"], "title": "pay", "type": "object"}, "effect": "write", "max_chars": 10000}}, "output": null, "evidence": false, "fallback_reply": null, "hand_over": false, "recalls": false, "learns": null, "strategy": null, "past": {"pk": 1, "after": 0, "through": 1, "tokens": 22}}', NULL);
INSERT INTO public.handrail_steps VALUES (17, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.284636, 1799082550.284806, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (17, 2, 'read', 'look', '1305cd24b692e532b08815fe', 1, 'done', 2, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.2900264, 1799082550.2901485, NULL, NULL, NULL, NULL, '{"what":"done"}', '"done"', NULL);
INSERT INTO public.handrail_steps VALUES (18, 2, 'write', 'pay', '832196a991fadc774185f1b9', 1, 'awaiting_approval', NULL, 'pay needs approval', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082550.322675, NULL, NULL, NULL, NULL, NULL, '{"amount":5}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (20, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.7031925, 1799082550.7033129, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (16, 2, 'model', 'agent.model', '1:0:0', 1, 'done', 2, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.1888602, 1799082550.1944041, 0, 0, 0, '{"worked": 0.0, "model": "scripted", "stop_reason": "tool_call", "spent": [0, 0]}', NULL, '{"format":1,"message":{"kind":"response","parts":[{"part_kind":"tool-call","tool_call_id":"call","tool_name":"pay","args":"{\"amount\":7}"}]}}', NULL);
INSERT INTO public.handrail_steps VALUES (16, 3, 'write', 'pay', '9fb76c1087ed2d7fc2a3b196', 1, 'awaiting_approval', NULL, 'pay needs approval', NULL, 0, 0, false, false, NULL, NULL, NULL, 1799082550.199654, NULL, NULL, NULL, NULL, NULL, '{"amount":7}', NULL, NULL);
INSERT INTO public.handrail_steps VALUES (19, 1, 'read', 'look', '57b42319f4ec1d1c0d7e170d', 1, 'done', 1, NULL, NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.3490248, 1799082550.3491895, NULL, NULL, NULL, NULL, '{"what":"first"}', '"first"', NULL);
INSERT INTO public.handrail_steps VALUES (19, 2, 'read', 'look', '15a7226d6f7926cc6f3b07b9', 1, 'started', NULL, 'Calling look', NULL, 1, 0, false, false, NULL, NULL, NULL, 1799082550.3512828, NULL, NULL, NULL, NULL, NULL, '{"what":"hang"}', NULL, NULL);
INSERT INTO public.handrail_turns VALUES (1, 1, 'e4a041eb-ec3b-5cc9-9ade-106ae3b67543', 'turn-1', 'agent', 'success', 1799082550.1205657, 18, '"Hi"', '[]', '"Hello."', NULL);
INSERT INTO public.handrail_version VALUES ('0001');
INSERT INTO public.handrail_workflows VALUES ('agent', '{"additionalProperties": false, "properties": {"prompt": {"title": "Prompt", "type": "string"}}, "required": ["prompt"], "title": "agent", "type": "object"}', '["prompt"]');
INSERT INTO public.handrail_workflows VALUES ('job', '{"additionalProperties": false, "properties": {"kind": {"title": "Kind", "type": "string"}}, "required": ["kind"], "title": "job", "type": "object"}', '["kind"]');
SELECT pg_catalog.setval('public.handrail_batches_pk_seq', 1, true);
SELECT pg_catalog.setval('public.handrail_deliveries_pk_seq', 1, false);
SELECT pg_catalog.setval('public.handrail_events_id_seq', 70, true);
SELECT pg_catalog.setval('public.handrail_runs_pk_seq', 21, true);
SELECT pg_catalog.setval('public.handrail_sessions_pk_seq', 3, true);
SELECT pg_catalog.setval('public.handrail_shelves_pk_seq', 1, false);
ALTER TABLE ONLY public.handrail_batches
    ADD CONSTRAINT handrail_batches_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.handrail_cache
    ADD CONSTRAINT handrail_cache_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.handrail_deliveries
    ADD CONSTRAINT handrail_deliveries_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.handrail_evaluations
    ADD CONSTRAINT handrail_evaluations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.handrail_events
    ADD CONSTRAINT handrail_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.handrail_feedback
    ADD CONSTRAINT handrail_feedback_pkey PRIMARY KEY (run_pk, author);
ALTER TABLE ONLY public.handrail_items
    ADD CONSTRAINT handrail_items_pkey PRIMARY KEY (batch_pk, number);
ALTER TABLE ONLY public.handrail_keys
    ADD CONSTRAINT handrail_keys_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.handrail_limits
    ADD CONSTRAINT handrail_limits_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.handrail_memories
    ADD CONSTRAINT handrail_memories_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.handrail_messages
    ADD CONSTRAINT handrail_messages_pkey PRIMARY KEY (run_pk, number);
ALTER TABLE ONLY public.handrail_requests
    ADD CONSTRAINT handrail_requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.handrail_runs
    ADD CONSTRAINT handrail_runs_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.handrail_schedules
    ADD CONSTRAINT handrail_schedules_pkey PRIMARY KEY (name, timing);
ALTER TABLE ONLY public.handrail_sessions
    ADD CONSTRAINT handrail_sessions_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.handrail_shelves
    ADD CONSTRAINT handrail_shelves_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.handrail_site
    ADD CONSTRAINT handrail_site_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.handrail_steps
    ADD CONSTRAINT handrail_steps_pkey PRIMARY KEY (run_pk, number);
ALTER TABLE ONLY public.handrail_subscriptions
    ADD CONSTRAINT handrail_subscriptions_pkey PRIMARY KEY (event, subscriber);
ALTER TABLE ONLY public.handrail_tickets
    ADD CONSTRAINT handrail_tickets_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.handrail_turns
    ADD CONSTRAINT handrail_turns_pkey PRIMARY KEY (session_pk, number);
ALTER TABLE ONLY public.handrail_version
    ADD CONSTRAINT handrail_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.handrail_waiters
    ADD CONSTRAINT handrail_waiters_pkey PRIMARY KEY (run_pk, step);
ALTER TABLE ONLY public.handrail_workers
    ADD CONSTRAINT handrail_workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.handrail_workflows
    ADD CONSTRAINT handrail_workflows_pkey PRIMARY KEY (name);
CREATE UNIQUE INDEX handrail_batches_by_id ON public.handrail_batches USING btree (id, tenant);
CREATE INDEX handrail_batches_running ON public.handrail_batches USING btree (tenant) WHERE (state = 'running'::text);
CREATE INDEX handrail_batches_to_sweep ON public.handrail_batches USING btree (pk) WHERE (sweep IS NOT NULL);
CREATE INDEX handrail_cache_expiry ON public.handrail_cache USING btree (expires_at);
CREATE UNIQUE INDEX handrail_deliveries_by_id ON public.handrail_deliveries USING btree (id);
CREATE INDEX handrail_deliveries_by_run ON public.handrail_deliveries USING btree (run_pk);
CREATE INDEX handrail_deliveries_by_status ON public.handrail_deliveries USING btree (status, pk);
CREATE INDEX handrail_deliveries_due ON public.handrail_deliveries USING btree (subscriber, due_at) WHERE (status = 'pending'::text);
CREATE INDEX handrail_deliveries_over ON public.handrail_deliveries USING btree (due_at) WHERE (status <> 'pending'::text);
CREATE INDEX handrail_events_by_run ON public.handrail_events USING btree (run_pk, id);
CREATE UNIQUE INDEX handrail_keys_by_name ON public.handrail_keys USING btree (name) WHERE (revoked_at IS NULL);
CREATE INDEX handrail_limits_to_pump ON public.handrail_limits USING btree (pump_at) WHERE (pump_at IS NOT NULL);
CREATE INDEX handrail_limits_troubled ON public.handrail_limits USING btree (troubled_until) WHERE (troubled_until IS NOT NULL);
CREATE INDEX handrail_memories_by_time ON public.handrail_memories USING btree (at, id);
CREATE UNIQUE INDEX handrail_memories_in_order ON public.handrail_memories USING btree (shelf_pk, number);
CREATE UNIQUE INDEX handrail_messages_once ON public.handrail_messages USING btree (run_pk, sender_id) WHERE (sender_id IS NOT NULL);
CREATE INDEX handrail_requests_by_root ON public.handrail_requests USING btree (root_pk) WHERE (status = 'open'::text);
CREATE INDEX handrail_requests_by_run ON public.handrail_requests USING btree (run_pk);
CREATE INDEX handrail_requests_by_tenant ON public.handrail_requests USING btree (tenant, created_at, step, id) WHERE (status = 'open'::text);
CREATE INDEX handrail_requests_escalation ON public.handrail_requests USING btree (escalate_at) WHERE (escalate_at IS NOT NULL);
CREATE INDEX handrail_requests_expiry ON public.handrail_requests USING btree (expires_at) WHERE (status = 'open'::text);
CREATE INDEX handrail_requests_inbox ON public.handrail_requests USING btree (created_at, step, id) WHERE (status = 'open'::text);
CREATE UNIQUE INDEX handrail_requests_one_open ON public.handrail_requests USING btree (run_pk, step) WHERE (status = 'open'::text);
CREATE INDEX handrail_runs_backlog ON public.handrail_runs USING btree (queue, rank, pk) WHERE (state = 'pending'::text);
CREATE UNIQUE INDEX handrail_runs_by_id ON public.handrail_runs USING btree (id, tenant);
CREATE UNIQUE INDEX handrail_runs_by_item ON public.handrail_runs USING btree (batch_pk, batch_index) WHERE (batch_index IS NOT NULL);
CREATE INDEX handrail_runs_by_parent ON public.handrail_runs USING btree (parent_pk, parent_step) WHERE (parent_pk IS NOT NULL);
CREATE INDEX handrail_runs_by_root ON public.handrail_runs USING btree (root_pk) WHERE (root_pk IS NOT NULL);
CREATE INDEX handrail_runs_by_state ON public.handrail_runs USING btree (state, pk, workflow, tenant);
CREATE INDEX handrail_runs_deadlines ON public.handrail_runs USING btree (deadline) WHERE ((deadline IS NOT NULL) AND (cancelling IS NULL) AND (state <> ALL (ARRAY['done'::text, 'failed'::text, 'cancelled'::text])));
CREATE INDEX handrail_runs_ended_by_both ON public.handrail_runs USING btree (state, tenant, workflow, pk) WHERE ((state = ANY (ARRAY['done'::text, 'failed'::text, 'cancelled'::text])) AND (tenant <> ''::text));
CREATE INDEX handrail_runs_ended_by_tenant ON public.handrail_runs USING btree (state, tenant, pk, workflow) WHERE ((state = ANY (ARRAY['done'::text, 'failed'::text, 'cancelled'::text])) AND (tenant <> ''::text));
CREATE INDEX handrail_runs_ended_by_workflow ON public.handrail_runs USING btree (state, workflow, pk) WHERE (state = ANY (ARRAY['done'::text, 'failed'::text, 'cancelled'::text]));
CREATE INDEX handrail_runs_held ON public.handrail_runs USING btree (worker_id, poked) WHERE (worker_id IS NOT NULL);
CREATE INDEX handrail_runs_in_session ON public.handrail_runs USING btree (tenant, session, pk) WHERE ((session IS NOT NULL) AND (state <> ALL (ARRAY['done'::text, 'failed'::text, 'cancelled'::text])));
CREATE INDEX handrail_runs_lanes ON public.handrail_runs USING btree (queue, tenant, rank) WHERE ((state = 'pending'::text) AND (batch_index IS NULL));
CREATE INDEX handrail_runs_open_in_batch ON public.handrail_runs USING btree (batch_pk, state) WHERE ((batch_pk IS NOT NULL) AND (state <> ALL (ARRAY['done'::text, 'failed'::text, 'cancelled'::text])));
CREATE INDEX handrail_runs_timers ON public.handrail_runs USING btree (wake_at) WHERE (wake_at IS NOT NULL);
CREATE UNIQUE INDEX handrail_sessions_by_id ON public.handrail_sessions USING btree (id, tenant);
CREATE INDEX handrail_sessions_expiry ON public.handrail_sessions USING btree (expires_at);
CREATE UNIQUE INDEX handrail_shelves_by_name ON public.handrail_shelves USING btree (tenant, memory, owner);
CREATE UNIQUE INDEX handrail_turns_once ON public.handrail_turns USING btree (session_pk, key);
CREATE INDEX handrail_waiters_in_line ON public.handrail_waiters USING btree (key, rank);
