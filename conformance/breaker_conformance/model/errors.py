"""The error that users see, and the escaping of untrusted text."""


class CannotJudge(Exception):
    """The input is invalid or the adapter failed. The message names the position and the cause."""


def escape_text(text: str, limit: int = 300) -> str:
    """Escapes unprintable characters for a terminal or XML, and truncates to `limit` characters."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return escaped + "..." * (len(text) > limit)
