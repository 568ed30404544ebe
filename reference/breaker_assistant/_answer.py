"""The result of a question."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._reasons import Reason
from ._terminal import escape_line, escape_text, format_local_time

Source = Literal["model", "saved", "sample", "notice"]


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    source: Source
    reason: Reason
    detail: str  # the reason in English, for the operator
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    truncated: bool = False  # the text is not the whole reply, as at the token limit
    saved_at: datetime | None = None
    retry_after: float | None = None  # seconds
    found: str | None = None  # the state of the breaker when the call began
    model: str | None = None  # the model that answered, as the server names it

    @property
    def label(self) -> str:
        """The source, the reason and the token counts, on one line."""
        source: str = "recorded sample" if self.source == "sample" else self.source
        if self.saved_at:
            source += f" on {format_local_time(self.saved_at)}"
        parts = [source, f"{self.reason}: {escape_line(self.detail)}"]
        counts = {"prompt": self.prompt_tokens, "completion": self.completion_tokens}
        parts += [f"{count} {kind} tokens" for kind, count in counts.items() if count is not None]
        return f"[{' | '.join(parts)}]"

    def __str__(self) -> str:
        """The text and its label, safe to print on a terminal."""
        return f"{escape_text(self.text)}\n{self.label}"
