"""Errors and warnings, a line each."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from timlpy._support.text import printable

# The library's messages name its keywords.
_OPTIONS = {"input_shape": "--input-shape", "weights": "--weights", "mean": "--mean"}
_KEYWORD = re.compile(rf"\b({'|'.join(_OPTIONS)})=(?![\w(\[])")


def say(message: str) -> None:
    line = " ".join(part.strip() for part in message.split("\n"))
    line = _KEYWORD.sub(lambda match: _OPTIONS[match[1]], line)
    line = re.sub(r"\bloss='(\w+)'", r"--loss \1", line)
    print(f"timlpy: {printable(line)}", file=sys.stderr)


@contextmanager
def held_warnings() -> Iterator[Callable[[], None]]:
    """Keeps warnings until the end, so that a mistake is the only line. The function shows them sooner."""
    with warnings.catch_warnings(record=True) as caught:

        def show() -> None:
            while caught:
                say(f"warning: {caught.pop(0).message}")

        yield show
        show()
