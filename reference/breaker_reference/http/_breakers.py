"""A transport's breakers, by key. Keys are logged, so they hold no password, path or query."""

import io
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import httpx2

from .._breaker import Breaker
from .._state import Open
from .events import parse_json
from .providers import get_field


def by_host(request: httpx2.Request) -> str:
    """Such as "api.openai.com". It includes the port, unless that is the scheme's default."""
    return request.url.netloc.decode()


def by_model(request: httpx2.Request) -> str:
    """Such as "api.openai.com/gpt-5", or the host alone if no JSON body names a model."""
    if isinstance(model := get_request_field(request, "model"), str):
        return f"{by_host(request)}/{model[:200].encode('unicode_escape').decode()}"
    return by_host(request)


def get_request_field(request: httpx2.Request, name: str) -> object:
    try:
        return get_field(parse_json(request.content), name)
    except httpx2.RequestNotRead:
        return None


def create_factory(
    *, name: str = "", record: Any = None, **settings: Any
) -> Callable[..., Breaker]:
    """Return a function that builds the breaker for a key. Invalid settings raise now."""
    unused_file = io.StringIO() if hasattr(record, "write") else record
    Breaker(name=name or "transport", record=unused_file, **settings)
    prefix = f"{name}/" if name else ""
    files = iter([record])  # a recording is of one breaker, so only the first gets the file
    return lambda key: Breaker(name=prefix + key, record=next(files, None), **settings)


class BreakerCache:
    """Evicts the least recently used breaker, but never a killed one.

    Breakers in their cooldown are kept while they fill at most three quarters of `max_size`.
    Each dict operation is atomic, so threads and forks need no lock.
    """

    def __init__(self, factory: Callable[[str], Breaker], max_size: int) -> None:
        if type(max_size) is not int or max_size < 1:
            raise ValueError(f"max_breakers must be an integer of at least 1, not {max_size!r}")
        self.listeners: list[Callable[[Breaker], object]] = []
        self._factory = factory
        self._max_size = max_size
        self._recent: OrderedDict[str, Breaker] = OrderedDict()
        self._pinned: dict[str, Breaker] = {}

    def get_all(self) -> Mapping[str, Breaker]:
        return frozendict(dict.copy(self._recent) | self._pinned)

    def get(self, key: str) -> Breaker:
        with suppress(KeyError):
            self._recent.move_to_end(key)
        return self._recent.get(key) or self._pinned.get(key) or self._add_breaker(key)

    def pin(self, key: str) -> Breaker:
        """Exempt a breaker from eviction, so that a later `kill` on it has an effect."""
        breaker = self._pinned.setdefault(key, self.get(key))
        self._recent.pop(key, None)
        return breaker

    def _add_breaker(self, key: str) -> Breaker:
        if not isinstance(key, str):
            raise TypeError(f"key= must return a string, not {type(key).__name__}")
        if not isinstance(breaker := self._factory(key), Breaker):
            raise TypeError(f"breaker= must return a Breaker, not {type(breaker).__name__}")
        while len(self._recent) >= self._max_size:
            with suppress(LookupError, RuntimeError):  # a concurrent change
                self._evict_breaker()
        if (cached := self._recent.setdefault(key, breaker)) is breaker:
            for listener in self.listeners:
                listener(breaker)
        return cached

    def _evict_breaker(self) -> None:
        oldest = list(islice(self._recent.items(), 3 * self._max_size // 4 + 1))
        key, breaker = next((row for row in oldest if not _is_cooldown_active(row[1])), oldest[0])
        if breaker._engine.circuit.state.killed:
            self._pinned.setdefault(key, breaker)
        del self._recent[key]


def _is_cooldown_active(breaker: Breaker) -> bool:
    """Reads the cached state, since `snapshot` could block an event loop on a store."""
    circuit = breaker._engine.circuit
    return isinstance(state := circuit.state, Open) and circuit.clock() < state.open_until
