"""Keeps the names inside NAME.c apart from the header's functions, and from a firmware project's macros."""

from __future__ import annotations

import re

_COMMENT = re.compile(r"/\*.*?\*/", re.S)
_CAPITALS = re.compile(r"(?!TIML_)[A-Z][A-Z0-9_]*|min|max|clamp")
_STANDARD = re.compile(r"GCC|NULL|NAN|INFINITY|U?INT\d*_(?:MIN|MAX|C)|SIZE_MAX|FLT_\w+")
_PUBLIC = (
    "arena init reset input output run value best class_name selftest put_row target train learned restore"
)


class Names:
    """`opening` goes before the code, and `closing` between that and the header's functions."""

    def __init__(self, stem: str, code: str) -> None:
        words = set(re.findall(r"\w+", _COMMENT.sub("", code)))
        ours = sorted(word for word in words if _CAPITALS.fullmatch(word) and not _STANDARD.fullmatch(word))
        self.opening = "\n/* A project's headers may have macros of these names. */\n"
        self.opening += "".join(f"#undef {name}\n" for name in ours)
        self.closing = ""
        for name in (f"{stem.lower()}_{word}" for word in _PUBLIC.split()):
            if name in words:
                self.opening += f"#define {name} {name}_ /* {stem}.h has this name too */\n"
                self.closing += f"#undef {name}\n"
