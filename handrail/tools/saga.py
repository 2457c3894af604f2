"""Sagas: blocks whose finished writes are undone in reverse order if the block fails or its run is cancelled."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from handrail.calls.invocation import commit_intent
from handrail.core.errors import HandrailError, RunCancelled
from handrail.core.text import to_single_line
from handrail.core.values.digest import compute_digest
from handrail.core.values.field_marks import has_marks
from handrail.engine.runtime.event_loop import StepFuture
from handrail.engine.runtime.replay import Replay, get_current_replay
from handrail.engine.steps import (
    ActiveStep,
    Call,
    DecisionMessage,
    DecisionRequired,
    Done,
    Failed,
    RequestKind,
    StepKind,
    StepOutcome,
    Wait,
    filter_decisions,
    has_taken_effect,
)
from handrail.tools.call import ToolCall


@dataclass(eq=False)
class _SagaWrite:
    call: ToolCall
    future: StepFuture
    undone: bool = False


@dataclass(eq=False)
class _Saga:
    writes: list[_SagaWrite] = field(default_factory=list)
    has_failed: bool = False


_enclosing_sagas: ContextVar[tuple[_Saga, ...]] = ContextVar("sagas", default=())


class _SagaStart(Call):
    """A step that stays open for the duration of the block, so that a cancellation sees that it must undo writes."""

    kind, name, is_passive = StepKind.SAGA, "handrail.saga", True


class _SagaEnd(Call):
    """Commits an intent, so that a cancellation is ordered either before it, and undoes the block, or after it."""

    kind, name = "value", "handrail.saga.end"

    async def perform(self, step: ActiveStep) -> StepOutcome:
        return Done("null") if await commit_intent(step, 0, in_doubt=False) else Wait(step.now(), "Ending a saga")


class UndoCall(ToolCall):
    """An undo step. Its failure opens an in-doubt request, where a person confirms, retries or abandons it."""

    needs_result = False

    async def perform(self, step: ActiveStep) -> StepOutcome:
        is_abandoned = any(
            DecisionMessage.decode(message).verdict == "failed" for message in filter_decisions(step.messages)
        )
        outcome = await super().perform(step)
        if not isinstance(outcome, Failed) or is_abandoned:
            return outcome
        if step.delegated and json.loads(outcome.error)["code"] != RunCancelled.code:
            return outcome  # A person abandoned it in the child run on the tool's queue.
        step.row.error, step.row.in_doubt = outcome.error, True
        cause = to_single_line(json.loads(outcome.error)["message"], 300)
        return DecisionRequired(
            RequestKind.IN_DOUBT, f"{self.name} failed: {cause}", policy=self.tool.in_doubt_policy.encode()
        )


def request_tool_call(replay: Replay, call: ToolCall, arguments_digest: str) -> asyncio.Future[Any]:
    """Request a tool call, and register it with every enclosing saga if it is a write."""
    if call.kind == "read" or not (sagas := _enclosing_sagas.get()):
        return replay.request_step(call, arguments_digest)
    if any(saga.has_failed for saga in sagas):
        raise asyncio.CancelledError  # The caller is a branch that gather() left running.
    future = replay.request_step(call, arguments_digest)
    if isinstance(future, StepFuture):
        write = _SagaWrite(call, future)
        for saga in sagas:
            saga.writes.append(write)
    return future


@contextlib.asynccontextmanager
async def saga() -> AsyncIterator[None]:
    """Open a block that calls `undo=` of its finished writes, in reverse order, if it raises or is cancelled."""
    replay, state, task = get_current_replay("handrail.saga()"), _Saga(), asyncio.current_task()
    assert task
    start_step = replay.request_step(_SagaStart(), "")
    token = _enclosing_sagas.set((*_enclosing_sagas.get(), state))
    replay.sagas[state] = task
    try:
        yield
        await replay.request_step(_SagaEnd(), "")
    except BaseException:
        state.has_failed = True
        await _undo_shielded(replay, state)
        raise
    finally:
        _enclosing_sagas.reset(token)
        start_step.cancel()
        replay.leave_saga(state)


async def _undo_shielded(replay: Replay, state: _Saga) -> None:
    if replay.is_closed:  # The run is being suspended; the block has not failed.
        return
    context = copy_context()
    context.run(_enclosing_sagas.set, ())
    undo_task = replay.loop.create_task(_undo_writes(replay, state), context=context)
    interruption = None
    while not (undo_task.done() or replay.is_closed):
        try:
            await asyncio.wait([undo_task])
        except asyncio.CancelledError as cancelled:
            interruption = cancelled
    if interruption:
        raise interruption
    undo_task.result()


async def _undo_writes(replay: Replay, state: _Saga) -> None:
    # Cancelling withdraws a write that has not started. A started write continues until its outcome is known.
    if pending := [write.future for write in state.writes if write.future.cancel()]:
        await asyncio.wait(pending)
    for write in sorted(state.writes, key=lambda write: write.future.step.row.position or 0, reverse=True):
        row = write.future.step.row
        # A fork does not undo the writes that it inherited from the original run.
        needs_undo = has_taken_effect(row) and not (write.undone or row.get_metadata("inherited"))
        if needs_undo and (undo := write.call.tool.get_active_tool(row).undo):
            write.undone = True
            arguments = {"step": row.number, "arguments": json.loads(row.input or "{}")}
            arguments["result"] = json.loads(row.output or "null")
            if has_marks(row.input or "") or has_marks(row.output or ""):  # json.loads() drops field marks.
                arguments["stored"] = [row.input or "{}", row.output or "null"]
            with contextlib.suppress(HandrailError):  # A person abandoned the undo.
                await replay.request_step(UndoCall(undo, arguments), compute_digest([row.digest, row.occurrence]))
