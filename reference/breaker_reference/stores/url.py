"""Creates the backend for a store's URL. No error quotes the URL, which may hold a password."""

import sys
import threading
from importlib import import_module

from .backend import Backend
lazy from .redis import RedisBackend
lazy from .sqlite import SqliteBackend


def create_backend(url: str) -> Backend:
    scheme, _, location = url.strip().partition("://")
    match scheme.lower():
        case "sqlite":
            return SqliteBackend(location)
        case "redis" | "rediss" | "unix" | "valkey" | "valkeys":
            return _import_redis()(f"{scheme.lower().replace('valkey', 'redis')}://{location}")
    raise ValueError("a store's URL must start with sqlite:///, redis://, rediss:// or unix://")


def _import_redis() -> type[RedisBackend]:
    if "concurrent.futures.thread" not in sys.modules:
        _import_thread_pool()
    try:
        return RedisBackend
    except ModuleNotFoundError as error:
        message = "a Redis store needs redis-py: install breaker-spec with its extra [redis]"
        raise ImportError(message) from error


def _import_thread_pool() -> None:
    """redis-py imports this module, which cannot register its exit hook once shutdown has begun.

    In that case run the hook immediately, as shutdown would have done.
    """
    try:
        import_module("concurrent.futures.thread")
    except RuntimeError:
        namespace = vars(threading)
        register_hook = namespace["_register_atexit"]
        namespace["_register_atexit"] = lambda hook: hook()
        try:
            import_module("concurrent.futures.thread")
        finally:
            namespace["_register_atexit"] = register_hook
