"""An OpenAI-compatible server on loopback that follows a script, for the demo and the tests."""

import json
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple, Self

USAGE = {"prompt_tokens": 12, "completion_tokens": 7}
DONE = b"data: [DONE]\n\n"
SSE = {"Content-Type": "text/event-stream"}


class Request(NamedTuple):
    path: str
    headers: Mapping[str, str]
    body: Any


@dataclass
class Response:
    """Each chunk is sent as it is produced. A ConnectionError drops the connection."""

    chunks: Iterable[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


type Script = Callable[[Request], Response]


def encode_event(text: str | None = None, finish: str | None = None, **more: object) -> bytes:
    chunk = {"choices": [{"delta": {"content": text}, "finish_reason": finish}], **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def reply_with_body(body: object, status: int = 200) -> Script:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return lambda request: Response([data], status, {"Content-Type": "application/json"})


def reply_with_error(status: int = 503, **error: object) -> Script:
    return reply_with_body({"error": {"message": "scripted failure", **error}}, status)


def reply_with_text(text: str, finish: str = "stop", usage: object = USAGE) -> Script:
    """Answer whole or word by word, as the request asks."""
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    whole = reply_with_body({"choices": [choice], "usage": usage})
    first, *rest = text.split(" ")
    words = [encode_event(), encode_event(first), *(encode_event(f" {word}") for word in rest)]
    events = [*words, encode_event(finish=finish), encode_event(choices=[], usage=usage), DONE]
    streamed = Response(events, headers=SSE)
    return lambda request: streamed if request.body.get("stream") else whole(request)


class ScriptedServer(ThreadingHTTPServer):
    """Use it in a `with` block. `script` answers each request, and may be changed at any time."""

    request_queue_size = 1024

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[Request] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections: set[socket.socket] = set()  # those that are open
        self.accepted = 0

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        self.server.accepted += 1
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError("the client has left")
        request = Request(self.path, dict(self.headers), json.loads(body))
        self.server.requests.append(request)
        response = self.server.script(request)
        self.send_response(response.status)
        for name, value in {**response.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, response.chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: `requests` is the log."""
