"""Putting what a file says into an error or a warning."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from timlpy._formats.limits import MAX_LISTED_PROBLEMS
from timlpy._support.text import printable
from timlpy.errors import FormatError


def plain(value: object, longest: int = 100) -> str:
    """Text from a file, shortened and with its control characters escaped."""
    text = str(value)
    return printable(text[:longest]) + ("..." if len(text) > longest else "")


def listed(items: Iterable[str], separator: str = ", ", most: int = MAX_LISTED_PROBLEMS) -> str:
    """The distinct items on one line."""
    distinct = list(dict.fromkeys(items))
    rest = [f"and {len(distinct) - most} more"] if len(distinct) > most else []
    return separator.join(distinct[:most] + rest)


@contextlib.contextmanager
def blamed_on(label: str) -> Iterator[None]:
    """Inside this, bad arguments came from the file `label`, and so raise FormatError."""
    try:
        yield
    except FormatError:
        raise
    except (ValueError, TypeError) as error:
        raise FormatError(f"{label}: {plain(error, 400)}") from error
