"""Generated blocks in Markdown pages."""

import re
from collections.abc import Iterable


def fill_block(text: str, name: str, body: str) -> str:
    """Puts `body` between `<!-- generated: NAME -->` and the next `<!-- /generated -->`."""
    block = re.compile(rf"(<!-- generated: {re.escape(name)} -->\n).*?(<!-- /generated -->)", re.S)
    filled, match_count = block.subn(lambda match: f"{match[1]}{body.strip()}\n{match[2]}", text)
    if match_count != 1:
        raise LookupError(f"the page must have one generated block named {name}, not {match_count}")
    return filled


def format_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(headings)
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in (names, *rows))
    return "\n".join([header, "|---" * len(names) + "|", *body])
