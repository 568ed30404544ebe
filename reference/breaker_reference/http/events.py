"""Splits a response body into events, however its bytes are chunked.

httpx2's own parser pulls bytes from a response, but a transport must push them as they pass.
"""

import codecs
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

MAX_SIZE = 4 * 2**20  # bytes; of a larger event only the start and the end are kept
PADDING = codecs.BOM_UTF8 + b" \t\r\n"
PING = re.compile(rb'(\{\s*"type"\s*:\s*")?(ping|keep[-_]?alive|heartbeat)("|$)')  # name or data


@dataclass(slots=True)
class Event:
    name: str
    data: bytes
    is_truncated: bool = False

    @property
    def is_done(self) -> bool:
        return self.data.startswith(b"[DONE]")


class EventReader:
    """Reads server-sent events. A body that starts as JSON is one event, returned by `flush`."""

    def __init__(self) -> None:
        self._first_byte = b""  # other than padding
        self._buffer = bytearray()
        self._ended_with_cr = self.is_event_stream = False

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that `chunk` completes, without comments and pings."""
        if not self._first_byte:
            chunk = chunk.lstrip(PADDING)
            self._first_byte = chunk[:1]
            self.is_event_stream = self._first_byte not in b"{[<"
        if chunk and (self._ended_with_cr or b"\r" in chunk):
            lines = chunk.removeprefix(b"\n") if self._ended_with_cr else chunk
            self._ended_with_cr = chunk.endswith(b"\r")
            chunk = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        buffer = self._buffer
        if buffer.endswith(b"\n"):  # it may be the first half of a separator
            del buffer[-1]
            chunk = b"\n" + chunk
        *blocks, remainder = chunk.split(b"\n\n") if self.is_event_stream else [chunk]
        if buffer and blocks:
            blocks[0] = bytes(buffer + blocks[0])
            buffer.clear()
        buffer += remainder
        if len(buffer) > MAX_SIZE:
            del buffer[MAX_SIZE : -(2**16)]
        return [event for block in blocks if (event := _parse_event(block))]

    def flush(self) -> list[Event]:
        """Return the last event, if it lacks only its separator."""
        event = _parse_event(bytes(self._buffer))
        self._buffer.clear()
        if event and (event.is_done or event.is_truncated or parse_json(event.data) is not None):
            return [event]
        return []


def _parse_event(block: bytes) -> Event | None:
    if block.startswith(b"data: {") and b"\n" not in block:  # the common case
        return None if PING.match(block, 6) else Event("", block[6:], len(block) > MAX_SIZE)
    name, lines = b"", []
    if block.lstrip().startswith((b"{", b"[")):  # Gemini also ends a stream with bare JSON
        lines.append(block)
    else:
        for line in block.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"event":
                name = value.strip()
            elif field == b"data":
                lines.append(value.removeprefix(b" "))
            elif field == b"error":  # not standard, but sent by older llama.cpp
                name, lines = field, [value]
    data = b"\n".join(lines).strip()
    if PING.match(name) or PING.match(data) or not (data or name == b"error"):
        return None
    return Event(name.decode(errors="replace"), data, len(block) > MAX_SIZE)


def is_event_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")


def parse_json(data: bytes) -> object:
    """Return None if `data` is not JSON. Invalid UTF-8 becomes lone surrogates."""
    try:
        return json.loads(data.decode("utf-8", "surrogateescape").removeprefix("\ufeff"))
    except ValueError, RecursionError:
        return None
