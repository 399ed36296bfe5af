"""Joins the files of csrc/ that a network's ops need, each whole. csrc/targets/README.md describes them."""

from __future__ import annotations

import functools
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources

from timlpy._runtime import ENUMS, EXPORTED_OPS, GROUPS, OPS

FIELDS = OPS | EXPORTED_OPS

_MICROCONTROLLER = ("targets/microcontroller", "targets/exported")
# Where each target has its hooks, and the kernels that kernels/ lacks. Each is in one folder only.
FOLDERS = {
    "portable": ("targets/portable", "targets/scalar", *_MICROCONTROLLER),
    "cortex-m4": ("targets/dsp", "targets/scalar", *_MICROCONTROLLER),
    "cortex-m55": ("targets/helium", *_MICROCONTROLLER),
    "neon": ("targets/neon", "simd", "targets/exported"),
    "avx2": ("targets/avx2", "simd", "targets/exported"),
}

_INCLUDE = re.compile(r'#include (?:"(.+)"|TIML_SIMD_HEADER)\n')
_OPS_H = '#include "ops.h"\n'


@functools.cache
def files() -> Mapping[str, str]:
    """The text of each file, by its path in csrc/."""
    packed = resources.files(__package__).joinpath("csrc.zip")
    with packed.open("rb") as file, zipfile.ZipFile(file) as archive:
        return {path: archive.read(path).decode() for path in archive.namelist()}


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
            else:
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
