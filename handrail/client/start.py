"""The options of a run, their validation, and the insertion of the run."""

import uuid
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, TypedDict

from handrail.alembic.schema import ensure_current_within
from handrail.client.context import ClientContext, resolve_actor
from handrail.client.diagnostics import DEFAULT_QUEUE
from handrail.client.run import Run
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import InvalidInput, NotAllowed
from handrail.core.event_loop import check_not_in_workflow, is_on_process_loop, run_on_process_loop
from handrail.core.principal import Principal, normalize_names
from handrail.core.text import check_name, format_value
from handrail.core.values.argument_digest import PassedArguments
from handrail.core.values.codec import ANY_CODEC
from handrail.core.values.signature import Contract
from handrail.engine.commands.start import StartRequest, TimeSpec, start_if_new
from handrail.engine.trace_ids import resolve_traceparent
from handrail.store.runs import RunSpec
from handrail.store.sql import external_transaction

MAX_PRIORITY = 1000


class StartOptions(TypedDict, total=False):
    id: str | None
    priority: int
    queue: str | None
    delay: Duration | datetime | None
    deadline: Duration | datetime | None
    principal: Principal | str | None
    tenant: str | None
    session: str | None
    shared_session: bool
    remember: bool
    tags: Mapping[str, str] | Collection[str] | None
    traceparent: str | None
    transaction: Any


def item_to_arguments(item: object) -> tuple[tuple[object, ...], Mapping[str, object]]:
    """Convert an item of a batch, map or schedule: a dict is keyword arguments, and any other value one argument."""
    return ((), item) if isinstance(item, dict) else ((item,), {})


def encode_input(
    workflow: str, contract: Contract, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> tuple[str, PassedArguments]:
    """Validate the arguments, and return them both encoded for storage and as they were passed."""
    try:
        arguments = PassedArguments(contract.bind_arguments(args, kwargs), contract.arguments)
        return contract.arguments.encode(arguments.values), arguments
    except InvalidInput as error:
        raise InvalidInput(f"Bad input for {workflow}: {error}") from None


def build_start(workflow: str, input: str, input_digest: str, options: StartOptions) -> StartRequest:
    if unknown := options.keys() - StartOptions.__optional_keys__:
        raise InvalidInput(f'"{min(unknown)}" is not an option; choose from {", ".join(StartOptions.__annotations__)}.')
    id, queue, requested_principal, tags = (
        options.get("id"),
        options.get("queue"),
        options.get("principal"),
        options.get("tags"),
    )
    principal = None if requested_principal is None else Principal.of(requested_principal)
    priority = options.get("priority", 0)
    if not isinstance(priority, int) or abs(priority) > MAX_PRIORITY:
        raise InvalidInput(
            f"priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, got {format_value(priority)}."
        )
    spec = RunSpec(
        id=uuid.uuid4().hex if id is None else check_name("A run's id", id),
        tenant=_resolve_tenant(options.get("tenant"), principal),
        uid=uuid.uuid4().hex,
        workflow=workflow,
        queue=DEFAULT_QUEUE if queue is None else check_name("A queue", queue),
        priority=int(priority),
        principal=principal.encode() if principal else None,
        tags=None
        if tags is None
        else ANY_CODEC.encode(dict(tags) if isinstance(tags, Mapping) else normalize_names("A tag", tags)),
        digest=input_digest,
        input=input,
    )
    session = None if (session_id := options.get("session")) is None else check_name("A session's id", session_id)
    if options.get("remember", True):
        spec.session = session
    else:  # The run only reads the session, so it takes no turn.
        spec.context = spec.merge_context(forgets=True, reads_session=session)
    if options.get("shared_session"):
        spec.context = spec.merge_context(shares_session=True)
    if parent_span := resolve_traceparent(options.get("traceparent")):
        spec.context = spec.merge_context(traceparent=parent_span)
    return StartRequest(
        spec,
        resolve_actor(principal).id,
        _parse_time_option("delay", options.get("delay")),
        _parse_time_option("deadline", options.get("deadline")),
    )


async def insert_and_await_run(context: ClientContext, start: StartRequest) -> Any:
    check_not_in_workflow()
    driver = context.get_driver(start.spec.workflow)
    if driver and not is_on_process_loop():
        return await run_on_process_loop(insert_and_await_run(context, start))
    pk = await (driver.store_and_claim(start, context.start_batcher) if driver else context.insert_run(start))
    return await _create_handle(context, start, pk)._wait_for_result(None, is_new=True)


def insert_run_sync(context: ClientContext, start: StartRequest, transaction: Any) -> Run[Any]:
    if transaction is None:
        return _create_handle(context, start, context.insert_run_sync(start))
    return _insert_in_transaction(context, start, transaction)


async def insert_run(context: ClientContext, start: StartRequest, transaction: Any) -> Run[Any]:
    if transaction is None:
        return _create_handle(context, start, await context.insert_run(start))
    if hasattr(transaction, "run_sync"):
        run: Run[Any] = await transaction.run_sync(lambda session: _insert_in_transaction(context, start, session))
        return run
    return _insert_in_transaction(context, start, transaction)


def _insert_in_transaction(context: ClientContext, start: StartRequest, transaction: Any) -> Run[Any]:
    """Insert the run on the caller's thread, in the caller's transaction."""
    executor = context.executor
    db = external_transaction.get_connection(transaction, executor.database)
    if not context.is_schema_checked:
        ensure_current_within(executor.database, db)
        # Otherwise a rollback may undo the schema's creation.
        context.is_schema_checked = not executor.database.dialect.blocks_other_writers(db)
    executor.database.dialect.prevent_run_pk_reuse(db)
    [result], created = executor.execute_on(db, start.actor, start_if_new, [start])
    if isinstance(result, Exception):
        raise result
    external_transaction.call_after_commit(transaction, lambda: executor.notify_listeners(created))
    return _create_handle(context, start, result)


def _create_handle(context: ClientContext, start: StartRequest, pk: int) -> Run[Any]:
    return Run(context, pk, start.spec.id, start.spec.workflow, start.spec.tenant)


def _parse_time_option(option: str, value: Duration | datetime | None) -> TimeSpec | None:
    if not isinstance(value, datetime):
        return None if value is None else TimeSpec(parse_duration(value, option), is_relative=True)
    if value.utcoffset() is None:
        raise InvalidInput(f"{option} needs a time zone, got the naive datetime {value}.")
    return TimeSpec(value.timestamp(), is_relative=False)


def _resolve_tenant(requested: str | None, principal: Principal | None) -> str:
    principal_tenant = principal.tenant if principal else None
    if requested is None:
        return principal_tenant or ""
    if principal and not principal.can_access_tenant(requested):
        belongs_to = f"the tenant {principal_tenant}" if principal_tenant else "no tenant"
        raise NotAllowed(f"{principal.id} belongs to {belongs_to}, and cannot start a run for another.")
    return check_name("A tenant", requested)
