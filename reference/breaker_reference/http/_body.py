"""Classifies a response by its body, as the bytes pass to the reader."""

import httpx2

from .._values import Failure
from .events import Event, EventReader, parse_json
from .outcomes import Classification
from .providers import Endpoint, classify_finish_reason, find_error, get_effective_status, get_field


class Body:
    """Only an `endpoint`'s body is parsed. Each method returns the classification, if known."""

    def __init__(self, response: httpx2.Response, endpoint: Endpoint | None, has_events: bool):
        self.progress = 0  # increases with content, but not with comments or pings
        self._status = response.status_code
        self._endpoint = endpoint
        self._reader = EventReader() if endpoint or has_events else None
        self._is_complete = endpoint is None
        self._decoder = None
        if self._reader and not response.is_closed and "content-encoding" in response.headers:
            # The caller gets the raw bytes, and httpx2 has no public decoder for pushed ones.
            self._decoder = httpx2.Response(200, headers=response.headers)._get_content_decoder()

    def feed(self, chunk: bytes) -> Classification | None:
        if self._reader is None:
            self.progress += len(chunk)
            return None
        try:
            for piece in self._decoder.decode(chunk) if self._decoder else (chunk,):
                events = self._reader.feed(piece)
                self.progress += len(events if self._reader.is_event_stream else piece.strip())
                if events and (classification := self._classify_events(events)):
                    return classification
        except httpx2.DecodingError:
            self._reader = None
            return self._endpoint and Failure("DecodingError")
        return None

    def flush(self) -> Classification | None:
        """Call it when no more bytes will be read."""
        return self._classify_events(self._reader.flush()) if self._reader else None

    def end(self) -> Classification:
        """Call it when the server has ended the body."""
        return self.flush() or ("ok" if self._is_complete else Failure("IncompleteBody"))

    def _classify_events(self, events: list[Event]) -> Classification | None:
        if not (self._endpoint and self._reader):
            return None
        for event in events:
            if event.is_done:
                return "ok"
            data = None if event.is_truncated else parse_json(event.data)
            may_be_error = event.name or b"error" in event.data or b"failed" in event.data
            if may_be_error and (error := find_error(data, event.name)):
                if (status := get_effective_status(error, self._status)) in (400, 404, 413, 422):
                    return "abandon"
                return Failure("ErrorInBody" if status == 200 else f"HTTP {status}")
            if data is None and not event.is_truncated:
                return Failure("MalformedEvent")
            is_whole_reply = not self._reader.is_event_stream and event.data.startswith(b"{")
            is_final = is_whole_reply or event.name in self._endpoint.final_names
            if is_final or self._endpoint.final_data.search(event.data):
                self._is_complete = True
                finish_reason = get_field(data, "choices", 0, "finish_reason")
                if classify_finish_reason(finish_reason) == "failed":
                    return Failure("ErrorInBody")
        return None
