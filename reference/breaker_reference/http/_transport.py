"""The sync and async transports, and the clients that are built on them."""

import copy
import math
from collections.abc import Callable, Mapping
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Any, Unpack, cast

import httpx2

from .._breaker import Breaker
from .._call import Call
from .._fallback import resolve_awaitable
from .._settings import MICROSECONDS_PER_SECOND, convert_to_microseconds
from .._values import Skipped
from ._attempt import Attempt
from ._breakers import BreakerCache, by_host, create_factory
from ._options import ClientOptions, ConnectionOptions, TransportOptions, pop_options
from ._skips import convert_skip
from ._streams import BodyStream

SDK_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
CLIENT_ONLY = ClientOptions.__optional_keys__ - TransportOptions.__optional_keys__


class _Base[Inner]:
    _is_async = False

    def __init__(self, transport: Inner | None = None, **options: Unpack[TransportOptions]) -> None:
        breaker, key = options.pop("breaker", None), options.pop("key", by_host)
        max_breakers = options.pop("max_breakers", 1000)
        self._idle_timeout = math.inf
        if (timeout := options.pop("stream_idle_timeout", None)) is not None:
            microseconds = convert_to_microseconds("stream_idle_timeout", timeout, 1)
            self._idle_timeout = microseconds / MICROSECONDS_PER_SECOND
        settings: dict[str, Any] = dict(options)
        connection = pop_options(settings, ConnectionOptions.__optional_keys__)
        method = "handle_async_request" if self._is_async else "handle_request"
        if transport is not None and not hasattr(transport, method):
            raise TypeError(f"transport must have {method}, which {type(transport).__name__} lacks")
        if transport is not None and (name := min(connection, default=None)):
            raise TypeError(f"{name} cannot be combined with transport=; pass it to that transport")
        if breaker is not None and (name := min(settings, default=None)):
            raise TypeError(f"{name} cannot be combined with breaker=; pass {name} to Breaker()")
        if not callable(key) or not (breaker is None or callable(breaker)):
            raise TypeError("key must be a function, and breaker a Breaker or a function")
        if not isinstance(breaker, Breaker):
            self._breakers = BreakerCache(breaker or create_factory(**settings), max_breakers)
        elif key is by_host:
            self._breakers, key = BreakerCache(lambda _: breaker, 1), lambda _: breaker.name
        else:
            raise TypeError("key cannot be combined with one Breaker; pass a function as breaker=")
        self._get_key = key
        client_class: Any = httpx2.AsyncClient if self._is_async else httpx2.Client
        self._create_client = partial(client_class, **{"limits": SDK_LIMITS} | connection)
        self._inner: Any = transport or self._create_client()

    @property
    def breakers(self) -> Mapping[str, Breaker]:
        """The current breakers, by key."""
        return self._breakers.get_all()

    def breaker_for(self, key: str) -> Breaker:
        """Return the breaker for a key or URL, and exempt it from eviction."""
        if self._get_key is by_host:
            key = by_host(httpx2.Request("GET", key if "://" in key else f"//{key}"))
        return self._breakers.pin(key)

    def on_breaker(self, listener: Callable[[Breaker], object], /) -> None:
        """Call `listener` with each current breaker, and with each one that is built later."""
        self._breakers.listeners.append(listener)
        for breaker in self.breakers.values():
            listener(breaker)

    def _get_breaker(self, request: httpx2.Request) -> Breaker:
        if not isinstance(request, httpx2.Request):
            package = type(request).__module__.partition(".")[0]
            raise TypeError(f"{type(self).__name__} needs a client of httpx2, not of {package}")
        return self._breakers.get(self._get_key(request))

    def _start_attempt(self, call: Call, request: httpx2.Request) -> tuple[Attempt, Any]:
        """Return the attempt, and the transport that is to send it."""
        sender = self._inner
        if is_default := isinstance(sender, httpx2.Client | httpx2.AsyncClient):
            if sender.is_closed:  # this transport has outlived an outer client
                sender = self._inner = self._create_client()
            sender = sender._transport_for_url(request.url)  # applies the proxies and mounts
        has_pool = isinstance(sender, httpx2.HTTPTransport | httpx2.AsyncHTTPTransport)
        attempt = Attempt(call, request, self._idle_timeout, has_pool)
        attempt.needs_keepalive = is_default
        trace = attempt.trace_step_async if self._is_async else attempt.trace_step
        request.extensions["trace"] = trace
        return attempt, sender

    def _wrap_response(
        self, request: httpx2.Request, response: httpx2.Response, attempt: Attempt
    ) -> httpx2.Response:
        if response.has_redirect_location and attempt.call.get_probe():
            # A host that only redirects to other breakers' hosts could otherwise never close.
            with suppress(httpx2.InvalidURL, ValueError):
                target = copy.copy(request)
                target.url = request.url.join(response.headers["location"])
                attempt.has_moved = self._get_key(target) != self._get_key(request)
        attempt.receive_response(response)
        if attempt.call.result is None:
            response.stream = BodyStream(response, attempt)
        return response


class BreakerTransport(_Base[httpx2.BaseTransport], httpx2.BaseTransport):
    """Sends each request of an `httpx2.Client` through a breaker. A skip raises `Skipped`.

    It takes `breaker`, `key`, `max_breakers` and `stream_idle_timeout`, the arguments of `Breaker`,
    and either an inner `transport` or the connection options of `httpx2.Client`. See docs/http.md.
    """

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        breaker = self._get_breaker(request)
        call, response = Call(breaker._engine), None
        try:
            if skip := call.begin():
                raise convert_skip(call.create_skipped(skip), request)
            attempt, sender = self._start_attempt(call, request)
            with attempt:
                response = call.run(sender.handle_request, (request,), {})
                if attempt.needs_error_body(response) and not response.is_closed:
                    with closing(response.stream) as stream:
                        response.stream = httpx2.ByteStream(b"".join(stream))
                return self._wrap_response(request, response, attempt)
        except BaseException as error:
            call.release()
            if response is not None:
                response.close()
            if fallback := _find_fallback(breaker, error):
                return cast(httpx2.Response, fallback(request))
            raise
        finally:
            call.engine.circuit.flush()

    def close(self) -> None:
        self._inner.close()


class AsyncBreakerTransport(_Base[httpx2.AsyncBaseTransport], httpx2.AsyncBaseTransport):
    """As `BreakerTransport`, for an `httpx2.AsyncClient`."""

    _is_async = True

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        breaker = self._get_breaker(request)
        call, response = Call(breaker._engine), None
        try:
            if skip := await call.begin_async():
                raise convert_skip(call.create_skipped(skip), request)
            attempt, sender = self._start_attempt(call, request)
            with attempt:
                response = await call.run_async(sender.handle_async_request, (request,), {})
                if attempt.needs_error_body(response) and not response.is_closed:
                    async with aclosing(response.stream) as stream:
                        response.stream = httpx2.ByteStream(b"".join([c async for c in stream]))
                return self._wrap_response(request, response, attempt)
        except BaseException as error:
            call.release()
            if response is not None:
                await response.aclose()
            if fallback := _find_fallback(breaker, error):
                return cast(httpx2.Response, await resolve_awaitable(fallback(request)))
            raise
        finally:
            await call.engine.circuit.flush_async()

    async def aclose(self) -> None:
        await self._inner.aclose()


class _ClientBase[Transport]:
    _create_transport: Callable[..., Transport]

    def __init__(self, *, transport: Any = None, **options: Unpack[ClientOptions]) -> None:
        remaining: dict[str, Any] = {"follow_redirects": True, **options}  # as in the SDKs
        client_options = pop_options(remaining, CLIENT_ONLY)
        self.transport = self._create_transport(transport, **remaining)
        client_options |= {"transport": self.transport, "trust_env": options.get("trust_env", True)}
        super().__init__(**client_options)


class BreakerClient(_ClientBase[BreakerTransport], httpx2.Client):
    """An `httpx2.Client` on a `BreakerTransport`. It takes the arguments of both."""

    _create_transport = BreakerTransport


class AsyncBreakerClient(_ClientBase[AsyncBreakerTransport], httpx2.AsyncClient):
    """An `httpx2.AsyncClient` on an `AsyncBreakerTransport`. It takes the arguments of both."""

    _create_transport = AsyncBreakerTransport


def _find_fallback(breaker: Breaker, error: BaseException) -> Callable[..., Any] | None:
    is_covered = isinstance(error, Exception) and breaker._fallback.covers(error)
    return breaker._fallback.function if is_covered or isinstance(error, Skipped) else None
