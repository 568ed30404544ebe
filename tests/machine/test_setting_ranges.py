"""The constraints on the settings of windows and slow calls."""

import pytest

from breaker_spec import InvalidSettingError, check_settings, get_features

REQUIRED = {"threshold": 2, "cooldown": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window_duration": 0}, "window_duration must be at least 1, not 0"),
        ({"bucket_duration": 1}, "bucket_duration needs window_duration"),
        ({"window_duration": 4, "bucket_duration": 5}, "at most window_duration, which is 4"),
        ({"min_calls": 1}, "min_calls needs window or window_duration"),
        ({"window": 3, "window_duration": 9, "min_calls": 4}, "at most window, which is 3"),
        ({"window_duration": 9, "min_calls": 2**53}, "min_calls must be at most 9007199254740991"),
        ({"evaluate_on_success": 0}, "evaluate_on_success needs window or window_duration"),
        ({"window": 2, "evaluate_on_success": 2}, "evaluate_on_success must be at most 1"),
        ({"slow_call_duration": 1}, "slow_call_duration needs window or window_duration"),
        ({"window": 2, "slow_call_percent": 50}, "slow_call_percent needs slow_call_duration"),
        (
            {"window": 2, "slow_call_duration": 1, "evaluate_on_success": 0},
            "slow_call_duration needs evaluate_on_success 1",
        ),
        ({"window_duration": 9, "margin": 1}, "margin 1 cannot be combined with window_duration"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InvalidSettingError, match=message):
        check_settings(REQUIRED | settings)


def test_a_time_window_includes_min_calls_and_failure_percent():
    settings = REQUIRED | {"window_duration": 9, "min_calls": 1000, "failure_percent": 50}
    check_settings(settings)
    assert get_features(settings) == {"time_window"}
    assert get_features(settings | {"window": 1000}) == {"time_window", "window"}
