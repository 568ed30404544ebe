"""The examples in the docs run, and their links resolve."""

import re
import shlex
import sys

import pytest

from breaker_conformance.baseline.file import read_baseline
from breaker_conformance.cli.main import build_parser
from tools.generate import ROOT

PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "spec/*.md", "traces/*.md")
    for path in sorted(ROOT.glob(pattern))
]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.S | re.M)


def find_pages(language):
    return [page for page in PAGES if find_blocks(page, language)]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# These need a server or an adapter, and run with the tests of their subject.
PAGES_WITH_OWN_TESTS = {
    "docs/python-breakers.md",
    "docs/assistant.md",
    "docs/http.md",
    "docs/adapters.md",
}


@pytest.mark.parametrize("page", sorted(set(find_pages("python")) - PAGES_WITH_OWN_TESTS))
def test_python_examples_run(page):
    scope = {"__name__": "__main__"}
    for block in find_blocks(page, "python"):
        exec(compile(block, page, "exec"), scope)


@pytest.mark.parametrize("is_full_check", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_pytest_example_passes(monkeypatch, is_full_check):
    monkeypatch.syspath_prepend(ROOT / "conformance/adapters")
    [block] = find_blocks("docs/adapters.md", "python")
    exec(block, scope := {})
    del sys.modules["adapter"]
    for trace in scope["golden_traces"]():
        scope["test_golden"](trace)
    if is_full_check:
        scope["test_complete_and_searched"]()


def test_the_trace_recording_and_known_file_examples_are_accepted(cli, tmp_path):
    for command, language in (("check", "json"), ("audit", "jsonl")):
        [block] = find_blocks("traces/README.md", language)
        (path := tmp_path / f"example.{language}").write_text(block)
        assert cli(command, path).code == 0
    _, by_name = find_blocks("docs/checking.md", "toml")  # the first is tested with `pin`
    (path := tmp_path / "known.toml").write_text(by_name)
    assert len(read_baseline(path).entries) == 1


def test_every_command_shown_parses():
    shown = [
        shlex.split(line, comments=True)[1:]
        for page in PAGES
        for block in find_blocks(page, "sh")
        for line in block.splitlines()
        if re.match(r"(\.venv/bin/)?breaker-spec ", line)
    ]
    assert shown
    for arguments in shown:
        build_parser().parse_args(
            arguments[: arguments.index("--")] if "--" in arguments else arguments
        )


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", read_page(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings]
            assert anchor in slugs, f"{target}#{anchor}"
