"""Gathers the kernels that a network uses, and only what they need, from the files of csrc/."""

from __future__ import annotations

import functools
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from importlib import resources

from timlpy._backends.c_source.definitions import Definition, read_definitions
from timlpy._compiler.target import Target
from timlpy._runtime import ENUMS, GROUPS, OPS

_FOR_ALL = tuple(
    f"device/{name}" for name in ("frame.h", "finite.h", "training.h", "fill.c", "loss_scale.c", "prepare.c")
)
_VECTORS = ("simd/vec.h", "simd/integer/vec.h", "simd/functions.h", "simd/geometry.h", "keyed_hash.h")


class Sources:
    """A name is a .c file's own, or else that of the first file to define it for others.

    The headers of csrc/device/ replace even a library file's own.
    """

    def __init__(self, target: Target) -> None:
        self._openings: dict[str, str] = {}
        self._definitions: list[Definition] = []
        with (
            resources.files(__package__).joinpath("csrc.zip").open("rb") as packed,
            zipfile.ZipFile(packed) as archive,
        ):
            library = sorted(
                (name for name in archive.namelist() if name.startswith("kernels/")),
                key=lambda name: name.endswith(".c"),
            )
            own, vectors = (
                [name for name in target.files if name.startswith(part)] for part in ("device", "simd")
            )
            for file in (*own, *_FOR_ALL, *vectors, *_VECTORS, *library):
                isa = target.isa.name if target.isa else "generic"
                self._openings[file], found = read_definitions(file, archive.read(file).decode(), isa)
                self._definitions += found
        self._definitions += _declared_by_tables()
        self._directives = [each for each in self._definitions if each.file in own and not each.names]
        self._shared: dict[str, Definition] = {}
        self._own: dict[tuple[str, str], Definition] = {}
        self._prototypes = {each.names: each for each in self._definitions if each.is_prototype}
        for each in self._definitions:
            for name in () if each.is_prototype else each.names:
                is_private = (
                    each.file.endswith(".c")
                    and each.names not in self._prototypes
                    and not name.startswith("timl_")
                )
                if is_private:
                    self._own[each.file, name] = each
                else:
                    self._shared.setdefault(name, each)

    def text_for(self, user: str, reserved: Collection[str]) -> str:
        """All that the code in `user` needs, with other names for any that are `reserved`."""
        needed: dict[Definition, None] = dict.fromkeys(self._directives)
        self._visit(Definition("", (), "", user), needed, set())
        ordered: dict[Definition, None] = dict.fromkeys(self._directives)
        place = {each: index for index, each in enumerate(self._definitions)}
        for each in sorted(needed, key=lambda each: (each.file.endswith(".c"), place[each])):
            if each.file:
                self._visit(each, ordered, set())
        return "".join(self._written(list(ordered), reserved))

    def _resolve(self, name: str, file: str) -> Definition | None:
        shared = self._shared.get(name)
        replaces = shared and shared.file.startswith("device/") and not file.startswith("device/")
        return shared if replaces else self._own.get((file, name), shared)

    def _visit(self, definition: Definition, done: dict[Definition, None], open_: set[Definition]) -> None:
        if definition in done or definition in open_:
            return
        open_.add(definition)
        for expansion in self._expansions_before(definition):
            self._visit(expansion, done, open_)
        for name, is_called in definition.mentions():
            found = self._resolve(name, definition.file)
            if found and (is_called or not found.is_function or (found.file, name) in self._own):
                self._visit(found, done, open_)
        if definition.file:
            done[definition] = None

    def _expansions_before(self, definition: Definition) -> Iterator[Definition]:
        """What a macro defines belongs to the definition that follows it."""
        index = self._definitions.index(definition) if definition.file.endswith(".c") else 0
        if index and (before := self._definitions[index - 1]).file == definition.file and not before.names:
            yield before

    def _written(self, definitions: list[Definition], reserved: Collection[str]) -> Iterator[str]:
        taken = {
            *reserved,
            *(name for each in definitions for name in each.names if self._shared.get(name) is each),
        }
        renamed: dict[str, dict[str, str]] = {}
        for each in definitions:
            for name in each.names:
                if (each.file, name) in self._own:
                    if name in taken:
                        stem = re.sub(r"\W", "_", each.file.rpartition("/")[2][:-2])
                        renamed.setdefault(each.file, {})[name] = f"{name}_in_{stem}"
                    taken.add(name)
        opened, is_short = set(), False
        for each in definitions:
            prototype = self._prototypes.get(each.names)
            opening = (
                self._openings.get(each.file, "")
                if each.file.endswith(".c") and each.file not in opened
                else ""
            )
            opened.add(each.file)
            text = (each.comment or (prototype.comment if prototype else "")) + _renamed(
                each.code, renamed.get(each.file, {})
            )
            follows, is_short = is_short, text.count("\n") == 1
            yield f"\n{opening}" * bool(opening) + "\n" * (bool(opening) or not (follows and is_short)) + text


@functools.cache
def sources_for(target: Target) -> Sources:
    return Sources(target)


def _renamed(code: str, names: dict[str, str]) -> str:
    return (
        re.sub(r"(?<![.\w])(?<!->)\w+", lambda found: names.get(found[0], found[0]), code) if names else code
    )


def _declared_by_tables() -> Iterable[Definition]:
    """The enums of fields.h and the structs of ops.h, spelled out."""
    for name, words in ENUMS.items():
        values = tuple(f"TIML_{word.upper()}" for word in words)
        code = f"enum {{ {', '.join(values)} }};\ntypedef timl_int timl_{name};\n"
        yield Definition("fields.h", (*values, f"timl_{name}"), "", code)
    for name, fields in (*GROUPS.items(), *((f"{op}_op", fields) for op, fields in OPS.items())):
        members = "".join(f"    timl_{group} {field};\n" for field, group in fields)
        yield Definition("ops.h", (f"timl_{name}",), "", f"typedef struct {{\n{members}}} timl_{name};\n")
