"""Rewrites the replies of OpenAI-compatible servers to OpenAI's format, wherever their meaning is certain.

It works on JSON values and performs no I/O. Values of an unexpected type raise AttributeError or TypeError.
Numbers keep all their digits, because some providers send tool arguments as an object.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

type JsonObject = dict[str, Any]


def repair_completion(completion: JsonObject) -> JsonObject:
    """Repair an unstreamed reply in place."""
    _repair_envelope(completion, "chat.completion")
    for choice in completion.get("choices") or ():
        message = choice["message"]
        message["role"] = "assistant"
        message["tool_calls"] = _pop_calls(message) or None
    return completion


def convert_to_chunk(completion: JsonObject) -> JsonObject:
    """Return an unstreamed reply as the only chunk of a stream. Simple servers ignore `stream`."""
    for choice in repair_completion(completion).get("choices") or ():
        choice["delta"] = choice.pop("message")
        choice["finish_reason"] = choice["finish_reason"] or "stop"  # Valid JSON proves that the body is complete.
        for index, call in enumerate(choice["delta"]["tool_calls"] or ()):
            call["index"] = index
    return completion


@dataclass
class _StreamedCall:
    index: int  # The repaired stream uses this index.
    server_index: int | None
    id: str
    name: str = ""
    arguments: str = ""

    @property
    def is_complete(self) -> bool:
        try:
            return isinstance(json.loads(self.arguments), dict)
        except ValueError, RecursionError:
            return False


class StreamRepairer:
    """Repairs the chunks of one stream, in their order."""

    def __init__(self) -> None:
        self._calls: list[_StreamedCall] = []
        self._usage: JsonObject | None = None
        self._last_chunk: JsonObject = {}
        self.has_finish_reason = False

    def repair_chunk(self, chunk: JsonObject) -> JsonObject:
        """Repair `chunk` in place. Its usage is withheld, since some servers repeat a running total in every chunk."""
        _repair_envelope(chunk, "chat.completion.chunk")
        self._usage, self._last_chunk = chunk.pop("usage", None) or self._usage, chunk
        for choice in chunk.get("choices") or ():
            self.has_finish_reason |= choice["finish_reason"] is not None
            delta = choice["delta"] = choice.get("delta") or {}
            if fragments := _pop_calls(delta):
                delta["tool_calls"] = [fragment for fragment in fragments if self._assign_fragment(fragment)]
        return chunk

    def build_last_chunk(self, *, has_end_marker: bool) -> JsonObject | None:
        """Return the chunk with the usage, and with the finish reason if the server omitted one that is certain."""
        choices = []
        if has_end_marker and not self.has_finish_reason and self._calls and all(c.is_complete for c in self._calls):
            self.has_finish_reason = True
            choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls"})
        return {**self._last_chunk, "choices": choices, "usage": self._usage} if choices or self._usage else None

    def _assign_fragment(self, fragment: JsonObject) -> bool:
        """Give `fragment` the index of its call, and remove what it repeats. Return False if it belongs to no call."""
        function, server_index = fragment["function"], fragment.get("index")
        call_id, name, arguments = fragment["id"], function["name"], function["arguments"]
        call = self._find_call(server_index, call_id, name)
        if call is None or (name and _starts_new_call(call, call_id, name, arguments)):
            if not (call_id or name or arguments):
                return False
            call = _StreamedCall(len(self._calls), server_index, call_id)
            self._calls.append(call)
        elif arguments == call.arguments and call.is_complete:
            arguments = ""  # The last fragment repeats the whole call.
        if call.arguments == "{}" and arguments.strip():
            call.arguments = ""
        name = "" if name == call.name else name
        call.id, call.name, call.arguments = call.id or call_id, call.name + name, call.arguments + arguments
        # "{}" may be a placeholder that the real arguments follow. Empty arguments mean the same if none do.
        function.update(name=name or None, arguments="" if call.arguments == "{}" else arguments)
        fragment.update(index=call.index, id=call.id or None)
        return True

    def _find_call(self, server_index: int | None, call_id: str, name: str) -> _StreamedCall | None:
        candidates = [call for call in reversed(self._calls) if server_index in (None, call.server_index)]
        if candidates:
            return next((call for call in candidates if call_id and call.id == call_id), candidates[0])
        # Some servers number the fragments, not the calls.
        is_continuation = self._calls and not name and call_id in ("", self._calls[-1].id)
        return self._calls[-1] if is_continuation and not self._calls[-1].is_complete else None


def _starts_new_call(call: _StreamedCall, call_id: str, name: str, arguments: str) -> bool:
    """Return whether a fragment with a `name` starts another call, although it has the index of `call`."""
    if not call.name:
        return False
    if call_id and call.id and call_id != call.id:
        # Some servers send the name and a new id with every fragment.
        is_continuation = name == call.name and arguments and call.arguments and not arguments.lstrip().startswith("{")
        return not is_continuation or call.is_complete
    if not call.is_complete:
        return False
    if name != call.name:
        return True
    if call_id:
        return call.arguments != "{}" and arguments.strip() not in ("", call.arguments.strip())
    return bool(arguments.strip()) and call.arguments != "{}"


def _repair_envelope(body: JsonObject, kind: str) -> None:
    created = body.get("created")
    body.update(id=str(body.get("id") or ""), model=body.get("model") or "", object=kind)
    body["created"] = int(created) if isinstance(created, int | float) else 0
    if usage := body.get("usage"):
        for field in ("prompt_tokens", "completion_tokens"):
            usage[field] = int(usage.get(field) or 0)
        usage["total_tokens"] = int(usage.get("total_tokens") or usage["prompt_tokens"] + usage["completion_tokens"])
    else:
        body.pop("usage", None)
    for choice in body.get("choices") or ():
        reason = choice.get("finish_reason")
        choice.update(index=choice.get("index") or 0, finish_reason=None if reason in ("", "null") else reason)


def _pop_calls(message: JsonObject) -> list[JsonObject]:
    """Remove the calls from a message or delta, and return them with text for their id, name and arguments."""
    calls, legacy_call = message.pop("tool_calls", None) or [], message.pop("function_call", None)
    if legacy_call and not calls:
        calls = [{"function": legacy_call}]
    for call in calls:
        function = call["function"] = call.get("function") or {}
        arguments, call_id = function.get("arguments"), call.get("id")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode_exactly(arguments)
        function.update(name=function.get("name") or "", arguments=arguments)
        call.update(id=str(function.pop("id", None) or "") if call_id is None else str(call_id))
        call["type"] = call.get("type") or "function"
    return calls


class _ExactFloat(float):
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


decode_exactly = json.JSONDecoder(parse_float=_ExactFloat).decode


def encode_exactly(value: Any) -> str:
    """Return `value` as JSON. Numbers that decode_exactly() produced are written as they were received."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {encode_exactly(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(encode_exactly, value)) + "]"
    return value.text if isinstance(value, _ExactFloat) else json.dumps(value)


def iterate_values(value: Any) -> Iterator[Any]:
    """Yield `value` and every value nested in it, in document order."""
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_values(item)
