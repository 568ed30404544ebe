"""Random programs of nested, concurrent, cancelled and streamed calls, through the decorators."""

import asyncio
import io
from contextlib import aclosing, suppress
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from breaker_conformance.audit import audit_recording
from breaker_reference import Breaker, Skipped, _core
from breaker_reference._call import Call
from tests.clock import Clock
from tests.reference.support import count_in_flight


class Node(NamedTuple):
    """A guarded call that runs its children and then ends."""

    style: str
    ending: str
    duration: int
    children: list[Node]
    is_concurrent: bool
    interruption: str | None  # what its caller does
    interruption_delay: int  # in iterations of the event loop
    is_error_swallowed: bool


def build_nodes(children):
    return st.builds(
        Node,
        st.sampled_from(["coroutine", "returned", "task", "block", "stream", "closed", "sync"]),
        st.sampled_from(["return", "raise", "raise", "abandon", "kill", "reset"]),
        st.sampled_from([0, 1, 4]),
        children,
        st.booleans(),
        st.sampled_from([None, None, "cancel", "timeout"]),
        st.integers(0, 3),
        st.booleans(),
    )


NODES = st.recursive(
    build_nodes(st.just([])), lambda nodes: build_nodes(st.lists(nodes, max_size=3)), max_leaves=5
)
PROGRAMS = st.lists(NODES, min_size=1, max_size=5)
OPTIONS = st.sampled_from(
    [
        {},
        {"threshold": 2, "margin": 1, "deadline": 3600},
        {"window": 3, "probes": 2, "probes_at_once": 2},
        {"window_duration": 8, "slow_call_duration": 4, "min_calls": 2},
        {"fallback": lambda *_: (), "fallback_on": ConnectionError},
        {"shadow": True},
    ]
)


class Interpreter:
    def __init__(self, options, file):
        self.clock = Clock()
        defaults = {"threshold": 1, "cooldown": 3, "abandon_on": KeyError}
        self.breaker = Breaker(**defaults | options, clock=self.clock, record=file)

    def end_node(self, node):
        self.clock.now += node.duration
        match node.ending:
            case "raise":
                raise ConnectionError
            case "abandon":
                raise KeyError
            case "kill":
                self.breaker.resume() if self.breaker.snapshot().killed else self.breaker.kill()
            case "reset":
                self.breaker.reset()

    def run_sync_node(self, node):
        for child in node.children:
            with suppress(*child.is_error_swallowed * [Exception]):
                list(self.breaker(self.generate_sync_items)(child))
        self.end_node(node)

    def generate_sync_items(self, node):
        yield
        self.breaker(self.run_sync_node)(node)

    async def run_body(self, node):
        await asyncio.sleep(0)
        if node.is_concurrent:
            async with asyncio.TaskGroup() as group:
                for child in node.children:
                    group.create_task(self.run_node(child))
        else:
            for child in node.children:
                await self.run_node(child)
        self.end_node(node)

    async def generate_items(self, node):
        yield
        yield await self.run_body(node)

    async def call_node(self, node):
        breaker = self.breaker
        match node.style:
            case "coroutine":
                await breaker(self.run_body)(node)
            case "returned" | "task":
                start = asyncio.create_task if node.style == "task" else lambda value: value
                if work := breaker(lambda: start(self.run_body(node)))():
                    await work
            case "block":
                async with breaker.guard():
                    await self.run_body(node)
            case "stream" | "closed":
                async with aclosing(breaker(self.generate_items)(node)) as stream:
                    async for _ in stream:
                        await asyncio.sleep(0)
                        if node.style == "closed":
                            break
            case "sync":
                breaker(self.run_sync_node)(node)

    async def run_node(self, node):
        with suppress(*node.is_error_swallowed * [Exception]):
            if node.interruption is None:
                return await self.call_node(node)
            async with asyncio.timeout(None) as timeout, asyncio.TaskGroup() as group:
                task = group.create_task(self.call_node(node))
                for _ in range(node.interruption_delay):
                    await asyncio.sleep(0)
                task.cancel() if node.interruption == "cancel" else timeout.reschedule(0)
        return None

    async def run_program(self, program):
        for node in program:
            with suppress(ExceptionGroup, ConnectionError, KeyError, TimeoutError, Skipped):
                await self.run_node(node)
            await asyncio.sleep(0)  # for done callbacks


def check_program(program, options, path):
    """A recording disables the shortcuts, so the program also runs without one."""
    file = io.StringIO()
    for interpreter in (Interpreter(options, file), Interpreter(options, None)):
        asyncio.run(interpreter.run_program(program))
        assert count_in_flight(interpreter.breaker) == 0, "a call stayed in flight"
        assert not interpreter.breaker._engine.timed_calls
    recording = file.getvalue()
    assert recording.count('"admitted": true') == recording.count('"end"'), "a call never ended"
    if '"begin"' in recording:
        path.write_text(recording)
        audit = audit_recording(path)
        assert (audit.deviation, audit.tolerated_line) == (None, None), "the audit failed"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("programs") / "live.jsonl"


def check_programs(path, **overrides):
    @settings(**overrides)
    @given(PROGRAMS, OPTIONS)
    def check_example(program, options):
        check_program(program, options, path)

    check_example()


def test_no_call_stays_in_flight_and_the_recording_conforms(path):
    check_programs(path, max_examples=100 if settings().derandomize else 2000)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (Call, "release", lambda call: None, "in flight|never ended"),
        (_core, "_open_circuit", lambda state, *_: state, "the audit failed"),
    ],
)
def test_a_planted_fault_is_found(path, monkeypatch, owner, name, fault, message):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=message):
        check_programs(path, phases=[Phase.generate], report_multiple_bugs=False, derandomize=True)
