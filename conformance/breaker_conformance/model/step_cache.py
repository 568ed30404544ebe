"""Memoizes the spec's steps by its state key, because they dominate the cost of a long trace."""

from collections.abc import Hashable
from copy import copy
from functools import lru_cache
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from breaker_spec import Rule, Spec, Ticket, get_deadlines

from .oracle import Answer, Oracle
from .trace import Begin, Call, Config, End, Kill, Reset, Step

MAX_STATES = 5000  # for each cache
MAX_EDGES = 32  # for each state
MAX_IN_FLIGHT = 8  # the cost of a state key grows with the calls in flight
LOOKUP_INTERVAL = 16  # once the cache is full, the misses between attempts to rejoin it


class _Node(NamedTuple):
    spec: Spec  # the first instance that reached this state; never mutated
    tickets: tuple[Ticket, ...]
    now: int  # on the clock of `spec`
    horizon: int  # after so many ticks every deadline has passed
    edges: dict[Hashable, tuple[Answer, tuple[Rule, ...], _Node]]


type StepCache = dict[Hashable, _Node]  # for one config, by state key


@lru_cache(maxsize=4)
def get_shared_cache(config: Config) -> StepCache:
    return {}


class CachedOracle(Oracle):
    """Gives an `Oracle`'s answers. Its `spec` has the same state key, but may use another clock."""

    def __init__(self, config: Config, cache: StepCache) -> None:
        super().__init__(config)
        self._cache = cache
        self._period = config.bucket_duration or 1
        self._now = self._clock_offset = self._miss_count = 0
        self._node = self._find_node()

    def step(self, step: Step) -> tuple[Answer, tuple[Rule, ...]]:
        node = self._node
        key = node and self._get_edge_key(node, step)
        if node and (edge := node.edges.get(key)):
            answer, rules, target = edge
            if type(step) is End:
                del self.in_flight[step.id]
            if target.tickets:
                ids = [*self.in_flight]
                if type(step) is Begin and answer.admitted:
                    ids.append(step.id)
                self.in_flight = dict(zip(ids, target.tickets, strict=True))
            self._node, self.spec = target, target.spec
            self._now, self._clock_offset = step.at, target.now - step.at
            return answer, rules
        if node:
            self.spec = copy(self.spec)
        offset = self._clock_offset
        answer, rules = super().step(replace(step, at=step.at + offset) if offset else step)
        self._now = step.at
        self._miss_count += 1
        self._node = self._find_node()
        if node and self._node and len(node.edges) < MAX_EDGES:
            node.edges[key] = answer, rules, self._node
        return answer, rules

    def get_state_key(self, now: int) -> Hashable:
        return super().get_state_key(now + self._clock_offset)

    def get_ticks_left(self, now: int) -> int:
        return super().get_ticks_left(now + self._clock_offset)

    def _get_edge_key(self, node: _Node, step: Step) -> Hashable:
        pause = step.at - self._now
        if pause > node.horizon:  # only the offset within a bucket still matters
            pause = node.horizon + (pause - node.horizon) % self._period
        match step:
            case Call():
                return pause, step.outcome, step.wait
            case End():
                index = [*self.in_flight, step.id].index(step.id)  # the spec rejects an unknown id
                return pause, step.outcome, step.wait, index
            case Kill():
                return pause, step.on
            case Begin() | Reset():
                return pause, type(step)
            case _:
                assert_never(step)

    def _find_node(self) -> _Node | None:
        is_full = len(self._cache) >= MAX_STATES
        if len(self.in_flight) > MAX_IN_FLIGHT or (is_full and self._miss_count % LOOKUP_INTERVAL):
            return None
        node = self._cache.get(key := self.get_state_key(self._now))
        if node is None and not is_full:
            now, tickets = self._now + self._clock_offset, tuple(self.in_flight.values())
            horizon = max([0, *(at + 1 - now for at in get_deadlines(self.spec, tickets))])
            node = self._cache[key] = _Node(self.spec, tickets, now, horizon, {})
        return node
