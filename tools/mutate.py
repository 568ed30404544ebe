"""Mutates the spec's guards and actions and the reference's core, and classifies each mutant.

It fails if a mutant gives a wrong answer that no golden trace shows, or if the proof can neither
confirm nor refute one. Arguments select modules or functions: `python -m tools.mutate slow_calls`.
"""

import gc
import os
import resource
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from enum import StrEnum
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import msgspec
from tqdm import tqdm

from breaker_conformance import assert_conforms
from breaker_conformance.adapters import reference
from breaker_conformance.generate.graph import GraphTooLargeError
from breaker_spec.options import OPTION_TABLES

from .blocks import format_table
from .mutants import Mutant, Target, generate_mutants, list_functions

golden, proof = import_module("tests.traces.test_golden"), import_module("tests.proof.runner")

MODULES = {
    "breaker_spec.core": "the spec's core",
    **{f"breaker_spec.options.{name}": "the spec's options" for name in OPTION_TABLES},
    "breaker_spec.window": "the spec's window",
    "breaker_reference._core": "the reference's core",
    "breaker_reference._window": "the reference's window",
}
# These state no rule: they serve the shortcuts, snapshots and stores.
EXCLUDED_FUNCTIONS = {
    "_count_batch",
    "get_batch_deadline",
    "get_failure_count",
    "is_success_ignored",
    "Window.from_runs",
    "Window.list_runs",
}
TARGETS = [
    Target(module, name)
    for module in MODULES
    for name in list_functions(module)
    if name not in EXCLUDED_FUNCTIONS
]
LEMMA_NAMES = [name for name, lemma in proof.LEMMAS.items() if "shortcut" not in lemma.__module__]
FORK = get_context("fork")

# For each check, the targets that it runs. A mutant is given only to the checks that run it.
type Coverage = dict[Any, set[Target]]


class Status(StrEnum):
    KILLED = "killed by golden traces"
    REFUTED = "killed by the proof"
    EQUIVALENT = "proved equivalent"
    NEEDS_TRACE = "needs a golden trace"
    SURVIVED = "survived"


def run_in_fork(function: Callable[[], Any], cpu_seconds: int, mutant: Mutant | None = None) -> Any:
    """Return the function's result, or None if it raises or exceeds its time or memory limit."""
    receiver, sender = FORK.Pipe(duplex=False)

    def run_child() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        if mutant:
            mutant.install()
        sender.send(function())

    (child := FORK.Process(target=run_child)).start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        child.join()


def run_reference(trace: Any) -> list[dict[str, Any]]:
    return reference.run(trace.config.to_dict(), msgspec.to_builtins(trace.steps))


# `check_conformance` shows that these are the spec's answers.
REFERENCE_ANSWERS = [run_reference(trace) for trace in golden.TRACES]


def check_traces(indices: list[int], side: str = "") -> bool:
    for index in sorted(indices, key=lambda index: len(golden.TRACES[index].steps)):
        if not side.startswith("breaker_reference"):
            golden.test_a_trace_is_determinate_and_correctly_labelled(golden.TRACES[index])
        if not side.startswith("breaker_spec"):
            assert run_reference(golden.TRACES[index]) == REFERENCE_ANSWERS[index]
    return True


def check_conformance() -> bool:
    # A mutant can give the spec redundant states, which is not a wrong answer.
    with suppress(GraphTooLargeError):
        assert_conforms(reference.REFERENCE)
    return True


def measure_coverage(check: int | str) -> set[Target] | None:
    """Return the targets that a golden trace or a lemma runs, or None if it fails."""

    def run_check() -> set[Target]:
        targets = {target.get_function().__code__: target for target in TARGETS}
        covered: set[Target] = set()
        event, tool = sys.monitoring.events.PY_START, sys.monitoring.COVERAGE_ID
        sys.monitoring.use_tool_id(tool, "mutate")
        sys.monitoring.register_callback(tool, event, lambda code, _: covered.add(targets[code]))
        for code in targets:
            sys.monitoring.set_local_events(tool, code, event)
        if isinstance(check, int):
            check_traces([check])
        else:
            assert proof.check_lemma(check) == proof.CONFIRMED
        return covered

    covered: set[Target] | None = run_in_fork(run_check, 600)
    return covered


def classify_mutant(coverage: Coverage, mutant: Mutant) -> Status:
    checks = [check for check, targets in coverage.items() if mutant.target in targets]
    indices = [check for check in checks if isinstance(check, int)]
    if not run_in_fork(partial(check_traces, indices, mutant.target.module), 2, mutant):
        return Status.KILLED
    status = Status.EQUIVALENT
    for lemma_name in (check for check in checks if isinstance(check, str)):
        result = run_in_fork(partial(proof.check_lemma, lemma_name), 45, mutant) or ""
        if result != proof.CONFIRMED:
            status = Status.REFUTED if result.startswith(proof.REFUTED) else Status.SURVIVED
            break
    # The proof bounds the number of runs, so a window's mutant needs the default check in any case.
    is_proved = status is Status.EQUIVALENT and not mutant.target.module.endswith("._window")
    if not is_proved and not run_in_fork(check_conformance, 120, mutant):
        return Status.NEEDS_TRACE
    return status


def main(filters: list[str]) -> int:
    targets = [t for t in TARGETS if not filters or any(f in ".".join(t) for f in filters)]
    checks: list[int | str] = [*range(len(golden.TRACES)), *LEMMA_NAMES]
    gc.freeze()  # so that a collection in a fork does not copy the parent's memory
    with ProcessPoolExecutor(mp_context=FORK) as pool:
        coverage: dict[Any, Any] = dict(
            zip(checks, pool.map(measure_coverage, checks), strict=True)
        )
        if None in coverage.values() or not run_in_fork(check_conformance, 120):
            sys.exit("The checks fail without any mutant. Run `make verify` first.")
        mutants = [mutant for group in pool.map(generate_mutants, targets) for mutant in group]
        results = pool.map(partial(classify_mutant, coverage), mutants)
        statuses = list(tqdm(results, total=len(mutants), disable=None))
    counts = Counter[tuple[str, Status]]()
    for mutant, status in zip(mutants, statuses, strict=True):
        counts[MODULES[mutant.target.module], status] += 1
        if status is not Status.KILLED:
            print(f"{status}: in {mutant.target.name}, `{mutant.old_line}` to `{mutant.new_line}`")
    groups = dict.fromkeys(MODULES.values())
    rows = [(group, *(counts[group, status] for status in Status)) for group in groups]
    print(format_table(["mutants of", *Status], rows))
    return int(Status.NEEDS_TRACE in statuses or Status.SURVIVED in statuses)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
