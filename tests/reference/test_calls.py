"""How a call is classified, and what its caller gets: results, exceptions and fallbacks."""

import asyncio
import inspect
import traceback
import xmlrpc.client
from datetime import timedelta
from functools import partial, wraps
from unittest.mock import Mock

import pytest

from breaker_reference import DeadlineExceeded, Failure, Skipped
from tests.reference.support import (
    add_failure,
    get_outcome,
    open_breaker,
    raise_error,
    try_call,
)


def call_decorated(breaker, function, *args, **kwargs):
    return breaker(function)(*args, **kwargs)


def call_directly(breaker, function, *args, **kwargs):
    return breaker.call(function, *args, **kwargs)


def call_async(style, breaker, function, *args, **kwargs):
    async def call_service(*args, **kwargs):
        return function(*args, **kwargs)

    return asyncio.run(style(breaker, call_service, *args, **kwargs))


@pytest.fixture(
    params=[
        call_decorated,
        call_directly,
        partial(call_async, call_decorated),
        partial(call_async, call_directly),
    ]
)
def run(request):
    return request.param


def test_arguments_and_the_result_pass_through(build_breaker, run):
    assert run(build_breaker(), lambda *a, **k: (a, k), 1, self=2) == ((1,), {"self": 2})


def test_the_call_that_opens_it_keeps_its_own_exception(build_breaker, run):
    breaker, error = build_breaker(), ConnectionError()
    with pytest.raises(ConnectionError) as caught:
        run(breaker, Mock(side_effect=error))
    assert (caught.value, breaker.state) == (error, "open")


def test_each_skip_raises_a_fresh_exception(build_breaker, run):
    breaker, skips = open_breaker(build_breaker()), []
    for _ in range(3):
        with pytest.raises(Skipped) as caught:
            run(breaker, raise_error)
        skips.append(caught.value)
    assert len(set(skips)) == 3
    assert len({len(traceback.extract_tb(skip.__traceback__)) for skip in skips}) == 1


def test_a_skip_gives_its_reason(build_breaker, clock):
    def get_skip():
        with pytest.raises(Skipped) as caught:
            breaker.begin()
        return caught.value.reason, caught.value.retry_after, str(caught.value)

    breaker = open_breaker(build_breaker())
    clock.now = 2.5
    assert get_skip() == ("cooldown", 7.5, "the breaker is open for another 7.5 s")
    clock.now = 10
    breaker.begin()
    assert get_skip() == ("probing", None, "a probe is already in flight")
    breaker.kill()
    assert get_skip() == ("killed", None, "the kill switch is on")


def test_the_fallback_answers_until_exactly_the_cooldown(build_breaker, clock, run):
    breaker = open_breaker(build_breaker(fallback=lambda a, b: ("fallback", a, b)))
    clock.now = 9.999999
    assert run(breaker, raise_error, 1, b=2) == ("fallback", 1, 2)
    clock.now = 10
    assert run(breaker, lambda: "probe") == "probe"
    breaker.kill()
    assert run(breaker, raise_error, 1, b=2) == ("fallback", 1, 2)


def test_a_failure_is_raised_unless_fallback_on_names_it(build_breaker, run):
    with pytest.raises(ConnectionError):
        run(build_breaker(fallback=str, fallback_on=KeyError), raise_error)


def test_a_fallback_does_not_hide_the_failure_and_runs_once(build_breaker, run):
    fallback = Mock(return_value="fallback")
    breaker = build_breaker(fallback=fallback, fallback_on=ConnectionError)
    assert run(breaker, raise_error) == "fallback"
    assert (breaker.state, fallback.call_count) == ("open", 1)


@pytest.mark.parametrize("is_open", [False, True])
def test_a_failing_fallback_is_neither_run_again_nor_counted(build_breaker, run, is_open):
    fallback = Mock(side_effect=KeyError)
    breaker = build_breaker(2, fallback=fallback, fallback_on=Exception)
    with pytest.raises(KeyError):
        run(open_breaker(breaker) if is_open else breaker, raise_error)
    assert (fallback.call_count, breaker.snapshot().failures) == (1, 0 if is_open else 1)


def test_a_function_may_have_its_own_fallback_and_it_may_be_async(build_breaker):
    async def get_fallback():
        return "own"

    @open_breaker(build_breaker(fallback=lambda: "shared"))(fallback=get_fallback)
    async def ask_model():
        raise_error()

    assert asyncio.run(ask_model()) == "own"


@pytest.mark.parametrize("style", [call_decorated, call_directly])
def test_a_plain_wrapper_around_a_coroutine_function_gets_a_fallback_to_match(build_breaker, style):
    async def create_answer():
        raise_error()

    async def ask_model():
        return await style(breaker, wraps(create_answer)(lambda: create_answer()))

    breaker = build_breaker(fallback=lambda: "busy", fallback_on=ConnectionError)
    assert [asyncio.run(ask_model()), breaker.state, asyncio.run(ask_model())] == [
        "busy",
        "open",
        "busy",
    ]
    assert style(breaker, wraps(create_answer)(lambda: asyncio.run(create_answer()))) == "busy"


def test_a_proxy_that_has_every_attribute_can_be_the_probe(build_breaker, clock):
    breaker, method = (
        open_breaker(build_breaker()),
        xmlrpc.client._Method(lambda name, args: name, "ping"),
    )
    clock.now = 10
    assert breaker.call(method) == "ping"


def test_an_inner_breakers_skip_is_no_failure_and_loses_no_probe(build_breaker, clock, run):
    outer, inner = open_breaker(build_breaker()), build_breaker()
    inner.kill()
    clock.now = 10
    with pytest.raises(Skipped):
        run(outer, inner(raise_error))
    assert outer.state == "half_open"
    assert run(outer, lambda: "probe") == "probe"
    with pytest.raises(Skipped):
        run(outer, inner(raise_error))
    assert outer.state == "closed"


@pytest.mark.parametrize(
    ("options", "error", "failures"),
    [
        ({}, TimeoutError, 2),
        ({}, KeyboardInterrupt, 1),
        ({}, asyncio.CancelledError, 1),
        ({"abandon_on": LookupError}, KeyError, 1),
        ({"abandon_on": (LookupError, TimeoutError)}, DeadlineExceeded, 2),
        ({"judge_error": lambda error: "ok"}, KeyError, 0),
        ({"judge_error": lambda error: "abandon"}, KeyError, 1),
        ({"judge_error": lambda error: "ok"}, DeadlineExceeded, 2),
    ],
)
def test_what_an_exception_counts_as(build_breaker, options, error, failures):
    breaker = build_breaker(9, **options)
    breaker.begin().end("fail")
    with pytest.raises(error):
        breaker.call(Mock(side_effect=error))
    assert breaker.snapshot().failures == failures


def test_a_result_can_count_as_a_failure_and_is_still_returned(build_breaker, run):
    breaker = build_breaker(judge_result=lambda status: "fail" if status >= 500 else "ok")
    assert (run(breaker, lambda: 200), breaker.state) == (200, "closed")
    assert (run(breaker, lambda: 503), breaker.state) == (503, "open")


def test_a_broken_judge_still_ends_the_probe(build_breaker, clock):
    breaker = open_breaker(build_breaker(judge_result=bool))
    clock.now = 10
    with pytest.raises(ValueError, match='"ok", "fail" or "abandon", not False'):
        breaker.call(int)
    assert breaker.state == "open"


def build_group(*errors):
    return ExceptionGroup("outer", [ExceptionGroup("inner", errors)])


@pytest.mark.parametrize(
    ("error", "outcome", "answer"),
    [
        (build_group(KeyError(), Skipped()), "abandon", ExceptionGroup),
        (build_group(KeyError(), OSError()), "fail", ExceptionGroup),
        (build_group(OSError(), TimeoutError()), "fail", "fallback"),
        (build_group(KeyError(), ValueError()), "ok", ExceptionGroup),
    ],
)
def test_a_group_is_classified_by_its_members(build_breaker, run, error, outcome, answer):
    def judge_error(error):
        return "ok" if isinstance(error, ValueError) else "fail"

    options = {"abandon_on": KeyError, "judge_error": judge_error, "fallback_on": OSError}
    breaker = add_failure(build_breaker(9, fallback=lambda: "fallback", **options))
    assert try_call(run, breaker, Mock(side_effect=error)) == answer
    assert get_outcome(breaker) == outcome


def test_a_judge_can_say_how_long_to_stay_open(build_breaker, run):
    by_error = build_breaker(judge_error=lambda error: ("fail", timedelta(minutes=1)))
    by_result = build_breaker(judge_result=lambda seconds: ("fail", seconds))
    try_call(run, by_error, raise_error)
    run(by_result, lambda: 2.5)
    assert [each.snapshot().retry_after for each in (by_error, by_result)] == [60, 2.5]
    with pytest.raises(ValueError, match='only the outcome "fail" can have a wait'):
        run(build_breaker(judge_result=lambda _: ("ok", 1)), int)


def test_a_permit_ends_once(build_breaker):
    breaker = build_breaker(2)
    permit = breaker.begin()
    for outcome in ("fail", "fail", "ok"):
        permit.end(outcome)
    assert breaker.snapshot().failures == 1


def test_a_guard_ignores_the_fallback_and_serves_one_block_at_a_time(build_breaker):
    breaker = build_breaker(fallback=str)
    with (guard := breaker.guard()), pytest.raises(RuntimeError, match="in use"), guard:
        pass
    with pytest.raises(Skipped), open_breaker(breaker).guard():
        pytest.fail("the block ran")


def test_methods_and_signatures_are_kept(build_breaker):
    breaker = build_breaker()

    class Client:
        @breaker
        async def ask(self, question: str) -> str:
            """Asks."""
            return question

        @breaker
        @classmethod
        def kind(cls):
            return cls

    assert inspect.iscoroutinefunction(Client.ask)
    assert str(inspect.signature(Client().ask)) == "(question: str) -> str"
    assert Client.ask.__doc__ == "Asks."
    assert (asyncio.run(Client().ask("q")), Client().kind()) == ("q", Client)


def test_a_traceback_shows_source_for_every_frame(build_breaker, run):
    with pytest.raises(ConnectionError) as caught:
        run(build_breaker(), raise_error)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert any(frame.filename.endswith("_wrappers.py") for frame in frames)
    assert all(frame.line for frame in frames)


@pytest.mark.parametrize(
    ("failure", "duration"),
    [
        (Failure("HTTP 429"), 10),
        (Failure("HTTP 429", wait=2), 2),
        (Failure("HTTP 429", min_wait=2), 10),
        (Failure("HTTP 429", min_wait=timedelta(minutes=1)), 60),
    ],
)
def test_a_judge_can_return_a_failure_with_details(build_breaker, failure, duration):
    breaker = build_breaker(judge_result=lambda value: failure)
    breaker.call(int)
    snapshot = breaker.snapshot()
    assert (snapshot.retry_after, snapshot.last_failure) == (duration, "HTTP 429")
