"""The sources of traces, fitted to the features, settings and times that an adapter accepts."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from breaker_spec import Rule

from ..adapters.protocol import MAX_TICK
from ..adapters.runner import CaseResult, Runner
from ..model.case import Case, replay_trace
from ..model.determinacy import is_determinate
from ..model.files import golden_traces
from ..model.scaling import SCALES, scale_case, scale_config
from ..model.trace import Call, Config, get_missing_features
lazy from ..generate.complete import Suite, select_scopes
lazy from ..generate.search import Search

BATCH_STEPS = 2500  # a new finding excludes its rule from the next batch on


class Source(NamedTuple):
    name: str
    cases: Iterable[Case]
    size: int = 1  # an estimate; it and `weight` only drive the progress bar
    weight: float = 0

    def generate_batches(self) -> Iterator[list[Case]]:
        batch, step_count = [], 0
        for case in self.cases:
            if case.steps or self.name == "given":
                batch.append(case)
                step_count += len(case.steps)
            if step_count >= BATCH_STEPS:
                yield batch
                batch, step_count = [], 0
        if batch:
            yield batch


def explain_unsupported(case: Case, runner: Runner) -> str | None:
    """Returns why a trace from a file must not be sent, or None if it may be."""
    missing = get_missing_features(case.config, case.steps, runner.features, bool(runner.settings))
    compared = {key for keys in set(case.compared_keys or ()) for key in keys}
    if missing or compared.isdisjoint(runner.keys):
        needed = ", ".join(missing or sorted(compared))
        return f"needs {needed}" if needed else "no step has an `expect`"
    if not is_determinate(case.config, case.steps):
        return "its answers depend on how buckets are aligned"
    return None


class Sources:
    """Each source is built when its turn comes, so that it excludes the rules found broken."""

    def __init__(self, runner: Runner, excluded_rules: Set[Rule]) -> None:
        self._runner = runner
        self._excluded_rules = excluded_rules
        self._scales: dict[Config, int] = {}

    def build_golden(self) -> Source:
        settings = self._runner.settings
        traces = [each for each in golden_traces() if not settings or each.config in settings]
        return Source("golden", [replay_trace(each)[0] for each in traces], len(traces), 0.05)

    def generate_suites(self, deeper: int, runner: Runner) -> Iterator[tuple[Suite, Source]]:
        scopes = select_scopes(runner.features, deeper, runner.settings)
        for scope in scopes:
            suite = Suite(scope, runner.features, runner.keys, self._excluded_rules)
            yield suite, Source("complete", suite, 1000 * 10**deeper, 0.2 / len(scopes))

    def generate_searches(
        self, seed: int, features: Sequence[str], configs: Sequence[Config]
    ) -> Iterator[Source]:
        scale = 1 if configs else self.find_scale(Config(2, 1))
        max_tick = None if (limit := self._runner.adapter.max_tick) == MAX_TICK else limit
        search = Search(seed, features, self._excluded_rules, scale=scale, max_tick=max_tick)
        for config in configs:
            yield Source("search", search.generate_at(config), 1300, 0.75 / len(configs))
        if not configs:
            yield Source("search", search.generate_free(), 250 * len(features) + 500, 0.75)

    def find_scale(self, config: Config) -> int:
        """Returns the least factor for the durations of `config` that the adapter accepts, or 1."""
        if config not in self._scales:
            self._scales[config] = next((s for s in SCALES if self._is_accepted(config, s)), 1)
        return self._scales[config]

    def _is_accepted(self, config: Config, scale: int) -> bool:
        scaled = scale_config(config, scale)
        return bool(scaled and self._runner.send_steps(scaled, [Call(0, "ok")]).results)

    def retry_scaled(self, result: CaseResult, runner: Runner) -> CaseResult:
        """Sends a refused trace again, with its times scaled to ones that the adapter accepts."""
        if result.status != "unsupported" or runner.settings:
            return result
        scale = self.find_scale(result.case.config)
        scaled = scale_case(result.case, scale) if scale > 1 else None
        return runner.run_case(scaled) if scaled else result
