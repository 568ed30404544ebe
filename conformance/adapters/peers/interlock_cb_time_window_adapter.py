# A `TIME_BASED` window of 30 seconds, in which it also opens if half of the calls take 5 seconds
# or more. The other settings are the defaults; a tick is a second.

from interlock import WindowType
from interlock_cb_defaults_adapter import DEFAULTS, serve_interlock

SETTINGS = {"window": None, "window_duration": 30, "slow_call_duration": 5, "slow_call_percent": 50}

serve_interlock(
    DEFAULTS | SETTINGS,
    window_type=WindowType.TIME_BASED,
    window_size=30,
    slow_call_duration_threshold=5,
    slow_call_rate_threshold=0.5,
)
