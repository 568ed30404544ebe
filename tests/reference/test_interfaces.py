"""The conformance check through each way of guarding a call, and not through permits alone."""

from asyncio import CancelledError
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import SimpleNamespace, coroutine

import pytest
from greenlet import getcurrent, greenlet

from breaker_conformance import FEATURES, InProcess, assert_conforms, golden_traces
from breaker_conformance.adapters import reference as reference_adapter
from breaker_reference import Breaker

TRACES = golden_traces()

# Each service stops in mid-call until it is told its outcome.


def raise_outcome(result):
    outcome, wait = result
    if outcome != "ok":
        raise ConnectionError(wait) if outcome == "fail" else CancelledError


def run_function():
    raise_outcome(getcurrent().parent.switch())


def run_generator():
    raise_outcome((yield))


async def run_coroutine():
    await coroutine(run_generator)()


async def run_async_generator():
    yield await run_coroutine()


def run_block(breaker):
    with breaker.guard():
        yield from run_generator()


async def run_async_block(breaker):
    async with breaker.guard():
        await run_coroutine()


async def drain_stream(stream):
    async for _ in stream:
        pass


def start_greenlet(function):
    resume = greenlet(function).switch
    resume()
    return resume


def start_stepping(work):
    """Each has its own context, as a task does."""
    resume = partial(Context().run, work.send)
    resume(None)
    return resume


STYLES = {
    "decorator": lambda b: start_greenlet(b(run_function)),
    "with": lambda b: start_stepping(run_block(b)),
    "async decorator": lambda b: start_stepping(b(run_coroutine)()),
    "generator": lambda b: start_stepping(b(run_generator)()),
    "async generator": lambda b: start_stepping(drain_stream(b(run_async_generator)())),
}
VARIANTS = {
    "call": lambda b: start_greenlet(partial(b.call, run_function)),
    "async with": lambda b: start_stepping(run_async_block(b)),
    "async call": lambda b: start_stepping(b.call(run_coroutine)),
    "generator by call": lambda b: start_stepping(b.call(run_generator)),
    "async generator by call": lambda b: start_stepping(drain_stream(b.call(run_async_generator))),
    "returned coroutine": lambda b: start_stepping(b(lambda: run_coroutine())()),
    "returned generator": lambda b: start_stepping(b(lambda: run_generator())()),
    "returned async generator": lambda b: start_stepping(
        drain_stream(b(lambda: run_async_generator())())
    ),
}


def build_adapter(start, **options):
    def build(**settings):
        breaker = Breaker(**settings | options)

        def begin():
            resume = start(breaker)

            def end(outcome, wait):
                with suppress(StopIteration, ConnectionError, CancelledError):
                    resume((outcome, wait))

            return SimpleNamespace(found=breaker.state, end=end)

        commands = {name: getattr(breaker, name) for name in ("kill", "resume", "reset")}
        return SimpleNamespace(begin=begin, **commands)

    features = [each for each in FEATURES if each != "wait" or "judge_error" in options]
    return InProcess(partial(reference_adapter.run, build=build), features)


JUDGED = {"judge_error": lambda error: ("fail", error.args[0])}


@pytest.mark.slow
@pytest.mark.parametrize("style", ["decorator", "async decorator"])
def test_the_default_check_passes(style):
    assert_conforms(build_adapter(STYLES[style]))


@pytest.mark.parametrize(
    ("style", "options"),
    [
        *((style, {}) for style in STYLES),
        *(pytest.param(style, JUDGED, marks=pytest.mark.slow) for style in STYLES | VARIANTS),
    ],
)
def test_the_golden_traces_pass(style, options):
    subject = build_adapter((STYLES | VARIANTS)[style], **options)
    for trace in TRACES:
        if options or "wait" not in trace.features:
            assert_conforms(subject, trace)


@pytest.mark.parametrize("style", STYLES)
def test_a_planted_fault_shows_through_each_style(style):
    [trace] = (each for each in TRACES if each.name == "one-probe-at-a-time")
    with pytest.raises(AssertionError, match="one-probe-at-a-time"):
        assert_conforms(build_adapter(STYLES[style], probes=2, probes_at_once=2), trace)
