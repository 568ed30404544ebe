"""Classifies one admitted request by its status, its body or its exception."""

import math
import socket
import ssl
from contextlib import AbstractContextManager, suppress
from typing import Any

import httpx2

from .._call import Call
from .._classifier import parse_result
from .._values import Failure
from ._body import Body
from ._breakers import get_request_field
from ._timeouts import Timer
from .events import is_event_stream
from .outcomes import Classification, classify_error, classify_response, parse_retry_after
from .providers import find_endpoint

# Any other exception comes from the program, as when a file that it uploads cannot be read.
NETWORK_ERRORS = (httpx2.RequestError, ssl.SSLError, ConnectionError, TimeoutError)
# As in the anthropic SDK. An httpx2 client has no argument for socket options.
KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


class Attempt(AbstractContextManager["Attempt"]):
    """It never blocks. As a context manager, it classifies the block's exception."""

    body: Body  # set with the response
    needs_keepalive = False  # set by the transport, unless the user has built the inner one
    has_moved = False  # set by the transport, if a probe is redirected to another key

    def __init__(self, call: Call, request: httpx2.Request, idle_timeout: float, has_pool: bool):
        self.call = call
        self.timer = Timer(call.engine, request)
        self._extensions: Any = request.extensions  # the timer's copy
        self._original_trace = request.extensions.get("trace")
        self.has_pool = self._is_waiting_for_pool = has_pool
        self._is_head = request.method == "HEAD"
        self._endpoint = find_endpoint(request.url.path) if request.method == "POST" else None
        self._idle_timeout = idle_timeout
        self._headers: httpx2.Headers | None = None  # of the response
        if idle_timeout < math.inf and _requests_stream(request):
            self.timer.idle_timeout = idle_timeout
        self.timer.cap_timeouts()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._extensions["trace"] = self._original_trace
        if error is None or isinstance(error, GeneratorExit):
            return
        is_local = self._is_waiting_for_pool
        if isinstance(error, Exception):
            is_judged = isinstance(error, NETWORK_ERRORS) or self.call.engine.classifier.judge_error
            is_local = not is_judged or classify_error(error) == "abandon"
        self.finish(self.body.flush() if self._headers is not None else None)
        self.finish("abandon" if is_local else None)
        if self.call.result is None:
            self.call.finish_with_error(error)

    def trace_step(self, name: str, info: dict[str, Any]) -> Any:
        """httpcore2's `trace` extension. The first step follows the wait for the pool."""
        if name.endswith(".started"):  # the idle timeout excludes connecting and uploading
            self._is_waiting_for_pool, self.timer.progressed_at = False, self.timer.read_clock()
        elif self.needs_keepalive and name.endswith(".connect_tcp.complete"):
            connection = info["return_value"].get_extra_info("socket")
            with suppress(AttributeError, OSError):  # not every platform has these options
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                for option, value in KEEPALIVE_OPTIONS.items():
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        return self._original_trace and self._original_trace(name, info)

    async def trace_step_async(self, name: str, info: dict[str, Any]) -> None:
        if awaitable := self.trace_step(name, info):
            await awaitable

    def needs_error_body(self, response: httpx2.Response) -> bool:
        """Some providers reject one oversized prompt with these statuses."""
        if response.status_code not in (429, 500) or self.call.engine.classifier.judge_result:
            return False
        return bool(self._endpoint) and "json" in response.headers.get("content-type", "").lower()

    def receive_response(self, response: httpx2.Response) -> None:
        """Finish the call, unless its outcome depends on a body that is still to be read."""
        self._is_waiting_for_pool, self.timer.paused_at = False, self.timer.read_clock()
        status, headers = response.status_code, response.headers
        if has_events := self._idle_timeout < math.inf and is_event_stream(headers):
            self.timer.idle_timeout = self._idle_timeout
        chunks: Any = [response.content] if response.is_closed else response.stream
        error_body = self.needs_error_body(response) and b"".join(chunks)  # buffered by now
        endpoint = self._endpoint if status == 200 or error_body else None
        self.body, self._headers = Body(response, endpoint, has_events), headers
        if self.call.engine.classifier.judge_result:
            self._apply_judge(response)
        elif error_body and (self.body.feed(error_body) or self.body.end()) == "abandon":
            self.finish("abandon")
        elif (classification := classify_response(response)) != "ok":
            self.finish("ok" if self.has_moved else classification)
        is_empty = status in (101, 204, 304) or headers.get("content-length") == "0"
        if response.is_closed:  # the inner transport has read it, as a mock or a cache does
            self.finish(self.body.feed(response.content) or self.body.end())
        elif is_empty or self._is_head:
            self.finish(self.body.end())

    def _apply_judge(self, response: httpx2.Response) -> None:
        try:
            result = self.call.engine.classifier.classify_result(response)
        except Exception as error:
            self.finish(Failure(type(error).__name__))
            raise
        if result.cause == type(response).__name__:  # the judge has given no cause
            min_wait = parse_result("fail", min_wait=parse_retry_after(response.headers)).min_wait
            result = result._replace(cause=f"HTTP {response.status_code}", min_wait=min_wait)
        if result.outcome != "ok":
            self.call.finish(result)

    def receive_chunk(self, chunk: bytes) -> None:
        timer, progress = self.timer, self.body.progress
        timer.paused_at = now = timer.read_clock()
        if now > timer.get_expiry():
            raise timer.create_error()
        if classification := self.body.feed(chunk):
            self.finish(classification)
        if self.body.progress != progress:
            timer.progressed_at = now

    def finish(self, classification: Classification | None) -> None:
        """Only the first classification counts."""
        if isinstance(classification, Failure):
            min_wait = parse_retry_after(self._headers or {})
            self.call.finish(parse_result("fail", min_wait=min_wait, cause=classification.cause))
        elif classification:
            self.call.finish(parse_result(classification))


def _requests_stream(request: httpx2.Request) -> bool:
    return (
        request.url.path.endswith((":streamGenerateContent", "/invoke-with-response-stream"))
        or request.headers.get("accept") == "text/event-stream"
        or get_request_field(request, "stream") is True
    )
