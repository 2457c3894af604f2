"""The interface between the agent loop and a model."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from handrail.calls.limits.permit import CallLimits
from handrail.core.errors import InvalidInput, ModelError
from handrail.core.principal import Principal

REPLY_FORMAT = 1
CHARS_PER_TOKEN = 4


class TransientModelError(ModelError):
    """The same request may succeed later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class OutputLimitRejected(ModelError):
    """The provider rejected the request because of its output limit."""


class MissingFinishReason(TransientModelError):
    """A stream ended with its end marker and no finish reason. A proxy does that after it loses its upstream."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]

    @cached_property
    def chars(self) -> int:
        return len(self.description) + len(to_json(self.schema))


@dataclass(frozen=True)
class ToolRequest:
    id: str  # Only the provider uses it, because models reuse ids.
    name: str
    arguments: str  # This is the model's raw text, which may be invalid JSON.


@dataclass(frozen=True)
class ToolResult:
    request: ToolRequest
    content: str
    outcome: Literal["success", "failed", "denied"] = "success"
    history_content: str | None = None  # Later turns of a session see this, if `content` refers to this run's steps.


@dataclass
class Reply:
    """`message` is a Pydantic AI ModelResponse as JSON values, so that providers' signatures survive storage."""

    message: dict[str, Any]
    native: Any = field(default=None, repr=False, compare=False)  # This caches the decoded ModelResponse.

    @classmethod
    def from_parts(cls, text: str = "", calls: Sequence[ToolRequest] = ()) -> Reply:
        parts = [{"part_kind": "text", "content": text}] if text else []
        parts += [
            {"part_kind": "tool-call", "tool_call_id": call.id, "tool_name": call.name, "args": call.arguments}
            for call in calls
        ]
        return cls({"kind": "response", "parts": parts})

    @classmethod
    def decode(cls, text: str) -> Reply:
        stored = json.loads(text)
        if stored["format"] != REPLY_FORMAT:
            raise InvalidInput(f"a reply in format {stored['format']} needs a newer Handrail")
        return cls(stored["message"])

    def encode(self) -> str:
        return json.dumps({"format": REPLY_FORMAT, "message": self.message}, separators=(",", ":"), allow_nan=False)

    @property
    def text(self) -> str:
        return "".join(part["content"] for part in self._get_parts("text"))

    @property
    def calls(self) -> list[ToolRequest]:
        return list(map(_decode_tool_request, self._get_parts("tool-call")))

    @property
    def finish_reason(self) -> str | None:
        return self.message.get("finish_reason")

    @property
    def has_thinking(self) -> bool:
        return bool(self._get_parts("thinking"))

    def strip_thinking(self) -> Reply:
        """Return a copy without thinking parts, whose signatures also cover all earlier messages."""
        return Reply.from_parts(self.text, self.calls)

    def _get_parts(self, kind: str) -> list[dict[str, Any]]:
        return [part for part in self.message["parts"] if part["part_kind"] == kind]


ConversationTurn = str | Reply | list[ToolResult]


def estimate_turn_tokens(turn: ConversationTurn) -> int:
    if isinstance(turn, Reply):
        return len(to_json(turn.message["parts"])) // CHARS_PER_TOKEN + 4
    return (len(turn) if isinstance(turn, str) else sum(len(result.content) for result in turn)) // CHARS_PER_TOKEN + 4


class TokenUsage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost: float | None


@dataclass
class Completion:
    reply: Reply
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


@dataclass
class Conversation:
    instructions: str | None
    tools: list[ToolSpec]
    turns: list[ConversationTurn]
    purpose: str = "answer"  # The others are summary, route, plan, step, reflect and review.
    omitted_reply_count: int = 0  # This counts the replies for this purpose that `turns` omits.
    accepts_empty_reply: bool = False  # An empty reply with a normal finish reason is returned, not retried.

    def estimate_tokens(self) -> int:
        chars = len(self.instructions or "") + sum(tool.chars for tool in self.tools)
        return chars // CHARS_PER_TOKEN + sum(map(estimate_turn_tokens, self.turns))

    def estimate_billed_tokens(self) -> int:
        """Like estimate_tokens(), whose result decides replay, but with more tokens for non-ASCII text."""
        texts = [self.instructions or "", *(turn for turn in self.turns if isinstance(turn, str))]
        texts += [result.content for turn in self.turns if isinstance(turn, list) for result in turn]
        extra_bytes = sum(len(text.encode(errors="replace")) - len(text) for text in texts if not text.isascii())
        return self.estimate_tokens() + extra_bytes * 3 // 8  # one token for a three-byte character


@dataclass(frozen=True)
class ModelContext:
    run_id: str
    principal: Principal | None
    tenant: str | None
    deps: Any = field(default=None, repr=False)
    on_text: Callable[[str], None] | None = field(default=None, repr=False)  # It receives each text delta.
    max_output_tokens: int | None = None  # This is the reserved output limit, which the request must carry.
    is_in_batch: bool = False
    may_stream: bool = True
    # This callback receives the attempt's usage so far, or None if the provider did not process the request.
    on_usage: Callable[[TokenUsage | None], None] = field(default=lambda _: None, repr=False)
    on_output: Callable[[], None] = field(default=lambda: None, repr=False)  # It restarts the timeout.


def _decode_tool_request(part: dict[str, Any]) -> ToolRequest:
    arguments = part.get("args")
    text = arguments.strip() or "{}" if isinstance(arguments, str) else json.dumps(arguments or {})
    return ToolRequest(part["tool_call_id"], part["tool_name"], text)


class ChatModel(ABC):
    name: str
    timeout: float = 600.0
    retries: int = 5
    fallback: ChatModel | None = None
    price: tuple[float, float] | None = None  # It is in US dollars per million input and output tokens.
    default_output_limit = 1024  # It applies when a budget or token rate needs a limit and none is set.
    min_output_limit = 64  # A budget lowers the output limit no further.
    has_key_per_tenant = False
    is_warm = True  # warm_up() has loaded what the other methods need.

    @abstractmethod
    async def complete(self, conversation: Conversation, ctx: ModelContext) -> Completion:
        """Send one request. TransientModelError causes a retry, and any other error fails the step."""

    async def warm_up(self, ctx: ModelContext) -> None:  # noqa: B027
        """Do slow initialization now, so that it cannot make a permit expire."""

    async def check_credentials(self) -> str | None:
        """Describe the credentials, if any are needed, or raise if they are missing. No request is sent."""
        return None

    @cached_property
    def call_limits(self) -> CallLimits:
        return CallLimits(f"model:{self.name}", self.name, {})

    def get_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return self.price and (input_tokens * self.price[0] + output_tokens * self.price[1]) / 1e6

    def get_max_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """Return the cost to reserve, which includes any surcharge for writing the prompt cache."""
        return self.get_cost(input_tokens, output_tokens)

    def get_output_limit(self) -> int | None:
        """Return the output limit of every request, or None if a request needs none."""
        return self.default_output_limit

    def lower_default_output_limit(self, rejected_limit: int, error: Exception) -> int | None:
        """Return a lower limit to try if `error` may be due to `rejected_limit`, and the user did not set that."""
        return None

    def check_priced(self, limit: str = "max_cost") -> None:
        if self.get_cost(1, 1) is None:
            fix = "Pass Model(..., price=(dollars per million tokens in, out))."
            raise InvalidInput(f"{limit} cannot be enforced, because the price of {self.name} is unknown. {fix}")
        if self.fallback:
            self.fallback.check_priced(limit)
