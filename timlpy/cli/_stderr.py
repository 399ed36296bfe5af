"""Errors and warnings, a line each."""

from __future__ import annotations

import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from timlpy._support.text import printable

# The library's messages name its keywords.
_KEYWORD = re.compile(
    r"\b(input_shape|weights|mean|label|columns|missing|header|delimiter|classes|outputs|constants|phase"
    r"|tolerance|maps)=(?![\w(\[{'\"])"
)
_KEYWORD_WITH_VALUE = re.compile(r"\b(loss|label|missing|tolerance|maps)=(?:'(\w+)'|(None|\d+)\b|(?=['\"]))")
_SWITCH = re.compile(r"\b(stateful|state|header)=True\b")
_SWITCH_OFF = re.compile(r"\b(state|header)=False\b")
_PHASE = re.compile(r'\bphase="(\w+)"')
_CONSTANT = re.compile(r"\bconstants=\{'([^']+)': \.\.\.\}")
_OUTPUTS = re.compile(r"\boutputs=\[('[^']+'(?:, '[^']+')*)\]")


def say(message: str) -> None:
    line = " ".join(part.strip() for part in message.split("\n"))
    line = _KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')}", line)
    line = _KEYWORD_WITH_VALUE.sub(lambda match: f"--{match[1]} {match[2] or (match[3] or '').lower()}", line)
    line = _SWITCH_OFF.sub(r"--no-\1", line).replace("set net.classes", "pass --classes")
    line = _PHASE.sub(r"--phase \1", _SWITCH.sub(r"--\1", line))
    line = _CONSTANT.sub(lambda match: f"--constants {shlex.quote(match[1])}=VALUE", line)
    line = _OUTPUTS.sub(lambda match: "--outputs " + shlex.quote(match[1][1:-1].replace("', '", ",")), line)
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
