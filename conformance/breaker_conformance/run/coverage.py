"""Which rules and configs a check has covered, and why not the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from breaker_spec import OPTION_OF, OPTIONS, RULES, Rule, rules

from ..adapters.runner import CaseResult
from ..findings.report import Finding
from ..model.config import SETTING_FEATURES
from ..model.trace import Config
from ..rule_table import find_missing_features

# A rule's effect may show only steps later, so a truncated trace covers none of its rules. A
# known deviation that truncates this fraction of a rule's traces leaves the rule unchecked.
HIDDEN_FRACTION = 0.1


class Coverage:
    def __init__(self, features: Sequence[str], settings: Sequence[Config]) -> None:
        self.answered_counts: Counter[Config] = Counter()
        self.refused_rules: set[Rule] = set()  # those of any refused trace
        self._has_settings = bool(settings)
        self._features = set(features)
        if settings:
            self._features -= SETTING_FEATURES
            self._features.update(*(config.get_features() for config in settings))
        self._checked_counts: Counter[Rule] = Counter()
        self._truncated_counts: defaultdict[Finding, Counter[Rule]] = defaultdict(Counter)

    def add_result(self, result: CaseResult, finding: Finding | None) -> None:
        if result.status == "unsupported":
            self.refused_rules |= result.case.get_fired_rules()
            return
        self.answered_counts[result.case.config] += 1
        if finding and finding.reason is not None:
            self._truncated_counts[finding].update(result.case.get_fired_rules())
        else:
            self._checked_counts.update((result.failure or result).case.get_fired_rules())

    def list_refused_rules(self) -> list[Rule]:
        """Returns the declared rules of which the adapter refused every trace.

        Without settings of its own, an adapter may accept only some of an option's settings.
        """
        answered = set(self._checked_counts).union(*self._truncated_counts.values())
        return [
            rule
            for rule in RULES.values()
            if rule in self.refused_rules - answered
            and self.is_checkable(rule)
            and (self._has_settings or rule not in OPTION_OF)
        ]

    def list_hidden_rules(self, finding: Finding) -> list[Rule]:
        truncated = self._truncated_counts[finding]
        return [
            rule
            for rule in RULES.values()
            if truncated[rule] > HIDDEN_FRACTION * (truncated[rule] + self._checked_counts[rule])
            and rule is not finding.rule
            and self.is_checkable(rule)
        ]

    def explain_unchecked_rules(self, findings: Sequence[Finding]) -> dict[Rule, str]:
        reasons = {
            rule: self._explain_unchecked_rule(rule)
            for rule in RULES.values()
            if not self._checked_counts[rule]
            or (rule is rules.RETRY_AFTER and not self.is_checkable(rule))
        }
        for finding in findings:
            reasons |= dict.fromkeys(finding.hidden_rules, f"behind the known {finding.rule.name}")
        broken = {finding.rule for finding in findings}
        return {rule: reason for rule, reason in reasons.items() if rule not in broken}

    def is_checkable(self, rule: Rule) -> bool:
        return not find_missing_features(rule, self._features)

    def _explain_unchecked_rule(self, rule: Rule) -> str:
        missing = find_missing_features(rule, self._features)
        if self._has_settings and (unused := [f for f in missing if f in SETTING_FEATURES]):
            return f"these settings have no {unused[0]}"
        if missing:  # a missing option is enough, and gives all of its rules one reason
            return f"needs {', '.join(missing[:1] if missing[0] in OPTIONS else missing)}"
        if rule in self.refused_rules:
            return "the adapter refused every trace that reaches it"
        if self._has_settings:
            return "replaced by an option, or not reached at these settings"
        return "no checked trace reaches it"
