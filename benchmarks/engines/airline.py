"""The recorded airline turns and their tools, the same for every engine."""

import json
import os
from functools import cache
from pathlib import Path

from tests.recorded.turns import WRITE_TOOL_PREFIXES, get_recorded_answer, get_recorded_calls, load_turns

SCHEMA = {"type": "object", "properties": {}, "additionalProperties": True}


@cache
def get_turns():
    return list(load_turns(Path(os.environ["HANDRAIL_TEST_DATA"])).values())


@cache
def _get_results():
    return {
        (name, json.dumps(arguments)): result
        for turn in get_turns()
        for name, arguments, result in get_recorded_calls(turn)
    }


def get_prompt(index):
    return get_turns()[index]["prompt"]


def get_answer(index):
    return get_recorded_answer(get_turns()[index])


def build_tools():
    """Return each tool's name, whether it writes, and its async function."""

    def build_tool(name):
        async def call_tool(**arguments):
            return _get_results()[name, json.dumps(arguments)]

        return call_tool

    return [
        (name, name.startswith(WRITE_TOOL_PREFIXES), build_tool(name))
        for name in sorted({name for name, _ in _get_results()})
    ]


def replay_url():
    """Return the URL of the replay server, which is set only during the airline workload."""
    return os.environ.get("REPLAY_URL")
