"""Evaluates a case's checks against the tool calls and the output of a run."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from handrail.agents.tool_dispatch import format_output
from handrail.core.text import format_compact_json
from handrail.evaluation.cases import Case, Check
from handrail.evaluation.step_stubs import ObservedCall

MAX_VALUE_CHARS = 300
_VERBS = {"equals": "be", "differs": "not be", "contains": "contain", "lacks": "not contain", "matches": "match"}


def find_problems(
    case: Case, calls: Sequence[ObservedCall], status: str, output: Any, error: str | None, *, recorded: bool
) -> Iterator[str]:
    checks = list(case.checks)
    if recorded and "output" in case.model_fields_set and case.verdict != "wrong":
        checks.append(Check(equals=case.output))  # The same replies must lead to the same output.
    if status == "error" and not any(check.status == "error" for check in checks):
        yield f"The run did not finish: {error}"
    for check in checks:
        if check.call or check.never:
            problem = _check_calls(check, calls)
        elif status == "error":
            continue
        elif check.status:
            problem = None if status == check.status else f"Its outcome is {status}, not {check.status}."
        else:
            problem = _check_output(check, output)
        if problem:
            yield problem


def _includes_fields(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(name in whole and _includes_fields(whole[name], value) for name, value in part.items())
    return bool(whole == part)


def _check_calls(check: Check, calls: Sequence[ObservedCall]) -> str | None:
    tool = check.call or check.never
    expected = f"{tool} with {format_compact_json(check.arguments, MAX_VALUE_CHARS)}" if check.arguments else tool
    for call in calls:
        if call.tool == tool and _includes_fields(call.arguments, check.arguments or {}):
            return f'Step {call.step}, "{call.tool}", is a call that must never be made.' if check.never else None
        if call.tool == check.before:
            return f'Step {call.step}, "{call.tool}", came before any call to {expected}.'
    if check.never:
        return None
    similar = next((call for call in calls if call.tool == tool), None)
    hint = f" Step {similar.step} had {format_compact_json(similar.arguments, MAX_VALUE_CHARS)}." if similar else ""
    return f"There was no call to {expected}.{hint}"


def _check_output(check: Check, output: Any) -> str | None:
    subject = f"The output's {check.field}" if check.field else "The output"
    for name in check.field.split(".") if check.field else ():
        try:
            output = output[int(name) if isinstance(output, list) else name]
        except LookupError, TypeError, ValueError:
            return f"The output has no {check.field}."
    kind, text = check.kind, format_output(output)
    expected = getattr(check, kind)
    if kind in ("equals", "differs"):
        passes = (output == expected) == (kind == "equals")
    elif kind == "matches":
        passes = re.search(expected, text) is not None
    else:
        passes = (expected.casefold() in text.casefold()) == (kind == "contains")
    if passes:
        return None
    expected_text, output_text = (format_compact_json(value, MAX_VALUE_CHARS) for value in (expected, output))
    return f"{subject} should {_VERBS[kind]} {expected_text}: {output_text}"
