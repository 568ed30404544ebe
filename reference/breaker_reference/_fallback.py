"""The function that answers in place of a skipped or failed call."""

from collections.abc import Callable
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple

from ._classifier import ErrorTypes

type Function = Callable[..., Any]


class Fallback(NamedTuple):
    function: Function | None
    error_types: ErrorTypes  # `fallback_on`

    def covers(self, error: BaseException) -> bool:
        """An exception group is covered if all of its members are."""
        return isinstance(error, self.error_types) or (
            isinstance(error, BaseExceptionGroup) and all(map(self.covers, error.exceptions))
        )

    def bind_arguments(self, args: Any, kwargs: Any) -> Fallback:
        if self.function is None:
            return self
        return Fallback(partial(self.function, *args, **kwargs), self.error_types)


async def resolve_awaitable(value: Any) -> Any:
    return await value if isawaitable(value) else value
