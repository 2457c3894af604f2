"""A fake model provider on loopback."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.server_events import encode_as_stream


class Provider(ThreadingHTTPServer):
    """Gives its answers in turn: each a body, or (status, body), or (status, body, headers).

    A body is streamed if the request asks for that; bytes are sent as they are. After those, `then` answers each
    request's body. An iterator of bytes is sent piece by piece as an event stream.
    """

    request_queue_size = 1024

    def __init__(self, *answers, streams=True, then=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests, self.paths, self.headers = list(answers), [], [], []
        self.streams, self.then = streams, then
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.paths.append(self.path)
        self.server.headers.append(self.headers)
        answer = self.server.answers.pop(0) if self.server.answers else self.server.then(request)
        status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        if isinstance(body, Iterator):
            self.send_pieces(body)
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        if status == 200 and request.get("stream") and self.server.streams:
            data, headers = (
                data if isinstance(body, bytes) else encode_as_stream(body),
                {"Content-Type": "text/event-stream", **headers},
            )
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def send_pieces(self, pieces):
        with contextlib.suppress(ConnectionError):  # the client may close the stream first
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


def chat_reply(content=None, calls=(), finish="stop", model="gpt-4o"):
    tool_calls = [
        {"id": "c", "type": "function", "function": {"name": name, "arguments": args}} for name, args in calls
    ]
    message = {"role": "assistant", "content": content, **({"tool_calls": tool_calls} if calls else {})}
    return {
        "id": "reply",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }


def anthropic_reply(*content, finish="end_turn", **usage):
    usage = {"input_tokens": 10, "output_tokens": 5, **usage}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    return {**head, "content": list(content), "stop_reason": finish, "usage": usage}


def chat_chunk(finish=None, usage=None, **delta):
    """Return one event of a chat stream."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "reply", "created": 1, "model": "gpt-4o", "choices": [choice], "usage": usage}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


END_MARKER = b"data: [DONE]\n\n"
