"""Writes each transition as a line of a recording, for `breaker-spec audit`."""

import json
import os
from typing import TextIO

from ._listeners import Transition
from ._log import format_label, logger
from ._settings import RANGES, Settings
from ._sinks import create_sink
from ._state import Begin, End, Reset, Skip, Switch

FORMAT = 3
MAX_SETTING = 2**52  # so that sums stay exact in a reader that uses floats


class Recorder:
    def __init__(self, file: TextIO, name: str, settings: Settings, now: int) -> None:
        self._name = name
        self._start_time = now
        self._process_id = os.getpid()
        self._is_stopped = False
        self._call_count = 0
        self._is_killed = False  # according to the lines so far, which include `kill_switch`
        self._last_transition: Transition | None = None
        self._last_text = ""
        header = {
            "format": FORMAT,
            "name": "breaker_reference",
            "about": "A live breaker. One tick is a microsecond.",
            "config": _build_config(settings),
        }
        self._sink = create_sink(file)
        self._sink.write(json.dumps(header) + "\n")

    def write_transition(self, transition: Transition) -> None:
        """After an interrupt this receives the same `transition` again, and writes it once."""
        if self._is_stopped:
            return
        if os.getpid() != self._process_id:
            self._stop_recording("this process is a fork, and the file belongs to its parent")
            return
        try:
            if transition is not self._last_transition:
                self._prepare_text(transition)
            self._sink.write(self._last_text)
        except RecursionError:
            raise  # as with an interrupt, a later call writes the line
        except Exception as error:
            self._stop_recording(error)
            self._sink.mark_incomplete()

    def _prepare_text(self, transition: Transition) -> None:
        event, answer = transition.event, transition.answer
        call_count, is_killed = self._call_count, self._is_killed
        operations = []
        match event:
            case Begin():
                call_count += 1
                if isinstance(answer, Skip):
                    expect = f'"admitted": false, "found": "{answer.found}"'
                    expect += f', "retry_after": {answer.retry_after}' if answer.retry_after else ""
                else:
                    expect = f'"admitted": true, "found": "{transition.after.name}"'
                    transition.call.recording_id = call_count
                is_killed = isinstance(answer, Skip) and answer.reason == "killed"
                if is_killed != self._is_killed:  # `kill_switch` has changed
                    operations.append(f'"kill", "on": {json.dumps(is_killed)}')
                operations.append(f'"begin", "id": {call_count}, "expect": {{{expect}}}')
            case End():
                wait = "" if event.wait is None else f', "wait": {event.wait}'
                call_id = transition.call.recording_id
                operations.append(f'"end", "id": {call_id}, "outcome": "{event.outcome}"{wait}')
            case Switch():
                is_killed = event.killed
                operations.append(f'"kill", "on": {json.dumps(is_killed)}')
            case Reset():
                operations.append('"reset"')
        time = event.now - self._start_time
        text = "".join([f'{{"at": {time}, "op": {operation}}}\n' for operation in operations])
        self._last_transition, self._last_text = transition, text
        self._call_count, self._is_killed = call_count, is_killed

    def _stop_recording(self, cause: object) -> None:
        """A recording with a gap would fail the audit, so it ends here."""
        self._is_stopped = True
        label = format_label(self._name)
        logger.error("%s: the recording has stopped; calls continue: %s", label, cause)


def _build_config(settings: Settings) -> dict[str, int]:
    """Return the settings that are enabled, and those that they require."""
    disabled = Settings()
    names = {name for name in RANGES if getattr(settings, name) != getattr(disabled, name)}
    names |= {"threshold", "cooldown", *(each for name in names for each in RANGES[name].requires)}
    values = {name: getattr(settings, name) for name in RANGES if name in names}
    config = {name: value for name, value in values.items() if value is not None}
    backoff_product = (settings.max_cooldown or 0) * settings.backoff_percent
    if max(config.values()) >= MAX_SETTING or backoff_product >= 2 * MAX_SETTING:
        raise ValueError("record cannot be combined with a setting of 2**52 microseconds or more")
    return config
