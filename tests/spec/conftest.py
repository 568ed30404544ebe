import logging

import pytest


@pytest.fixture(autouse=True)
def silence_event_log(caplog):
    """A log line for each opening would bury the counterexample in a failure's report."""
    caplog.set_level(logging.ERROR, "breaker_reference.events")
