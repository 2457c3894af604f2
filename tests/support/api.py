"""A JSON API on loopback that returns scripted responses and records its requests."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

HANG, DROP = object(), object()


class Api(ThreadingHTTPServer):
    """Each answer is (status, body), (status, body, headers), HANG or DROP. The last one repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests, self.release = [(200, {})], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        raw_body, answers = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.answers
        request = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            body=json.loads(raw_body) if raw_body else None,
            raw=raw_body,
        )
        self.server.requests.append(request)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if answer is HANG:
            self.server.release.wait()
        if answer in (HANG, DROP):
            return
        status, body, headers = (*answer, {})[:3]
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        with contextlib.suppress(ConnectionError):  # A client may refuse a large body.
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_DELETE = do_POST = do_PUT = do_PATCH = handle_request

    def log_message(self, *_):
        pass
