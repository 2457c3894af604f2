"""The recorded airline turns as an evaluation set."""

from collections import Counter

from handrail import Handrail, ToolContext, Variant, evaluate, record_cases, write_cases
from handrail.models.base import Reply, ToolRequest
from handrail.testing import Harness, ScriptedModel
from tests.recorded.turns import WRITE_TOOL_PREFIXES, get_recorded_answer, get_recorded_calls, load_turns


def build_replay_model(turns, keep=lambda name: True):
    """Return a model that repeats GPT-4o's recorded replies, with only the calls that `keep` accepts."""

    def select_reply(conversation):
        turn = turns[conversation.turns[0][1:].partition("]")[0]]
        call_groups = ([call["function"] for call in reply.get("tool_calls") or ()] for reply in turn["replies"])
        calls = [
            [ToolRequest("c", call["name"], call["arguments"]) for call in group if keep(call["name"])]
            for group in call_groups
        ]
        replies = [*filter(None, calls), get_recorded_answer(turn)]
        return replies[sum(isinstance(message, Reply) for message in conversation.turns)]

    return ScriptedModel(then=select_reply)


def test_the_set_passes_with_no_tool_executed_and_a_skipped_lookup_is_named(outside_data, tmp_path):
    turns, app, executed = load_turns(outside_data), Handrail(), Counter()

    def define_tool(name):
        async def replay_result(ctx: ToolContext, **arguments):
            executed[key := (ctx.run_id, name, str(arguments))] += 1
            return [result for *call, result in get_recorded_calls(turns[ctx.run_id]) if call == [name, arguments]][
                executed[key] - 1
            ]

        effect = "write" if name.startswith(WRITE_TOOL_PREFIXES) else "read"
        return app.tool_from_schema(name, {"type": "object"}, replay_result, effect=effect, approval=False)

    names = {name for turn in turns.values() for name, *_ in get_recorded_calls(turn)}
    airline = app.agent(
        "airline", model=(model := build_replay_model(turns)), tools=list(map(define_tool, sorted(names)))
    )
    with Harness(app) as harness:
        for id, turn in turns.items():
            airline.options(id=id).start(turn["prompt"])
        harness.drain()
        write_cases(path := tmp_path / "airline.jsonl", cases := record_cases(app))
        assert (len(cases), executed.total()) == (780, 621)
        executed.clear(), model.conversations.clear()

        unchanged = evaluate(app, path, recorded=True, concurrency=200)
        assert (unchanged.scores[0].passed, unchanged.regressed, model.calls()) == (780, False, 0)

        hasty = Variant("hasty", model=build_replay_model(turns, lambda name: name != "get_reservation_details"))
        writing = [case for case in cases if any(call.tool.startswith(WRITE_TOOL_PREFIXES) for call in case.tools)]
        report = evaluate(app, writing, [Variant(), hasty], concurrency=200)

    def looks_up_before_writing(case):
        called = [name for name, *_ in get_recorded_calls(turns[case.id])]
        write_indexes = [called.index(name) for name in called if name.startswith(WRITE_TOOL_PREFIXES)]
        return "get_reservation_details" in called[: max(write_indexes)]

    [comparison] = report.comparisons
    assert (report.scores[0].pass_rate, report.regressed, executed.total()) == (1, True, 0)
    assert [change.case for change in comparison.broke] == [
        case.id for case in writing if looks_up_before_writing(case)
    ]
    for change in comparison.broke:
        step, write, reason = change.problems[0].split(", ")
        assert step.startswith("Step ") and write.strip('"').startswith(WRITE_TOOL_PREFIXES)
        assert reason == "came before any call to get_reservation_details."
