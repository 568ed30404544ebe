"""The form of request that a server accepts: guessed from its address, corrected by its errors."""

import re
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import httpx2

from breaker_reference.http import providers

from ._model import LIMIT_FIELDS, Model
from ._question import Question

UNSUPPORTED = "unsupported|not support|unknown|unrecognized|not permitted|not allowed|unexpected"
OPENAI_HOSTS = re.compile(
    r"(.*\.)?(api\.openai\.com|openai\.azure\.(com|us)|api\.cognitive\.microsoft\.com"
    r"|(cognitiveservices|services\.ai)\.azure\.com)\.?"
)


class Dialect(NamedTuple):
    endpoint: str
    limit_field: str
    stream_options: bool = True  # most servers send a stream's token counts only on request

    @classmethod
    def guess(cls, model: Model) -> Self:
        is_openai = OPENAI_HOSTS.fullmatch(urlsplit(model.url).hostname or "")
        default_field = "max_completion_tokens" if is_openai else "max_tokens"
        return cls(model.endpoints[0], model.limit_field or default_field)

    def build_request(self, model: Model, question: Question, stream: bool) -> httpx2.Request:
        body = {**model.extra_body, "messages": question.messages}
        body[self.limit_field] = model.max_tokens
        if model.name:
            body["model"] = model.name
        if stream:
            body["stream"] = True
        if stream and self.stream_options:
            body["stream_options"] = {"include_usage": True}
        headers = {"User-Agent": "breaker-assistant"}
        if model.key:
            headers["Authorization"] = f"Bearer {model.key}"
        # Azure's versioned API takes a key in this header, and a JWT only in the other.
        if model.key and "?api-version=" in self.endpoint and not model.key.startswith("eyJ"):
            headers["api-key"] = model.key
        # Not built by the client, which would add the cookies of other callers' responses.
        return httpx2.Request("POST", self.endpoint, json=body, headers=headers)

    def correct_guess(self, model: Model, status: int, error: object, stream: bool) -> Self:
        """Return the dialect to try after `error`, which is this one unless a guess caused it."""
        if status == 404 and providers.get_effective_status(error, 400) != providers.NO_MODEL:
            others = (other for other in model.endpoints if other != self.endpoint)
            return self._replace(endpoint=next(others, self.endpoint))
        if status in (400, 422):
            if stream and re.search("stream_options|include_usage", str(error)):
                return self._replace(stream_options=False)
            if not model.limit_field and is_unsupported(self.limit_field, error):
                [other] = set(LIMIT_FIELDS) - {self.limit_field}
                return self._replace(limit_field=other)
        return self


def is_unsupported(field: str, error: object) -> bool:
    message = providers.get_error_message(error)[: providers.MAX_MESSAGE_LENGTH].lower()
    is_parameter = field == providers.get_field(error, "param")
    is_named = is_parameter or re.search(rf"\b{re.escape(field)}\b", message)
    return bool(is_named and re.search(UNSUPPORTED, message))
