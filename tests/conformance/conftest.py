import pytest

from breaker_conformance.generate import configs, scenarios, search


@pytest.fixture
def short_search(monkeypatch, request):
    """Shortens the search, for tests of what a check does with its results. Not in a slow test."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(search, "CORE_WALKS", 40)
        monkeypatch.setattr(search, "MAX_STREAK", 300)
        monkeypatch.setattr(search, "TIME_WINDOW_SCENARIOS", 20)
        monkeypatch.setattr(search, "LONG_RUNS", {"reopenings": search.LONG_RUNS["reopenings"]})
        monkeypatch.setattr(scenarios, "OPTION_RUNS", ["reopenings"])
        monkeypatch.setattr(configs, "LARGE_THRESHOLDS", ())
