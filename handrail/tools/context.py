"""The context that a tool receives through a parameter of type ToolContext."""

from dataclasses import dataclass, field
from typing import Any

from handrail.calls.lifespan import Lifespan
from handrail.core.durations import Duration, parse_duration
from handrail.core.principal import Principal
from handrail.engine.commands.control import build_callback_token
from handrail.engine.steps import ActiveStep


@dataclass(frozen=True)
class Deferral:
    timeout: float


@dataclass(frozen=True)
class ToolContext:
    """Information about the current tool call.

    Args:
        idempotency_key: A key that is the same for every attempt of this call and differs for every other call.
        deps: The value that the app's lifespan yielded.
        callback_token: The token that `app.complete()` takes to finish a deferred call.
    """

    idempotency_key: str
    run_id: str
    attempt: int = 1
    principal: Principal | None = None
    tenant: str | None = None
    deps: Any = field(default=None, repr=False)
    callback_token: str = field(default="", repr=False)

    def defer(self, timeout: Duration = "7d") -> Any:
        """Return this method's value from a tool to suspend the call until `app.complete(ctx.callback_token, ...)`."""
        return Deferral(parse_duration(timeout, "timeout"))


def create_tool_context(step: ActiveStep) -> ToolContext:
    spec = step.host.spec
    # A call on the tool's own queue uses the key and the run id of its parent's step.
    idempotency_key, run_id = spec.get_context_value("call") or (step.key, spec.id)
    return ToolContext(
        idempotency_key=idempotency_key,
        run_id=run_id,
        attempt=max(step.row.attempts, 1),
        principal=Principal.decode(spec.principal),
        tenant=spec.tenant or None,
        deps=step.host.get_service(Lifespan).deps,
        callback_token=build_callback_token(step),
    )
