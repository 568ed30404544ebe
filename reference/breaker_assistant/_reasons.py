"""Every reason that an answer can have, and its outcome for the breaker."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, NamedTuple

from breaker_reference import Outcome
from breaker_reference.http.outcomes import OVERLOADED, SERVER_ERRORS

Reason = Literal[
    "answered",
    "unreachable",
    "deadline",
    "no_credit",
    "key_refused",
    "wrong_address",
    "overloaded",
    "server_error",
    "unusable",
    "cut_short",
    "bad_request",
    "bad_setting",
    "token_limit",
    "shortage",
    "stopped",
    "killed",
    "cooldown",
    "probing",
    "not_configured",
]


class ReasonRow(NamedTuple):
    outcome: Outcome | None  # None: no call was made
    description: str
    statuses: Container[int] = ()  # the first row that contains a status decides


REASONS: dict[Reason, ReasonRow] = {
    "answered": ReasonRow("ok", "the model answered"),
    "unreachable": ReasonRow("fail", "no connection to the server", {407}),
    "deadline": ReasonRow("fail", "no complete answer within the deadline"),
    "no_credit": ReasonRow("fail", "the credit is exhausted", {402}),
    "key_refused": ReasonRow("fail", "the server refused the key", {401, 403}),
    "wrong_address": ReasonRow(
        "fail", "no such model at this address", {404, 405, 410, *range(300, 400)}
    ),
    "overloaded": ReasonRow("fail", "the server is overloaded", OVERLOADED),
    "server_error": ReasonRow("fail", "the server failed", SERVER_ERRORS),
    "unusable": ReasonRow("fail", "the reply has no usable answer"),
    "cut_short": ReasonRow("fail", "the reply is incomplete"),
    "bad_request": ReasonRow("abandon", "this request was rejected", range(400, 500)),
    "bad_setting": ReasonRow("abandon", "the server refused a field of extra_body"),
    "token_limit": ReasonRow("abandon", "the token limit was reached before any text"),
    "shortage": ReasonRow("abandon", "this process has run out of files, threads or memory"),
    "stopped": ReasonRow("abandon", "the caller stopped"),
    "killed": ReasonRow(None, "the kill switch is on"),
    "cooldown": ReasonRow(None, "the breaker is open"),
    "probing": ReasonRow(None, "another call is testing the model"),
    "not_configured": ReasonRow(None, "no model is configured: set AI_URL"),
}

# Waiting does not resolve these, so the notice after one of them gives no retry time.
NEEDS_OPERATOR: set[Reason] = {"no_credit", "key_refused", "bad_setting"}


@dataclass(eq=False)
class NoAnswer(Exception):
    reason: Reason
    detail: str = ""
    cause: str = ""  # "HTTP 503", or the type of an exception
    retry_after: float | None = None  # seconds, from the response's headers

    def __str__(self) -> str:
        description = REASONS[self.reason].description
        return f"{description} ({self.detail})" if self.detail else description

    def format_cause(self) -> str:
        """Return the breaker's `last_failure`, in a form that `is_operator_cause` recognises."""
        if self.reason in NEEDS_OPERATOR and not is_operator_cause(self.cause):
            return f"{self.cause} {self.reason}"
        return self.cause or self.reason


def is_operator_cause(cause: str | None) -> bool:
    return (cause or "").endswith(("HTTP 401", "HTTP 402", "HTTP 403", *NEEDS_OPERATOR))


def get_reason(status: int) -> Reason:
    return next((reason for reason, row in REASONS.items() if status in row.statuses), "unusable")
