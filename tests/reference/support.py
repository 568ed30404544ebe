import asyncio


def raise_error(*args, **kwargs):
    raise ConnectionError("down")


def open_breaker(breaker):
    while breaker.state != "open":
        breaker.begin().end("fail")
    return breaker


def try_call(function, *args):
    """Return its result, or the class of its exception."""
    try:
        return function(*args)
    except Exception as error:
        return type(error)


def add_failure(breaker):
    breaker.begin().end("fail")
    return breaker


def get_outcome(breaker):
    """Return the outcome of the only call since `add_failure`, which must have ended."""
    assert count_in_flight(breaker) == 0
    return {0: "ok", 1: "abandon", 2: "fail"}[breaker.snapshot().failures]


def get_status(breaker):
    snapshot = breaker.snapshot()
    return snapshot.state, snapshot.failures


def count_in_flight(breaker):
    return len(breaker._engine.circuit.generation.in_flight)


async def wait_forever():
    await asyncio.Event().wait()
