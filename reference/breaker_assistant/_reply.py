"""Builds an answer from a server's JSON, of whatever shape."""

from collections.abc import Callable, Iterator

from breaker_reference.http.events import MAX_SIZE, Event, parse_json
from breaker_reference.http.providers import (
    classify_finish_reason,
    find_error,
    get_effective_status,
    get_error_message,
    get_field,
)

from ._answer import Answer
from ._question import Question
from ._reasons import REASONS, NoAnswer, get_reason

type OnText = Callable[[str], object]

NON_TEXT_FIELDS = ("refusal", "tool_calls", "function_call", "audio", "images")
REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")


class Reply:
    """Accumulates a 200 reply from the events of a stream, or from one whole body."""

    def __init__(self, question: Question, on_text: OnText | None) -> None:
        self.finish_reason: object = None
        self._question = question
        self._on_text = on_text
        self._pieces: list[str] = []
        self._length = 0
        self._omitted = ""  # the last thing other than text that the reply contained
        self._usage: object = None
        self._model: object = None

    def add_event(self, event: Event, *, is_stream: bool) -> None:
        body = None if event.is_truncated else parse_json(event.data)
        choice = get_field(body, "choices", 0)
        if error := find_error(body, event.name):
            failure = convert_error(200, error, self._question)
            is_unknown = failure.reason == "unusable" and (is_stream or choice)
            if is_unknown or (failure.reason == "server_error" and self._pieces):
                failure.reason = "cut_short"
            raise failure
        if not isinstance(body, dict):
            raise NoAnswer("unusable", f"not a JSON object of up to {MAX_SIZE >> 20} MiB")
        self._usage = body.get("usage") or get_field(body, "x_groq", "usage") or self._usage
        self._model = body.get("model") or self._model
        # Some servers stream all the text so far in `message`, beside the `delta`.
        field, other_field = ("delta", "message") if is_stream else ("message", "delta")
        if (message := get_field(choice, field)) is None:
            message = get_field(choice, other_field)
        present = (name for name in NON_TEXT_FIELDS if get_field(message, name))
        self._omitted = next(present, self._omitted)
        for piece in filter(None, self._extract_text(get_field(message, "content"))):
            self._length += len(piece)
            if self._length > MAX_SIZE:
                raise NoAnswer("unusable", f"more than {MAX_SIZE:,} characters")
            self._pieces.append(piece)
            if self._on_text:
                self._on_text(_repair_surrogates(piece))
        if finish_reason := get_field(choice, "finish_reason"):
            if classify_finish_reason(finish_reason) == "failed":
                raise NoAnswer("cut_short", f"finish_reason {finish_reason}")
            if classify_finish_reason(self.finish_reason or "stop") == "complete":
                self.finish_reason = finish_reason

    def _extract_text(self, content: object) -> Iterator[str]:
        for part in content if isinstance(content, list) else [content]:
            match part:
                case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                    yield text
                case {"type": "refusal"}:
                    self._omitted = "refusal"
                case _ if part is not None and get_field(part, "type") not in REASONING_TYPES:
                    self._omitted = "content"

    def build_answer(self) -> Answer:
        raw_text = "".join(self._pieces)
        text = _repair_surrogates(raw_text)
        if not text.strip():
            raise self._explain_missing_text()
        defect = ""
        if classify_finish_reason(self.finish_reason or "stop") != "complete":
            defect = "the model was stopped before the end"
        elif self._omitted:
            defect = f"the reply also contained {self._omitted} that cannot be shown"
        elif text.count("\ufffd") > raw_text.count("\ufffd"):
            defect = "a part of the reply was not valid text"
        return Answer(
            text,
            "model",
            "answered",
            defect or REASONS["answered"].description,
            prompt_tokens=self._get_token_count("prompt_tokens"),
            completion_tokens=self._get_token_count("completion_tokens"),
            truncated=bool(defect),
            model=self._model if isinstance(self._model, str) else None,
        )

    def _explain_missing_text(self) -> NoAnswer:
        kind = classify_finish_reason(self.finish_reason)
        if kind == "filtered" or self._omitted == "refusal":
            return NoAnswer("bad_request", "the model declined to answer")
        if kind == "length":  # as when a model spends the limit on its reasoning
            return NoAnswer("token_limit", "raise max_tokens")
        if self._omitted in NON_TEXT_FIELDS:
            return NoAnswer("bad_request", f"the model replied with {self._omitted} and no text")
        suffix = f", finish_reason {self.finish_reason}" if self.finish_reason else ""
        return NoAnswer("unusable", f"no text{suffix}")

    def _get_token_count(self, name: str) -> int | None:
        count = get_field(self._usage, name)
        return count if type(count) is int and count >= 0 else None


def convert_error(status: int, error: object, question: Question) -> NoAnswer:
    effective_status = get_effective_status(error, status, prompt=question.text)
    detail = f"HTTP {status}: {get_error_message(error)}".removesuffix(": ")
    cause_status = effective_status if status == 200 else status
    cause = "" if cause_status == 200 else f"HTTP {cause_status}"
    return NoAnswer(get_reason(effective_status), detail, cause)


def _repair_surrogates(text: str) -> str:
    """Join surrogate pairs that a stream has split, and replace lone ones."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
