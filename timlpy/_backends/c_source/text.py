"""Names and numbers as C text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.text import printable

TYPES = {"float32": "float", "int8": "int8_t", "uint8": "uint8_t", "int16": "int16_t", "int32": "int32_t"}
_LINES_AT_ONCE = 1024


def harmless(text: str) -> str:
    """Text for a comment, which it can neither end nor nest, nor join to the next line."""
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?|\\$", lambda found: f"\\x{ord(found[0]):02x}", printable(text))


def real(value: float) -> str:
    """A float literal that keeps every bit."""
    with np.errstate(all="ignore"):
        value = np.float32(value)  # type: ignore[assignment]
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
    return f"{value!s}f"


def array_lines(values: NDArray[Any]) -> Iterator[str]:
    """An initialiser's numbers, some lines at a time."""
    width = {1: 24, 4: 8}[values.itemsize]
    for start in range(0, len(values), width * _LINES_AT_ONCE):
        piece = values[start : start + width * _LINES_AT_ONCE]
        if values.dtype.kind != "f":
            words = list(map(str, piece.tolist()))
        else:
            words = (
                [f"{word}f" for word in piece.astype(str)]
                if np.isfinite(piece).all()
                else list(map(real, piece))
            )
        yield "".join(f"        {', '.join(words[at : at + width])},\n" for at in range(0, len(words), width))
