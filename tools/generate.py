"""Rewrites the generated files and blocks or, with --check, fails if any is outdated."""

import argparse
import json
import sys
from difflib import unified_diff
from functools import cache
from pathlib import Path

from breaker_conformance.generate.complete import SCOPES, Suite
from breaker_conformance.model.oracle import ALL_KEYS
from breaker_conformance.model.schema import build_schema
from breaker_conformance.model.trace import FEATURES, FORMAT
from breaker_conformance.model.wording import format_settings
from breaker_conformance.reports.json_report import build_report_schema

from . import options_page, spec_page
from .blocks import fill_block, format_table
from .protocol_schema import build_protocol_schema

ROOT = Path(__file__).parents[1]


@cache
def format_scope_table() -> str:
    rows = [
        (
            format_settings(scope.config),
            scope.max_in_flight,
            scope.describe_events(FEATURES),
            Suite(scope, FEATURES, ALL_KEYS).states,
            scope.extra_states,
        )
        for scope in SCOPES
    ]
    return format_table(
        ["settings", "calls in flight", "further events", "states", "extra states"], rows
    )


def generate_texts(root: Path) -> dict[Path, str]:
    schemas = {
        f"traces/schema/trace-{version}.schema.json": build_schema(version)
        for version in range(1, FORMAT + 1)
    }
    schemas["conformance/schemas/protocol-1.schema.json"] = build_protocol_schema()
    schemas["conformance/schemas/report.schema.json"] = build_report_schema()
    texts = {root / name: json.dumps(schema, indent=1) + "\n" for name, schema in schemas.items()}
    pages = {
        "spec/README.md": spec_page.generate_blocks(),
        "spec/options.md": options_page.generate_blocks(),
        "docs/checking.md": {"scopes": format_scope_table()},
    }
    for page, blocks in pages.items():
        text = (root / page).read_text(encoding="utf-8")
        for name, body in blocks.items():
            text = fill_block(text, name, body)
        texts[root / page] = text
    return texts


def update_files(root: Path, *, check: bool) -> int:
    exit_code = 0
    for path, new in generate_texts(root).items():
        old = path.read_text(encoding="utf-8") if path.exists() else ""
        if old == new:
            continue
        name = str(path.relative_to(root))
        if check:
            exit_code = 1
            print(*unified_diff(old.splitlines(), new.splitlines(), name, name, n=0), sep="\n")
            print(f"{name} differs from its generated text: run `make docs`")
        else:
            path.write_text(new, encoding="utf-8")
            print(f"rewrote {name}")
    return exit_code


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    sys.exit(update_files(ROOT, check=parser.parse_args().check))
