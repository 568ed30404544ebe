"""Histories over real HTTP, checked against the fallback table in docs/assistant.md."""

import math
import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from tempfile import TemporaryDirectory

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from breaker_assistant import Assistant, KillSwitch, Model, SavedAnswers, _assistant
from breaker_reference import Breaker, Skipped
from examples.scripted_server import reply_with_error, reply_with_text
from tests.assistant.support import ASK_METHODS, read_tables, reply_with_half_a_stream
from tests.clock import Clock

[TABLE] = [table for table in read_tables("docs/assistant.md") if "outlook" in table[0]]
SETTINGS = {"threshold": 2, "cooldown": 4}
MAX_AGE = 10

# What the server does: its script given a new text, the reason, and how the call ends.
SERVER = {
    "outage": (lambda text: reply_with_error(503), "server_error", "fail"),
    "answer": (reply_with_text, "answered", "ok"),
    "broken": (lambda text: reply_with_half_a_stream, "cut_short", "fail"),
    "no credit": (
        lambda text: reply_with_error(429, code="insufficient_quota"),
        "no_credit",
        "fail",
    ),
    "wrong key": (lambda text: reply_with_error(401), "key_refused", "fail"),
    "bad request": (lambda text: reply_with_error(400), "bad_request", "abandon"),
    "truncated": (lambda text: reply_with_text(text, "length"), "answered", "ok"),
    "token limit": (lambda text: reply_with_text("", "length"), "token_limit", "abandon"),
}
CALL = {"answered": "answered", "bad_request": "bad request", "token_limit": "token limit"}
QUESTIONS = st.sampled_from([("a", ""), ("b", ""), ("a", "someone else")])


def find_first_match(facts):
    for number, row in enumerate(TABLE):
        if all(not row[name] or fact in row[name].split(", ") for name, fact in facts.items()):
            return number, row
    raise AssertionError(f"the table has no row for {facts}")


class History(RuleBasedStateMachine):
    def __init__(self, server, rows_seen):
        super().__init__()
        self.server, self.rows_seen = server, rows_seen
        self.home, self.clock = TemporaryDirectory(), Clock()
        self.switch, self.saved = "off", {}
        self.restart(configured=True)

    def teardown(self):
        self.home.cleanup()

    def restart(self, configured):
        self.configured, self.needs_operator, self.last_needed_operator = configured, False, False
        self.expected_breaker = Breaker(
            **SETTINGS, clock=self.clock, kill_switch=lambda: self.switch != "off"
        )
        self.assistant = Assistant(
            Model(self.server.url if configured else ""),
            home=self.home.name,
            saved=SavedAnswers(self.home.name, max_age=MAX_AGE, clock=self.clock),
            clock=self.clock,
            **SETTINGS,
        )

    @rule(seconds=st.sampled_from([0.5, 4, MAX_AGE]))
    def advance_clock(self, seconds):
        self.clock.now += seconds

    @rule(position=st.sampled_from(["off", "on", "allows saved", "off"]))
    def set_switch(self, position):
        self.switch = position
        if position == "off":
            KillSwitch(self.home.name).resume()
        else:
            KillSwitch(self.home.name).kill(allow_saved=position == "allows saved")

    @rule(question=QUESTIONS, sample=st.booleans())
    def restart_with_no_model_for_one_question(self, question, sample):
        self.restart(configured=False)
        self.ask(question, sample, "answer", "ask")
        self.restart(configured=True)

    @rule(question=QUESTIONS, failure=st.sampled_from(["outage", "no credit", "bad request"]))
    def get_an_answer_then_fail(self, question, failure):
        """Saved answers and an open breaker are rare by chance alone."""
        self.ask(question, False, "answer", "ask")
        self.ask(("never answered", ""), False, failure, "ask")
        self.ask(question, False, failure, "ask")

    @rule(
        question=QUESTIONS,
        sample=st.booleans(),
        behaviour=st.sampled_from(list(SERVER)),
        method=st.sampled_from(list(ASK_METHODS)),
    )
    def ask(self, question, sample, behaviour, method):
        requests = len(self.server.requests)
        new_text = f"reply {requests}"
        script, reason, outcome = SERVER[behaviour]
        self.server.script = script(new_text)
        call, reason = self.predict_call(reason, outcome)
        saved, saved_at = self.saved.get(question, (None, -math.inf))
        retry_after = self.expected_breaker.snapshot().retry_after
        number, row = find_first_match(
            {
                "call": call,
                "kill switch": self.switch,
                "saved answer": "yes" if self.is_fresh(saved_at) else "no",
                "sample": "yes" if sample else "no",
                "outlook": self.get_outlook(retry_after),
            }
        )
        self.rows_seen[number] += 1

        answer = ASK_METHODS[method](
            self.assistant, question[0], scope=question[1], sample="a sample" if sample else None
        )

        source = row["source"]
        assert (answer.source, answer.reason) == (source, reason)
        assert len(self.server.requests) == requests + (call != "skipped")
        if source == "notice":
            assert (
                row["the notice says"].replace("N", str(math.ceil(retry_after or 0))) in answer.text
            )
            gives_time = bool(re.search(r"\d s\b", answer.text))
            assert gives_time == ("N" in row["the notice says"]) == bool(answer.retry_after)
        else:
            assert answer.text == {"model": new_text, "saved": saved, "sample": "a sample"}[source]
        when = datetime.fromtimestamp(saved_at, UTC) if source == "saved" else None
        assert answer.saved_at == when
        counts = (12, 7) if source == "model" else (None, None)
        assert (answer.prompt_tokens, answer.completion_tokens) == counts
        assert tuple(self.assistant.breaker.snapshot()) == tuple(self.expected_breaker.snapshot())
        if source == "model" and behaviour == "answer":
            self.saved[question] = new_text, self.clock.now

    def predict_call(self, reason, outcome):
        if not self.configured:
            return "skipped", "not_configured"
        try:
            self.expected_breaker.begin().end(outcome)
        except Skipped as skip:
            self.needs_operator = (
                self.expected_breaker.state != "closed" and self.last_needed_operator
            )
            return "skipped", skip.reason
        self.needs_operator = reason in ("no_credit", "key_refused")
        if outcome == "fail":
            self.last_needed_operator = self.needs_operator
        return CALL.get(reason, "failed"), reason

    def is_fresh(self, saved_at):
        return self.configured and self.clock.now - saved_at <= MAX_AGE

    def get_outlook(self, retry_after):
        if not self.configured:
            return "no model"
        if self.needs_operator:
            return "operator"
        return "cooldown has N s left" if retry_after else "unknown"


def visit_every_row(server):
    """Each thing that the server does, until the breaker opens, and then each other skip."""
    rows_seen, question = Counter(), ("a", "")
    for behaviour, saved, sample in product(SERVER, (True, False), (True, False)):
        history = History(server, rows_seen)
        with history.home:
            if saved:
                history.ask(question, False, "answer", "ask")
            for position in ("off", "off", "off", "on", "allows saved"):
                history.set_switch(position)
                history.ask(question, sample, behaviour, "ask")
            history.set_switch("off")
            history.restart_with_no_model_for_one_question(question, sample)
    return rows_seen


def test_the_assistant_follows_every_row_of_the_table(server):
    assert sorted(visit_every_row(server)) == list(range(len(TABLE)))


@pytest.mark.hypothesis
def test_it_follows_the_table_in_random_histories(server):
    run_state_machine_as_test(
        lambda: History(server, Counter()),
        settings=settings(
            max_examples=settings().max_examples // 10,
            stateful_step_count=15,
            phases=[Phase.generate],
            report_multiple_bugs=False,
        ),
    )


FAULTS = {
    "saved answers are served though withheld": lambda facts: {
        "kill": facts["kill"] and replace(facts["kill"], allow_saved=True)
    },
    "the sample goes before a saved answer": lambda facts: (
        {"find_saved": lambda: None} if facts["sample"] else {}
    ),
    "no credit is answered with a time": lambda facts: {"needs_operator": False},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(server, monkeypatch, fault):
    original = _assistant.choose_fallback
    monkeypatch.setattr(
        _assistant,
        "choose_fallback",
        lambda *args, **facts: original(*args, **facts | FAULTS[fault](facts)),
    )
    with pytest.raises(AssertionError):
        visit_every_row(server)
