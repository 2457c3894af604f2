"""Checks the guarantees by comparing the ledger with the journal and with the users' record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from faults.catalog import GRACEFUL, FaultRecord
from faults.journal import FORK_SUFFIX, Journal
from faults.ledger import GATED, IDEMPOTENT, READ, Effect
from faults.users import Call, UserRecord

LOST, STUCK, WRONG_RESULT = "lost runs", "stuck runs", "runs with a wrong result"
RERUN, REPEATED, UNAPPROVED = "finished steps run again", "plain writes repeated", "writes without approval"
DIVERGED, AFTER_CANCEL, EARLY = "journal differs from ledger", "writes after a cancel", "early timers"
UNGRACEFUL, INVALID_EDIT = "bad graceful stops", "invalid edits accepted"
KINDS = LOST, STUCK, RERUN, REPEATED, UNAPPROVED, WRONG_RESULT, DIVERGED, AFTER_CANCEL, EARLY, UNGRACEFUL, INVALID_EDIT

TIMER_SECONDS = 2
CLOCK_ERROR_SECONDS = 0.25  # A worker knows the database's time to within a round trip.

Violation = tuple[str, str]


class Checker:
    def __init__(
        self, journal: Journal, effects: Iterable[Effect], record: UserRecord, faults: Sequence[FaultRecord]
    ) -> None:
        self._journal, self._record, self._injected_faults = journal, record, faults
        self._freezes = [fault for fault in faults if fault.name == "freeze_worker"]
        self._executions: dict[Call, list[Effect]] = defaultdict(list)
        self._seen_at: dict[str, float] = {}  # When workflow code first used each receipt.
        for effect in sorted(effects, key=lambda effect: effect.at):
            self._executions[effect.run, effect.label].append(effect)
            self._seen_at.setdefault(effect.after, effect.at)
        # Calls that a worker was about to make when it was frozen, and made once resumed. No engine can prevent them.
        self.post_freeze_call_count = 0

    def find_violations(self) -> dict[str, list[str]]:
        violations: dict[str, list[str]] = {kind: [] for kind in KINDS}
        for kind, description in (*self._check_runs(), *self._check_calls(), *self._check_stops()):
            violations[kind].append(description)
        return violations

    def _check_runs(self) -> Iterator[Violation]:
        runs, cancels = self._journal.runs, self._record.cancels
        yield from ((LOST, id) for id in self._record.accepted if id not in runs)
        stored = {(id, call.receipt) for (id, _), call in self._journal.calls.items()}
        for id, run in runs.items():
            if run.state not in ("done", "failed", "cancelled"):
                yield STUCK, f"{id} is {run.state}: {run.reason}"
            elif run.state == "failed" or (run.state == "cancelled" and id not in cancels and not run.is_child):
                yield WRONG_RESULT, f"{id} is {run.state}: {run.reason}"
            elif run.state == "done" and not id.startswith("agent") and (id, run.output) not in stored:
                yield WRONG_RESULT, f"{id} returned {run.output}, which no step did"
        for id, seconds in self._journal.timers:
            if seconds < TIMER_SECONDS - CLOCK_ERROR_SECONDS:
                yield EARLY, f"{id} slept {seconds:.2f} s"
        for (id, label), [woken, *_] in self._executions.items():
            if label == "after_timer" and woken.at - self._executions[id, "first"][0].at < TIMER_SECONDS:
                yield EARLY, f"{id} continued too early by the ledger's clock"

    def _check_calls(self) -> Iterator[Violation]:
        for call, stored in self._journal.calls.items():
            if stored.status == "done" and stored.receipt not in [
                effect.receipt for effect in self._executions.get(call, ())
            ]:
                yield DIVERGED, f"{call} has a result that the ledger never gave"
        yield from ((INVALID_EDIT, str(call)) for call in self._record.invalid_edits)
        for call, executions in self._executions.items():
            yield from self._check_repeats(call, executions)
            if executions[0].tool != READ:
                yield from self._check_write(call, executions)

    def _check_repeats(self, call: Call, executions: list[Effect]) -> Iterator[Violation]:
        stored = self._journal.calls.get(call)
        stored_receipt = stored.receipt if stored else None
        seen = {
            effect.receipt: self._seen_at[effect.receipt] for effect in executions if effect.receipt in self._seen_at
        }
        if seen.keys() - {stored_receipt}:
            yield DIVERGED, f"{call}: the workflow continued with a result that is not the journal's"
        finish_times = [
            *seen.values(),
            *([stored.finished_at + CLOCK_ERROR_SECONDS] if stored_receipt and stored.finished_at else []),
        ]
        finished_at = min(finish_times, default=float("inf"))
        for effect in executions:
            if effect.at > finished_at and effect is not executions[0]:
                if any(
                    fault.pid == effect.pid and fault.started_at < finished_at < fault.ended_at + 1
                    for fault in self._freezes
                ):
                    self.post_freeze_call_count += 1
                else:
                    yield RERUN, f"{call} ran {effect.at - finished_at:.2f} s after it had finished"

    def _check_write(self, call: Call, executions: list[Effect]) -> Iterator[Violation]:
        tool, stored, retries = executions[0].tool, self._journal.calls.get(call), self._record.retries[call]
        distinct = len({effect.key for effect in executions}) if tool == IDEMPOTENT else len(executions)
        if call[0].endswith(FORK_SUFFIX):
            yield REPEATED, f"{call} happened in the original run too"
        if distinct > 1 + retries:
            yield REPEATED, f"{call} happened {distinct} times, with {retries} decisions to retry"
        if not (stored and stored.status == "done") and not retries:
            yield DIVERGED, f"{call} happened, but the journal says {stored and stored.status}"
        approved_at, amount = self._record.approvals.get(call, (float("inf"), 0))
        cancelled_at, listed = self._record.cancels.get(call[0], (float("inf"), set()))
        for effect in executions:
            if tool == GATED and (effect.at < approved_at or effect.amount != amount):
                yield UNAPPROVED, f"{call} paid {effect.amount}; approved: {amount}"
            if effect.at > cancelled_at and effect.label not in listed:
                yield AFTER_CANCEL, f"{call} happened after a cancel that did not list it"

    def _check_stops(self) -> Iterator[Violation]:
        yield from ((UNGRACEFUL, fault.error) for fault in self._injected_faults if fault.error)
        if all(fault.name in GRACEFUL for fault in self._injected_faults):
            yield from [(UNGRACEFUL, "a write was left in doubt")] * self._record.in_doubt_count
            yield from (
                (UNGRACEFUL, f"{call} was repeated") for call, effects in self._executions.items() if effects[1:]
            )
