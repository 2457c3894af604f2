"""The limits on an agent's usage and on the size of its prompts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SkipValidation

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.options import check_options
from handrail.store.sessions import DEFAULT_LIFETIME


class _DefaultCost(float):
    """Distinguishes the default of `Limits.cost` from the same number passed by the user."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of one agent invocation, including its sub-agents. None disables a limit.

    Args:
        turns: Model calls, not counting summaries.
        cost: US dollars. The default applies only if the price is known; an explicit value requires a known price.
        seconds: The summed duration of model and tool calls.
        repeats: Calls to one tool with identical arguments.
        failures: Consecutive failures after which a tool is no longer called.
        reasks: Retries after an invalid answer, or after consecutive turns with malformed calls.
        calls: The maximum number of calls, by tool name.
        on_exceeded: "ask" requests approval to renew the limit, "partial" returns a partial answer, "fail" raises.
    """

    turns: PositiveInt = 30
    cost: PositiveFloat | None = _DefaultCost(10)  # noqa: RUF009 (A float is immutable.)
    tokens: PositiveInt | None = 2_000_000
    seconds: SkipValidation[Duration | None] = 3600
    repeats: PositiveInt | None = 3
    failures: PositiveInt | None = 3
    reasks: NonNegativeInt = 3
    parallel_tools: PositiveInt = 4
    calls: Annotated[Mapping[Any, PositiveInt], Field(description="ints > 0 by tool")] = field(default_factory=dict)
    on_exceeded: Literal["ask", "partial", "fail"] = "ask"

    def __post_init__(self) -> None:
        check_options("Limits", Limits, vars(self))
        object.__setattr__(self, "calls", {getattr(tool, "name", tool): cap for tool, cap in self.calls.items()})
        if self.seconds is not None:
            object.__setattr__(self, "seconds", _parse_positive_duration(self.seconds, "seconds of Limits"))

    @property
    def needs_price(self) -> bool:
        """Whether `cost` was set explicitly, so that a model of unknown price is an error."""
        return self.cost is not None and not isinstance(self.cost, _DefaultCost)


@dataclass(frozen=True, kw_only=True)
class Context:
    """The size limits of an agent's prompts, above which older turns are summarized.

    Args:
        tokens: The limit for the whole prompt.
        history: The limit in tokens for a session's earlier turns, capped at half of `tokens`.
        lifetime: How long a session is kept after its last turn.
    """

    tokens: Annotated[int, Field(ge=200)] = 100_000
    history: Annotated[int, Field(ge=100)] = 16_000
    lifetime: SkipValidation[Duration] = DEFAULT_LIFETIME

    def __post_init__(self) -> None:
        check_options("Context", Context, vars(self))
        object.__setattr__(self, "history", min(self.history, self.tokens // 2))
        object.__setattr__(self, "lifetime", _parse_positive_duration(self.lifetime, "lifetime of Context"))


def _parse_positive_duration(duration: Duration, option: str) -> float:
    if not (parsed_seconds := parse_duration(duration, option)):
        raise DefinitionError(f"{option} must be greater than 0, got {duration!r}.")
    return parsed_seconds
