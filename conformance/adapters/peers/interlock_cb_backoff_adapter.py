# The default `Config`, with `wait_duration_backoff_multiplier=2` and
# `wait_duration_in_open_max=600`.

from interlock_cb_defaults_adapter import DEFAULTS, serve_interlock

serve_interlock(
    DEFAULTS | {"backoff_percent": 200, "max_cooldown": 600},
    wait_duration_backoff_multiplier=2,
    wait_duration_in_open_max=600,
)
