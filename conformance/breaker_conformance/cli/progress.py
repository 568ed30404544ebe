"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes a label and the fraction that is done."""
    if not sys.stderr.isatty():
        yield lambda label, fraction: None
        return

    with tqdm(total=1, leave=False, bar_format="{desc:9}{percentage:3.0f}% {bar} {elapsed}") as bar:

        def update_bar(label: str, fraction: float) -> None:
            bar.n = min(fraction, 1)
            bar.set_description_str(label)

        yield update_bar
