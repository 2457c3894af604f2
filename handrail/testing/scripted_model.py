"""A chat model for tests, which returns scripted replies."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from handrail.core.errors import DefinitionError, ModelError
from handrail.models.base import (
    ChatModel,
    Completion,
    Conversation,
    ModelContext,
    Reply,
    ToolRequest,
    estimate_turn_tokens,
)

_PURPOSES = ("summary", "route", "plan", "step", "reflect", "review")


def call(tool: str, /, **arguments: object) -> ToolRequest:
    """Return a tool call for a ScriptedModel's script. Put several in a list to make them in one turn."""
    return ToolRequest("call", tool, to_json(arguments).decode())


class ScriptedModel(ChatModel):
    """A model that returns the nth reply in the nth turn of each conversation, whatever worker executes the turn.

    Args:
        script: The replies. Each is text, a `call()`, a list of calls, a dict or Pydantic model to send as JSON, an
            exception to raise, or a function of the conversation that returns one of those.
        then: The reply for every turn after the script.
        price: Dollars per million input and output tokens. If it is set, replies report estimated token counts.
        others: Scripts named summary, route, plan, step, reflect or review. The last reply of each repeats.
    """

    name = "scripted"

    def __init__(self, *script: Any, then: Any = None, price: tuple[float, float] | None = None, **others: Any) -> None:
        if unknown := others.keys() - _PURPOSES:
            raise DefinitionError(f'A script is for one of {", ".join(_PURPOSES)}; got "{min(unknown)}".')
        self.price, self._reports_tokens = price or (0.0, 0.0), price is not None
        self._scripts: dict[str, Sequence[Any]] = {"summary": ["(A summary.)"], "answer": [*script, then]}
        self._scripts.update((key, value if isinstance(value, list) else [value]) for key, value in others.items())
        self.conversations: list[Conversation] = []  # The conversation of every call so far.

    def calls(self, purpose: str = "answer") -> int:
        """Return the number of model calls made for `purpose`."""
        return sum(conversation.purpose == purpose for conversation in self.conversations)

    async def complete(self, conversation: Conversation, ctx: ModelContext) -> Completion:
        """Return the next scripted reply. Raises ModelError if the script has none."""
        self.conversations.append(conversation)
        script = self._scripts.get(conversation.purpose) or [None]
        turn = conversation.omitted_reply_count + sum(isinstance(message, Reply) for message in conversation.turns)
        entry = script[min(turn, len(script) - 1)]
        if entry is None:
            raise ModelError(f'The script for "{conversation.purpose}" has no line {turn + 1}.')
        entry = entry(conversation) if callable(entry) else entry
        reply = _build_reply(await entry if inspect.isawaitable(entry) else entry)
        for word in re.findall(r"\s*\S+", reply.text) if ctx.on_text else ():
            ctx.on_text(word)  # type: ignore[misc]
        tokens = (conversation.estimate_tokens(), estimate_turn_tokens(reply)) if self._reports_tokens else (0, 0)
        return Completion(reply, *tokens, self.get_cost(*tokens))


def _build_reply(entry: Any) -> Reply:
    if isinstance(entry, Exception):
        raise entry
    if isinstance(entry, Reply):
        return entry
    calls = [entry] if isinstance(entry, ToolRequest) else entry
    if isinstance(calls, list | tuple) and calls and isinstance(calls[0], ToolRequest):
        return Reply.from_parts(calls=calls)
    return Reply.from_parts(entry if isinstance(entry, str) else to_json(entry).decode())
