"""Guards a function or a coroutine function.

The caller gets the very object that the function returned, with one exception: a native coroutine,
generator or async generator has not run yet, so it is guarded when it runs. A future is returned
unchanged, and counted when it is done.

In outline, each wrapper is `call.begin()`, the function, and `call.finish()`. For a call that is
not nested and needs no hook, it takes the shortcuts of `_circuit` directly, at half the cost.
"""

from contextlib import suppress
from functools import partial
from inspect import (
    CO_ASYNC_GENERATOR,
    CO_COROUTINE,
    CO_GENERATOR,
    CO_ITERABLE_COROUTINE,
    isawaitable,
    iscoroutinefunction,
    unwrap,
)
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any
from weakref import finalize
lazy import asyncio

from ._call import Call, Engine
from ._circuit import OK
from ._deadline import get_async_library
from ._fallback import Fallback, Function, resolve_awaitable
from ._streams import wrap_async_generator, wrap_generator

LAZY_TYPES = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


def wrap_callable(engine: Engine, function: Function, fallback: Fallback) -> Function:
    """Return a guarded function of the same kind as `function`."""
    flags = function.__code__.co_flags if type(function) is FunctionType else _get_flags(function)
    if flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE):
        return wrap_coroutine_function(engine, function, fallback)
    if flags & CO_GENERATOR:
        return wrap_generator(engine, function, fallback)
    if flags & CO_ASYNC_GENERATOR:
        return wrap_async_generator(engine, function, fallback)
    return wrap_function(engine, function, fallback)


def _get_flags(function: Function) -> int:
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None)
    if type(code) is not CodeType:  # an RPC proxy has every attribute
        code = getattr(type(function).__call__, "__code__", None)
    return code.co_flags if code else 0


def wrap_function(engine: Engine, function: Function, fallback: Fallback) -> Function:
    circuit, current_call = engine.circuit, engine.current_call
    plain_type: type | None = None  # the last result type that was neither lazy nor a future

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal plain_type
        call = Call(engine)
        try:
            generation = circuit.admitting_generation or circuit.get_cached_generation()
            if generation is not None and not engine.has_begin_hooks and current_call.get() is None:
                call.generation, call.ticket = generation, generation.ticket
                generation.in_flight[call] = None
            elif skip := call.begin():
                if fallback.function is None:
                    raise call.create_skipped(skip)
                return _adapt_answer(function, fallback.function(*args, **kwargs))
            try:
                token = current_call.set(call)
                try:
                    value = function(*args, **kwargs)
                finally:
                    current_call.reset(token)
            except BaseException as error:
                call.finish_with_error(error)
                circuit.flush()
                if fallback.function is None or not fallback.covers(error):
                    raise
                return _adapt_answer(function, fallback.function(*args, **kwargs))
            if (value_type := type(value)) is not plain_type:
                if value_type in LAZY_TYPES or hasattr(value_type, "add_done_callback"):
                    return _guard_deferred(call, value, fallback.bind_arguments(args, kwargs))
                plain_type = value_type
            if call.parent is None and call.nested_result is None and not engine.has_finish_hooks:
                call.result, generation = OK, call.generation
                if generation is not None and generation is circuit.healthy_generation:
                    generation.in_flight.pop(call, None)
                    return value
                if circuit.add_success(call):
                    return value
            call.finish_with_value(value)
            circuit.flush()
            return value
        except BaseException:
            call.release()
            raise

    return wrapper


def wrap_coroutine_function(engine: Engine, function: Function, fallback: Fallback) -> Function:
    circuit, current_call = engine.circuit, engine.current_call
    plain_type: type | None = None  # the last result type that was neither lazy nor a future

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal plain_type
        call = Call(engine)
        try:
            generation = circuit.admitting_generation or circuit.get_cached_generation()
            if generation is not None and not engine.has_begin_hooks and current_call.get() is None:
                call.generation, call.ticket = generation, generation.ticket
                generation.in_flight[call] = None
            elif skip := await call.begin_async():
                if fallback.function is None:
                    raise call.create_skipped(skip)
                return await resolve_awaitable(fallback.function(*args, **kwargs))
            try:
                if engine.deadline is not None:
                    value = await call.run_async(function, args, kwargs)
                else:
                    token = current_call.set(call)
                    try:
                        value = await function(*args, **kwargs)
                    finally:
                        try:  # noqa: SIM105 (`call.restore_context`, inlined)
                            current_call.reset(token)
                        except ValueError:
                            pass
            except BaseException as error:
                await call.finish_with_error_async(error)
                if fallback.function is None or not fallback.covers(error):
                    raise
                return await resolve_awaitable(fallback.function(*args, **kwargs))
            if (value_type := type(value)) is not plain_type:
                if value_type in LAZY_TYPES or hasattr(value_type, "add_done_callback"):
                    return _guard_deferred(call, value, fallback.bind_arguments(args, kwargs))
                plain_type = value_type
            if call.parent is None and call.nested_result is None and not engine.has_finish_hooks:
                call.result, generation = OK, call.generation
                if generation is not None and generation is circuit.healthy_generation:
                    generation.in_flight.pop(call, None)
                    return value
                if circuit.add_success(call):
                    return value
            call.finish_with_value(value)
            await circuit.flush_async()
            return value
        except BaseException:
            call.release()
            raise

    return wrapper


def _adapt_answer(function: Function, answer: Any) -> Any:
    """Return an awaitable if the caller of this sync `function` is going to await it.

    It may be marked as a coroutine function, or decorate one, as async SDK methods often do.
    """
    if type(function) is FunctionType and not vars(function):
        return answer
    if iscoroutinefunction(function):
        return resolve_awaitable(answer)
    with suppress(ValueError):  # an RPC proxy has an endless chain of `__wrapped__`
        if get_async_library() and iscoroutinefunction(unwrap(function)):
            return resolve_awaitable(answer)
    return answer


def _guard_deferred(call: Call, value: Any, fallback: Fallback) -> Any:
    """`value` is a native coroutine or generator, or has `add_done_callback`."""
    if type(value) not in LAZY_TYPES:
        _watch_future(call, value)
        return value
    call.release()
    if isawaitable(value):
        return _guard_coroutine(call.engine, value, fallback)
    wrap = wrap_generator if type(value) is GeneratorType else wrap_async_generator
    return wrap(call.engine, lambda: value, fallback)()


def _guard_coroutine(engine: Engine, coroutine: Any, fallback: Fallback) -> Any:
    guarded = wrap_coroutine_function(engine, lambda: coroutine, fallback)()
    # After a skip or an early cancellation, this prevents a "never awaited" warning.
    finalize(guarded, coroutine.close).atexit = False
    return guarded


def _watch_future(call: Call, future: Any) -> None:
    if not (hasattr(future, "cancelled") and hasattr(future, "exception")):
        call.finish_with_value(future)
    elif asyncio.isfuture(future) and future.done():
        _finish_future(call, future)  # awaiting it does not let the loop run a callback
    else:

        def on_done(done_future: Any) -> None:  # not a `partial`, which gRPC's own would flatten
            _finish_future(call, done_future)

        if call.expires_at is None:
            call.start_timer()
        call.release_with(on_done)  # a future that is dropped unfinished never calls it
        future.add_done_callback(on_done)


def _finish_future(call: Call, future: Any) -> None:
    try:
        if future.cancelled():
            call.finish_with_error(asyncio.CancelledError(), future)
        elif (error := future.exception()) is not None:
            call.finish_with_error(error, future)
        else:
            has_judge = call.engine.classifier.judge_result is not None
            call.finish_with_value(future.result() if has_judge else None)
    finally:
        call.release()
