"""Matches the calls of a retried run with the steps that its failed attempt finished after the failure.

A retry detaches those steps: they keep their outcomes and lose their positions. The retried code can make other calls
between them, so counting identical calls would give one caller's step to another.
`StepMetadata` documents the keys of `metadata` that are used here.
"""

from dataclasses import dataclass

from handrail.core.clock import Clock
from handrail.engine.commands.retry_fork import EFFECT_KINDS, get_order, may_have_written
from handrail.engine.runtime.primitives import NOW, UUID, LocalValueCall
from handrail.engine.runtime.replay import UNNUMBERED, CallKey, Replay
from handrail.engine.steps import ActiveStep, StepKind, has_invalid_result
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow

# The keys of `metadata` that a step keeps when it begins again.
PERSISTENT_METADATA_KEYS = "cause", "edited", "order", "ordinal", "site", "task"


@dataclass(frozen=True, slots=True)
class MatchPlan:
    """How identical calls are matched with detached steps."""

    new_keys: frozenset[CallKey] = frozenset()  # These calls get a new step although an identical one is detached.
    # The nth call takes the nth step. This suits tasks that take their items from a shared queue.
    by_count: bool = False


def get_call_key(row: StepRow) -> CallKey:
    """Return the identity of the call that `row` answers."""
    return row.name, row.digest, row.get_metadata("ordinal", row.occurrence)


def list_written_names(row: StepRow) -> list[str]:
    """Return the name of a write or child run, and those of the writes that the child run made."""
    return [row.name, *row.get_metadata("child_writes", ())]


def record_cause(step: ActiveStep) -> None:
    """Store which outcome led to the call of `step`, whose row has its number."""
    row, distance = step.row, step.row.number - (step.cause.number if step.cause else 0)
    if distance != 1 or (row.metadata is not None and row.get_metadata("cause") is not None):
        row.update_metadata(cause=None if distance == 1 else distance)


class DetachedSteps:
    def __init__(self, replay: Replay, clock: Clock) -> None:
        self._clock, rows = clock, replay.detached
        self._orders = {row.number: get_order(row) for row in rows}  # This has only the unmatched rows.
        self._indexes_by_number: dict[int, list[dict[int, StepRow]]] = {}
        # Each index maps row numbers to rows. Its key is a name, digest and call site, and optionally a cause or task.
        self._candidates: dict[tuple[object, ...], dict[int, StepRow]] = {}
        for row in rows:  # Calls with the same cause were made in the order of their numbers.
            if _has_recorded_caller(row):
                self._index_row(row, "cause", row.number - row.get_metadata("cause", 1))
        for row in sorted(rows, key=get_order):
            self._index_row(row)
            self._index_row(row, "ordinal", get_call_key(row)[2])
            self._index_row(row, "task", row.get_metadata("task", 0) if _has_recorded_caller(row) else None)
        self._reopened_numbers = [row.number for row in rows if row.get_metadata("reopened")]
        consumers = (row for row in rows if row.kind in EFFECT_KINDS or row.kind == "question")
        self._last_consumer_order = max(map(get_order, consumers), default=0)
        self._writes: dict[str, dict[int, StepRow]] = {}
        # A withdrawn step is not detached, but its child run may have made writes.
        for row in (*rows, *replay.unmatched.values()):
            if may_have_written(row) and not row.get_metadata("superseded"):
                for name in list_written_names(row):
                    self._writes.setdefault(name, {})[row.number] = row
        self._reused_numbers: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._orders or self._writes)

    def has_unmatched_write(self, name: str) -> bool:
        return name in self._writes

    def list_unmatched_writes(self) -> list[StepRow]:
        return list({number: row for rows in self._writes.values() for number, row in rows.items()}.values())

    def count_unmatched_failures(self) -> int:
        return sum(number in self._orders for number in self._reopened_numbers)

    def is_unmatched(self, row_number: int) -> bool:
        return row_number in self._orders

    def is_rejoining(self, step: ActiveStep) -> bool:
        """Return whether the call follows an outcome that the failed attempt did not have."""
        if (cause := step.cause) is None:
            return False
        return cause.get_metadata("order") is not None and cause.number not in self._reused_numbers

    def find_candidate(self, step: ActiveStep, *, by_count: bool = False) -> StepRow | None:
        """Return an identical step. Prefer the same cause, then the same task, then the first one after the cause."""
        row = step.row
        if (row.number != UNNUMBERED and row.status != StepStatus.WITHDRAWN) or (step.abandoned and not step.writes):
            return None
        cause_number, cause_order = step.cause.number if step.cause else 0, _get_cause_order(step)
        for site in dict.fromkeys([row.get_metadata("site"), None]):  # Rows in format 0001 have no call site.
            key = row.name, row.digest, site
            if by_count and (same_count := self._find_first((*key, "ordinal", get_call_key(row)[2]))):
                return same_count
            own_task = self._find_first((*key, "task", step.task_path))
            if same_cause := self._find_first((*key, "cause", cause_number)):
                is_for_other_task = same_cause.get_metadata("task", 0) != step.task_path
                return own_task if own_task and is_for_other_task and _was_woken_by_other_task(step) else same_cause
            same_task = (self._find_first((*key, "task", path), cause_order) for path in (step.task_path, None))
            candidate = min(filter(None, same_task), key=get_order, default=None)
            if (
                candidate := candidate
                or (step.task_path and own_task)
                or self._find_first(key, cause_order)
                or self._find_first(key)
            ):
                return candidate
        return None

    def _index_row(self, row: StepRow, *key_suffix: object) -> None:
        index = self._candidates.setdefault((row.name, row.digest, row.get_metadata("site"), *key_suffix), {})
        index[row.number] = row
        self._indexes_by_number.setdefault(row.number, []).append(index)

    def _find_first(self, index_key: tuple[object, ...], after_order: int = 0) -> StepRow | None:
        rows = self._candidates.get(index_key, {})
        return next((row for number, row in rows.items() if self._orders[number] > after_order), None)

    def match(self, step: ActiveStep, plan: MatchPlan) -> bool:
        """Give `step` its detached row, unless `plan` gives it a new one. Return whether it has one."""
        key, requested = get_call_key(step.row), step.row
        self._mark_matched(requested)
        row = None if key in plan.new_keys else self.find_candidate(step, by_count=plan.by_count)
        if row is None:
            if requested.get_metadata("order") is None:
                requested.update_metadata(order=_get_cause_order(step))
            return False
        order = self._orders.pop(row.number)
        for index in self._indexes_by_number.pop(row.number):
            del index[row.number]
        # A time or UUID is kept only if a later write, child run or question may have used it.
        is_outdated = row.kind == StepKind.STATE or (row.name in (NOW, UUID) and order > self._last_consumer_order)
        if is_outdated and isinstance(step.call, LocalValueCall):
            row.output = step.call.compute_output(self._clock.now())
        self._mark_matched(row)
        if row.get_metadata("reopened"):
            row.in_doubt = has_invalid_result(row)
            row.status, row.failures, row.finished_at = StepStatus.DELAYED if row.in_doubt else StepStatus.NEW, 0, None
            is_edited = row.authorized and row.remark is not None  # Only an edit leaves a remark on a failed write.
            row.update_metadata(reopened=None, read_only=None, edited=is_edited or row.get_metadata("edited"))
        else:
            self._reused_numbers.add(row.number)
        ordinal = None if key[2] == row.occurrence else key[2]
        row.update_metadata(ordinal=ordinal, order=order, unreachable=None)
        row.update_metadata(site=requested.get_metadata("site"), task=step.task_path or None)
        step.set_row(row)
        return True

    def _mark_matched(self, row: StepRow) -> None:
        for name in list_written_names(row):
            if (rows := self._writes.get(name)) and rows.pop(row.number, None) and not rows:
                del self._writes[name]


def _was_woken_by_other_task(step: ActiveStep) -> bool:
    """A retry can change which task a semaphore or a join wakes, so the cause then does not identify the caller."""
    return not step.is_task_new and (step.cause.get_metadata("task", 0) if step.cause else 0) != step.task_path


def _get_cause_order(step: ActiveStep) -> int:
    return step.cause.get_metadata("order", 0) if step.cause else 0


def _has_recorded_caller(row: StepRow) -> bool:
    """The first of several identical tool calls records neither its cause nor its task."""
    return row.occurrence > 1 or any((row.get_metadata("site"), row.get_metadata("cause"), row.get_metadata("task")))
