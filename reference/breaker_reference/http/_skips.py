"""Builds a `Skipped` that is also an error that the caller's SDK or framework handles."""

import copy
import math
import sys
from functools import cache
from typing import Any

import httpx2

from .._values import Skipped


def convert_skip(skip: Skipped, request: httpx2.Request) -> Skipped:
    error: Any
    if status_error := _find_sdk_error(request):
        # An SDK retries a connection error, but passes on a status error with this header.
        headers = {"x-should-retry": "false"}
        if skip.retry_after:
            headers["retry-after"] = str(math.ceil(skip.retry_after))
        body = {"message": str(skip), "type": "breaker_skipped", "code": skip.reason}
        response = httpx2.Response(503, headers=headers, json={"error": body}, request=request)
        error = Exception.__new__(_create_class(status_error))
        status_error.__init__(error, str(skip), response=response, body=body)
    else:
        error = Exception.__new__(_create_class(httpx2.TransportError))
        httpx2.TransportError.__init__(error, str(skip), request=request)
    vars(error).update(vars(skip), _plain_skip=skip)
    error.args = skip.args
    return error  # type: ignore[no-any-return]


def _find_sdk_error(request: httpx2.Request) -> Any:
    """Both SDKs send their version. Frameworks replace the User-Agent, so it is not used."""
    if version := request.headers.get("x-stainless-package-version"):
        for sdk in map(sys.modules.get, ("openai", "anthropic")):
            if sdk and getattr(sdk, "__version__", None) == version:
                return sdk.APIStatusError
    return None


@cache
def _create_class(base: type[Exception]) -> type[Skipped]:
    # It is pickled as a plain `Skipped`, without the request and its credentials.
    namespace: dict[str, object] = {"__module__": Skipped.__module__}
    namespace["__reduce__"] = lambda error: (copy.copy, (error._plain_skip,))
    return type("Skipped", (Skipped, base), namespace)
