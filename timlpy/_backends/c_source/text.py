"""Names and numbers as C text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.text import printable

TYPES = {"float32": "float", "int4": "int8_t"}
TYPES |= {name: f"{name}_t" for name in ("int8", "uint8", "int16", "int32", "int64")}
COLUMNS = 120
_LONGEST_NAME = 40
_LINES_AT_ONCE = 1024
_STRING_COLUMNS = 11 * len(r"\x01234567")
# C promises strings of 4,095. GCC holds each one's text three times, and these fill its pages best.
STRING_WORDS = 4004


def harmless(text: str) -> str:
    """Text for a comment, which it can neither end nor nest, nor join to the next line."""
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?|\\$", lambda found: f"\\x{ord(found[0]):02x}", printable(text))


def short_name(name: str) -> str:
    """A layer's name for a comment. TensorFlow's run to hundreds of characters."""
    text = harmless(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[:13]}...{text[16 - _LONGEST_NAME :]}"


def string_literal(text: str) -> str:
    """UTF-8, in ASCII that means the same to every C and C++ compiler. A long one takes several lines."""
    data = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % ord(found[0]), data).decode()
    lines = re.findall(r".{1,60}(?<!\\)(?<!\\.)(?<!\\..)", escaped)  # none ends inside an escape
    return "\n        ".join(f'"{line}"' for line in lines or [""])


def folded(code: str) -> str:
    """With long lines broken at spaces, as far outside all brackets as they can be."""
    lines, is_continued = [], False
    for line in code.split("\n"):
        lines.append(_folded_line(line, is_continued or line.startswith("#")))
        is_continued = line.endswith("\\")
    return "\n".join(lines)


def _folded_line(line: str, is_macro: bool) -> str:
    indent, lines = " " * (len(line) - len(line.lstrip()) + 8), []
    while len(line) > COLUMNS and (places := list(_breaks(line, len(indent) + 30))):
        *_, place = max(places)
        lines.append(line[:place])
        line = indent + line[place + 1 :]
    return (" \\\n" if is_macro else "\n").join([*lines, line])


def _breaks(line: str, first: int) -> Iterator[tuple[int, bool, int]]:
    """Each space from column `first` on: how far out of brackets it is, whether it ends a term, and where."""
    depth = 0
    for found in re.finditer(r'"[^"]*"|/\*|\*/|[][(){} ]', line):
        depth += (found[0] in ("(", "[", "{", "/*")) - (found[0] in (")", "]", "}", "*/"))
        if found[0] == " " and first <= found.start() <= COLUMNS - 2:
            yield -depth, line[found.start() - 1] in ",;)", found.start()


def real(value: float) -> str:
    """A float literal that keeps every bit."""
    with np.errstate(all="ignore"):
        value = np.float32(value)  # type: ignore[assignment]
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
    return f"{value!s}f"


def array_lines(values: NDArray[Any]) -> Iterator[str]:
    """An initialiser's numbers, some lines at a time."""
    width = {1: 16, 2: 12, 4: 6, 8: 4}[values.itemsize]
    for start in range(0, len(values), width * _LINES_AT_ONCE):
        piece = values[start : start + width * _LINES_AT_ONCE]
        if values.dtype.kind != "f":
            words = list(map(str, piece.tolist()))
        elif np.isfinite(piece).all():
            words = [f"{word}f" for word in piece.astype(str)]
        else:
            words = list(map(real, piece))
        yield "".join(f"        {', '.join(words[at : at + width])},\n" for at in range(0, len(words), width))


def string_lines(words: NDArray[np.uint32]) -> Iterator[str]:
    """Wide strings of `STRING_WORDS` each. The last may be shorter.

    Backslashes join each one's lines, as a compiler holds fewer tokens in less memory.
    """
    for start in range(0, len(words), STRING_WORDS):
        digits = words[start : start + STRING_WORDS].astype(">u4").tobytes().hex("x", 4)
        text = f"x{digits}".replace("x", "\\x")
        lines = "\\\n".join([text[at : at + _STRING_COLUMNS] for at in range(0, len(text), _STRING_COLUMNS)])
        yield f'U"{lines}",\n'
