"""Builds evaluation cases from stored runs."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from handrail.client import feedback
from handrail.client.records import parse_optional_json
from handrail.client.run import Run
from handrail.connection import Client
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput, WrongState
from handrail.core.event_loop import make_sync
from handrail.core.principal import ALL_TENANTS, TenantScope, to_tenant_filter
from handrail.core.values.digest import compute_digest
from handrail.engine.steps import QUEUED_TOOL_PREFIX, UNDO_SUFFIX, WRITE_KINDS, StepKind
from handrail.evaluation.cases import Case
from handrail.models.base import Reply
from handrail.statemachine.states import State, StepStatus
from handrail.store import evaluations, run_history
from handrail.store.run_history import RunHistory
from handrail.store.runs import RunSpec
from handrail.store.sql.statements import Connection
from handrail.store.steps import StepRow

RECORDED_VALUE_STEPS = ("handrail.now", "handrail.uuid")


async def arecord_cases(
    client: Client,
    runs: Sequence[Run[Any]] | None = None,
    *,
    workflow: str | None = None,
    state: str | None = None,
    verdict: str | None = None,
    tenant: TenantScope = ALL_TENANTS,
    since: Duration | None = None,
    limit: int = 1000,
) -> list[Case]:
    """Build cases from `runs`, or else from the latest done and failed runs that match the filters.

    Args:
        verdict: Selects runs by their feedback: "right", "wrong" or "any".
        since: The maximum age of a run.
    """
    if state not in (None, State.DONE, State.FAILED):
        raise InvalidInput(f'state must be "done", "failed" or None, got {state!r}.')
    if verdict not in (None, feedback.RIGHT, feedback.WRONG, "any"):
        raise InvalidInput(f'verdict must be "right", "wrong", "any" or None, got {verdict!r}.')
    executor = client._executor
    if runs is None:
        start = 0.0 if since is None else executor.clock.now() - parse_duration(since, "since")
        filters = {"workflow": workflow, "state": state, "tenant": to_tenant_filter(tenant)}
        pks = (
            await executor.read(evaluations.list_finished_run_pks, verdict=verdict, since=start, limit=limit, **filters)
        )[::-1]
    else:
        pks = list(dict.fromkeys(run._pk for run in runs))
    load_family = run_history.list_run_tree_histories
    return await executor.read(lambda db: [_build_case(db, family) for pk in pks if (family := load_family(db, pk))])


record_cases = make_sync(arecord_cases)


def get_child_key(spec: RunSpec) -> str:
    return compute_digest([spec.workflow, json.loads(spec.input)])


def _build_case(db: Connection, family: list[RunHistory]) -> Case:
    root, spec = family[0], family[0].spec
    if root.run.state not in (State.DONE, State.FAILED):
        raise WrongState(f"Run {spec.id} is {root.run.state}; a case is made from a run that is done or failed.")
    finished = [
        (row, {} if history is root else {"child": get_child_key(history.spec)})
        for history in family
        for row in history.steps
        if row.status in StepStatus.FINISHED and not history.run.workflow.startswith(QUEUED_TOOL_PREFIX)
    ]
    calls = [row for row, _ in finished if _reached_its_tool(row)]
    ratings = feedback.list_feedback(db, root.run.pk)
    rating = max(ratings, key=lambda rating: (rating.verdict == feedback.WRONG, rating.at), default=None)
    is_wrong, is_done = rating is not None and rating.verdict == feedback.WRONG, root.run.state == State.DONE
    output = parse_optional_json(root.output)
    replies = [_record_reply(row) | child_field for row, child_field in finished if row.kind == "model"]

    # The calls of a run that failed or was rated wrong are not expected of later runs.
    checks = [*_build_call_checks(calls), {"status": get_outcome_status(root)}] if is_done and not is_wrong else []
    if is_done and is_wrong:
        checks.append({"differs": output})
    elif is_done and not (replies and isinstance(output, str)):  # A model seldom repeats its text exactly.
        checks.append({"equals": output})
    fields = _omit_empty(
        verdict=rating and rating.verdict,
        comment=rating and rating.comment,
        tenant=spec.tenant,
        principal=parse_optional_json(spec.principal),
        **_record_session(db, root),
        tools=list(map(_record_call, calls)),
        answers=[
            {"step": row.name, **_record_result(row), **child_field}
            for row, child_field in finished
            if row.kind == "question" or row.name in RECORDED_VALUE_STEPS
        ],
        signals=[{"name": name, "value": json.loads(body)} for name, body in evaluations.list_signals(db, root.run.pk)],
        replies=replies,
    )
    id = f"{spec.tenant}:{spec.id}"[-200:] if spec.tenant else spec.id
    fields |= {"output": output} if is_done else {}
    header = {"id": id, "workflow": spec.workflow, "input": json.loads(spec.input), "checks": checks}
    return Case.model_validate(header | fields)


def _omit_empty(**fields: Any) -> dict[str, Any]:
    """Omit empty fields, which keeps a case's line short enough to edit."""
    return {name: value for name, value in fields.items() if value}


def get_outcome_status(history: RunHistory) -> str:
    if history.run.state != State.DONE:
        return "error"
    reports = [json.loads(row.output) for row in history.steps if row.kind == StepKind.OUTCOME and row.output]
    return "partial" if any(report["status"] == "partial" for report in reports) else "success"


def _reached_its_tool(row: StepRow) -> bool:
    """A call with bad arguments or without permission needs no recording, since it is refused again."""
    was_admitted = row.input is not None or row.attempts > 0 or row.status == StepStatus.DONE
    return (row.kind == "read" or row.kind in WRITE_KINDS) and was_admitted


def _record_result(row: StepRow) -> dict[str, Any]:
    if row.status == StepStatus.DONE:
        return {"result": parse_optional_json(row.output)}
    error = json.loads(row.error or "")
    return {"error": {name: error[name] for name in ("code", "type", "message")}}


def _record_arguments(row: StepRow) -> dict[str, Any]:
    """Return the arguments that the code passed, unless they were not stored or were edited on approval."""
    return {} if row.input is None or row.remark else {"arguments": json.loads(row.input)}


def _record_call(row: StepRow) -> dict[str, Any]:
    arguments = _record_arguments(row) or {"input_hash": row.digest}
    return {"tool": row.name, **arguments, **_record_result(row), **_omit_empty(seconds=row.get_metadata("worked"))}


def _record_reply(row: StepRow) -> dict[str, Any]:
    reply = Reply.decode(row.output) if row.output else Reply.from_parts()
    fields = _omit_empty(
        text=reply.text,
        calls=[{"tool": call.name, "arguments": call.arguments} for call in reply.calls],
        cut_off=reply.finish_reason == "length",
        input_tokens=row.input_tokens,
        output_tokens=row.output_tokens,
        seconds=row.get_metadata("worked"),
    )
    fields |= {"cost": row.cost} if row.input_tokens else {}
    fields |= {} if row.status == StepStatus.DONE else _record_result(row)
    return {"step": row.name, "key": row.digest, **fields}


def _build_call_checks(calls: list[StepRow]) -> Iterator[dict[str, Any]]:
    """Expect each write again, after the reads that preceded the first call to its tool."""
    succeeded, seen = [row for row in calls if row.status == StepStatus.DONE], set()
    for write in (row for row in calls if row.kind in WRITE_KINDS and not row.name.endswith(UNDO_SUFFIX)):
        if write.name not in seen:
            seen.add(write.name)
            reads = (row for row in succeeded if row.kind == "read" and row.run_pk == write.run_pk)
            earlier = dict.fromkeys(row.name for row in reads if (row.finished_at or 0) <= write.started_at)
            yield from ({"call": name, "before": write.name} for name in earlier)
        if write.status == StepStatus.DONE:
            yield {"call": write.name, **_record_arguments(write)}


def _record_session(db: Connection, root: RunHistory) -> dict[str, Any]:
    """Return the turns that the run's agent saw, as far as they are still stored."""
    snapshots = (json.loads(row.output) for row in root.steps if row.name.endswith(".setup") and row.output)
    past = next((value["past"] for value in snapshots if isinstance(value, dict) and value.get("past")), None)
    if past is None:
        return {}
    rows = evaluations.list_session_turns(db, past["pk"], past["after"], past["through"])
    history = [
        {
            "prompt": parse_optional_json(row.prompt),
            **_omit_empty(exchanges=parse_optional_json(row.calls)),
            "answer": parse_optional_json(row.answer),
        }
        for row in rows
        if row.number > past["after"]
    ]
    summary = next((parse_optional_json(row.summary) for row in rows if row.number == past["after"]), None)
    return {"summary": summary, "history": history}
