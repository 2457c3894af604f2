"""A tool's function and options, which are validated when the tool is defined."""

import copy
import re
from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Required

from pydantic import Field, InstanceOf, NonNegativeInt, SkipValidation

from handrail.calls.limits.config import LimitKey
from handrail.calls.limits.permit import BUILT_IN_KEYS, CallLimits, LimitOptions
from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.options import check_options
from handrail.core.principal import Principal, normalize_names
from handrail.core.text import check_name, format_value
from handrail.core.values.callables import is_async_callable, is_generator_callable
from handrail.core.values.signature import Contract
from handrail.engine.steps import UNDO_SUFFIX
from handrail.store.steps import StepRow
from handrail.tools.approval import Approval
from handrail.tools.context import ToolContext
from handrail.tools.hooks import Hook, create_undo_function

# The agent loop recognizes a validation failure by this prefix of the stored error message.
BAD_ARGUMENTS_PREFIX = "Bad arguments for "
Effect = Literal["read", "write", "admin"]
DEFAULT_TIMEOUT, DEFAULT_RETRIES = 60.0, 2
# Providers commonly discard an idempotency key after 24 hours.
DEFAULT_IDEMPOTENCY_WINDOW = "23h"
MAX_OUTPUT_CHARS = 10_000
# Every model provider accepts names that match this pattern.
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class ToolOptions(LimitOptions, total=False):
    effect: Required[Effect]
    timeout: SkipValidation[Duration]
    retries: NonNegativeInt
    idempotent: bool
    idempotency_window: SkipValidation[Duration]
    reconcile: Callable[..., Any] | None
    undo: Callable[..., Any] | None
    approval: Annotated[InstanceOf[Approval] | bool | None, Field(description="True, False or an Approval(...)")]
    fallback: Callable[..., Any] | None
    cache: SkipValidation[Duration | None]
    queue: SkipValidation[str | None]
    roles: SkipValidation[Collection[str] | None]
    requires: SkipValidation[Collection[Any]]
    max_output_chars: Annotated[int, Field(ge=100)]


def parse_timeout(tool_name: str, options: Mapping[str, Any]) -> float:
    if not (timeout := parse_duration(options.get("timeout", DEFAULT_TIMEOUT), f"The timeout of {tool_name}")):
        raise DefinitionError(f"The timeout of {tool_name} must be above zero, got {format_value(options['timeout'])}.")
    return timeout


class ToolDefinition:
    is_removed = False

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        contract: Contract,
        options: ToolOptions,
        *,
        admin_allowed: bool = False,
        defined: Container[str] = (),
    ) -> None:
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
            raise DefinitionError(f"A tool's name must be 1 to 64 letters, digits, _ or -, got {name!r}. Pass name=.")
        # CallLimits validates the inherited options, and the next check covers a missing effect.
        skipped = {"effect", *LimitOptions.__annotations__}
        check_options(name, ToolOptions, {key: value for key, value in options.items() if key not in skipped})
        if (effect := options.get("effect")) not in ("read", "write", "admin"):
            raise DefinitionError(f'{name} needs effect="read", "write" or "admin", got {format_value(effect)}.')
        if is_generator_callable(fn):
            raise DefinitionError(f"{name} is a generator, but a tool must return a single result.")
        self.name, self.fn, self.contract = name, fn, contract
        self._argument_names = list(contract.argument_names)
        # Slow connection setup runs first, so that it does not separate a rate limit permit from its call.
        self.warm_up: Callable[[], Awaitable[None]] | None = getattr(fn, "warm_up", None)
        self.is_async = is_async_callable(fn)
        self.effect = options["effect"]
        self.is_disabled = self.effect == "admin" and not admin_allowed
        self.timeout = parse_timeout(name, options)
        self.retries = options.get("retries", DEFAULT_RETRIES)
        self.idempotent = options.get("idempotent", False)
        self.idempotency_window = self._parse_idempotency_window(options)
        self.max_output_chars = options.get("max_output_chars", MAX_OUTPUT_CHARS)
        self.reconcile = self._create_hook("reconcile", options.get("reconcile"))
        if self.reconcile and self.effect == "read":
            raise DefinitionError(f"{name} has effect='read', but reconcile= is for writes. Remove reconcile=.")
        self.approval = self._parse_approval(options.get("approval"))
        self.in_doubt_policy = (self.approval or Approval()).policy
        self.when = self._create_hook("when", self.approval.when if self.approval else None)
        if self.when and self.when.is_async:
            raise DefinitionError(f"The when= of {name} must be a plain function, not an async function.")
        self.call_limits = CallLimits(f"tool:{name}", name, options)
        self._limit_keys = {
            key: self._create_limit_key_hook(key)
            for limit in self.call_limits.limits.values()
            if (key := limit.limit_key)
        }
        self.cache_seconds = self._parse_cache_lifetime(options.get("cache"))
        self.queue = None if (queue := options.get("queue")) is None else check_name("A queue", queue)
        self.roles = None if (roles := options.get("roles")) is None else normalize_names("A role", roles)
        self.requires = self._parse_requires(options.get("requires", ()), defined)
        self.undo = self._create_undo_tool(options.get("undo"))
        self.fallback = self._create_fallback_tool(options.get("fallback"))

    def is_allowed_for(self, principal: Principal | None) -> bool:
        has_role = self.roles is None or (principal is not None and not set(self.roles).isdisjoint(principal.roles))
        return has_role and not self.is_disabled

    def get_active_tool(self, row: StepRow) -> ToolDefinition:
        """Return the fallback that the step has switched to, or this tool if it has not switched."""
        if row.metadata is None:
            return self
        tool, name = self, row.get_metadata("fallback")
        while name and tool.name != name:
            tool = tool.fallback or create_removed_tool(name)
        return tool

    def get_limit_key_value(self, key: LimitKey, arguments: Mapping[str, Any], context: ToolContext) -> Any:
        return self._limit_keys[key].call(arguments, context)

    def _create_limit_key_hook(self, key: LimitKey) -> Hook:
        key_function = key
        if key in self._argument_names:
            key_function = lambda **arguments: arguments.get(str(key))  # noqa: E731
        elif key in BUILT_IN_KEYS:
            key_function = BUILT_IN_KEYS[str(key)]
        if isinstance(key_function, str) or is_async_callable(key_function):
            choices = ", ".join(f'"{choice}"' for choice in (*BUILT_IN_KEYS, *self._argument_names))
            raise DefinitionError(f"The limit_key of {self.name} is one of {choices}, or a plain function of those.")
        return Hook(f"The limit_key of {self.name}", key_function, self._argument_names)

    def _parse_idempotency_window(self, options: ToolOptions) -> float:
        """Return the number of seconds for which an idempotent write may be resent with the same key."""
        window = options.get("idempotency_window", DEFAULT_IDEMPOTENCY_WINDOW)
        if "idempotency_window" in options and not self.idempotent:
            raise DefinitionError(
                f"{self.name} has idempotency_window={format_value(window)} but is not idempotent. "
                "Pass idempotent=True, or remove idempotency_window."
            )
        if not (window_seconds := parse_duration(window, f"The idempotency_window of {self.name}")):
            raise DefinitionError(
                f"The idempotency_window of {self.name} must be above zero, got {format_value(window)}. "
                "Remove idempotent=True if the write must never be resent."
            )
        return window_seconds

    def _parse_cache_lifetime(self, lifetime: Duration | None) -> float:
        if lifetime is not None and self.effect != "read":
            raise DefinitionError(f"{self.name} is a write, and a cache hit would skip its effect. Remove cache=.")
        return 0.0 if lifetime is None else parse_duration(lifetime, f"The cache lifetime of {self.name}")

    def _parse_requires(self, requires: Collection[Any], defined: Container[str]) -> list[str]:
        tools = requires if isinstance(requires, list | tuple | set) else [requires]
        required = [str(getattr(tool, "name", tool)) for tool in tools]
        if unknown := [name for name in required if name not in defined]:
            raise DefinitionError(f"{self.name} requires the unknown tool {unknown[0]!r}. Define that tool first.")
        return required

    def _create_undo_tool(self, fn: Callable[..., Any] | None) -> ToolDefinition | None:
        if fn is None:
            return None
        if self.effect == "read":
            raise DefinitionError(f"{self.name} is a read, so it has no effect to undo. Remove undo=.")
        undo_function = create_undo_function(self.name, self.contract, getattr(fn, "fn", fn))
        options: ToolOptions = {"effect": "write", "approval": False, "timeout": self.timeout, "queue": self.queue}
        contract = Contract.from_function(self.name, undo_function, context=ToolContext)
        undo = ToolDefinition(self.name, undo_function, contract, options)
        undo.name, undo.in_doubt_policy = self.name + UNDO_SUFFIX, self.in_doubt_policy
        undo.call_limits = copy.copy(self.call_limits)
        undo.call_limits.limits = {
            key: limit for key, limit in self.call_limits.limits.items() if limit.limit_key is None
        }
        return undo

    def _create_fallback_tool(self, fallback: Callable[..., Any] | None) -> ToolDefinition | None:
        if fallback is None:
            return None
        other: ToolDefinition | None = getattr(fallback, "definition", None)
        if other is None:
            hook = Hook(f"The fallback= of {self.name}", fallback, self._argument_names)
            options: ToolOptions = {"effect": self.effect, "timeout": self.timeout, "retries": self.retries}
            contract = replace(self.contract, context_parameter="ctx")
            other = ToolDefinition(self.name, hook.create_tool_function(), contract, options)
            other.name, other.is_disabled = f"{self.name}.fallback", False
            other.call_limits = CallLimits(f"tool:{other.name}", other.name, {})
        elif conflict := self._find_fallback_conflict(other):
            raise DefinitionError(f"{other.name} cannot be the fallback of {self.name}: {conflict}.")
        return self._adapt_fallback(other)

    def _find_fallback_conflict(self, other: ToolDefinition) -> str | None:
        """Return why `other` is not a valid fallback. A fallback must not bypass the restrictions on `other`."""
        conflicts = {
            "give both the same effect": other.effect != self.effect,
            "give both the same arguments": set(other._argument_names) != set(self._argument_names),
            "give both the same approval": other.approval not in (None, self.approval),
            "give both the same roles": other.roles not in (None, self.roles),
            "give both the same queue": other.queue not in (None, self.queue),
            "give both the same requires": not set(other.requires) <= set(self.requires),
            "it is an admin tool that allow_admin= does not list": other.is_disabled and not self.is_disabled,
        }
        return next((conflict for conflict, applies in conflicts.items() if applies), None)

    def _adapt_fallback(self, other: ToolDefinition) -> ToolDefinition:
        """Copy `other` with this tool's result type, because the caller decodes the result with that type."""
        adapted = copy.copy(other)
        adapted.contract = replace(other.contract, result=self.contract.result)
        adapted.in_doubt_policy = self.in_doubt_policy
        adapted.fallback = other.fallback and self._adapt_fallback(other.fallback)
        return adapted

    def _create_hook(self, option: str, fn: Callable[..., Any] | None) -> Hook | None:
        return None if fn is None else Hook(f"The {option}= of {self.name}", fn, self._argument_names)

    def _parse_approval(self, approval: Approval | bool | None) -> Approval | None:
        if self.effect == "admin" and (approval is False or (isinstance(approval, Approval) and approval.when)):
            raise DefinitionError(f"{self.name} is an admin tool, so every call needs approval.")
        if isinstance(approval, Approval):
            return approval
        return Approval() if approval or (approval is None and self.effect != "read") else None


def create_removed_tool(name: str) -> ToolDefinition:
    """Return a placeholder for a tool that a deploy removed. It never runs; its in-doubt writes need a decision."""
    tool = ToolDefinition("removed", lambda: None, Contract.from_schema({}), {"effect": "read"})
    tool.name, tool.is_removed = name, True
    return tool
