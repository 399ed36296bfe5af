"""Joins the files of csrc/ that a network's ops need, each whole. csrc/targets/README.md describes them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator

from timlpy._runtime import ENUMS, EXPORTED_OPS, GROUPS, OPS
from timlpy._targets import TARGETS
from timlpy._targets.sources import files

FIELDS = OPS | EXPORTED_OPS
FOLDERS = {name: target.folders for name, target in TARGETS.items()}

_INCLUDE = re.compile(r'#include (?:"(.+)"|TIML_SIMD_HEADER)\n')
_OPS_H = '#include "ops.h"\n'


def files_of(target: str) -> list[str]:
    """The shared kernels' files, and the target's own."""
    folders = tuple(f"{folder}/" for folder in ("kernels", *FOLDERS[target]))
    return [path for path in files() if path.startswith(folders)]


def kernel_file(op: str, target: str) -> str:
    (path,) = (path for path in files_of(target) if f"\nKERNEL({op})" in files()[path])
    return path


def joined(paths: Iterable[str], target: str) -> str:
    """Those files, with what they include in place of each first include. A header brings its own .c file."""
    wanted, done = list(paths), set()

    def lines_of(path: str) -> Iterator[str]:
        if path in done:
            return
        done.add(path)
        if (source := f"{path[:-2]}.c") in files():
            wanted.append(source)
        yield f"\n/* ---- {path} ---- */\n"
        for line in files()[path].splitlines(keepends=True):
            if (include := _INCLUDE.fullmatch(line)) and line != _OPS_H:
                yield from lines_of(_included(include[1] or f"{target}.h", path, target))
            elif line != "#pragma once\n":
                yield line

    code = "".join(line for path in wanted for line in lines_of(path))
    return code.replace(_OPS_H, _declarations(code))


def _included(name: str, includer: str, target: str) -> str:
    """As a compiler finds it: beside the file, or else from csrc/ or in one of the target's folders."""
    if (beside := posixpath.join(posixpath.dirname(includer), name)) in files():
        return beside
    (path,) = {posixpath.join(folder, name) for folder in ("", *FOLDERS[target])} & files().keys()
    return path


def _declarations(code: str) -> str:
    """In place of ops.h, which has every op: the enums and the structs that the code names, spelled out."""
    words = {*re.findall(r"\w+", code), "timl_element"}  # every view has an element
    words |= {f"timl_{op}_op" for op in re.findall(r"KERNEL\((\w+)\)", code)}
    structs = {
        name: fields for name, fields in GROUPS.items() if name != "view"
    }  # frame.h has a narrower one
    structs |= {f"{op}_op": fields for op, fields in FIELDS.items()}
    parts = []
    for name, fields in reversed(structs.items()):  # each comes after the types of its fields
        if f"timl_{name}" in words:
            words |= {f"timl_{group}" for _, group in fields}
            members = "".join(f"    timl_{group} {field};\n" for field, group in fields)
            parts.append(f"typedef struct {{\n{members}}} timl_{name};\n")
    for name, values in reversed(ENUMS.items()):
        enumerators = [f"TIML_{value.upper()}" for value in values]
        if words & {f"timl_{name}", *enumerators}:
            members = "".join(f"    {each},\n" for each in enumerators)
            parts.append(f"enum {{\n{members}}};\ntypedef timl_int timl_{name};\n")
    return "\n".join(reversed(parts))
