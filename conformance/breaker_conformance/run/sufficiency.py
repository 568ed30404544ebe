"""Decides whether a check without a new deviation is a pass. No known deviation affects that."""

from collections.abc import Iterable

from ..adapters.runner import Runner
from ..findings import liveness
from ..findings.report import Problem
from ..generate.walk import MAX_COUNT
from ..model.trace import Config
from ..model.wording import format_count, format_settings
from .coverage import Coverage

MIN_TRACE_COUNT = 100  # if the adapter refused any trace
MAX_CONFIG_COUNT = 24
MAX_CHEAP_OUTAGE = 300  # failures
MAX_CHEAP_PAUSE = 2**24  # ticks


def select_representative_configs(answered: Iterable[Config]) -> list[Config]:
    """Returns one config for each set of options, with small counts and a usable cooldown."""
    chosen: dict[frozenset[str], Config] = {}
    for config in sorted(answered, key=_get_config_sort_key):
        if config.cooldown and (not chosen or not any(_get_config_sort_key(config)[:3])):
            chosen.setdefault(frozenset(config.get_features()), config)
    return list(chosen.values())[:MAX_CONFIG_COUNT]


def _get_config_sort_key(config: Config) -> tuple[int, ...]:
    failure_count, pause = liveness.get_outage_length(config), liveness.get_pauses(config)[0]
    is_costly = (failure_count > MAX_CHEAP_OUTAGE, pause > MAX_CHEAP_PAUSE)
    return *is_costly, config.cooldown < 2, config.threshold < 3, failure_count


def find_missing_evidence(
    coverage: Coverage, runner: Runner, is_full_check: bool
) -> Problem | None:
    """A check of given traces needs only one answered trace."""
    counts = coverage.answered_counts
    if not is_full_check:
        text = "The adapter answered none of the traces."
        return None if counts else Problem("errored", "nothing was checked", text)
    for config in runner.settings:
        if not counts[config]:
            text = f"The adapter refused every trace at {format_settings(config)}."
            return Problem("errored", "nothing was checked at its settings", text)
    configs = runner.settings or select_representative_configs(counts)
    cycles = {config: liveness.observe_cycle(config, runner) for config in configs}
    for config, cycle in cycles.items():
        if cycle and (violation := cycle.violation):
            text = f"At {format_settings(config)} it {violation}. That cannot be waived."
            return Problem("failed", f"it {violation}", text)
    # A cycle at one named config is no evidence for another.
    unobserved = [config for config in runner.settings if config.cooldown and not cycles[config]]
    if unobserved or not any(cycles.values()):
        location = f" at {format_settings(unobserved[0])}" if unobserved else ""
        text = (
            "A pass needs a trace in which the breaker opens, skips, reopens and recovers"
            f"{location}. The adapter accepted none, or its settings allow none: that needs a"
            f" cooldown above 0, counts up to {MAX_COUNT:,}, and times far below max_tick."
        )
        return Problem("errored", "it was not seen to open, skip, reopen and recover", text)
    if refused := coverage.list_refused_rules():
        text = (
            f"The adapter refused every trace of {', '.join(rule.name for rule in refused)}."
            " Declare only the features and settings that the breaker has."
        )
        return Problem("errored", "it refused what it declares", text)
    if coverage.refused_rules and counts.total() < MIN_TRACE_COUNT:
        text = (
            f"It accepted {format_count(counts.total(), 'trace')}; a pass needs {MIN_TRACE_COUNT}."
        )
        return Problem("errored", "too little was checked", text)
    return None
