"""The keyword arguments of the transports and clients, for type checkers."""

from collections.abc import Callable, Mapping
from ssl import SSLContext
from typing import Any, TypedDict

import httpx2

from .._breaker import Breaker
from .._keywords import BreakerOptions
from .._settings import Seconds


class ConnectionOptions(TypedDict, total=False):
    """The arguments that an `httpx2.Client` does not pass to a custom transport."""

    verify: SSLContext | str | bool
    cert: Any
    proxy: httpx2.URL | httpx2.Proxy | str | None
    mounts: Mapping[str, Any] | None
    trust_env: bool
    http1: bool
    http2: bool
    limits: httpx2.Limits


class TransportOptions(BreakerOptions, ConnectionOptions, total=False):
    breaker: Breaker | Callable[[str], Breaker] | None
    key: Callable[[httpx2.Request], str]
    max_breakers: int
    stream_idle_timeout: Seconds | None


class ClientOptions(TransportOptions, total=False):
    auth: Any
    params: Any
    headers: Any
    cookies: Any
    timeout: httpx2.Timeout | float | None
    follow_redirects: bool
    max_redirects: int
    event_hooks: Mapping[str, list[Callable[..., Any]]] | None
    base_url: httpx2.URL | str
    default_encoding: str | Callable[[bytes], str | None]


def pop_options(options: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names & options.keys()}
