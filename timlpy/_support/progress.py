"""Progress bars, which show only on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(title: str, *, unit: str, total: int | None = None) -> Iterator[Any]:
    """A tqdm bar, or None where nobody would see it."""
    if not (hasattr(sys.stderr, "isatty") and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit) as bar:
        yield bar
