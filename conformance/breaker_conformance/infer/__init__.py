"""Infers a breaker's settings from which calls it admits.

Each setting is found by a search over short experiments on a new breaker. `opening` covers the
closed state, `expiry` the time window, and `recovery` everything after an opening. The result
describes the breaker and checks nothing.
"""

from collections.abc import Mapping

from breaker_spec import InvalidSettingError

from ..adapters.protocol import Adapter
from ..model.config import parse_config
from ..model.errors import CannotJudge
from .experiments import Subject
from .inference import Inference
from .opening import infer_opening
from .recovery import infer_recovery

__all__ = ["Inference", "infer_settings"]

# Every request needs a config, although a breaker with constant settings ignores it.
DEFAULT_CONFIG = frozendict(threshold=3, cooldown=60_000)


def infer_settings(adapter: Adapter, given: Mapping[str, int] = frozendict()) -> Inference:
    """`given` is the config to send. It defaults to the first one in the adapter's handshake."""
    if adapter.settings and not given:
        given = adapter.settings[0].to_dict()
    subject = Subject(adapter, parse_config({**DEFAULT_CONFIG, **given}))
    inference = Inference()
    infer_opening(subject, inference)
    infer_recovery(subject, inference)
    try:
        inference.settings = parse_config(inference.settings).to_dict()
    except InvalidSettingError as error:
        raise CannotJudge(
            f"no settings describe {adapter.name}: its answers suggest"
            f" {inference.format_settings()}, but {error}"
        ) from None
    return inference
