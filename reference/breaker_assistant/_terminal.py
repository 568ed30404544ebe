"""Escapes text from a user or a server, so that a terminal does not interpret it."""

import re
from datetime import datetime

# Control characters but tab and newline, overrides of text direction, and lone surrogates.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: str) -> str:
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def escape_line(text: str) -> str:
    return escape_text(" ".join(text.split()))


def format_local_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S %Z}"
