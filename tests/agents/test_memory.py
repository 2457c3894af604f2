import pytest

from handrail import Client, DefinitionError, Embeddings, Handrail, InvalidInput, Limits, NotFound, ToolError
from handrail.models.base import TransientModelError
from handrail.testing import ScriptedModel, call
from tests.agents.helpers import (
    WordCountEmbedder,
    define_get_page,
    get_tool_results,
    request_next_page,
    start_with_crashes,
)
from tests.support.provider import Provider


def get_texts(entries):
    return [entry.text for entry in entries]


def define_echo_agent(app, memory):
    return app.agent("parrot", model=ScriptedModel(lambda conversation: conversation.turns[0]), memory=memory)


def test_the_top_few_of_the_tenants_own_are_recalled_and_labelled(harness):
    memory = harness.app.memory("notes", embeddings=WordCountEmbedder(), top=2)
    memory.add(
        ["red kettle leaks", "red kettle", "red kettle lid leaks badly", "tea \0"], source="manual", tenant="acme"
    )
    memory.add("red kettle secret", source="theirs", tenant="globex")
    agent = define_echo_agent(harness.app, memory)
    label, first, second, *_, prompt = harness.start(agent.options(tenant="acme"), "red kettle").result().splitlines()
    assert ("may be stale" in label, prompt) == (True, "red kettle")
    assert (first, second[:20]) == (f"- red kettle ({harness.now:%Y-%m-%d}; source: manual)", "- red kettle leaks (")
    assert harness.start(agent, "red kettle").result() == "red kettle"
    assert harness.start(agent.options(tenant="acme"), "unrelated").result() == "unrelated"


def test_a_memory_may_be_per_principal_or_shared_by_all_tenants(sqlite_harness):
    own = sqlite_harness.app.memory("own", embeddings=WordCountEmbedder())
    manual = sqlite_harness.app.memory("manual", embeddings=WordCountEmbedder(), scope="shared")
    own.add("likes tea", source="chat", tenant="acme", principal="sam")
    manual.add("tea boils", source="book")
    agent = define_echo_agent(sqlite_harness.app, [own, manual])
    identity = [("acme", "sam"), ("acme", "kim"), ("globex", "sam"), ("acme", None)]
    answers = [sqlite_harness.start(agent.options(tenant=t, principal=p), "tea").result() for t, p in identity]
    assert [("likes" in answer, "boils" in answer) for answer in answers] == [(True, True), *[(False, True)] * 3]
    with pytest.raises(InvalidInput, match="takes no tenant"):
        manual.add("private", source="x", tenant="acme")
    with pytest.raises(DefinitionError, match="cannot learn"):
        sqlite_harness.app.memory("leaky", scope="shared", learn="evidence")


@pytest.mark.parametrize(("options", "is_shared"), [({}, False), ({"scope": "tenant"}, True)])
def test_what_is_learned_for_one_principal_reaches_another_only_if_the_scope_says_so(
    sqlite_harness, options, is_shared
):
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder(), learn="approval", **options)
    memory.add("tea is served at five", source="handbook", tenant="acme")
    learner = sqlite_harness.app.agent(
        "a", model=ScriptedModel(call("remember", conclusion="tea upsets Sam"), "Ok."), memory=memory
    )
    sqlite_harness.start(learner.options(tenant="acme", principal="sam"), "Hi").approvals()[0].approve(by="dana")
    sqlite_harness.drain()
    agent = define_echo_agent(sqlite_harness.app, memory)
    answers = [
        sqlite_harness.start(agent.options(tenant="acme", principal=identity), "tea").result()
        for identity in ("sam", "kim")
    ]
    assert [("upsets" in answer, "five" in answer) for answer in answers] == [(True, True), (is_shared, True)]


def test_age_lowers_a_score_and_confirming_again_restores_it(sqlite_harness):
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder(), half_life="30d")
    memory.add("the price is 10", source="old list")
    sqlite_harness.advance("30d")
    memory.add("the price is 10 net", source="new list")
    new, old = memory.recall("the price is 10")
    assert (new.source, old.score) == ("new list", pytest.approx(0.75, abs=0.01))
    memory.add("the price is 10", source="checked")
    assert [entry.source for entry in memory.recall("the price is 10")] == ["checked", "new list"]


def test_what_another_process_adds_or_deletes_is_seen_at_once(app, database_url):
    memory, other, client = (
        app.memory("notes", embeddings=WordCountEmbedder()),
        Handrail(database_url),
        Client(database_url),
    )
    memory.add([f"tea {n}" for n in range(20)], source="x", tenant="acme")
    assert len(memory.recall("tea", tenant="acme")) == 3
    other.memory("notes", embeddings=WordCountEmbedder()).add("tea with some milk", source="y", tenant="acme")
    newest, *page = client.memories(tenant="acme", limit=8)
    older = [*page, *client.memories(memory="notes", before=page[-1].id)]
    assert (newest.text, len(set(get_texts(older))), client.memories(tenant="globex")) == ("tea with some milk", 20, [])
    with pytest.raises(NotFound):
        client.forget(newest.id, tenant="globex")
    for entry in older:
        client.forget(entry.id, tenant="acme")
    assert get_texts(memory.recall("tea", tenant="acme")) == ["tea with some milk"]
    other.close()
    client.close()


def test_only_a_conclusion_that_rests_on_a_successful_call_is_written_and_only_once(harness):
    app = harness.app
    get_page, _ = define_get_page(app)

    @app.tool(effect="read")
    def guess_answer() -> str:
        raise ToolError("No idea.")

    claims = {"a hunch": [], "a failure": [5], "an invention": [99], "a fact": [4]}
    model = ScriptedModel(
        [call("get_page", page=1), call("guess_answer")],
        [call("remember", conclusion=text, steps=steps) for text, steps in claims.items()],
        "done",
    )
    agent = app.agent(
        "a", model=model, tools=[get_page, guess_answer], memory=app.memory("notes", embeddings=WordCountEmbedder())
    )
    harness.crash(during="a.memorise")
    run = harness.start(agent.options(tenant="acme"), "go")
    assert [outcome for outcome, _ in get_tool_results(model)] == ["failed"] * 3 + ["success"]
    [entry] = app.memories()
    assert (entry.text, entry.source, entry.tenant) == ("a fact", f"run {run.id}: get_page (step 4)", "acme")
    assert (harness.crashes, model.calls()) == (["during a.memorise"], 3)


@pytest.mark.parametrize("cause", ["fails", "partial", "forgets"])
def test_nothing_is_written_by_a_run_that_does_not_succeed_or_has_remember_false(sqlite_harness, cause):
    get_page, _ = define_get_page(sqlite_harness.app)
    model = ScriptedModel(
        request_next_page, call("remember", conclusion="a fact", steps=[4]), *["done"] * (cause != "fails")
    )
    limits = Limits(turns=2 if cause == "partial" else 9, on_exceeded="partial")
    memory = sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder())
    agent = sqlite_harness.app.agent("a", model=model, tools=[get_page], limits=limits, memory=memory)
    sqlite_harness.start(agent.options(remember=cause != "forgets"), "go")
    assert (get_tool_results(model)[0][0], sqlite_harness.app.memories()) == ("success", [])


def test_learn_approval_stores_only_approved_conclusions(sqlite_harness):
    model = ScriptedModel([call("remember", conclusion=text) for text in ("is vegetarian", "is the boss")], "done")
    agent = sqlite_harness.app.agent(
        "a", model=model, memory=sqlite_harness.app.memory("notes", embeddings=WordCountEmbedder(), learn="approval")
    )
    run = start_with_crashes(sqlite_harness, agent, "a.model")
    for request in run.approvals():
        (request.approve if "veg" in request.arguments["conclusion"] else request.reject)(by="dana")
    sqlite_harness.drain()
    [entry] = sqlite_harness.app.memories()
    assert (entry.text, entry.source) == ("is vegetarian", f"run {run.id}: confirmed by dana")


def test_a_recall_is_retried_after_an_outage_and_is_journaled(sqlite_harness):
    embedder = WordCountEmbedder()
    memory = sqlite_harness.app.memory("notes", embeddings=embedder)
    [id] = memory.add("tea is out", source="x")
    embedder.errors = [TransientModelError("Busy.", retry_after=60)]
    send_payment = sqlite_harness.app.tool_from_schema("send_payment", {}, lambda: "paid", effect="write")
    model = ScriptedModel(call("send_payment"), lambda conversation: conversation.turns[0])
    run = sqlite_harness.start(sqlite_harness.app.agent("a", model=model, tools=[send_payment], memory=memory), "tea")
    sqlite_harness.advance(61)
    sqlite_harness.app.forget(id)
    run.approvals()[0].approve(by="dana")
    sqlite_harness.drain()
    assert "tea is out" in run.result()


def test_vectors_of_two_models_are_never_compared(sqlite_app, tmp_path):
    sqlite_app.memory("notes", embeddings=WordCountEmbedder()).add("tea", source="x")
    other = Handrail(f"sqlite:///{tmp_path}/handrail.db")
    memory = other.memory("notes", embeddings=WordCountEmbedder("newer"))
    for action in (lambda: memory.recall("tea"), lambda: memory.add("milk", source="x")):
        with pytest.raises(DefinitionError, match="cannot be compared"):
            action()
    other.close()


def test_embeddings_may_come_from_a_provider(sqlite_app):
    def build_response(*vectors):
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return {"object": "list", "model": "small", "data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}}

    with Provider(build_response([1.0, 0.0], [0.0, 2.0]), build_response([0.1, 3.0])) as provider:
        memory = sqlite_app.memory("notes", embeddings=Embeddings("openai:small", base_url=provider.url, api_key="k"))
        memory.add(["east", "north"], source="map")
        assert get_texts(memory.recall("up")) == ["north"]
    assert (provider.paths, provider.requests[1]["input"]) == (["/embeddings"] * 2, ["up"])


def test_the_real_local_model_finds_a_paraphrase(app):
    pytest.importorskip("onnxruntime")
    facts = [
        "The customer cannot eat peanuts because of a severe allergy.",
        "Invoices are sent on the first working day of each month.",
        "The warehouse in Leeds closes at five on Fridays.",
        "Broken goods are reimbursed in full within thirty days.",
    ]
    memory = app.memory("notes")
    memory.add(facts, source="handbook")
    assert get_texts(memory.recall("Do I get my money back for a damaged product?"))[0] == facts[3]
    assert get_texts(memory.recall("Which foods is this client allergic to?")) == facts[:1]
    assert memory.recall("Who won the chess championship?") == []
