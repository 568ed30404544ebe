"""The repository as a whole: what imports what, and what is generated."""

import ast
import shutil
import sys
from pathlib import Path
from random import Random

import pytest

from breaker_conformance import FEATURES
from breaker_conformance.generate.configs import generate_config
from breaker_spec import OPTIONS, SETTINGS
from tools import spec_page
from tools.generate import ROOT, update_files

ALLOWED_IMPORTS = {
    "spec/breaker_spec": {"transitions"},
    "reference/breaker_reference": {"httpx2", "opentelemetry", "redis"},
    "reference/breaker_assistant": {"breaker_reference", "httpx2", "platformdirs"},
}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_each_package_imports_only_its_dependencies(package):
    found = {name for path in (ROOT / package).rglob("*.py") for name in list_imports(path)}
    assert found - sys.stdlib_module_names == ALLOWED_IMPORTS[package]


def test_the_search_draws_every_setting():
    random = Random(0)
    drawn = [generate_config(random, FEATURES, OPTIONS).to_dict() for _ in range(50)]
    assert set().union(*drawn) == set(SETTINGS)


@pytest.fixture
def project_copy(tmp_path):
    for directory in ("spec", "traces", "docs", "conformance/schemas"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("spec/README.md", "reaches_threshold"),
        ("spec/options.md", "margin-is-capped"),
        ("traces/schema/trace-1.schema.json", "threshold"),
    ],
)
def test_a_manual_edit_is_detected_and_regenerated(project_copy, name, old):
    assert update_files(project_copy, check=True) == 0
    expected = Path(project_copy, name).read_text(encoding="utf-8")
    Path(project_copy, name).write_text(expected.replace(old, "x"), encoding="utf-8")
    assert update_files(project_copy, check=True) == 1
    update_files(project_copy, check=False)
    assert Path(project_copy, name).read_text(encoding="utf-8") == expected


def test_a_change_to_the_table_is_detected(project_copy, monkeypatch):
    monkeypatch.setattr(spec_page, "ROWS", spec_page.ROWS[1:])
    assert update_files(project_copy, check=True) == 1
