"""Keeps the names inside NAME.c apart from the header's functions, and from a firmware project's macros."""

from __future__ import annotations

import re

from timlpy._backends.c_source.definitions import without_comments

# These stand for NAME until the other names are settled. No user's text has them.
LOWER_NAME, UPPER_NAME = "\0", "\1"

_PREFIX = "TIMLPY_"
_CAPITALS = re.compile(r"\b(?!TIML_)[A-Z][A-Z0-9_]*\b")
_STANDARD = re.compile(r"GCC|NULL|NAN|INFINITY|U?INT\d*_(?:MIN|MAX|C)|SIZE_MAX|FLT_\w+")
_LOWER_CASE_MACROS = ("min", "max", "clamp")
_COMMENT_TEXT_OR_NAME = re.compile(r'/\*.*?\*/|"[^"\n]*"|(?<![.\w\0\1])(?<!->)[A-Za-z_]\w*', re.S)


class Names:
    """Vendors' headers define FLASH, MAX and the like, so each name in capitals gets a prefix."""

    def __init__(self, stem: str, kernels: str, functions: str) -> None:
        self._stem = stem
        capitals = set(_CAPITALS.findall(without_comments(kernels)))
        self._new = {name: _PREFIX + name for name in capitals if not _STANDARD.fullmatch(name)}
        self._new |= {name: _PREFIX.lower() + name for name in _LOWER_CASE_MACROS}
        for word in ("arena", *re.findall(rf"{LOWER_NAME}_(\w+)\(", functions)):
            self._new[f"{stem.lower()}_{word}"] = f"{stem.lower()}_{word}_"

    def applied(self, code: str) -> str:
        code = _COMMENT_TEXT_OR_NAME.sub(lambda found: self._new.get(found[0], found[0]), code)
        return code.replace(LOWER_NAME, self._stem.lower()).replace(UPPER_NAME, self._stem.upper())
