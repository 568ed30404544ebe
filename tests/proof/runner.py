"""Runs CrossHair on lemmas: python -m tests.proof.runner prove_begin ..."""

import sys

from crosshair.core_and_libs import AnalysisKind, MessageType, analyze_function, run_checkables
from crosshair.enforce import EnforcedConditions
from crosshair.options import AnalysisOptionSet

from breaker_reference import _core, _window
from tests.proof import shortcut_lemmas, step_lemmas, window_lemmas
from tests.proof.formulas import get_maximum, get_minimum

CONFIRMED, REFUTED = "Confirmed over all paths.", "Refuted: "
OPTIONS = AnalysisOptionSet(
    analysis_kind=[AnalysisKind.PEP316],
    report_all=True,
    per_condition_timeout=3000,
    per_path_timeout=120,
)
LEMMAS = {
    name: function
    for module in (step_lemmas, window_lemmas, shortcut_lemmas)
    for name, function in vars(module).items()
    if name.startswith("prove_")
}


def check_lemma(name):
    """Return CrossHair's result. This patches modules, so call it in a separate process."""
    # Only lemmas have contracts, and looking for one at every call takes most of the time.
    EnforcedConditions.trace_call = lambda *_: None
    # The builtins would fork the search.
    _core.min, _core.max, _window.min = get_minimum, get_maximum, get_minimum
    [message] = run_checkables(analyze_function(LEMMAS[name], OPTIONS))
    is_refuted = message.state in (MessageType.POST_FAIL, MessageType.EXEC_ERR)
    return REFUTED * is_refuted + message.message


if __name__ == "__main__":
    for lemma_name in sys.argv[1:]:
        print(check_lemma(lemma_name))
