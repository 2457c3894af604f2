"""Detects a model that repeats calls, exceeds a call cap, keeps calling a failing tool or sends malformed calls."""

from collections import Counter
from dataclasses import dataclass, field

from handrail.agents.limits import Limits
from handrail.models.base import ToolRequest


@dataclass
class ToolUsage:
    """The call counts that all conversations of one invocation share, such as the steps of a plan."""

    calls: Counter[object] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)  # A success resets the tool's count.
    disabled_tools: list[str] = field(default_factory=list)


class LoopDetector:
    """Checks one conversation. A refused call is a warning; repeating it in a later turn exceeds the limit."""

    def __init__(self, agent: str, limits: Limits, usage: ToolUsage) -> None:
        self._agent, self._limits, self._usage = agent, limits, usage
        self._identical_calls: Counter[object] = Counter()
        self._warned_earlier: set[object] = set()
        self._warned_this_turn: set[object] = set()
        self._malformed_turns = 0
        self._violation: str | None = None
        self._exceeded_keys: set[object] = set()

    def check_call(self, request: ToolRequest) -> str | None:
        """Return the reason why the call must not run, or count the call and return None."""
        name, limits, usage = request.name, self._limits, self._usage
        call = name, request.arguments
        if name in usage.disabled_tools:
            return f"Not run. {self._format_disabled(name)}"
        if limits.repeats and self._identical_calls[call] >= limits.repeats:
            self._record_warning(call, f"keeps repeating the same call to {name}")
            return (
                f"Not run: you have made this exact call {limits.repeats} times. "
                "Use the results that you have, try something else, or answer."
            )
        if name in limits.calls and usage.calls[name] >= limits.calls[name]:
            self._record_warning(name, f"keeps calling {name} past its cap of {limits.calls[name]}")
            return f"Not run: {name} may be called {limits.calls[name]} times. Go on with what you have."
        self._identical_calls[call] += 1
        usage.calls[name] += 1
        return None

    def end_turn(self, statuses: list[tuple[str, str]]) -> dict[str, str]:
        """Record each call's tool name and status. Return a message for the model by newly disabled tool."""
        limits, usage = self._limits, self._usage
        self._warned_earlier, self._warned_this_turn = self._warned_earlier | self._warned_this_turn, set()
        for name, status in statuses:
            if status in ("success", "failed"):
                usage.failures[name] = usage.failures[name] + 1 if status == "failed" else 0
            elif status == "malformed" and name in usage.calls:
                usage.calls[name] -= 1  # The call did not run.
        has_malformed_call = any(status == "malformed" for _, status in statuses)
        self._malformed_turns = self._malformed_turns + 1 if has_malformed_call else 0
        if self._malformed_turns > limits.reasks:
            self._violation = f"{self._agent} has sent malformed calls in {self._malformed_turns} turns in a row."
            self._malformed_turns = 0
        failing = [name for name, count in usage.failures.items() if limits.failures and count >= limits.failures]
        newly_disabled = [name for name in failing if name not in usage.disabled_tools]
        usage.disabled_tools += newly_disabled
        return {name: self._format_disabled(name) for name in newly_disabled}

    def pop_violation(self) -> str | None:
        """Return the limit that the last turn exceeded, and reset its count in case the conversation continues."""
        violation, self._violation = self._violation, None
        for key in self._exceeded_keys:
            self._warned_earlier.discard(key)
            del self._identical_calls[key], self._usage.calls[key]
        self._exceeded_keys = set()
        return violation

    def _record_warning(self, key: object, violation: str) -> None:
        self._warned_this_turn.add(key)
        if key in self._warned_earlier:
            self._violation = f"{self._agent} {violation}."
            self._exceeded_keys.add(key)

    def _format_disabled(self, name: str) -> str:
        return (
            f"{name} has failed {self._limits.failures} times in a row, so it is not called again. "
            "Go on without it, and say in your answer what is missing."
        )
