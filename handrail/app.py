"""`Handrail`: the registry of an application's workflows, tools, agents, schedules and subscribers."""

import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast, overload

from handrail.agents.agent import Agent, AgentOptions, AgentReport, check_definition
from handrail.agents.memory.long_term import Memory, MemoryOptions
from handrail.calls.lifespan import Lifespan
from handrail.client.base import build_unknown_workflow_error
from handrail.client.deliveries import Notice
from handrail.client.schedule import NO_INPUT, CatchUp, Overlap, Schedule
from handrail.client.workflow import Startable, Workflow
from handrail.connection import Client
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.event_loop import run_on_process_loop, run_sync
from handrail.core.principal import Principal, normalize_names
from handrail.core.registry import Registry
from handrail.core.text import check_name
from handrail.core.values.callables import get_callable_name
from handrail.core.values.signature import Contract
from handrail.engine.runtime.replay import WorkflowCode
from handrail.engine.runtime.replay_check import ReplayFinding, check_open_runs
from handrail.notifications.dispatcher import Handler, Subscriber
from handrail.tools.context import ToolContext
from handrail.tools.definition import Effect, ToolDefinition, ToolOptions
from handrail.tools.http.headers import Headers
from handrail.tools.mcp.catalog import create_connection_pool, discover_tools
from handrail.tools.mcp.limits import DEFAULT_IDLE_TIMEOUT, DEFAULT_MAX_CONNECTIONS, ConnectionLimits
from handrail.tools.queued import create_queued_workflows
from handrail.tools.tool import Tool, ToolDecorator
from handrail.workers.config import Program, WorkerOptions
from handrail.workers.local import InProcessDriver, LocalWorker
from handrail.workers.worker import Worker


class Handrail(Client):
    """An application: a `Client` that also defines workflows, tools and agents, and can execute them.

    Args:
        lifespan: An async context manager function that sets up the resources that tools share in a worker process.
        allow_admin: The names of the tools that may be defined with `effect="admin"`.
        retention: Workers prune runs that reached a terminal state this long ago. None keeps all runs.
        steps_per_claim: A worker releases a run after this many steps. None keeps the run until it is suspended.
    """

    def __init__(
        self,
        database_url: str | None = None,
        broker_url: str | None = None,
        *,
        celery: Any = None,
        lifespan: Callable[..., Any] | None = None,
        allow_admin: Collection[str] = (),
        retention: Duration | None = None,
        steps_per_claim: int | None = None,
    ) -> None:
        super().__init__(database_url, broker_url, celery=celery)
        if steps_per_claim is not None and (not isinstance(steps_per_claim, int) or steps_per_claim < 1):
            raise DefinitionError(f"steps_per_claim must be a positive integer or None, got {steps_per_claim!r}.")
        self.workflows: Registry[Workflow[..., Any]] = Registry("workflow")
        self.tools: Registry[Tool[..., Any]] = Registry("tool")
        self.worker_options = WorkerOptions(steps_per_claim=steps_per_claim)
        self._allow_admin = normalize_names("An admin tool's name", allow_admin)
        self._executables: dict[str, WorkflowCode] = {}
        self._schedules: Registry[Schedule] = Registry("schedule")
        self._memories: Registry[Memory] = Registry("memory")
        self._subscribers: Registry[Subscriber] = Registry("subscriber")
        retention_seconds = None if retention is None else parse_duration(retention, "retention")
        self._program = Program(
            self.workflows,
            self._executables,
            self._schedules,
            Lifespan(lifespan, self),
            retention_seconds,
            self._subscribers,
        )
        self._driver = InProcessDriver(self._executor, lambda: self._create_worker(queues=()), self._program.lifespan)
        self._has_celery_worker = False
        self._mcp_closers: list[Callable[[], Coroutine[Any, Any, None]]] = []
        if not self.has_broker:
            self._context.driver = self._driver
        if celery:
            self._attach_celery_worker()

    @property
    def celery(self) -> Any:
        """The Celery app. Every Celery worker that is started on it is also a Handrail worker."""
        self._attach_celery_worker()
        return self._get_celery()

    @overload
    def workflow[**P, R](self, fn: Callable[P, Awaitable[R]], /) -> Workflow[P, R]: ...
    @overload
    def workflow[**P, R](
        self, /, *, name: str | None = None
    ) -> Callable[[Callable[P, Awaitable[R]]], Workflow[P, R]]: ...
    def workflow(self, fn: Any = None, /, *, name: str | None = None) -> Any:
        """Register the decorated `async def` as a workflow. `name` defaults to the function's name."""

        def register_workflow[**P, R](fn: Callable[P, Awaitable[R]]) -> Workflow[P, R]:
            workflow_name = check_name("A workflow's name", name or get_callable_name(fn))
            return self._add_workflow(Workflow(self._context, workflow_name, fn))

        return register_workflow if fn is None else register_workflow(fn)

    def tool(self, fn: None = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]) -> ToolDecorator:
        """Register the decorated function as a tool. The `effect` option is required."""
        if fn is not None:
            raise DefinitionError(
                'A tool must say what it does: @app.tool(effect="read") or @app.tool(effect="write").'
            )

        def register_tool(fn: Callable[..., Any]) -> Tool[..., Any]:
            tool_name = name or get_callable_name(fn)
            return self._add_tool(tool_name, fn, Contract.from_function(tool_name, fn, context=ToolContext), options)

        return cast(ToolDecorator, register_tool)

    def tool_from_schema(
        self,
        name: str,
        schema: Mapping[str, Any],
        fn: Callable[..., Any],
        *,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool[..., Any]:
        """Register a tool whose arguments the JSON Schema `schema` describes. `fn` receives them by keyword."""
        return self._add_tool(name, fn, Contract.from_schema(schema, description, fn), options)

    def http_tool(
        self,
        name: str,
        method: str,
        url: str,
        *,
        input: type | Mapping[str, Any] | None = None,
        output: Any = Any,
        headers: Headers | None = None,
        description: str | None = None,
        connect_timeout: Duration | None = None,
        read_timeout: Duration | None = None,
        max_response_bytes: int = 4 * 2**20,
        follow_redirects: bool = False,
        allow_slashes: bool = False,
        **options: Unpack[ToolOptions],
    ) -> Tool[..., Any]:
        """Register a JSON endpoint as a tool.

        Args:
            url: Arguments fill its `{placeholders}`. The other arguments become the query string or the body.
            input: A Pydantic model, `TypedDict` or JSON Schema of the arguments. The default is the placeholders.
            output: The type of the response body. None ignores the body.
            headers: A dict, or a function of the `ToolContext` that is called for each attempt.
            allow_slashes: Send a slash in a path argument as `%2F` instead of rejecting the argument.
        """
        from handrail.tools.http.endpoint import HttpEndpoint

        endpoint = HttpEndpoint(
            name, method, url, options, input=input, output=output, headers=headers, description=description,
            connect_timeout=connect_timeout, read_timeout=read_timeout, max_response_bytes=max_response_bytes,
            follow_redirects=follow_redirects, allow_slashes=allow_slashes,
        )  # fmt: skip
        return self._add_tool(name, endpoint.create_function(), endpoint.contract, options)

    def mcp_tools(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        prefix: str = "",
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        effects: Mapping[str, Effect] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        trust_annotations: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: Duration = 30,
        max_connections: int = DEFAULT_MAX_CONNECTIONS,
        idle_timeout: Duration = DEFAULT_IDLE_TIMEOUT,
        **shared: Any,
    ) -> list[Tool[..., Any]]:
        """Register the tools of an MCP server, given as a URL or a command. By default they are writes.

        Args:
            prefix: Prepended to the name of each tool.
            effects: The effect of each tool, keyed by the server's name for it.
            options: The options of each tool, keyed by the server's name for it.
            trust_annotations: Derive effects from the server's annotations.
            max_connections: The limit in each process. Each tenant has its own connection.
            **shared: Tool options that apply to all of the tools.
        """
        session = create_connection_pool(server, env, cwd, headers, connect_timeout)
        session.limits = ConnectionLimits.from_options(max_connections, idle_timeout)
        self._mcp_closers.append(session.close)
        entries = discover_tools(
            session, shared, prefix=prefix, include=include, exclude=exclude, effects=effects or {},
            options=options or {}, trust_annotations=trust_annotations,
        )  # fmt: skip
        return [self._add_tool(*entry) for entry in entries]

    @overload
    def agent(self, name: str, **options: Unpack[AgentOptions]) -> Agent[str]: ...
    @overload
    def agent[R](self, name: str, *, output: type[R], **options: Unpack[AgentOptions]) -> Agent[R]: ...
    @overload
    def agent(self, name: str, *, output: Any, **options: Unpack[AgentOptions]) -> Agent[Any]: ...
    def agent(self, name: str, *, output: Any = None, **options: Unpack[AgentOptions]) -> Agent[Any]:
        """Register an agent. `output` is the type of its answer, which is text by default."""
        name = check_name("An agent's name", name)
        return self._add_workflow(Agent[Any](self._context, name, output, options, self.workflows))

    def memory(self, name: str, **options: Unpack[MemoryOptions]) -> Memory:
        """Register a long-term memory or knowledge base, for `app.agent(memory=...)`."""
        self._memories.add_definition(name, Memory(self._executor, name, options))
        return self._memories[name]

    def check_agents(self) -> list[AgentReport]:
        """Return a report on the definition of each agent."""
        return [check_definition(agent.definition) for agent in self.workflows.values() if isinstance(agent, Agent)]

    def schedule(
        self,
        name: str,
        workflow: Startable[..., Any],
        *,
        cron: str,
        timezone: str = "UTC",
        input: Any = NO_INPUT,
        overlap: Overlap | None = None,
        catch_up: CatchUp = "latest",
    ) -> None:
        """Start the workflow or agent `workflow` at each tick of the cron expression `cron`.

        Args:
            input: An item as for `batch()`, or a function that builds one from the time of the tick.
            overlap: What a tick does while the previous run is open. Default: "skip", or "wait" if `catch_up="all"`.
            catch_up: Which of the ticks that were missed while no worker ran still start a run.
        """
        self._schedules.add_definition(name, Schedule(name, workflow, cron, timezone, input, overlap, catch_up))

    def webhook(
        self,
        url: str,
        *,
        events: Collection[str] | None = None,
        secret: str | None = None,
        format: str = "json",
        links_for: Collection[Principal | str] = (),
        name: str | None = None,
    ) -> None:
        """POST notices to `url`, each at least once.

        Args:
            secret: The signing secret. By default one is generated, which `app.deliveries.secret()` returns.
            format: "json" or "slack".
            links_for: The approvers for whom a notice includes a signed approval link.
        """
        from handrail.notifications.webhooks import Webhook

        webhook = Webhook(self, url, events, secret, format, links_for, name)
        self._add_subscriber(webhook)
        self.deliveries._register_webhook(webhook.name, has_generated_secret=webhook.has_generated_secret)

    def on[H: Callable[[Notice], object]](self, event: str, /, *more: str, name: str | None = None) -> Callable[[H], H]:
        """Register the decorated function, which a worker calls at least once with each `Notice` of these events."""
        if callable(event):
            raise DefinitionError('Name the event, as in @app.on("approval.requested").')

        def register_handler(fn: H) -> H:
            self._add_subscriber(Handler(fn, (event, *more), name))
            return fn

        return register_handler

    async def acheck(self) -> list[ReplayFinding]:
        """Replay every open run against this code, without side effects. A matching run's `problem` is None."""
        return [finding async for finding in check_open_runs(self._executor, self._executables)]

    def check(self) -> list[ReplayFinding]:
        return run_sync(self.acheck())

    def worker(
        self, *, queues: Collection[str] | None = None, concurrency: int | None = None, grace: Duration | None = None
    ) -> LocalWorker:
        """Return an in-process worker, for `with` or `async with`. `grace` is its timeout for a graceful stop."""
        options = self.worker_options.with_overrides(queues, concurrency, grace)
        return LocalWorker(lambda: Worker(self._executor, self._program, options), self._driver)

    async def aget_workflow(self, name: str) -> Startable[..., Any]:
        """Return the workflow or agent that this app registered under `name`."""
        if name not in self.workflows:
            raise build_unknown_workflow_error(name, self.workflows)
        return self.workflows[name]

    async def alist_workflows(self) -> list[Startable[..., Any]]:
        """Return this app's workflows and agents, sorted by name."""
        return [self.workflows[name] for name in sorted(self.workflows)]

    async def aclose(self) -> None:
        """Release the runs that `wait()` and `result()` were executing, and close idle connections."""
        await run_on_process_loop(self._driver.close())
        for close in self._mcp_closers:
            await run_on_process_loop(close())
        await super().aclose()

    def _describe_tool(self, name: str) -> str:
        return self.tools[name].definition.contract.documented[0] if name in self.tools else ""

    def _add_subscriber(self, subscriber: Subscriber) -> None:
        self._subscribers.add_definition(subscriber.name, subscriber)
        self._executor.outbox.local_subscribers = {name: entry.events for name, entry in self._subscribers.items()}

    def _add_workflow[W: Workflow[..., Any]](self, workflow: W) -> W:
        self.workflows.add_definition(workflow.name, workflow)
        self._executables[workflow.name] = workflow
        self._context.result_codecs[workflow.name] = workflow.contract.result
        return workflow

    def _add_tool(self, name: str, fn: Callable[..., Any], contract: Contract, options: ToolOptions) -> Tool[..., Any]:
        is_admin_allowed = name in self._allow_admin
        definition = ToolDefinition(name, fn, contract, options, admin_allowed=is_admin_allowed, defined=self.tools)
        definition.call_limits.check_name_conflicts(
            other.definition.call_limits for other in self.tools.values() if other.name != name
        )
        tool: Tool[..., Any] = Tool(definition)
        self.tools.add_definition(name, tool)
        self._executables.update((workflow.name, workflow) for workflow in create_queued_workflows(definition))
        return tool

    def _create_worker(self, **options: Any) -> Worker:
        return Worker(self._executor, self._program, replace(self.worker_options, **options))

    def _attach_celery_worker(self) -> None:
        from handrail.workers.celery.worker import CeleryWorker

        with self._celery_lock:
            if not self._has_celery_worker:
                CeleryWorker(
                    self._get_celery(),
                    self._publisher,
                    lambda queues, **options: self._create_worker(queues=queues, has_broker=True, **options),
                )
                self._has_celery_worker = True
