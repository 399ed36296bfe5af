"""The text of kernels/, for every driver. A kernel's declaration is the only list of its parameters."""

from __future__ import annotations

import functools
import re
from importlib import resources
from typing import NamedTuple

from timlpy._runtime import ENUMS

_KERNEL = re.compile(r"^kernel\b[^;{]*?\bvoid (\w+)\(([^{]*)\)\s*\{", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)


class Parameter(NamedTuple):
    """`kind` is a type, or a macro of the preludes."""

    kind: str
    name: str


class Declaration(NamedTuple):
    file: str
    parameters: tuple[Parameter, ...]


@functools.cache
def declarations() -> dict[str, Declaration]:
    """Every kernel, by name."""
    return {
        name: Declaration(file, tuple(map(_parameter, parameters.split(","))))
        for file, text in _files().items()
        for name, parameters in _KERNEL.findall(text)
    }


def program_text(file: str) -> str:
    """What follows a prelude: the enums of csrc/fields.h, common.cl, and the file with what it includes."""
    enums = (
        f"#define {enum.upper()}_{word.upper()} {number}"
        for enum, words in ENUMS.items()
        for word, number in words.items()
        if enum != "function"
    )
    functions = ", ".join(f"{word.upper()} = {number}" for word, number in ENUMS["function"].items())
    return "\n".join((*enums, f"enum {{ {functions} }};", _expanded("common.cl"), _expanded(file)))


@functools.cache
def _files() -> dict[str, str]:
    folder = resources.files(__package__) / "kernels"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.endswith(".cl")}


def _expanded(file: str) -> str:
    return _INCLUDE.sub(lambda include: _expanded(include[1]), _files()[file])


def _parameter(text: str) -> Parameter:
    words = [word for word in re.findall(r"\w+", text) if word != "const"]
    return Parameter(words[0], "output" if words == ["SINK"] else words[-1])
