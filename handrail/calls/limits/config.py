"""Limits and circuit breakers as users declare them, and their stored form."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError, InvalidInput
from handrail.core.options import check_option
from handrail.core.text import check_name, format_value

Rate = str | Sequence[str]
LimitKey = str | Callable[..., Any]

_Count = Annotated[int, Field(ge=1, description="an integer of 1 or more")]
_RATE = re.compile(r" *([0-9]{1,12}|[0-9]{1,3}(?:[,_][0-9]{3}){1,3}) *([kM]?) */ *([0-9a-z. ]{1,40})")
_MULTIPLIERS = {"": 1, "k": 1000, "M": 1_000_000}


class RateWindow(NamedTuple):
    """At most `amount` calls, or tokens, in any `period` seconds."""

    amount: int
    period: float
    counts_tokens: bool
    text: str

    @property
    def log_name(self) -> str:
        return f"{'tokens' if self.counts_tokens else 'calls'}/{self.period:g}"


@dataclass(frozen=True)
class Breaker:
    """The settings of the circuit breaker of a tool or model.

    Args:
        failures: The number of consecutive transient failures that opens the breaker.
        wait: The delay before one call is sent as a probe. Each failed probe doubles it.
    """

    failures: int = 5
    wait: Duration = 30

    def __post_init__(self) -> None:
        check_option("a Breaker", "failures", self.failures, _Count)
        if not parse_duration(self.wait, "wait of a Breaker"):
            raise DefinitionError(f"wait of a Breaker must be greater than 0, got {self.wait!r}.")


@dataclass(frozen=True)
class LimitRules:
    """The configuration of one limit key. Each request replaces the stored copy, so a deploy can change it."""

    name: str
    windows: Sequence[RateWindow] = ()
    concurrency: int | None = None
    trips_after: int | None = None  # The key is a circuit breaker that opens after this many failures.
    trip_seconds: float = 0.0
    batch_pk: int | None = None  # The key is the max_cost of this batch.

    @property
    def issues_permits(self) -> bool:
        return bool(self.windows or self.concurrency or self.batch_pk)


@dataclass(frozen=True)
class SharedLimit:
    """One limit, across all workers, for every tool and model that passes it as `limit=`.

    Args:
        rate: Calls in any sliding window, such as "10/s" or "5/10s", or a list of such rates.
        token_rate: Model tokens in any sliding window, in the same format.
        concurrency: The number of calls that may be in flight at once.
        limit_key: Makes a separate limit for each "tenant", "principal", argument value or result of a function.
    """

    name: str
    _: KW_ONLY
    rate: Rate | None = None
    token_rate: Rate | None = None
    concurrency: int | None = None
    limit_key: LimitKey | None = None
    rules: LimitRules = field(init=False, repr=False)

    def __post_init__(self) -> None:
        name = check_name("A limit's name", self.name)
        windows = (*_parse_rates(name, "rate", self.rate), *_parse_rates(name, "token_rate", self.token_rate))
        if self.concurrency is not None:
            check_option(name, "concurrency", self.concurrency, _Count)
        elif not windows:
            raise DefinitionError(f"The limit of {name} limits nothing. Give it a rate or a concurrency.")
        object.__setattr__(self, "rules", LimitRules(name, windows, self.concurrency))


def _parse_rates(owner: str, option: str, rate: Rate | None) -> list[RateWindow]:
    """Of two rates with the same period, only the lower is returned."""
    texts = [] if rate is None else rate if isinstance(rate, list | tuple) else [rate]
    windows = sorted((_parse_rate(owner, option, text) for text in texts), reverse=True)
    return list({window.period: window for window in windows}.values())


def _parse_rate(owner: str, option: str, text: object) -> RateWindow:
    if match := _RATE.fullmatch(text) if isinstance(text, str) and len(text) <= 100 else None:
        amount, period_text = int(re.sub("[,_]", "", match[1])) * _MULTIPLIERS[match[2]], match[3].strip()
        counts_tokens = option == "token_rate"
        with contextlib.suppress(InvalidInput):
            period = parse_duration(period_text if period_text[:1].isdigit() else f"1{period_text}")
            if amount and period and period_text[-1:].isalpha():
                return RateWindow(amount, period, counts_tokens, f"{match[0].strip()}{' tokens' * counts_tokens}")
    examples = '"10/s", "500/min", "90k/h" or "5/10s"'
    raise DefinitionError(
        f"{option} of {owner} must look like {examples}, or be a list of those, got {format_value(text)}."
    )
