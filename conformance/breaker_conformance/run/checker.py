"""The main loop: sends each source of traces to an adapter, and builds the report."""

from collections.abc import Callable, Sequence
from time import perf_counter

from breaker_spec import OPTION_OF, OPTIONS, Rule

from ..adapters.protocol import Adapter
from ..adapters.races import find_race
from ..adapters.runner import CaseResult, Runner
from ..baseline.entries import Baseline
from ..baseline.notation import encode_config
from ..findings.report import SEVERITIES, Finding, Problem, Report, Result, Status
from ..findings.severity import rate_finding
from ..model.case import Case
from ..model.trace import Config
from ..model.wording import format_settings
from ..rule_table import FACTS
from .coverage import Coverage
from .known import KnownDeviations
from .settings import RequestedSettings, compare_conditions, resolve_settings, suggest_settings
from .sources import Source, Sources, explain_unsupported
from .sufficiency import find_missing_evidence, select_representative_configs
from .triage import Triage

type Progress = Callable[[str, float], None]  # the current source, and the fraction that is done

EXTRA_SEEDS = range(8)  # searched before a waiver by name is reported as unused


def ignore_progress(source_name: str, fraction: float) -> None:
    pass


def check_adapter(
    adapter: Adapter,
    cases: Sequence[Case] | None = None,
    *,
    settings: RequestedSettings = (),
    baseline: Baseline = Baseline(),  # noqa: B008
    seed: int = 0,
    deeper: int = 0,
    progress: Progress = ignore_progress,
) -> Report:
    """Checks `cases` or, with None, all sources. A pinned baseline fixes `seed` and `deeper`."""
    start_time, conditions = perf_counter(), baseline.conditions
    configs, notes = resolve_settings(adapter, settings, conditions)
    check = Check(adapter, configs, baseline, progress)
    check.report.notes += notes
    if cases is not None:
        check.run_given(cases)
    elif conditions and (mismatch := compare_conditions(conditions, check.runner)):
        check.report.problems.append(mismatch)
    elif conditions:
        if seed not in (0, conditions.seed) or deeper not in (0, conditions.deeper):
            check.report.notes.append(
                f"The file's seed {conditions.seed} and --deeper {conditions.deeper} were used."
                " To change them, pass --seed or --deeper to `breaker-spec pin`."
            )
        check.run_all(conditions.seed, conditions.deeper)
    else:
        check.run_all(seed, deeper)
    check.report.problems += check.known.find_critical_problems(check.report.findings)
    check.report.seconds = perf_counter() - start_time
    return check.report


class Check:
    """One pass over the traces. `pin` makes one without `exclude_rules`, and keeps `results`."""

    def __init__(
        self,
        adapter: Adapter,
        settings: Sequence[Config],
        baseline: Baseline,
        progress: Progress,
        exclude_rules: bool = True,
        results: list[CaseResult] | None = None,
    ) -> None:
        self.runner = Runner(adapter, (), settings)
        self.report = Report(adapter.name, tuple(adapter.features), None, settings)
        self.known = KnownDeviations(baseline, self.runner, self.report)
        self._triage = Triage(self.runner, self.known.waivers, baseline.traces is not None)
        self._coverage = Coverage(adapter.features, settings)
        self._sources = Sources(
            self.runner, self._triage.excluded_rules if exclude_rules else set()
        )
        self._exclude_rules = exclude_rules
        self._results = results
        self._progress = progress
        self._done_fraction = 0.0

    def run_given(self, cases: Sequence[Case]) -> None:
        self.known.replay_entries(self._triage)
        self.known.report_changes()
        self._send_source(Source("given", cases, len(cases), 1))
        self._check_sufficiency(is_full_check=False)
        self._rate_findings()

    def run_all(self, seed: int, deeper: int) -> None:
        report, runner = self.report, self.runner
        report.seed = seed
        self.known.replay_entries(self._triage)
        self.known.replay_traces()
        self.known.report_changes()
        self._send_source(self._sources.build_golden())
        self._send_suites(deeper)
        self._send_search(seed, runner.features, runner.settings)
        self._search_accepted_config(seed)
        self._check_sufficiency(is_full_check=True)
        self._search_for_waived_rules(seed)
        self._search_for_race()
        self._rate_findings()
        if self._triage.nondeterminism:
            return
        report.excluded_rules = sorted(self._triage.excluded_rules)
        for finding in report.findings:
            finding.hidden_rules = self._coverage.list_hidden_rules(finding)
        report.unchecked = self._coverage.explain_unchecked_rules(report.findings)
        if report.exit_code:
            report.suggestion = suggest_settings(report.findings, runner)

    def _send_suites(self, deeper: int) -> None:
        report = self.report
        for suite, source in self._sources.generate_suites(deeper, self._triage.runner):
            start = len(report.results)
            self._send_source(source)
            is_refused = any(result.status == "unsupported" for result in report.results[start:])
            note = "No guarantee, as traces were refused" if is_refused else "Complete suite"
            if report.settings:
                scope = suite.description.removeprefix(f"{format_settings(suite.config)}; ")
                report.suite_notes.setdefault(suite.config, []).append(f"{note}: {scope}")
            elif is_refused:
                report.notes.append(f"{note}: {suite.description}")

    def _send_search(self, seed: int, features: Sequence[str], configs: Sequence[Config]) -> None:
        for source in self._sources.generate_searches(seed, features, configs):
            self._send_source(source)

    def _search_accepted_config(self, seed: int) -> None:
        """If the adapter refused most configs, searches one that it accepted."""
        statuses = [result.status for result in self.report.results if result.source == "search"]
        if self.runner.settings or 2 * statuses.count("unsupported") <= len(statuses):
            return
        configs = select_representative_configs(self._coverage.answered_counts)[:1]
        example = configs[0] if configs else Config(5, 60_000)
        self.report.notes.append(
            "The adapter refused most configs. If its breaker has constant settings, give them,"
            f" as in --settings {encode_config(example)}, or in its handshake."
        )
        if configs:
            self._send_search(seed, self.runner.features, configs)

    def _check_sufficiency(self, is_full_check: bool) -> None:
        if not self.report.exit_code and (
            problem := find_missing_evidence(self._coverage, self._triage.runner, is_full_check)
        ):
            self.report.problems.append(problem)

    def _search_for_waived_rules(self, seed: int) -> None:
        """A deviation that only some seeds reach must not be reported as fixed on the others."""
        runner = self.runner
        for extra_seed in EXTRA_SEEDS:
            unseen = list(filter(self._coverage.is_checkable, self._list_unused_waivers()))
            if unseen and extra_seed != seed and not self.report.exit_code:
                needs_options = runner.settings or not OPTION_OF.keys().isdisjoint(unseen)
                features = [f for f in runner.features if needs_options or f not in OPTIONS]
                self._send_search(extra_seed, features, runner.settings)
        for rule in () if self.report.exit_code else self._list_unused_waivers():
            self.known.report_fixed(
                rule,
                f"{rule.name} is listed as a deviation, but none was seen, on seeds 0 to"
                f" {EXTRA_SEEDS[-1]} either. If it is fixed, remove it from the list.",
            )

    def _list_unused_waivers(self) -> list[Rule]:
        broken = {finding.rule for finding in self._triage.findings}
        return [r for r in self.known.waivers if broken.isdisjoint([r, *FACTS[r].case_of])]

    def _search_for_race(self) -> None:
        runner = self.runner
        if runner.adapter.races and self._exclude_rules and self.report.exit_code != 2:
            answered = self._coverage.answered_counts
            configs = runner.settings or select_representative_configs(answered)
            if race := find_race(runner, configs, self.report.notes):
                self.report.problems.append(Problem("failed", "the breaker has a race", race))
        self.report.checks_races = runner.adapter.races

    def _send_source(self, source: Source) -> None:
        sent_count = 0
        for batch in () if self._triage.nondeterminism else source.generate_batches():
            start_time = perf_counter()
            results = self._send_batch(source.name, batch)
            self._record_results(source.name, results, (perf_counter() - start_time) / len(batch))
            if problem := self._triage.nondeterminism:
                self.report.problems.append(problem)
                break
            sent_count += len(batch)
            fraction = self._done_fraction + source.weight * min(sent_count / source.size, 1)
            self._progress(source.name, fraction)
        self._done_fraction += source.weight

    def _send_batch(self, source_name: str, batch: Sequence[Case]) -> list[CaseResult]:
        runner, cases = self._triage.runner, []
        is_from_file = source_name in ("golden", "given")
        for case in batch:
            if is_from_file and (reason := explain_unsupported(case, self.runner)):
                self.report.results.append(Result(source_name, case.name, "unsupported", reason))
            else:
                cases.append(case)
        results = runner.run_cases(cases)
        if source_name != "given":
            results = [self._sources.retry_scaled(result, runner) for result in results]
        if not self._exclude_rules:  # then each way in which `retry_after` is wrong counts too
            strict = self.runner.compare_reply
            results = [each if each.failure else strict(each.case, each.reply) for each in results]
        return results

    def _record_results(self, source_name: str, results: list[CaseResult], seconds: float) -> None:
        triage, report = self._triage, self.report
        if not triage.passed_result:
            triage.passed_result = next((each for each in results if each.status == "passed"), None)
        findings = iter(triage.attribute_failures([r.failure for r in results if r.failure]))
        for result in results:
            case, finding = result.case, next(findings) if result.failure else None
            status, detail = _get_outcome(result, finding)
            report.results.append(
                Result(source_name, case.name, status, detail, seconds, case.config)
            )
            if finding:
                finding.results.append(result)
            if status != "errored":
                self._coverage.add_result(result, finding)
            if status not in ("errored", "unsupported"):
                report.step_count += len((result.failure or result).case.steps)
                if self._results is not None:
                    self._results.append(result)

    def _rate_findings(self) -> None:
        findings, renamed = self._triage.findings, self._triage.merge_special_cases()
        for index, result in enumerate(self.report.results if renamed else ()):
            if result.detail in renamed:
                self.report.results[index] = result._replace(detail=renamed[result.detail])
        for finding in findings:
            other_rules = self._triage.excluded_rules - {finding.rule}
            effect = rate_finding(finding, self.runner, other_rules)
            finding.effect = self.known.get_worse_effect(finding, effect)
        self.report.findings = sorted(findings, key=lambda f: SEVERITIES.index(f.effect.severity))


def _get_outcome(result: CaseResult, finding: Finding | None) -> tuple[Status, str]:
    if finding:
        return "failed" if finding.reason is None else "waived", finding.rule.name
    if result.failure:
        return "errored", "a wrong answer that was not attributed to a rule"
    return result.status, result.reason
