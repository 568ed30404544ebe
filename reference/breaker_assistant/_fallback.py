"""Chooses the fallback, by the table in docs/assistant.md."""

import math
from collections.abc import Callable
from functools import partial

from ._answer import Answer
from ._notices import NOTICES, Language
from ._reasons import NoAnswer
from ._saved import Saved
from ._switch import Kill


def build_rejection(error: NoAnswer, language: Language) -> Answer:
    return Answer(NOTICES[language]["rejected"], "notice", error.reason, str(error))


def choose_fallback(
    error: NoAnswer,
    language: Language,
    *,
    max_tokens: int,
    kill: Kill | None,
    find_saved: Callable[[], Saved | None],
    sample: str | None,
    needs_operator: bool,
    retry_after: float | None,
) -> Answer:
    if error.reason == "bad_request":
        return build_rejection(error, language)
    notices = NOTICES[language]
    if error.reason == "token_limit":
        text = notices["limit"].format(tokens=max_tokens)
        return Answer(text, "notice", error.reason, str(error))
    wait = None if kill or needs_operator else retry_after
    build_answer = partial(Answer, reason=error.reason, detail=str(error), retry_after=wait)
    if (not kill or kill.allow_saved) and (saved := find_saved()):
        return build_answer(saved.text, "saved", saved_at=saved.saved_at)
    if sample:
        return build_answer(sample, "sample")
    if kill:
        return build_answer(notices["off"], "notice")
    if error.reason == "not_configured":
        return build_answer(notices["no_model"], "notice")
    if needs_operator:
        return build_answer(notices["operator"], "notice")
    if wait:
        return build_answer(notices["wait"].format(seconds=math.ceil(wait)), "notice")
    return build_answer(notices["busy"], "notice")
