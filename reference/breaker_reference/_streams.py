"""Guards a generator function or an async generator function.

A stream begins when its first item is requested. It succeeds when it is exhausted, or closed after
an item. If it ends on an exception that its reader threw in, it is abandoned. Its fallback replaces
only a skip, so that it is never appended to a partial stream.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Generator
from typing import Any
lazy import asyncio

from ._call import Call, Engine
from ._circuit import ABANDON, OK
from ._fallback import Fallback, Function, resolve_awaitable


def wrap_generator(engine: Engine, function: Function, fallback: Fallback) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = Call(engine)
        try:
            if skip := call.begin():
                if fallback.function is None:
                    raise call.create_skipped(skip)
                return (yield from fallback.function(*args, **kwargs))
            stream = function(*args, **kwargs)
            value, is_thrown = None, False
            while True:
                try:
                    item = call.run(stream.throw if is_thrown else stream.send, (value,), {})
                except StopIteration as stop:
                    call.finish(ABANDON if is_thrown else OK)
                    engine.circuit.flush()
                    return stop.value
                except BaseException as error:
                    call.finish(ABANDON) if is_thrown else call.finish_with_error(error)
                    engine.circuit.flush()
                    raise
                try:
                    value, is_thrown = (yield item), False
                except GeneratorExit:
                    call.finish(OK)
                    stream.close()
                    raise
                except BaseException as error:
                    value, is_thrown = error, True
        finally:
            call.release()

    return wrapper


def wrap_async_generator(engine: Engine, function: Function, fallback: Fallback) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = Call(engine)
        try:
            if skip := await call.begin_async():
                if fallback.function is None:
                    raise call.create_skipped(skip)
                items = await resolve_awaitable(fallback.function(*args, **kwargs))
                async for item in items if isinstance(items, AsyncIterable) else _iterate(items):
                    yield item
                return
            stream = function(*args, **kwargs)
            value, is_thrown = None, False
            while True:
                try:
                    resume = stream.athrow if is_thrown else stream.asend
                    item = await call.run_async(resume, (value,), {})
                except StopAsyncIteration:
                    call.finish(ABANDON if is_thrown else OK)
                    await engine.circuit.flush_async()
                    return
                except BaseException as error:
                    call.finish(ABANDON) if is_thrown else await call.finish_with_error_async(error)
                    raise
                try:
                    value, is_thrown = (yield item), False
                except GeneratorExit:
                    call.finish(OK)
                    await stream.aclose()
                    raise
                except BaseException as error:
                    if _is_cancelled_close(error):
                        call.finish(OK)
                    value, is_thrown = error, True
        finally:
            call.release()

    return wrapper


def _is_cancelled_close(error: BaseException) -> bool:
    """asyncio closes a dropped generator in a task, which may be cancelled before it starts.

    That error is raised directly at the `yield`. One that a reader throws has a longer traceback.
    """
    traceback = error.__traceback__
    return isinstance(error, asyncio.CancelledError) and not (traceback and traceback.tb_next)


async def _iterate(items: Any) -> AsyncGenerator[Any]:
    for item in items:
        yield item
