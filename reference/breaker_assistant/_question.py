"""A question, validated before the breaker sees the call."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ._model import Model

MAX_CHARACTERS = 1_000_000

type Conversation = str | Sequence[Mapping[str, str]]


class Question(NamedTuple):
    messages: list[dict[str, str]]
    digest: bytes  # equal only for "the same question"
    sample: str | None

    @property
    def text(self) -> str:
        """All the text in the messages."""
        return " ".join(f"{key} {value}" for each in self.messages for key, value in each.items())


def parse_question(
    conversation: Conversation, model: Model, scope: str, sample: str | None
) -> Question:
    if not isinstance(scope, str):
        raise TypeError(f"scope must be a string, not {type(scope).__name__}")
    if not isinstance(sample, str | None):
        raise TypeError(f"sample must be a string, not {type(sample).__name__}")
    if isinstance(conversation, str):
        conversation = [{"role": "user", "content": conversation}]
    if not isinstance(conversation, Sequence):
        raise TypeError("the question must be a string or a list of messages")
    messages = [_copy_message(message, number) for number, message in enumerate(conversation, 1)]
    if sum(len(value) for message in messages for value in message.values()) > MAX_CHARACTERS:
        raise ValueError(f"the question is longer than {MAX_CHARACTERS:,} characters")
    if not any(message["content"].strip() for message in messages):
        raise ValueError("the question is empty")
    try:
        # Some servers answer a lone surrogate with a 500, which would count against everyone.
        text = json.dumps(messages, ensure_ascii=False, sort_keys=True).encode()
    except UnicodeEncodeError:
        raise ValueError("the question is not valid UTF-8 text") from None
    # Saved answers are stored under this hash, so its input must not change.
    extra = [dict(model.extra_body)] if model.extra_body else []
    context = json.dumps([model.address, model.name, scope, *extra], sort_keys=True).encode()
    return Question(messages, hashlib.sha256(context + text).digest(), sample)


def _copy_message(message: object, number: int) -> dict[str, str]:
    if (
        isinstance(message, Mapping)
        and {"role", "content"} <= message.keys()
        and all(isinstance(value, str) for value in message.values())
    ):
        return dict(message)
    raise TypeError(f'message {number} must be a dict of strings with "role" and "content"')
