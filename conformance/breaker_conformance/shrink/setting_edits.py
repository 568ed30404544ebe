"""Edits of a trace's settings, each with the change of steps that keeps the trace similar."""

from collections.abc import Iterator

from msgspec.structs import replace

from breaker_spec import OPTIONS, SETTINGS, rules

from ..model.case import Case
from ..model.trace import Call, End, Kill
from ..rule_table import BOUNDARY_RULES, OPENS
from .draft import Draft
from .step_edits import group_steps_by_rule, list_lower_values

OPTION_SETTINGS = [setting for setting in SETTINGS.values() if setting.feature in OPTIONS]
MINIMUM_DURATIONS = frozendict(cooldown=0, probe_timeout=1, window_duration=1, slow_call_duration=1)


def drop_options(draft: Draft, case: Case) -> Iterator[Draft]:
    """Removes all options, then each option, and then each setting alone."""
    given = [setting for setting in OPTION_SETTINGS if setting.name in draft.settings]
    groups = [given, *([each for each in given if each.feature == option] for option in OPTIONS)]
    groups += ([each] for each in given)
    for names in dict.fromkeys(tuple(each.name for each in group) for group in groups if group):
        edited = draft.without_settings(names)
        yield edited
        yield edited.with_deadlines_of(case)
        if "probes" in names:  # a round then has one result
            extra_probes = group_steps_by_rule(case).get(rules.ROUND_GOES_ON, ())
            yield edited.without_steps(extra_probes, keep_pauses=True)
        if "window" in names or "window_duration" in names:  # one failure then opens it
            opening = next((n for n, fired in enumerate(case.rules) if OPENS & set(fired)), 0)
            edited = edited.with_setting("threshold", 1).without_steps(range(opening))
            yield edited.with_step(0, Call(0, "fail"))


def lower_threshold(draft: Draft, case: Case) -> Iterator[Draft]:
    threshold = draft.settings["threshold"]
    streaks: list[list[int]] = [[]]
    for index, fired in enumerate(case.rules):
        if rules.FAILURE_COUNTS in fired or rules.WINDOW_NEEDS_THRESHOLD in fired:
            streaks[-1].append(index)
        elif OPENS.intersection(fired) or rules.SUCCESS_RESETS in fired:
            streaks.append([])
    for value in list_lower_values(threshold, 1):
        lowered = draft.with_setting("threshold", value)
        surplus = {n for streak in streaks for n in streak[: max(len(streak) + 1 - value, 0)]}
        yield lowered.without_steps(surplus, keep_pauses=True)
        if len(draft.steps) < 1000:
            yield lowered.without_steps({n for each in streaks for n in each[: threshold - value]})
            yield lowered
            # At a threshold of 1, only a stale failure can show that stale results count.
            failing = [replace(s, outcome="fail") if isinstance(s, End) else s for s in draft.steps]
            if value == 1 and failing != draft.steps:
                yield lowered.with_steps(failing).without_steps(surplus, keep_pauses=True)
    if threshold > 1:
        for streak in streaks:
            yield draft.with_setting("threshold", threshold - 1).without_steps(streak[:1])


def lower_counts(draft: Draft, case: Case) -> Iterator[Draft]:
    """Lowers an option's count, and removes as many similar steps, or the same fraction."""
    groups: dict[object, list[int]] = {}
    for index, (step, answer) in enumerate(zip(draft.steps[:-1], case.expected, strict=False)):
        kind = (type(step), getattr(step, "outcome", ""), answer.found)
        groups.setdefault(kind, []).append(index)
    for setting in OPTION_SETTINGS:
        count = draft.settings.get(setting.name, 0) if setting.unit == "calls" else 0
        for value in list_lower_values(count, 1):
            lowered, delta = draft.with_setting(setting.name, value), count - value
            yield lowered
            for group in groups.values():
                if len(group) >= delta:
                    yield lowered.without_steps(set(group[:delta]), keep_pauses=True)
            surplus = {n for group in groups.values() for n in group[: len(group) * delta // count]}
            if surplus:
                yield lowered.without_steps(surplus, keep_pauses=True)


def widen_limits(draft: Draft, case: Case) -> Iterator[Draft]:
    """Moves a limit that the trace reaches, in case the fault does not depend on it."""
    fired, settings = case.get_fired_rules(), draft.settings
    if rules.WINDOW_SLIDES in fired:
        yield draft.with_setting("window", settings["window"] + len(draft.steps))
    if rules.RESULTS_EXPIRE in fired:
        yield draft.with_setting("window_duration", settings["window_duration"] + case.steps[-1].at)
    if rules.BACKOFF_CAPPED in fired:
        cap = settings["max_cooldown"] * settings["backoff_percent"] // 100 + 1
        yield draft.with_setting("max_cooldown", cap).with_deadlines_of(case)
    if fired & BOUNDARY_RULES:
        for name in ("failure_percent", "probe_failure_percent"):
            if name in settings:
                yield draft.with_setting(name, settings[name] - 1)
    if rules.EXACT_SLOW_PERCENT in fired:
        yield draft.with_setting("slow_call_percent", settings.get("slow_call_percent", 100) - 1)


def raise_zero_cooldown(draft: Draft, _: Case) -> Iterator[Draft]:
    """With a cooldown, a skip shows that the breaker is open, without a probe or a kill."""
    if not draft.settings["cooldown"]:
        raised = draft.with_setting("cooldown", 1).with_pauses(lambda pause: 0)
        yield raised.without_steps([n for n, s in enumerate(draft.steps) if isinstance(s, Kill)])


def lower_backoff(draft: Draft, case: Case) -> Iterator[Draft]:
    if "max_cooldown" in draft.settings:
        for name, minimum in (("cooldown", 0), ("max_cooldown", draft.settings["cooldown"])):
            for value in list_lower_values(draft.settings[name], minimum):
                yield draft.with_setting(name, value).with_deadlines_of(case)


def lower_durations(draft: Draft, _: Case) -> Iterator[Draft]:
    """Shortens a duration, and the pauses that were measured against it."""
    if "probe_timeout" in draft.settings:
        yield draft.without_settings(["probe_timeout"])
    for name, minimum in MINIMUM_DURATIONS.items():
        duration = draft.settings.get(name, 0)
        for value in list_lower_values(duration, minimum):
            lowered, delta = draft.with_setting(name, value), duration - value
            yield lowered.with_pauses(lambda at: at - delta if at >= delta else at)  # noqa: B023
            yield lowered.with_pauses(lambda at: -(-at * value // duration))  # noqa: B023
            yield lowered
        for index, step in enumerate(draft.steps if duration > minimum else ()):
            if step.at:
                lowered = draft.with_setting(name, duration - 1)
                yield lowered.with_step(index, replace(step, at=step.at - 1))
