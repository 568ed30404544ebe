"""The model endpoints whose replies are parsed, and how providers spell what is in them.

No spelling is tied to a host, since gateways pass on those of other providers.
"""

import json
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal, NamedTuple

type FinishKind = Literal["complete", "length", "filtered", "failed"]


class Endpoint(NamedTuple):
    paths: tuple[str, ...]  # glob patterns
    final_data: re.Pattern[bytes]  # matches the data of the event that completes a stream
    final_names: tuple[str, ...] = ()  # or its name


FINAL_NAMES = ("response.completed", "response.incomplete", "response.done", "message_stop")
FINAL_TYPE = re.compile(rf'"type"\s*:\s*"({"|".join(FINAL_NAMES)})"'.encode())
FINAL_CANDIDATE = re.compile(rb'"(finishReason|blockReason)"\s*:\s*"[^"]')
CHAT_COMPLETIONS = Endpoint(("*/chat/completions",), re.compile(rb'"finish_reason"\s*:\s*"[^"]'))
ENDPOINTS = (
    CHAT_COMPLETIONS,
    Endpoint(("*/responses",), FINAL_TYPE, FINAL_NAMES),
    Endpoint(("*/v1/messages", "*/anthropic/models/*Predict"), FINAL_TYPE, FINAL_NAMES),
    Endpoint(("*:generateContent", "*:streamGenerateContent"), FINAL_CANDIDATE),
)

FINISH_REASONS: dict[FinishKind, str] = {
    "complete": "stop end_turn stop_sequence complete eos eos_token",
    "length": "length max_tokens model_length model_context_window_exceeded",
    "filtered": "content_filter content_filtered guardrail_intervened refusal error_toxic"
    " sensitive safety recitation blocklist prohibited_content spii",
    "failed": "error failed abort aborted cancelled canceled interrupted timeout network_error"
    " server_error internal_error engine_overloaded insufficient_system_resource",
}

ERROR_PATHS = (("error",), ("response", "error"), ("choices", 0, "error"), ("x_groq", "error"))

# The status that an error stands for, by its code, type or metadata key, in lower case.
BAD_REQUEST, BAD_KEY, NO_CREDIT, NO_ACCESS, NO_MODEL = 400, 401, 402, 403, 404
ERROR_CODES = {
    BAD_REQUEST: "context_length_exceeded exceed_context_size_error string_above_max_length"
    " request_too_large invalid_prompt validation content_filter content_policy_violation"
    " bio_policy cyber_policy misalignment_policy_violation data_inspection_failed"
    " data_residency_mismatch invalid_image invalid_image_format invalid_base64_image"
    " invalid_image_url invalid_image_mode image_too_large image_too_small image_parse_error"
    " image_content_policy_violation image_file_too_large image_file_not_found empty_image_file"
    " unsupported_image_media_type failed_to_download_image moderation_blocked string_too_long"
    " payload_too_large unsupported_image_format image_not_found image_download_failed"
    " reasons flagged_input patterns",  # the metadata keys of OpenRouter's moderation
    BAD_KEY: "invalid_api_key authentication_error",
    NO_CREDIT: "insufficient_quota insufficient_user_quota insufficient_credits billing_error"
    " insufficient_balance insufficient_balance_error not_enough_balance credit_balance_exhausted"
    " billing_not_active billing_hard_limit_reached organization_spend_limit_exceeded"
    " project_spend_limit_exceeded organization_usage_limit_exceeded budget_exceeded arrearage"
    " exceeded_current_quota_error blocked_api_access accountoverdueerror account_overdue"
    " allocationquota.freetieronly pre_consume_token_quota_failed 1113",
    NO_ACCESS: "account_deactivated access_terminated organization_restricted model_terms_required",
    NO_MODEL: "model_not_found deploymentnotfound unknown_model unavailable_model invalid_model"
    " model_decommissioned model_not_supported",
    429: "capacity_exceeded",  # Groq sends it as 498
}

# The same by the message, for providers that send no code. The first match decides.
ERROR_MESSAGES = {
    BAD_REQUEST: "^request too large for|maximum (context|prompt|model) length"
    r"|(prompt|input) (\(.*?\) )?(is )?too (long|large)|input token count .*exceeds"
    "|exceeds the (available )?context (window|size|length)|reduce the length of the messages"
    "|blocked by content filtering|input (was flagged|validation error)|content violates usage",
    NO_CREDIT: "(insufficient|not enough|out of|any|all available) (account )?(balance|credit|fund)"
    "|(balance|credits?|free tier)( [a-z]+){,5} (insufficient|too low|exhausted|depleted)"
    r"|\b(no|exceeded|depleted|exhausted)( [a-z]+){,3} (credits|balance)\b|budget has been exceeded"
    "|(spending|credit|key) limit|reached your specified .*usage limits|overdue (balance|payment)",
    NO_ACCESS: "organization has been disabled|location is not supported|enable billing",
    NO_MODEL: "model identifier is invalid|model not exist|invalid model name|not a valid model id",
    BAD_KEY: "api key",
}
# These stand for BAD_REQUEST only if nothing else gives a status.
GENERIC_CODES = re.compile(
    "(invalid|bad)_?(request|argument|value|type|parameter).*|validation_?(error|exception)"
    "|(unsupported|unknown|missing_required)_(parameter|value)"
)
MAX_MESSAGE_LENGTH = 2000  # characters that are searched

_KIND_BY_REASON = {name: kind for kind, names in FINISH_REASONS.items() for name in names.split()}
_STATUS_BY_CODE = {code: status for status, codes in ERROR_CODES.items() for code in codes.split()}


@lru_cache
def find_endpoint(path: str) -> Endpoint | None:
    for endpoint in ENDPOINTS:
        if any(fnmatchcase(path.rstrip("/"), pattern) for pattern in endpoint.paths):
            return endpoint
    return None


def get_field(value: Any, *path: str | int) -> object:
    """Return the value at `path` in JSON of any shape, or None."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
            value = value[key]
        else:
            return None
    return value


def classify_finish_reason(finish_reason: object) -> FinishKind | None:
    # Gemini appends its own reason after a colon.
    return _KIND_BY_REASON.get(str(finish_reason).lower().partition(":")[0])


def find_error(body: object, event_name: str = "") -> object:
    """Return the error in a body or an event, or None."""
    body = get_field(body, -1) or body  # Gemini may send an array, which an error ends
    for path in ERROR_PATHS:
        if error := get_field(body, *path):
            return error
    kinds = (event_name, get_field(body, "type"), get_field(body, "object"))
    return (body or "an error event") if "error" in kinds or "response.failed" in kinds else None


def get_error_message(error: object) -> str:
    message = get_field(error, "message") or get_field(error, "detail") or error or ""
    return message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)


def get_effective_status(error: object, status: int, *, prompt: str = "") -> int:
    """Return the status that `error` stands for, which is often not the `status` it came with.

    Servers quote the `prompt` in messages, so a phrase that it contains is not evidence.
    """
    metadata = get_field(error, "metadata")
    fields = ("code", "type", "status", "status_code", "http_status_code", "error_type", "reason")
    values = [get_field(error, field) for field in fields]
    values += [get_field(metadata, "error_type"), *(metadata if isinstance(metadata, dict) else ())]
    codes = [str(value).lower() for value in values if isinstance(value, str | int)]
    if known_status := next(filter(None, map(_STATUS_BY_CODE.get, codes)), None):
        return known_status
    if status == 200:
        status = next((int(code) for code in codes if re.fullmatch("[45][0-9]{2}", code)), 200)
    message = get_error_message(error)[:MAX_MESSAGE_LENGTH].lower()
    for candidate, pattern in ERROR_MESSAGES.items():
        if candidate == BAD_KEY and status != BAD_REQUEST:
            continue  # a rate limit's message may mention the key too
        is_match = re.search(pattern, message)
        if is_match and (candidate == BAD_REQUEST or not re.search(pattern, prompt.lower())):
            return candidate
    return BAD_REQUEST if status == 200 and any(map(GENERIC_CODES.fullmatch, codes)) else status
