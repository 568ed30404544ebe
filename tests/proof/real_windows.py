"""Arbitrary instances of both sides' real `Window`, and the relation between them.

A window has a bounded number of runs, and each run holds any number of results.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from z3 import And, If, Implies, Or, Sum

import breaker_spec
from breaker_reference._window import Run, Window
from breaker_spec.window import Bucket
from tests.proof.arbitrary import OptionalInt, assume
from tests.proof.bounds import BUCKET_DURATION
from tests.proof.formulas import all_of, are_equal, formula
from tests.proof.opaque_window import is_valid_run
from tests.proof.states import draw_settings


class MarkCounts(NamedTuple):
    """How often each of the spec's marks occurs in one segment of its string."""

    o: int = 0
    f: int = 0
    O: int = 0  # noqa: E741
    F: int = 0


@dataclass
class Marks:
    """Replaces the string `Window.marks`, so that its length can be symbolic."""

    segments: tuple[MarkCounts, ...]

    def __len__(self):
        return _count_marks(self.segments, MarkCounts._fields)

    def count(self, mark):
        return _count_marks(self.segments, (mark,))

    def __add__(self, mark):
        return Marks((*self.segments, MarkCounts(**{mark: 1})))

    def __getitem__(self, suffix):
        assert suffix.stop is suffix.step is None
        segments, is_defined = _drop_marks(self.segments, suffix.start)
        assert is_defined, "the slice depends on the order within a segment"
        return Marks(segments)


@formula
def _count_marks(segments, marks):
    return Sum([0, *(getattr(segment, mark) for segment in segments for mark in marks)])


@formula
def _drop_marks(segments, count):
    """A segment can be split only if its marks are all the same."""
    remaining, conditions = [], [count >= 0]
    for segment in segments:
        length = sum(segment)
        kept = If(count <= 0, length, If(count < length, length - count, 0))
        remaining.append(MarkCounts(*(If(each < kept, each, kept) for each in segment)))
        conditions.append(sum(remaining[-1]) == kept)
        count = count - length
    return tuple(remaining), And(conditions)


@formula
def _convert_to_run(timestamp, segments):
    groups = MarkCounts._fields, "fF", "OF"
    return Run(timestamp, *(_count_marks(segments, marks) for marks in groups))


def _build_stack(runs):
    return (runs[0], _build_stack(runs[1:])) if runs else None


def _list_stack(stack):
    return [stack[0], *_list_stack(stack[1])] if stack else []


def list_runs(window):
    return _list_stack(window.front) + _list_stack(window.back)[::-1]


def draw_window_settings(arbitrary, has_size, has_duration, **fixed):
    return draw_settings(
        arbitrary,
        window=OptionalInt(has_size, arbitrary.draw_value(int, "window")),
        window_duration=OptionalInt(has_duration, arbitrary.draw_value(int, "window_duration")),
        bucket_duration=BUCKET_DURATION,
        max_cooldown=OptionalInt(False, 0),
        **fixed,
    )


def draw_core_window(arbitrary, settings, now, max_run_count):
    """Return any window for which `is_valid_window` holds."""
    run_count = arbitrary.draw_choice("run count", range(max_run_count + 1))
    runs = tuple(arbitrary.draw_instance(Run, f"run {index}") for index in range(run_count))
    front_size = arbitrary.draw_choice("front size", range(1, run_count) or [0])
    front, back = _build_stack(runs[:front_size]), _build_stack(runs[front_size:][::-1])
    window = arbitrary.draw_instance(Window, "core", total=_sum_runs(runs), front=front, back=back)
    assume(is_valid_window(settings, window, now))
    return window


def draw_spec_window(arbitrary, settings, core_window):
    """Return any window for which `hold_same_results` holds."""
    segments, buckets = [], []
    for index, (timestamp, count, failure_count, slow_count) in enumerate(list_runs(core_window)):
        both = arbitrary.draw_value(int, f"slow failures in run {index}")
        good_count = count - failure_count - slow_count + both
        segments.append(MarkCounts(good_count, failure_count - both, slow_count - both, both))
        if settings.window_duration is not None:
            is_same_bucket = buckets and buckets[-1].timestamp == timestamp
            buckets.append(Bucket(timestamp, count + (buckets.pop()[1] if is_same_bucket else 0)))
    assume(all_of(*[count >= 0 for segment in segments for count in segment]))
    marks = Marks(tuple(segments))
    return arbitrary.draw_instance(breaker_spec.Window, "spec", marks=marks, buckets=tuple(buckets))


@formula
def is_valid_window(settings, window, now):
    """The invariant of the core's window, at any time `now` from its last result on."""
    runs, size, has_duration = list_runs(window), settings.window, settings.window_duration.is_set
    conditions = [
        are_equal(window.total, _sum_runs(runs)),
        Implies(size.is_set, window.total.result_count <= size.value),
        bool(window.back) == (len(runs) >= 1),
        bool(window.front) == (len(runs) >= 2),
    ]
    for run in runs:
        is_uniform = And([Or(count == 0, count == run.result_count) for count in run[2:]])
        is_past = run.timestamp <= now - now % settings.bucket_duration
        conditions += is_valid_run(settings, run), Implies(size.is_set, is_uniform)
        conditions.append(If(has_duration, is_past, run.timestamp == 0))
    for older, newer in pairwise(runs):
        conditions.append(older.timestamp + If(size.is_set, 0, 1) <= newer.timestamp)
    return And(conditions)


@formula
def _sum_runs(runs):
    return Run(0, *(sum(run[index] for run in runs) for index in (1, 2, 3)))


@formula
def hold_same_results(settings, in_spec, in_core):
    """The spec's marks divide into the core's runs, and its buckets group them by timestamp."""
    runs, segments, buckets = list_runs(in_core), in_spec.marks.segments, in_spec.buckets
    conditions, offset = [], 0
    for index, run in enumerate([*runs, Run()]):
        suffix, is_defined = _drop_marks(segments, offset)
        conditions += is_defined, are_equal(_convert_to_run(0, suffix), _sum_runs(runs[index:]))
        offset += run.result_count
    for timestamp, count in buckets:
        run_counts = [If(run.timestamp == timestamp, run.result_count, 0) for run in runs]
        conditions += count >= 1, count == sum(run_counts)
    conditions += [older.timestamp < newer.timestamp for older, newer in pairwise(buckets)]
    bucketed_count = sum(bucket.result_count for bucket in buckets)
    conditions.append(If(settings.window_duration.is_set, bucketed_count == offset, not buckets))
    return And(conditions)
