"""Recorded airline-support turns from tau-bench (Sierra Research, MIT), read from HANDRAIL_TEST_DATA."""

import json

WRITE_TOOL_PREFIXES = ("book_reservation", "cancel_reservation", "send_certificate", "update_reservation_")


def load_turns(data_directory):
    with open(data_directory / "data" / "airline-turns.jsonl", encoding="utf-8") as lines:
        return {turn["id"]: turn for turn in map(json.loads, lines)}


def get_recorded_calls(turn):
    """Return the name, arguments and result of each call."""
    calls = [call["function"] for reply in turn["replies"] for call in reply.get("tool_calls") or ()]
    return [
        (call["name"], json.loads(call["arguments"]), result)
        for call, result in zip(calls, turn["results"], strict=True)
    ]


def get_recorded_answer(turn):
    """A few recordings stop at a tool call; the replay server then says so."""
    last = turn["replies"][-1]
    return "(end of recording)" if last.get("tool_calls") else last["content"]
