"""Sends cases to an adapter, and compares its answers with the spec's."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

from ..model.case import Case
from ..model.errors import escape_text
from ..model.oracle import NO_ANSWER, Answer, Keys, get_differing_keys, get_required_keys
from ..model.scaling import fits_max_tick
from ..model.trace import Config, Step
from .protocol import MAX_TICK, Adapter, Reply, Request


class Failure(NamedTuple):
    """A case truncated at its first wrong answer, which is `actual`."""

    case: Case
    actual: Answer
    wrong_keys: Keys
    note: str = ""  # the adapter's note on this run


class CaseResult(NamedTuple):
    case: Case
    status: Literal["passed", "failed", "unsupported", "errored"]
    reply: Reply
    reason: str = ""
    failure: Failure | None = None


class Runner:
    """Sends nothing beyond the adapter's `max_tick` and, with `settings`, no other config."""

    def __init__(
        self, adapter: Adapter, ignored_keys: Keys = (), settings: Sequence[Config] = ()
    ) -> None:
        self.adapter = adapter
        self.keys = tuple(
            key for key in get_required_keys(adapter.features) if key not in ignored_keys
        )
        self.features = adapter.features
        self.settings = settings

    def send_requests(self, requests: Sequence[Case | Request]) -> list[Reply]:
        """Returns the raw replies. A request that may not be sent is answered as unsupported."""
        refusals = [self._get_refusal(request) for request in requests]
        allowed = [each for each, refusal in zip(requests, refusals, strict=True) if not refusal]
        replies = iter(self.adapter.run(allowed))
        return [refusal or next(replies) for refusal in refusals]

    def send_steps(self, config: Config, steps: Sequence[Step], name: str = "steps") -> Reply:
        return self.send_requests([Request(name, config, steps)])[0]

    def run_cases(self, cases: Sequence[Case]) -> list[CaseResult]:
        return list(map(self.compare_reply, cases, self.send_requests(cases), strict=True))

    def run_case(self, case: Case) -> CaseResult:
        return self.run_cases([case])[0]

    def find_failure(self, case: Case) -> Failure | None:
        return self.run_case(case).failure

    def get_answers(self, case: Case) -> list[Answer] | None:
        """Returns every answer, right or wrong, or None if the case was unsupported or errored."""
        result = self.run_case(case)
        return result.reply.results if result.status in ("passed", "failed") else None

    def restart(self) -> bool:
        return self.adapter.restart()

    def compare_reply(self, case: Case, reply: Reply) -> CaseResult:
        if reply.error is not None:
            return CaseResult(case, "errored", reply, escape_text(reply.error))
        if reply.unsupported is not None or reply.results is None:
            return CaseResult(case, "unsupported", reply, escape_text(reply.unsupported or ""))
        failure = find_first_failure(case, reply, self.keys)
        return CaseResult(case, "failed" if failure else "passed", reply, failure=failure)

    def _get_refusal(self, request: Case | Request) -> Reply | None:
        if self.settings and request.config not in self.settings:
            return Reply(unsupported="it has other settings")
        max_tick = self.adapter.max_tick
        if max_tick < MAX_TICK and not fits_max_tick(cast(Case, request), max_tick):
            return Reply(unsupported=f"needs times beyond max_tick={max_tick}")
        return None


def find_first_failure(case: Case, reply: Reply, keys: Keys) -> Failure | None:
    if reply.results is None or reply.results == case.expected:
        return None
    for index, (expected, actual) in enumerate(zip(case.expected, reply.results, strict=False)):
        if expected is NO_ANSWER or expected == actual:
            continue
        wrong_keys = get_differing_keys(expected, actual, keys)
        if case.compared_keys is not None:
            wrong_keys = tuple(key for key in wrong_keys if key in case.compared_keys[index])
        if wrong_keys:
            return Failure(
                case.truncate_after(index), actual, wrong_keys, escape_text(str(reply.note or ""))
            )
    return None
