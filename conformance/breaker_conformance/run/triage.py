"""Reduces many failing traces to a few findings."""

from collections.abc import Hashable, Mapping, Sequence

from breaker_spec import OPTION_OF, OPTIONS, Rule, rules

from ..adapters.protocol import Reply
from ..adapters.runner import CaseResult, Failure, Runner
from ..findings.blame import blame_rule, get_involved_rules
from ..findings.difference import describe_action, describe_difference, describe_symptom
from ..findings.report import Finding, Problem
from ..rule_table import FACTS, PLAIN, UNAVOIDABLE
from ..shrink.shrinker import shrink_failure
from .determinism import find_nondeterminism

# Budgets count steps, so that the outcome does not depend on the machine's speed.
SHRINK_BUDGET = 60_000  # in total, for failures that no finding explains
MIN_SHRINK_BUDGET = 10_000  # for each of those, once the total is spent
RECHECK_BUDGET = 20_000  # in total, for failures that a finding may explain, once the check fails
NEVER_EXCLUDED = UNAVOIDABLE | {rules.RETRY_AFTER}

type Context = frozenset[tuple[str, Rule, str]]  # a symptom with each rule and its action


class Triage:
    """There is one finding for each rule or, with `split_rules`, for each way of breaking it."""

    def __init__(
        self, runner: Runner, waivers: Mapping[Rule, str] = frozendict(), split_rules: bool = False
    ) -> None:
        self.findings: list[Finding] = []
        self.excluded_rules: set[Rule] = set()  # the generators read this between traces
        self.passed_result: CaseResult | None = None  # replayed to detect leaked state
        self.nondeterminism: Problem | None = None  # once set, no failure is examined
        self.runner = runner  # it stops comparing `retry_after` once that rule has a finding
        self._strict_runner = runner
        self._waivers = waivers
        self._split_rules = split_rules
        self._shrink_budget = SHRINK_BUDGET
        self._recheck_budget = RECHECK_BUDGET * (6 if split_rules else 1)
        self._attributed: dict[Context, Finding] = {}
        self._examined: set[Hashable] = set()  # the union of the contexts that were shrunk
        self._symptoms: set[tuple[Finding, str]] = set()  # those that shrinking has confirmed

    def add_finding(self, finding: Finding) -> Finding:
        self.findings.append(finding)
        self._symptoms.add((finding, describe_symptom(finding.failure)))
        self.excluded_rules |= {finding.rule} - NEVER_EXCLUDED
        if finding.rule is rules.RETRY_AFTER:
            self.runner = Runner(self.runner.adapter, ("retry_after",), self.runner.settings)
        return finding

    def merge_special_cases(self) -> dict[str, str]:
        """Merges each new finding into a later one of its general rule. Returns the renamings."""
        renamed = {}
        for finding in [each for each in self.findings if each.reason is None]:
            case_of, fired = FACTS[finding.rule].case_of, finding.failure.case.get_fired_rules()
            general_rules = fired.intersection(case_of) or case_of
            general = (each for each in self.findings if each.rule in general_rules)
            if (target := next(general, None)) and target.reason is None:
                target.results += finding.results
                self.findings.remove(finding)
                renamed[finding.rule.name] = target.rule.name
        return renamed

    def attribute_failures(self, failures: Sequence[Failure]) -> list[Finding | None]:
        """Returns the finding for each failure, or None if the adapter is nondeterministic."""
        contexts = [_get_context(failure) for failure in failures]
        for index in sorted(range(len(failures)), key=lambda each: _get_sort_key(failures[each])):
            context = contexts[index]
            if context in self._attributed or self.nondeterminism:
                continue
            if finding := self._attribute_failure(failures[index], context):
                self._attributed[context] = finding
        return [self._attributed.get(context) for context in contexts]

    def _attribute_failure(self, failure: Failure, context: Context) -> Finding | None:
        candidates = self._list_candidates(failure)
        # Once there is a new finding, the check fails, so a wrong guess cannot cause a pass.
        new_findings = [finding for finding in self.findings if finding.reason is None]
        if context <= self._examined and (guesses := candidates or new_findings):
            return guesses[0]
        if candidates and new_findings and self._recheck_budget <= 0:
            return candidates[0]
        self._examined |= context
        runner = self._strict_runner if failure.wrong_keys == ("retry_after",) else self.runner
        known_rules = {finding.rule for finding in self.findings}
        triggers = _list_triggers(failure, known_rules - PLAIN)

        def has_same_triggers(edited: Failure) -> bool:
            """Another outcome at a step of a known rule may expose another way of breaking it."""
            return not self._split_rules or _list_triggers(edited, known_rules - PLAIN) <= triggers

        is_minimal = False
        if candidates:
            budget = MIN_SHRINK_BUDGET // 2
            shrunk = shrink_failure(failure, runner, known_rules, budget, has_same_triggers)
            failure, is_minimal, cost = shrunk
            self._recheck_budget -= cost
            for candidate in () if is_minimal else self._list_candidates(failure):
                if new_findings or (candidate, describe_symptom(failure)) in self._symptoms:
                    return candidate
        if not is_minimal:
            budget = max(self._shrink_budget, MIN_SHRINK_BUDGET)
            shrunk = shrink_failure(failure, runner, known_rules, budget, has_same_triggers)
            failure, is_minimal, cost = shrunk
            self._shrink_budget -= cost
        rule = blame_rule(failure, runner, known_rules)
        difference = describe_difference(rule, failure)
        for finding in self.findings:
            if finding.rule is rule and (finding.difference == difference or not self._split_rules):
                self._symptoms.add((finding, describe_symptom(failure)))
                return finding
        finding = Finding(rule, difference, failure, is_minimal, self._waivers.get(rule))
        if finding.reason is None:  # a waiver by name may be for jitter
            self.nondeterminism = self._confirm_failure(failure, runner)
        return None if self.nondeterminism else self.add_finding(finding)

    def _list_candidates(self, failure: Failure) -> list[Finding]:
        """Returns the findings that may explain `failure`, those with its symptom first."""
        involved, options = get_involved_rules(failure.case), failure.case.config.get_features()
        if failure.wrong_keys == ("retry_after",):
            involved.add(rules.RETRY_AFTER)
        else:
            involved.discard(rules.RETRY_AFTER)
        candidates = [
            finding
            for finding in self.findings
            if finding.rule in involved
            or (
                OPTION_OF.get(finding.rule) in options
                and finding.rule not in finding.failure.case.get_fired_rules()
            )
        ]
        symptom = describe_symptom(failure)
        return sorted(candidates, key=lambda finding: not finding.difference.endswith(symptom))

    def _confirm_failure(self, failure: Failure, runner: Runner) -> Problem | None:
        """The failure must recur, and a trace that passed must still pass."""
        case = failure.case
        reply = Reply([*case.expected[:-1], failure.actual])
        results = [CaseResult(case, "failed", reply), *filter(None, [self.passed_result])]
        return find_nondeterminism(results, runner, allow_jitter=True)


def _list_triggers(failure: Failure, rule_set: set[Rule] | None = None) -> set[tuple[Rule, str]]:
    """Returns each rule that fires, of `rule_set` if that is given, with its step's action."""
    case = failure.case
    pairs = set(zip(case.rules, map(describe_action, case.steps), strict=True))
    triggers = {(rule, action) for fired, action in pairs for rule in fired}
    return triggers if rule_set is None else {each for each in triggers if each[0] in rule_set}


def _get_context(failure: Failure) -> Context:
    symptom = describe_symptom(failure)
    return frozenset((symptom, rule, action) for rule, action in _list_triggers(failure))


def _get_sort_key(failure: Failure) -> tuple[int, int]:
    """Options count first, so that a fault in the core rules is found without them."""
    option_count = len(set(OPTIONS).intersection(failure.case.get_required_features()))
    return option_count, len(failure.case.steps)
