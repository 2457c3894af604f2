"""Finds earlier calls that make approval necessary. A `when=` predicate sees only one call's arguments."""

import json
import math
import re
from decimal import Decimal
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from handrail.core.errors import InvalidResult
from handrail.core.values.digest import compute_digest
from handrail.engine.commands.approvals import get_rejected_tools
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.steps import ActiveStep, StepHost
from handrail.statemachine.states import StepStatus
from handrail.store import steps
from handrail.store.sql.statements import Connection, Rows
from handrail.store.steps import StepRow
from handrail.tools.definition import ToolDefinition

_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")


class _CallIndex:
    """Maps the arguments of one tool's calls to their step numbers. It lasts for one claim of one run."""

    def __init__(self, tool: ToolDefinition) -> None:
        self.has_journal = False
        self._numbers: dict[str, set[int]] = {}
        self._has_sets = "uniqueItems" in str(tool.contract.arguments.schema)

    def add_call(self, number: int, arguments: str) -> set[int]:
        """Return the numbers of the steps with these arguments. Later calls add to the returned set."""
        numbers = self._numbers.setdefault(compute_digest(self._normalize_value(json.loads(arguments))), set())
        numbers.add(number)
        return numbers

    def _normalize_value(self, value: Any) -> Any:
        """Make 40 equal the Decimal "40.00" and a null equal an omitted field, and ignore the order of a set."""
        if isinstance(value, dict):
            return {key: self._normalize_value(item) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            items = list(map(self._normalize_value, value))
            return sorted(items, key=compute_digest) if self._has_sets else items
        if type(value) in (int, float) or (isinstance(value, str) and _DECIMAL.fullmatch(value)):
            return "{:x}/{:x}".format(*Decimal(str(value)).as_integer_ratio())
        return value


_indexes: WeakKeyDictionary[StepHost, dict[str, _CallIndex]] = WeakKeyDictionary()


def record_call(tool: ToolDefinition, step: ActiveStep, arguments: str) -> set[int]:
    """Index a call before it awaits anything, because concurrent calls are not in the journal yet."""
    return _get_index(tool, step).add_call(step.row.number, arguments)


async def find_approval_reason(tool: ToolDefinition, step: ActiveStep, arguments: str) -> str | None:
    """Return why a call needs approval although its `when=` returned false, or None."""
    executor, spec, row = step.host.get_service(CommandExecutor), step.host.spec, step.row
    identical = record_call(tool, step, arguments) if step.writes else set()
    index = _get_index(tool, step)
    needs_journal = step.writes and not index.has_journal

    def read_history(db: Connection) -> tuple[list[str], Rows]:
        rejected = get_rejected_tools(db, spec, row.run_pk, math.inf)
        return rejected, steps.list_tool_arguments(db, row.run_pk, tool.name) if needs_journal else ()

    rejected_tools, journal = await executor.retry_while_unavailable(lambda: executor.read(read_history))
    if tool.name in rejected_tools:
        return "an earlier call of it was rejected"
    for number, stored_arguments in journal:
        index.add_call(number, stored_arguments)
    index.has_journal |= needs_journal
    for number in sorted(identical - {row.number}, reverse=True):
        other = await executor.retry_while_unavailable(partial(executor.read, steps.get_step, row.run_pk, number))
        # Of two concurrent calls, only the later one needs approval.
        precedes = number < row.number or (other is not None and other.authorized)
        if precedes and not (other and _had_no_effect(other)):
            return f"it repeats step {number}, which has the same arguments"
    return None


def _had_no_effect(row: StepRow) -> bool:
    if row.status == StepStatus.FAILED:
        return bool(json.loads(row.error or "{}").get("code") != InvalidResult.code)
    return row.status in (StepStatus.WITHDRAWN, StepStatus.REJECTED)


def _get_index(tool: ToolDefinition, step: ActiveStep) -> _CallIndex:
    indexes = _indexes.setdefault(step.host, {})
    if tool.name not in indexes:
        indexes[tool.name] = _CallIndex(tool)
    return indexes[tool.name]
