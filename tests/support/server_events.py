"""Converts a provider's complete response into the equivalent server-sent events."""

import json


def encode_as_stream(body):
    if "choices" in body:
        return (
            b"".join(f"data: {json.dumps(event)}\n\n".encode() for event in _generate_chat_events(body))
            + b"data: [DONE]\n\n"
        )
    events = _generate_responses_events(body) if "output" in body else _generate_anthropic_events(body)
    return b"".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


def _generate_chat_events(body):
    [choice] = body["choices"]
    message = dict(choice["message"])
    calls = [{**call, "index": index} for index, call in enumerate(message.pop("tool_calls", None) or ())]
    head = {**body, "object": "chat.completion.chunk", "usage": None}
    for delta in (message, *({"tool_calls": [call]} for call in calls)):
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    last = [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]
    yield {**head, "choices": last, "usage": body.get("usage"), "x_groq": {"usage": body.get("usage")}}


def _generate_anthropic_events(body):
    yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        block, deltas = dict(block), []
        for field in block.keys() & {"text", "thinking", "signature"}:
            deltas.append({"type": f"{field}_delta", field: block[field]})
            block[field] = ""
        if "input" in block:
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            block["input"] = {}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
    yield {"type": "message_stop"}


def _generate_responses_events(body):
    yield {"type": "response.created", "response": {**body, "output": [], "status": "in_progress", "usage": None}}
    for index, item in enumerate(body["output"]):
        position = {"output_index": index, "item_id": item["id"]}
        yield {"type": "response.output_item.added", **position, "item": item}
        for part in item.get("content") or ():
            yield {"type": "response.output_text.delta", **position, "content_index": 0, "delta": part["text"]}
        yield {"type": "response.output_item.done", **position, "item": item}
    yield {"type": "response.completed", "response": body}
