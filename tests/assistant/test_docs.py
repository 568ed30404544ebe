"""The manual and the demo."""

import re
import sys
from dataclasses import fields
from typing import get_args

import pytest

from breaker_assistant import Answer, Reason
from breaker_assistant._reasons import REASONS, get_reason
from examples import demo
from tests.assistant.support import ROOT, read_tables

MANUAL = "docs/assistant.md"
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / MANUAL).read_text(encoding="utf-8"), re.S)


def find_table(heading):
    [table] = [table for table in read_tables(MANUAL) if next(iter(table[0])) == heading]
    return table


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_each_example_runs_and_shows_the_models_answer(server, capsys, number):
    exec(BLOCKS[number], {})
    assert "a good answer" in capsys.readouterr().out


def test_the_manual_says_what_counts_as_the_code_does():
    rows = {row["reason"].strip("`"): row for row in find_table("reason")}
    assert list(rows) == list(REASONS) == list(get_args(Reason))
    for reason, row in rows.items():
        assert row["counts as"] == (REASONS[reason].outcome or "no call")
        for status in re.findall(r"\b\d(?:\d\d|xx)\b", row["HTTP status"]):
            assert get_reason(int(status.replace("xx", "22"))) == reason


def test_the_manual_lists_every_field_of_an_answer():
    listed = re.findall(r"`(\w+)`", " ".join(row["field"] for row in find_table("field")))
    assert listed == [field.name for field in fields(Answer)]


def test_the_demo_plays_the_lesson_and_leaves_the_users_setup_alone(
    server, home, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["demo"])
    demo.main()
    out = capsys.readouterr().out
    steps = re.findall(r"^ *\d+ +\w+ +(\w+) +(\w+) +(\w+)", out, re.M)
    served = {"answered": "m", "server_error": "f", "cooldown": "s"}
    assert "".join(served[reason] for _, _, reason in steps) == "mmfffsssmfmmfffsssmm"
    assert "".join(found[0] for found, _, _ in steps) == "cccccooohccccccooohc"
    assert {source for _, source, _ in steps} == {"model", "saved", "sample", "notice"}
    assert "calls made 14 of 20" in out
    assert f"{demo.LAST_QUESTION}\n{demo.LAST_SAMPLE}\n[recorded sample" in out
    assert not server.requests
    assert not home.exists()


def test_the_live_demo_puts_only_the_last_question_to_the_users_model(server, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo", "--live"])
    demo.main()
    assert f"{demo.LAST_QUESTION}\na good answer\n[model" in capsys.readouterr().out
    assert len(server.requests) == 1
