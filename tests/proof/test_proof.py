"""Runs CrossHair on each lemma. Only "Confirmed over all paths" passes."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import get_args

import pytest

from breaker_reference._settings import RANGES
from breaker_reference._state import Begin, End, Event, Reset, Successes, Switch
from breaker_spec import SETTINGS
from tests.proof.bounds import MAX_LIVE_PROBES, MAX_RUNS, SLOW_LEMMAS
from tests.proof.faults import check_lemma_with_fault
from tests.proof.runner import CONFIRMED, LEMMAS, REFUTED, check_lemma

CASES = [
    pytest.param(name, marks=pytest.mark.slow if name in SLOW_LEMMAS else ()) for name in LEMMAS
]


def run_in_new_process(function, lemma_name):
    context = get_context("forkserver")
    context.set_forkserver_preload([check_lemma_with_fault.__module__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, lemma_name).result()


@pytest.mark.proof
@pytest.mark.parametrize("name", CASES)
def test_the_lemma_is_confirmed_over_all_paths(name):
    assert run_in_new_process(check_lemma, name) == CONFIRMED


@pytest.mark.parametrize("name", CASES)
def test_the_lemma_is_refuted_by_a_planted_fault(name):
    assert run_in_new_process(check_lemma_with_fault, name).startswith(f"{REFUTED}false when")


def test_the_lemmas_cover_every_event_and_setting(evidence):
    assert set(get_args(Event.__value__)) == {Begin, End, Successes, Switch, Reset}
    assert RANGES.keys() == SETTINGS.keys()
    evidence(
        f"4. Proof: CrossHair confirms {len(LEMMAS) - len(SLOW_LEMMAS)} lemmas, so the machine and"
        f" the reference's core agree on traces of any length, with up to {MAX_LIVE_PROBES} live"
        f" probes and {MAX_RUNS} runs of results in a window. docs/evidence.md has all bounds."
    )
