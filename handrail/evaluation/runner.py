"""Runs cases against each variant and compares the results.

Cases run on the real engine, in a temporary database that no other worker, console or subscriber can see.
"""

import asyncio
import itertools
import json
import os
import tempfile
import time
import uuid
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from handrail.app import Handrail
from handrail.client.context import ClientContext
from handrail.client.records import parse_optional_json, to_datetime
from handrail.client.run import Run
from handrail.client.start import StartOptions, build_start, insert_run
from handrail.client.workflow import Workflow
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import HandrailError, InvalidInput, UnknownWorkflow
from handrail.core.event_loop import make_sync, run_on_process_loop
from handrail.core.principal import Principal
from handrail.core.text import to_single_line
from handrail.engine.commands.executor import CommandExecutor
from handrail.engine.commands.start import StartRequest
from handrail.engine.steps import UNDO_SUFFIX
from handrail.evaluation.cases import Case, FilePath, read_cases
from handrail.evaluation.checks import find_problems
from handrail.evaluation.recording import get_outcome_status
from handrail.evaluation.step_stubs import CaseRun, EvaluationInterceptor
from handrail.evaluation.variants import Variant
from handrail.models.base import estimate_turn_tokens
from handrail.observability import evaluation_reports
from handrail.observability.evaluation_reports import RECORDING, CaseResult, Report, Score, VariantComparison
from handrail.statemachine.states import State
from handrail.store import evaluations, run_history
from handrail.store.sql.statements import Connection
from handrail.workers.config import WorkerOptions
from handrail.workers.worker import Worker

POLL_SECONDS, READ_BATCH_SIZE = 0.05, 200
WorkflowMap = Mapping[str, Workflow[..., Any]]  # The keys are the workflow names in the cases.


async def aevaluate(
    app: Handrail,
    cases: FilePath | Sequence[Case],
    variants: Sequence[Variant] = (),
    *,
    recorded: bool = False,
    significant: bool = False,
    concurrency: int = 20,
    timeout: Duration = "1h",
    save: bool = True,
) -> Report:
    """Run `cases`, or the cases in that file, against each variant without side effects, and compare the results.

    Args:
        variants: The first is the baseline. A single variant is compared with the recording.
        recorded: Whether to replay the recorded model replies instead of calling a model.
        significant: Whether a regression needs a confidence interval wholly below zero, not just one broken case.
        timeout: The time limit for each variant.
        save: Whether to store the report for the console.
    """
    name = os.path.basename(cases) if isinstance(cases, str | os.PathLike) else "cases"
    loaded_cases = read_cases(cases) if isinstance(cases, str | os.PathLike) else list(cases)
    variants, timeout_seconds = variants or [Variant()], parse_duration(timeout, "timeout")
    # Everything is validated before the first model call, which costs money.
    _check_cases(loaded_cases, app.tools)
    if len({variant.name for variant in variants}) < len(variants):
        raise InvalidInput(f"Variant names must be unique, got {[variant.name for variant in variants]}.")
    if recorded and (names := [variant.name for variant in variants if variant.model or variant.instructions]):
        raise InvalidInput(f"recorded=True calls no model, so {names[0]} cannot change the model or instructions.")
    if type(concurrency) is not int or concurrency < 1:
        raise InvalidInput(f"concurrency must be a positive integer, got {concurrency!r}.")
    prepared = [_prepare_variant(app, variant, loaded_cases) for variant in variants]
    scores = []
    for variant, (workflows, starts) in zip(variants, prepared, strict=True):
        with tempfile.TemporaryDirectory(prefix="handrail-eval-", ignore_cleanup_errors=True) as directory:
            sandbox = Sandbox(app, f"sqlite:///{directory}/evaluation.db", workflows, recorded=recorded)
            results = await run_on_process_loop(sandbox.run_cases(loaded_cases, starts, concurrency, timeout_seconds))
        scores.append(Score.from_results(variant.name, results))

    baseline, baseline_results, others = scores[0].variant, scores[0].results, scores[1:]
    if not others:
        baseline, baseline_results, others = RECORDING, [], scores
        for case in loaded_cases:
            problems = [case.comment or "It was rated wrong."] if case.verdict == "wrong" else []
            baseline_results.append(CaseResult(case.id, passed=not problems, problems=problems))
    comparisons = [
        VariantComparison.from_results(score, baseline, baseline_results, significant=significant) for score in others
    ]
    regressed, now = any(comparison.regressed for comparison in comparisons), to_datetime(app._executor.clock.now())
    report = Report(uuid.uuid4().hex, name, now, len(loaded_cases), recorded, regressed, scores, comparisons)
    if save:
        await evaluation_reports.save_report(app._executor, report)
    return report


evaluate = make_sync(aevaluate)


def _check_cases(cases: Sequence[Case], tools: Container[str]) -> None:
    if not cases:
        raise InvalidInput("The set has no cases. To make some, run: handrail eval make")
    cases_by_id: dict[str, Case] = {}
    for case in cases:
        location, recorded_tools = case._location, {call.tool for call in case.tools}
        if (earlier := cases_by_id.setdefault(case.id, case)) is not case:
            raise InvalidInput(f"{location}, field id: {earlier._location} has the same one.")
        for index, check in enumerate(case.checks):  # A misspelled tool would make `never` and `before` always pass.
            for field, name in (("never", check.never), ("before", check.before)):
                if name and name.removesuffix(UNDO_SUFFIX) not in tools and name not in recorded_tools:
                    raise InvalidInput(f'{location}, field checks[{index}].{field}: the app has no tool "{name}".')


def _prepare_variant(app: Handrail, variant: Variant, cases: Sequence[Case]) -> tuple[WorkflowMap, list[StartRequest]]:
    workflows = {}
    for case in cases:
        try:
            if case.workflow not in workflows:
                workflows[case.workflow] = variant._build_workflow(app.workflows, case.workflow)
        except UnknownWorkflow as error:
            location = f"The variant {variant.name}" if variant.workflow else f"{case._location}, field workflow"
            raise UnknownWorkflow(f"{location}: {error}") from None
    return workflows, [_build_start(index, case, workflows[case.workflow]) for index, case in enumerate(cases)]


def _build_start(index: int, case: Case, workflow: Workflow[..., Any]) -> StartRequest:
    """Validate the case. `remember=False`, which child runs inherit, keeps memories and sessions unchanged."""
    try:
        input = workflow.contract.arguments.normalize_json(json.dumps(case.input))
    except InvalidInput as error:
        raise InvalidInput(f"{case._location}, field input: it does not fit {workflow.name}: {error}") from None
    try:
        principal = Principal(**case.principal.model_dump(exclude_none=True)) if case.principal else None
        options = StartOptions(tenant=case.tenant, principal=principal, session=str(index), remember=False)
        return build_start(workflow.name, input, "", options)
    except HandrailError as error:
        raise InvalidInput(f"{case._location}, field principal: {error}") from None


class Sandbox:
    """Runs the cases of one variant. It must be used on the process-wide event loop."""

    def __init__(self, app: Handrail, database_url: str, workflows: WorkflowMap, *, recorded: bool) -> None:
        self._executor, self._recorded = CommandExecutor(database_url), recorded
        self._backend = ClientContext(self._executor)
        self._case_runs: dict[int, CaseRun] = {}
        program = replace(app._program, schedules={}, subscribers={}, retention=None)
        all_workflows = {**program.executables, **{workflow.name: workflow for workflow in workflows.values()}}
        interceptor = EvaluationInterceptor(self._case_runs, recorded=recorded)
        self._program = replace(program, executables=all_workflows, interceptor=interceptor)

    async def run_cases(
        self, cases: list[Case], starts: list[StartRequest], concurrency: int, timeout: float
    ) -> list[CaseResult]:
        try:
            await self._executor.database.write(lambda db: _add_sessions(db, cases, starts))
            runs = await asyncio.gather(*(insert_run(self._backend, start, None) for start in starts))
            for case, run in zip(cases, runs, strict=True):
                self._case_runs[run._pk] = CaseRun(case, run.workflow)
                for signal in case.signals:
                    await run.asignal(signal.name, signal.value)
            options = WorkerOptions(concurrency=concurrency, grace=0.0, has_supervisor=False)
            worker = Worker(self._executor, self._program, options)
            try:
                await worker.start()
                await self._wait_until_idle(worker, time.monotonic() + timeout)
            finally:
                await worker.stop()
            return await self._executor.read(self._read_results, runs)
        finally:
            self._executor.database.close()

    async def _wait_until_idle(self, worker: Worker, deadline: float) -> None:
        """Skip timers only while no call is waiting, because a model's rate limits and backoffs use real time."""
        clock = self._executor.clock
        while (open_runs := await self._executor.read(evaluations.list_open_runs)) and time.monotonic() < deadline:
            first = open_runs[0]
            if first.worker_id or first.state not in (State.WAITING, State.PAUSED):
                worker.wake_runs(
                    run.pk for run in open_runs if run.state == State.PENDING
                )  # This covers other queues too.
                await asyncio.sleep(POLL_SECONDS)
            elif first.wake_at is None:
                return
            else:
                clock.advance(max(first.wake_at - clock.now(), 0))
                await worker.poll_once()

    def _read_results(self, db: Connection, runs: Sequence[Run[Any]]) -> list[CaseResult]:
        results = []
        for pks in itertools.batched((run._pk for run in runs), READ_BATCH_SIZE, strict=False):
            histories = run_history.get_run_histories(db, list(pks))
            results += [_build_result(self._case_runs[pk], histories[pk], recorded=self._recorded) for pk in pks]
        return results


def _build_result(case_run: CaseRun, history: run_history.RunHistory, *, recorded: bool) -> CaseResult:
    case, status, output = case_run.case, get_outcome_status(history), parse_optional_json(history.output)
    error = to_single_line(history.run.reason or "The evaluation ran out of time.", 300)
    check_problems = find_problems(case, case_run.calls, status, output, error, recorded=recorded)
    problems = list(dict.fromkeys([*case_run.problems, *check_problems]))
    totals = {name: getattr(case_run, name) for name in ("turns", "tokens", "cost", "useless_calls", "hand_overs")}
    return CaseResult(case.id, passed=not problems, problems=problems, latency=round(case_run.seconds, 3), **totals)


def _add_sessions(db: Connection, cases: Sequence[Case], starts: Sequence[StartRequest]) -> None:
    for case, start in zip(cases, starts, strict=True):
        entries: list[tuple[Any, ...]] = [("", [], "", case.summary)] if case.summary else []
        entries += [(turn.prompt, turn.model_dump()["exchanges"], turn.answer, None) for turn in case.history]
        turns = []
        for *parts, summary in entries:
            texts = dict(zip(("prompt", "calls", "answer"), map(json.dumps, parts), strict=True))
            token_count = estimate_turn_tokens("".join(texts.values()))
            turns.append({**texts, "summary": summary and json.dumps(summary), "tokens": token_count})
        if turns:
            id, tenant = start.spec.get_context_value("reads_session"), start.spec.tenant
            evaluations.insert_session(db, id, tenant, turns, summarised=int(bool(case.summary)))
