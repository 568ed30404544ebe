"""Classifies a call by its HTTP status or its exception, for any client."""

import errno
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal
lazy from email.utils import parsedate_to_datetime

from .._values import Failure

type Classification = Literal["ok", "abandon"] | Failure

OVERLOADED = frozenset({408, 429})
SERVER_ERRORS = range(500, 1000)
MAX_RETRY_AFTER = 300  # seconds

# Not EADDRNOTAVAIL: a host without IPv6 reports it beside the refusal of a dead server.
EXHAUSTION_ERRNOS = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}

# Exception classes, by package, that a client raises before it contacts the server.
LOCAL_ERRORS = {
    "aiohttp": {"InvalidURL", "NonHttpUrlClientError"},
    "botocore": {"NoCredentialsError", "ParamValidationError"},
    "httpx": {"InvalidURL", "LocalProtocolError", "PoolTimeout", "UnsupportedProtocol"},
    "httpx2": {"InvalidURL", "LocalProtocolError", "PoolTimeout", "UnsupportedProtocol"},
    "requests": {"InvalidHeader", "InvalidSchema", "InvalidURL", "MissingSchema"},
    "urllib3": {"EmptyPoolError", "LocationValueError"},
}


def classify_response(response: object) -> Classification:
    """A `judge_result` that classifies a response by its status. Any other value is "ok"."""
    status, headers = _get_status_and_headers(response)
    if status in OVERLOADED or status in SERVER_ERRORS:
        return Failure(f"HTTP {status}", min_wait=parse_retry_after(headers))
    return "ok" if status < 300 or status == 304 else "abandon"


def classify_error(error: Exception) -> Classification:
    """A `judge_error` that classifies an exception by its status, if it has one."""
    for response in (getattr(error, "response", None), error):
        if _get_status_and_headers(response)[0] >= 300:
            return classify_response(response)
    is_local = any(
        base.__name__ in LOCAL_ERRORS.get(base.__module__.partition(".")[0], ())
        for base in type(error).__mro__
    )
    return "abandon" if is_local or is_resource_exhaustion(error) else Failure(type(error).__name__)


def _get_status_and_headers(response: Any) -> tuple[int, Mapping[str, str]]:
    """The status is 0 if `response` has none."""
    match response:
        case object(status_code=int(status)) | object(status=int(status)):
            return status, getattr(response, "headers", None) or {}
        case {"ResponseMetadata": {"HTTPStatusCode": int(status)} as metadata}:  # botocore
            return status, metadata.get("HTTPHeaders", {})
    return 0, {}


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay that the server requests, in seconds, up to `MAX_RETRY_AFTER`."""
    headers = {name.lower(): value for name, value in headers.items()}
    value = headers.get("retry-after", "")
    if retry_at := _parse_date(value):
        # The server's Date header cancels the skew between its clock and ours.
        now = _parse_date(headers.get("date", "")) or datetime.now(UTC)
        seconds = (retry_at - now).total_seconds()
    else:
        seconds = _parse_number(value)
    seconds = _parse_number(headers.get("retry-after-ms", "")) / 1000 or seconds
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else None


def _parse_number(text: str) -> float:
    """A repeated header arrives as a list, of which the first value counts."""
    match = re.match(r"\s*([0-9]+(\.[0-9]+)?)\s*(,|$)", text)
    return float(match[1]) if match else 0


def _parse_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def is_resource_exhaustion(error: BaseException | None, max_depth: int = 8) -> bool:
    """Whether `error` or a cause shows that the process ran out of files, threads or memory."""
    if error is None or not max_depth:
        return False
    match error:
        case MemoryError() | RuntimeError(args=["can't start new thread"]):
            return True
        case OSError(errno=code) if code in EXHAUSTION_ERRNOS:
            return True
        case BaseExceptionGroup(exceptions=members):
            return any(is_resource_exhaustion(member, max_depth - 1) for member in members)
    # httpcore2 and requests pass the cause as an argument.
    wrapped = (arg for arg in error.args if isinstance(arg, BaseException))
    return is_resource_exhaustion(error.__cause__ or next(wrapped, None), max_depth - 1)
