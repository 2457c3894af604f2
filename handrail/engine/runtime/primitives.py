"""The built-in steps of workflow code, including child runs."""

import asyncio
import json
import uuid as uuids
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, overload

from handrail.core.durations import Duration, parse_duration
from handrail.core.text import check_name
from handrail.core.values.codec import ANY_CODEC, Codec
from handrail.core.values.digest import compute_digest
from handrail.engine.runtime.replay import get_current_replay
from handrail.engine.steps import ActiveStep, Call, Done, StepKind, StepOutcome
from handrail.store.steps import StepRow

NOW, UUID = "handrail.now", "handrail.uuid"
get_codec = lru_cache(maxsize=256)(Codec)


class ReceiveCall(Call):
    kind, name = "signal", "handrail.receive"
    is_passive = True

    def __init__(self, signal: str, codec: Codec, timeout: float | None) -> None:
        self.signal, self.codec, self.timeout = signal, codec, timeout

    def decode_result(self, row: StepRow) -> Any:
        return self.codec.decode(row.output or "null")


class RecordedValueCall(Call):
    """Computes a JSON value once and journals it, so that every replay sees the same value."""

    def __init__(self, name: str, produce: Callable[[ActiveStep], object], kind: str = "value") -> None:
        self.name, self._produce, self.kind = name, produce, kind

    async def perform(self, step: ActiveStep) -> StepOutcome:
        return Done(json.dumps(self._produce(step)))

    def decode_result(self, row: StepRow) -> Any:
        return json.loads(row.output or "null")


class LocalValueCall(RecordedValueCall):
    """A value that depends only on the time and has no side effect, so that a simulation can compute it too."""

    has_call_site = True

    def __init__(self, name: str, compute: Callable[[float], object], kind: str = "value") -> None:
        super().__init__(name, lambda step: compute(step.now()), kind)
        self._compute = compute

    def compute_output(self, now: float) -> str:
        return json.dumps(self._compute(now))


class _PatchCall(Call):
    kind, name = StepKind.PATCH, "handrail.patched"


async def sleep(duration: Duration) -> None:
    """Wait for `duration`, such as `90` or `"2h"`. During a long wait the run is suspended and uses no worker."""
    await get_current_replay("handrail.sleep()").start_timer(parse_duration(duration))


@overload
async def receive[T](name: str, *, type: type[T], timeout: Duration | None = None) -> T: ...
@overload
async def receive(name: str, *, type: Any = ..., timeout: Duration | None = None) -> Any: ...
async def receive(name: str, *, type: Any = Any, timeout: Duration | None = None) -> Any:
    """Wait for the oldest unread signal called `name`, and return its value.

    Args:
        type: The type to validate the value as.
        timeout: How long to wait before raising TimeoutError. None waits indefinitely.
    """
    replay = get_current_replay("handrail.receive()")
    timeout = None if timeout is None else parse_duration(timeout, "timeout")
    call = ReceiveCall(check_name("A signal's name", name), get_codec(type), timeout)
    return await replay.request_step(call, compute_digest(name))


async def now() -> datetime:
    """Return the current time in UTC. The value is journaled, so every replay returns the same time."""
    call = LocalValueCall(NOW, lambda timestamp: datetime.fromtimestamp(timestamp, UTC).isoformat())
    return datetime.fromisoformat(await get_current_replay("handrail.now()").request_step(call, ""))


async def uuid() -> uuids.UUID:
    """Return a random UUID. The value is journaled, so every replay returns the same UUID."""
    call = LocalValueCall(UUID, lambda _: str(uuids.uuid4()))
    return uuids.UUID(await get_current_replay("handrail.uuid()").request_step(call, ""))


async def patched(name: str) -> bool:
    """Guard a code change called `name`: return False in runs that passed this point before it, and True otherwise."""
    replay = get_current_replay("handrail.patched()")
    if check_name("A patch's name", name) not in replay.patches:
        call, key = _PatchCall(), compute_digest(name)
        replay.patches[name] = None if replay.predates_step(call.name, key) else replay.request_step(call, key)
    marker = replay.patches[name]
    if marker is not None:
        await asyncio.shield(marker)
    return marker is not None


async def set_state(value: object) -> None:
    """Publish `value` as the run's business state, which clients read with `run.get_state()`."""
    replay, stored = get_current_replay("handrail.set_state()"), json.loads(ANY_CODEC.encode(value))
    await replay.request_step(LocalValueCall("handrail.set_state", lambda _: stored, StepKind.STATE), "")
