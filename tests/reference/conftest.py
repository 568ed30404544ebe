import pytest

from breaker_reference import Breaker


@pytest.fixture
def build_breaker(clock):
    """Builds a breaker on the test's clock. By default one failure opens it for 10 s."""
    return lambda threshold=1, **options: Breaker(threshold, 10, clock=clock, **options)
