"""Hypothesis strategies for a breaker's settings and events."""

from hypothesis import strategies as st

from breaker_spec import check_settings

# Small values make boundaries coincide, and large ones expose rounding.
DURATIONS = st.integers(1, 4) | st.integers(1, 2**36)
PERCENTS = st.sampled_from([50, 100]) | st.integers(1, 100)
OUTCOMES = st.sampled_from(["fail", "ok", "abandon"])
WAITS = st.none() | st.just(0) | DURATIONS  # use st.none() for a breaker without the option `wait`
OFFSETS = st.integers(-1, 1)  # from a deadline
BATCH = {
    "outcomes": st.lists(OUTCOMES, min_size=1, max_size=4),  # one for each call
    "deadline_offset": st.none() | OFFSETS,  # None: the calls end at the tick of their begin
}
BATCHES = st.lists(st.fixed_dictionaries(BATCH), min_size=2, max_size=6)


@st.composite
def draw_config(draw):
    """Draws valid settings, with any combination of options. Each `if` block is independent."""
    threshold = draw(st.integers(1, 2) | st.integers(1, 6))
    cooldown = draw(st.just(0) | DURATIONS)
    config = {"threshold": threshold, "cooldown": cooldown}
    config["probe_timeout"] = draw(st.none() | DURATIONS)
    if draw(st.booleans()):
        config |= draw(draw_window(threshold))
    else:
        config["margin"] = draw(st.integers(0, 3))
    if draw(st.booleans()):
        config["probes"] = probes = draw(st.just(2) | st.integers(1, 6))
        config["probes_at_once"] = draw(st.integers(1, probes))
        config["probe_failure_percent"] = draw(st.none() | PERCENTS)
    if draw(st.booleans()):
        config["backoff_percent"] = draw(st.sampled_from([200, 150]) | st.integers(100, 1000))
        config["max_cooldown"] = cooldown * draw(st.integers(1, 9)) + draw(st.integers(0, 2))
    config = {name: value for name, value in config.items() if value is not None}
    check_settings(config)
    return config


@st.composite
def draw_window(draw, threshold):
    limits = draw(st.sampled_from([{"count"}, {"time"}, {"count", "time"}]))
    size = draw(st.integers(threshold, 8))
    config = {"min_calls": draw(st.integers(1, size))}
    config["failure_percent"] = draw(st.none() | PERCENTS)
    if "count" in limits:
        config["window"] = size
    if "time" in limits:
        config["window_duration"] = duration = draw(DURATIONS)
        # Use 1 for a breaker that does not align its buckets to the clock.
        config["bucket_duration"] = draw(st.integers(1, duration))
    if draw(st.booleans()):
        config["slow_call_duration"] = draw(DURATIONS)
        config["slow_call_percent"] = draw(PERCENTS)
    else:
        config["evaluate_on_success"] = draw(st.sampled_from([1, 0]))
    return config
