"""Removes the model's key from text that is shown or saved."""

import re
from urllib.parse import quote

MIN_SECRET_LENGTH = 8  # characters
# Servers that need no key are given a word, such as "ollama", "lm-studio" or "sk-no-key-required".
PLACEHOLDER = re.compile(r"[a-z-]{,11}|(sk-)?no[-_](api[-_])?key[-_](required|needed)", re.I)


def redact_key(text: str, key: str) -> str:
    if not key:
        return text
    forms = "|".join(map(re.escape, (key, quote(key, safe=""))))
    # A key such as "x" must not be found inside every other word.
    return re.sub(
        forms if len(key) >= MIN_SECRET_LENGTH else rf"(?<!\w)(?:{forms})(?!\w)", "[key]", text
    )


def redact_key_fragments(text: str, key: str) -> str:
    """An error about a key often quotes its two ends, with the middle masked."""
    fragments = ["**", *([key[:4], key[-4:]] if len(key) >= MIN_SECRET_LENGTH else [])]
    fragments += [
        key[start : start + MIN_SECRET_LENGTH] for start in range(len(key) - MIN_SECRET_LENGTH)
    ]
    return re.sub(
        r"\S+", lambda word: "[key]" if any(p in word[0] for p in fragments) else word[0], text
    )


def contains_secret_key(text: str, key: str) -> bool:
    is_secret = len(key) >= MIN_SECRET_LENGTH and not PLACEHOLDER.fullmatch(key)
    return is_secret and redact_key(text, key) != text
