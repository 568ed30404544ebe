"""The breaker under inference, and the experiments on its closed state."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Literal

from ..adapters.protocol import Adapter
from ..adapters.runner import Runner
from ..model.config import Config
from ..model.errors import CannotJudge, escape_text
from ..model.trace import Begin, Call, End, Step
from ..model.wording import format_settings
from .search import find_first

type Kind = Literal["ok", "fail", "slow"]  # "slow" is a success that takes `slow_duration`
type Results = list[Kind]

OK: Results = ["ok"]
FAIL: Results = ["fail"]
SLOW: Results = ["slow"]

START_TICK = 1  # some breakers take an opening at tick 0 for no opening
MAX_COUNT = 65_537
MAX_DURATION = 2**42  # 139 years in milliseconds, and 73 minutes in nanoseconds


class RefusedError(CannotJudge):
    """The adapter answered an experiment with `unsupported` or `error`."""


class Subject:
    """Runs each experiment on a new breaker, and reads only `admitted` from its answers."""

    def __init__(self, adapter: Adapter, config: Config) -> None:
        self.name = adapter.name
        self.has_overlap = "overlap" in adapter.features
        self.slow_duration = 0
        self._runner, self._config = Runner(adapter), config
        self._max_duration = adapter.max_tick // 4

    def get_admissions(self, steps: Sequence[Step]) -> list[bool | None]:
        reply = self._runner.send_steps(self._config, steps, "inference")
        if reply.results is None or reply.error is not None:
            cause = escape_text(reply.error or reply.unsupported or "")
            if reply.error is None:
                cause += "; pass a config that it accepts with --settings"
            config = format_settings(self._config)
            raise RefusedError(f"{self.name} did not run an experiment at {config}: {cause}")
        return [answer.admitted for answer in reply.results]

    def admits(self, steps: Sequence[Step], at: int) -> bool:
        """Whether a call at tick `at`, after `steps`, is admitted."""
        return bool(self.get_admissions([*steps, Call(at, "ok")])[-1])

    def find_duration(
        self, predicate: Callable[[int], bool], minimum: int = 1, maximum: int = MAX_DURATION
    ) -> int | None:
        """Like `find_first`. The search also ends at a time that the adapter refuses."""
        try:
            return find_first(predicate, minimum, min(maximum, self._max_duration), growth=64)
        except RefusedError:
            return None

    def opens(self, results: Results) -> bool:
        """Whether these results, which all end at one tick, open the breaker."""
        return self.opens_over_time((START_TICK + self.slow_duration, results))

    def opens_over_time(self, *groups: tuple[int, Results]) -> bool:
        """Whether the breaker is open after these groups of results, each with its end tick."""
        begins: list[Step] = []
        ends: list[Step] = []
        for at, results in groups:
            for kind in results:
                if kind == "slow":
                    ends.append(End(at, len(begins), "ok"))
                    begins.append(Begin(at - self.slow_duration, len(begins)))
                else:
                    ends.append(Call(at, kind))
        return not self.admits(sorted(begins + ends, key=attrgetter("at")), groups[-1][0])

    def count_failures_to_open(self, prefix: Sequence[Step], at: int, maximum: int) -> int | None:
        """Returns how many failing calls at tick `at` are admitted after `prefix`."""
        count = 0
        while count <= maximum:
            count = min(16 * count or 64 + len(prefix), maximum + 1)
            admissions = self.get_admissions([*prefix, *[Call(at, "fail")] * count])[len(prefix) :]
            if False in admissions:
                return admissions.index(False)
        return None

    def count_to_open(self, results: Results, success_count: int, maximum: int) -> int | None:
        """Returns how many times FAIL or SLOW opens the breaker after so many successes."""
        if results == SLOW:
            return find_first(lambda n: self.opens(OK * success_count + SLOW * n), 1, maximum)
        successes = [Call(START_TICK, "ok")] * success_count
        return self.count_failures_to_open(successes, START_TICK, maximum)


def build_begins(count: int, at: int) -> list[Step]:
    """Returns calls that stay in flight."""
    return [Begin(at, call_id) for call_id in range(count)]
