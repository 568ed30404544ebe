"""Follows a recording through every state that the tolerance of time windows allows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from breaker_spec import TICK_LIMIT, Rule

from .determinacy import ResultLog
from .oracle import Answer, Oracle, compare_answer
from .trace import Config, End, Step

MAX_BRANCHES = 64

type Reply = tuple[Answer, tuple[Rule, ...]]


class _Branch(NamedTuple):
    oracle: Oracle
    log: ResultLog


class BranchingOracle:
    """Takes both decisions at an ambiguous evaluation, and drops a branch that an `expect`
    contradicts. The first branch is the spec's own until that one is dropped."""

    def __init__(self, config: Config, strict: bool) -> None:
        oracle = Oracle(config)
        self._branches = [_Branch(oracle, ResultLog(oracle.spec))]
        self._strict = strict
        self.has_diverged = False  # the spec's own branch has been dropped
        self.is_truncated = False  # branches beyond MAX_BRANCHES have been dropped

    def step(self, step: Step) -> Reply:
        """Returns the reply of the first branch that matches or, if none does, of the first."""
        results = [
            result
            for index, branch in enumerate(self._branches)
            if index == 0 or type(step) is not End or step.id in branch.oracle.in_flight
            for result in _advance_branch(branch, step)
        ]
        matches = [
            (branch, reply)
            for branch, reply in results
            if not compare_answer(step.expect, reply[0], self._strict)[1]
        ]
        if not matches:
            return results[0][1]
        self.has_diverged |= matches[0][0] is not results[0][0]
        branches = [branch for branch, _ in matches]
        if len(branches) > 1:
            branches = _merge_branches(branches, step.at)
        self.is_truncated |= len(branches) > MAX_BRANCHES
        self._branches = branches[:MAX_BRANCHES]
        return matches[0][1]


def _advance_branch(branch: _Branch, step: Step) -> Iterator[tuple[_Branch, Reply]]:
    is_ambiguous = branch.log.is_ambiguous(step, branch.oracle.spec)
    other = _Branch(branch.oracle.fork(), branch.log.fork()) if is_ambiguous else None
    yield branch, _apply_step(branch, step)
    if other:
        spec, settings = other.oracle.spec, other.oracle.spec.settings
        if branch.oracle.spec.state == "open":  # settings that force the opposite decision
            spec.settings = replace(settings, min_calls=TICK_LIMIT)
        else:
            spec.settings = replace(settings, threshold=0, min_calls=1, failure_percent=None)
        reply = _apply_step(other, step)
        spec.settings = settings
        yield other, reply


def _apply_step(branch: _Branch, step: Step) -> Reply:
    answer, rules = branch.oracle.step(step)
    branch.log.record(step, answer, branch.oracle.spec)
    return answer, rules


def _merge_branches(branches: list[_Branch], now: int) -> list[_Branch]:
    """Keeps the first of the branches that have empty logs and equal states."""
    unique: dict[object, _Branch] = {}
    for index, branch in enumerate(branches):
        oracle = branch.oracle
        key = index if branch.log.end_times else (oracle.get_state_key(now), *oracle.in_flight)
        unique.setdefault(key, branch)
    return list(unique.values())
