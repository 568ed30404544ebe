"""Ask a model through a circuit breaker, with a labeled fallback when it does not answer."""

from ._model import Model
from ._notices import Language
from ._saved import SavedAnswers
from ._switch import Kill, KillSwitch

# These are slow to import, and the kill switch does not need them.
lazy from ._answer import Answer, Source
lazy from ._assistant import Assistant
lazy from ._reasons import Reason

__all__ = [
    "Answer",
    "Assistant",
    "Kill",
    "KillSwitch",
    "Language",
    "Model",
    "Reason",
    "SavedAnswers",
    "Source",
]
