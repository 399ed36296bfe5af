"""Cuts the files of csrc/ into their top-level definitions, each with its comment.

It relies on how those files are laid out, and is no parser of C at large.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT_OR_TEXT = re.compile(r'/\*.*?\*/|//[^\n]*|"[^"\n]*"', re.S)
_ATTRIBUTE = re.compile(r"__attribute__\(\((?:[^()]|\([^()]*\))*\)\)")
_BRACES = re.compile(r"\{[^{}]*\}")
# What only the library's build needs: guards, includes of our own files, external names and asserts.
_LEFT_OUT = re.compile(
    r'^#include (?:"|TIML_).*\n|^#include <(?:assert|math|std\w+|string)\.h>\n'
    r"|^#define \w+ FOR_ISA\(timl_\w+\)\n|^ *assert\([^;]*\);\n|\bassert\([^;]*\); ",
    re.M,
)
_GUARD = re.compile(r"^#ifndef (TIML_\w+_H)\n#define \1\n(.*)^#endif\n\Z", re.M | re.S)


class Definition(NamedTuple):
    """One with no `names` is a macro's expansion or a directive. Of a prototype, only the comment is used."""

    file: str
    names: tuple[str, ...]
    comment: str
    code: str
    is_function: bool = False
    is_prototype: bool = False

    def mentions(self) -> Iterator[tuple[str, bool]]:
        """Each name in its code that is no struct's member, and whether it is called there."""
        for found in re.finditer(r"(?<![.\w])(?<!->)([A-Za-z_]\w*)(\()?", without_comments(self.code)):
            yield found[1], bool(found[2])


def without_comments(code: str) -> str:
    return _COMMENT_OR_TEXT.sub("", code)


def read_definitions(file: str, text: str, isa: str) -> tuple[str, list[Definition]]:
    """A file's opening comment, and its definitions as they are for one instruction set."""
    text = _LEFT_OUT.sub("", _GUARD.sub(r"\n\2", re.sub(r"\*/\n(?=#include)", "*/\n\n", text)))
    text = re.sub(r"(?<!define )FOR_ISA\((\w+)\)", rf"\1_{isa}", text)
    text = re.sub(
        r"^KERNEL\((\w+)\)",
        r"KERNEL void timl_\1(const timl_\1_op *op, const timl_frame *frame)",
        text,
        flags=re.M,
    )
    opening = re.match(r"/\*.*?\*/\n", text, re.S)
    start = opening.end() if opening and text[opening.end()] == "\n" else 0
    return text[:start], [_described(file, *item) for item in _items(text[start:].splitlines(keepends=True))]


def _items(lines: list[str]) -> Iterator[tuple[str, str]]:
    comment = code = ""
    for line in lines:
        if not code and (line.startswith("/*") or (comment and "*/" not in comment[-3:])):
            comment += line
        elif code or line.strip():
            if _is_complete(code := code + line):
                yield comment, code
                comment = code = ""
        else:
            comment = ""


def _is_complete(code: str) -> bool:
    bare = without_comments(code).rstrip()
    if "/*" in bare or bare.endswith("\\"):
        return False
    if bare.startswith("#"):
        return len(re.findall("^#if", bare, re.M)) == len(re.findall("^#endif", bare, re.M))
    is_closed = bare.count("{") == bare.count("}") and bare.count("(") == bare.count(")")
    return is_closed and (bare.endswith((";", "}")) or _is_expansion(bare))


def _is_expansion(bare: str) -> bool:
    return bool(re.fullmatch(r"[A-Z_]+\(.*\)", bare, re.S))


def _described(file: str, comment: str, code: str) -> Definition:
    bare = without_comments(code).strip()
    if bare.startswith("#if"):
        inner = [line for line in code.splitlines(keepends=True) if not re.match("#(if|el|endif)", line)]
        names = (name for item in _items(inner) for name in _described(file, *item).names)
        return Definition(file, tuple(dict.fromkeys(names)), comment, code)
    if bare.startswith("#") or _is_expansion(bare):
        return Definition(file, tuple(re.findall(r"^#define (\w+)", bare)), comment, code)
    values = re.match(r"(?:typedef )?enum\s*\{([^}]*)\}", bare)
    outline = _ATTRIBUTE.sub("", bare)
    while _BRACES.search(outline):
        outline = _BRACES.sub("", outline)
    if function := re.match(r"[^=(]*?(\w+)\(", outline):
        is_external = not bare.startswith(("static", "INLINE", "KERNEL"))
        return Definition(
            file, (function[1],), comment, "static " * is_external + code, True, bare.endswith(";")
        )
    declared = re.findall(r"(\w+)\s*(?:\[[^\]]*\])*\s*(?:=[^,;]*)?[,;]", outline.replace("enum", ""))
    enumerators = re.findall(r"(?:^|,)\s*(\w+)", values[1]) if values else []
    return Definition(file, (*enumerators, *declared), comment, code)
