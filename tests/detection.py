"""Runs generated traces on a planted breaker directly, which is faster than a whole check."""

from functools import cache, partial
from typing import NamedTuple

import msgspec

from breaker_conformance import FEATURES, InProcess
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import Case
from tests.plain_breaker import run


class EncodedCase(NamedTuple):
    case: Case
    config: dict
    steps: list


def encode_cases(cases):
    return [EncodedCase(c, c.config.to_dict(), msgspec.to_builtins(c.steps)) for c in cases]


@cache
def get_searched_cases(config=None):
    """Returns the default search with all features, at `config` or with free settings."""
    search = Search(0, FEATURES, set())
    return encode_cases(search.generate_at(config) if config else search.generate_free())


def find_failing_case(breaker_class, encoded_cases, key="admitted"):
    for case, config, steps in encoded_cases:
        actual = [result.get(key) for result in run(config, steps, breaker_class)]
        if actual != [getattr(answer, key) for answer in case.expected]:
            return case
    return None


def build_adapter(breaker_class, features=FEATURES, **options):
    return InProcess(partial(run, build=breaker_class), features, **options)
