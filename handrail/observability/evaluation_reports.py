"""Evaluation reports: each variant's scores and its comparison with the baseline, and their storage for the console."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import NormalDist, fmean

from pydantic import TypeAdapter

from handrail.core.errors import NotFound
from handrail.core.text import check_name, format_duration
from handrail.engine.commands.executor import CommandExecutor
from handrail.store import evaluations

_Z_95 = NormalDist().inv_cdf(0.975)
RECORDING = "the recording"
HEADINGS = ("Variant", "Passed", "95% interval", "Turns", "Tokens", "Cost", "Latency", "Useless calls", "Hand-overs")


@dataclass(frozen=True)
class CaseResult:
    case: str
    passed: bool
    problems: list[str]
    turns: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    latency: float = 0.0
    useless_calls: int = 0
    hand_overs: int = 0


@dataclass(frozen=True)
class Score:
    """One variant's results. The fields from `turns` to `hand_overs` are means per case."""

    variant: str
    passed: int
    pass_rate: float
    interval: tuple[float, float]
    turns: float
    tokens: float
    cost: float | None
    latency: float
    useless_calls: float
    hand_overs: float
    results: list[CaseResult]

    @classmethod
    def from_results(cls, variant: str, results: list[CaseResult]) -> Score:
        names = "turns", "tokens", "latency", "useless_calls", "hand_overs"
        means = {name: fmean(getattr(result, name) for result in results) for name in names}
        costs = [result.cost for result in results if result.cost is not None]
        cost = fmean(costs) if len(costs) == len(results) else None
        passed = sum(result.passed for result in results)
        rate, interval = passed / len(results), compute_wilson_interval(passed, len(results))
        return cls(variant, passed, pass_rate=rate, interval=interval, cost=cost, results=results, **means)

    def format_cells(self) -> list[str]:
        """Return one table cell for each of HEADINGS."""
        return [
            self.variant, f"{self.passed:,} ({self.pass_rate:.1%})", "{:.1%} to {:.1%}".format(*self.interval),
            f"{self.turns:.2f}", f"{self.tokens:,.0f}", "unknown" if self.cost is None else f"${self.cost:,.4f}",
            format_duration(self.latency), f"{self.useless_calls:.2f}", f"{self.hand_overs:.2f}",
        ]  # fmt: skip


@dataclass(frozen=True)
class Change:
    case: str
    problems: list[str]  # The problems of whichever side failed.


@dataclass(frozen=True)
class VariantComparison:
    variant: str
    baseline: str
    difference: float  # The variant's pass rate minus the baseline's.
    interval: tuple[float, float]
    broke: list[Change]
    fixed: list[Change]
    regressed: bool

    @classmethod
    def from_results(
        cls, new: Score, baseline: str, old: Sequence[CaseResult], *, significant: bool
    ) -> VariantComparison:
        pairs = list(zip(old, new.results, strict=True))
        broke = [Change(after.case, after.problems) for before, after in pairs if before.passed and not after.passed]
        fixed = [Change(after.case, before.problems) for before, after in pairs if after.passed and not before.passed]
        interval = compute_paired_interval(len(fixed), len(broke), len(pairs))
        regressed = interval[1] < 0 if significant else bool(broke)
        return cls(new.variant, baseline, (len(fixed) - len(broke)) / len(pairs), interval, broke, fixed, regressed)

    def format_summary(self) -> str:
        low, high = (100 * bound for bound in self.interval)
        return (
            f"{self.variant} against {self.baseline}: {100 * self.difference:+.1f} points "
            f"(95% interval {low:+.1f} to {high:+.1f}); {len(self.broke):,} broke, {len(self.fixed):,} fixed."
        )


@dataclass(frozen=True)
class Report:
    """The result of `evaluate`: a score for each variant, and its comparison with the baseline.

    `cases` is the number of cases. `recorded` says whether recorded replies replaced the model, and `regressed`
    whether any comparison is a regression.
    """

    id: str
    name: str
    created_at: datetime
    cases: int
    recorded: bool
    regressed: bool
    scores: list[Score]
    comparisons: list[VariantComparison]


def compute_wilson_interval(passed: int, cases: int) -> tuple[float, float]:
    center = (passed + _Z_95**2 / 2) / (cases + _Z_95**2)
    margin = _Z_95 * math.sqrt(passed * (cases - passed) / cases + _Z_95**2 / 4) / (cases + _Z_95**2)
    return max(center - margin, 0.0), min(center + margin, 1.0)


def compute_paired_interval(fixed: int, broke: int, cases: int) -> tuple[float, float]:
    """Return Agresti and Min's interval, which adds half a case to each of the four cells to correct small samples."""
    size, gain = cases + 2, fixed - broke
    margin = _Z_95 * math.sqrt(fixed + broke + 1 - gain**2 / size) / size
    return max(gain / size - margin, -1.0), min(gain / size + margin, 1.0)


_CODEC = TypeAdapter(Report)


async def save_report(executor: CommandExecutor, report: Report) -> None:
    summary = replace(report, scores=[replace(score, results=[]) for score in report.scores], comparisons=[])
    texts = [_CODEC.dump_json(value).decode() for value in (summary, report)]
    created_at = report.created_at.timestamp()
    await executor.database.write(lambda db: evaluations.save_report(db, report.id, created_at, *texts))


async def list_reports(executor: CommandExecutor, limit: int) -> list[Report]:
    """Return the newest reports, without their case results and comparisons."""
    return [_CODEC.validate_json(text) for text in await executor.read(evaluations.list_report_summaries, limit)]


async def get_report(executor: CommandExecutor, id: str) -> Report:
    if not (stored := await executor.read(evaluations.get_report, check_name("An evaluation's id", id))):
        raise NotFound(f"There is no evaluation {id}.")
    return _CODEC.validate_json(stored)
