import copy
import uuid
from dataclasses import replace
from typing import Any

from handrail.core.values.codec import Codec
from handrail.engine.steps import ActiveStep, Call, StepKind, StepOutcome, Wait, find_reported_result
from handrail.statemachine.states import StepStatus
from handrail.store.steps import StepRow


async def delegate_to_child(step: ActiveStep, status: str, identity: str, **overrides: Any) -> StepOutcome:
    """Start the child with an intent, so that none starts after a pause or a cancellation.

    The child's spec is its parent's with `overrides` applied. The same `identity` gives the same child.
    """
    parent, row = step.host.spec, step.row
    uid = uuid.uuid5(uuid.UUID(step.key), identity)
    child = replace(parent, id=uuid.uuid5(uid, "id").hex, uid=uid.hex, digest="", batch_index=None, **overrides)
    child.parent_pk, child.parent_step, child.root_pk = row.run_pk, row.number, parent.root_pk or row.run_pk
    row.status, row.note, row.wake_at = StepStatus.DELAYED, f"{row.name} is ready to start", None
    started = copy.copy(row)
    started.status, started.attempts, started.error = status, row.attempts + 1, None
    started.note = f'Waiting for {row.name} in the run {child.id}, on the queue "{child.queue}"'
    started.update_metadata(child=child.id)
    step.delegated = True
    return None if await step.host.commit_intent(step, started, child) else Wait(step.now(), row.note)


class ChildCall(Call):
    kind = StepKind.CHILD

    def __init__(self, workflow: str, input_json: str, result: Codec, overrides: dict[str, Any]) -> None:
        self.name, self._input, self._result = workflow, input_json, result
        self._overrides = {"workflow": workflow, "input": input_json, **overrides}

    def get_input(self) -> str:
        return self._input

    async def perform(self, step: ActiveStep) -> StepOutcome:
        if outcome := find_reported_result(step.messages):
            return outcome
        if step.row.status == StepStatus.WAITING:
            return None
        identity = f"child {step.row.get_metadata('generation', 0)}"
        return await delegate_to_child(step, StepStatus.WAITING, identity, **self._overrides)

    def decode_result(self, row: StepRow) -> Any:
        return self._result.decode(row.output or "null")
