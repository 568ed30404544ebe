"""The lesson, an example of 20 calls, computed by the spec."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from breaker_spec import Outcome

from .case import build_case
from .oracle import Answer
from .trace import Call, Config, Kill, Step

CONFIG = Config(threshold=3, cooldown=4)
OUTCOMES: list[Outcome] = ["ok" if bit == "1" else "fail" for bit in "11000111101100001111"]
KILLED_DURING = (9, 10)


class Language(NamedTuple):
    closed: str
    open: str
    half_open: str
    ok: str
    fail: str
    skipped: str
    calls_made: str
    kill_switch: str


# fmt: off
LANGUAGES = {
    "en": Language("closed", "open", "half_open", "model", "failed", "skipped",
                   "calls made {} of {}", "kill switch {} and {}:"),
    "de": Language("geschlossen", "offen", "halboffen", "modell", "gescheitert", "übersprungen",
                   "Aufrufe gemacht {} von {}", "Notschalter {} und {}:"),
    "fr": Language("ferme", "ouvert", "semi_ouvert", "modele", "echoue", "ignore",
                   "appels faits {} sur {}", "coupure {} et {} :"),
}
# fmt: on


def generate_calls(outcomes: Sequence[Outcome], killed: Collection[int] = ()) -> Iterator[Step]:
    """Yields call i, from 1, at tick i. The kill switch is on during the `killed` calls."""
    is_killed = False
    for tick, outcome in enumerate(outcomes, 1):
        if is_killed != (tick in killed):
            yield Kill(tick, is_killed := not is_killed)
        yield Call(tick, outcome)


def format_lesson(language: str) -> str:
    words = LANGUAGES[language]

    def label_calls(killed: Collection[int]) -> list[tuple[bool | None, str]]:
        case = build_case("lesson", CONFIG, generate_calls(OUTCOMES, killed))
        return [
            (answer.admitted, _format_call(words, step, answer))
            for step, answer in zip(case.steps, case.expected, strict=True)
            if isinstance(step, Call)
        ]

    admissions, labels = zip(*label_calls(()), strict=True)
    first, last = KILLED_DURING
    around_kill = [label for _, label in label_calls(KILLED_DURING)[first - 1 : last + 1]]
    return "\n".join(
        [
            *(" ".join(labels[start : start + 10]) for start in range(0, len(labels), 10)),
            words.calls_made.format(sum(admissions), len(admissions)),
            " ".join([words.kill_switch.format(first, last), *around_kill]),
        ]
    )


def _format_call(words: Language, step: Call, answer: Answer) -> str:
    result = step.outcome if answer.admitted else "skipped"
    return f"{getattr(words, str(answer.found))}:{getattr(words, result)}"
