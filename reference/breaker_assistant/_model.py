"""The model's address and request settings."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from ipaddress import ip_address
from typing import Any, Self
from urllib.parse import urlsplit

from breaker_reference.http.providers import CHAT_COMPLETIONS

PATH = CHAT_COMPLETIONS.paths[0].removeprefix("*")
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
RESERVED_FIELDS = {"messages", "model", "stream", "stream_options", *LIMIT_FIELDS}


@dataclass(frozen=True)
class Model:
    """An OpenAI-compatible server. With no `url`, no model is configured."""

    url: str = ""
    key: str = field(default="", repr=False)
    name: str = ""
    _: KW_ONLY
    max_tokens: int = 100
    deadline: float = 30  # seconds for the whole call
    limit_field: str = ""  # what the server calls the token limit; empty: detected
    # Further fields of each request, such as temperature. Some gateways take credentials here.
    extra_body: Mapping[str, Any] = field(default=frozendict(), hash=False, repr=False)

    @classmethod
    def from_env(cls, **settings: Any) -> Self:
        """Read AI_URL, AI_KEY and AI_MODEL. The other fields may be given as keywords."""
        url, key, name = (os.environ.get(f"AI_{v}", "").strip() for v in ("URL", "KEY", "MODEL"))
        return cls(url, key, name, **settings)

    def __post_init__(self) -> None:
        # No message quotes the address or the key: either may hold a secret.
        if self.url and (error := _find_url_error(self.url)):
            raise ValueError(f"the model's address (AI_URL) {error}")
        if not re.fullmatch(r"[!-~]*", self.key):
            raise ValueError("the key (AI_KEY) must be ASCII with no space or line break in it")
        if not self.name.isprintable():
            raise ValueError("the model's name (AI_MODEL) must be printable text")
        if type(self.max_tokens) is not int or self.max_tokens < 1:
            raise ValueError(
                f"max_tokens must be an integer of at least 1, not {self.max_tokens!r}"
            )
        if not 0.001 <= self.deadline < math.inf:
            raise ValueError(f"deadline must be finite and at least 0.001 s, not {self.deadline!r}")
        object.__setattr__(self, "extra_body", _copy_extra_body(self.extra_body))

    @cached_property
    def endpoints(self) -> tuple[str, ...]:
        """The candidate URLs, the more likely first, since some base URLs lack their /v1."""
        path = urlsplit(self.url).path.rstrip("/")
        if path.endswith((PATH, "/v1")):
            return (self.address,)
        as_given = self._replace_path(path + PATH)
        if re.search(r"/v\d|/deployments/", path) or "?" in self.url:
            return as_given, self.address
        return self.address, as_given

    @cached_property
    def address(self) -> str:
        """One spelling for the forms of an address: with and without /v1, or the whole path."""
        path = urlsplit(self.url).path.rstrip("/")
        return self._replace_path(
            path if path.endswith(PATH) else f"{path.removesuffix('/v1')}/v1{PATH}"
        )

    @cached_property
    def breaker_name(self) -> str:
        """Such as "gpt-5@api.openai.com/v1", the same for each form of the address."""
        location = self.address.partition("://")[2].partition("?")[0].removesuffix(PATH)
        return f"{self.name or 'default'}@{location}"

    @cached_property
    def is_local(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return (address := ip_address(host)).is_loopback or address.is_unspecified
        except ValueError:
            return host.rstrip(".").rpartition(".")[2] == "localhost"

    def _replace_path(self, path: str) -> str:
        base, separator, query = self.url.partition("?")
        return base.removesuffix(urlsplit(base).path) + path + separator + query


def _find_url_error(url: str) -> str | None:
    if not url.isprintable() or " " in url:
        return "must have no space or control character in it"
    # Any other query may hold a secret, and addresses are logged.
    if not re.fullmatch(r"[^?#]*(\?(api[-_])?version=[\w.-]+)?", url) or "@" in url:
        return "must have no user, password, fragment or query but api-version; use AI_KEY"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return None
    except ValueError:
        return "has a malformed host or port"
    return "must be http:// or https:// and a host, such as http://127.0.0.1:8080"


def _copy_extra_body(extra_body: object) -> Mapping[str, Any]:
    if not isinstance(extra_body, Mapping):
        raise TypeError(f"extra_body must be a dict, not {type(extra_body).__name__}")
    if reserved := sorted(RESERVED_FIELDS & extra_body.keys()):
        raise ValueError(
            f"extra_body must not contain {reserved[0]}, which the assistant sets itself"
        )
    if extra_body.get("n", 1) != 1:
        raise ValueError("extra_body's n must be 1, since an answer has one text")
    try:
        text = json.dumps(dict(extra_body), allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"extra_body must be JSON: {error}") from None
    return frozendict(json.loads(text))
