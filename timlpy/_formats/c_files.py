"""The names of exported C's two files, and writing them so that a failure leaves both as they were."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from timlpy._formats import check_place
from timlpy._formats.atomic import replacing

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if inline
int long register restrict return short signed sizeof static struct switch typedef union unsigned void
volatile while"""
_INCLUDED = ("math", "stdbool", "stddef", "stdint", "string", "immintrin", "arm_neon", "arm_mve", "features")


def stem_of(path: str | os.PathLike[str]) -> str:
    """The name that the functions and macros begin with. It refuses files that could not be written."""
    stem = os.path.splitext(os.path.basename(path))[0]
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", stem) or stem in _KEYWORDS.split():
        raise ValueError(
            f"{path}: the name {stem!r} begins each function's, so it must be a C identifier: "
            "letters, digits and underscores, with no digit first, and no keyword"
        )
    if stem.lower() in _INCLUDED:
        raise ValueError(f"{path}: {stem}.h would hide the C library's own; choose another name")
    check_place(path)
    check_place(header_of(path))
    return stem


def write(path: str | os.PathLike[str], header: str, source: Iterable[str]) -> None:
    with replacing(header_of(path)) as header_file, replacing(path) as source_file:
        header_file.write(header.encode())
        header_file.flush()
        source_file.writelines(piece.encode() for piece in source)


def header_of(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(path)[0] + ".h"
