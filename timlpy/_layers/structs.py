"""A layer's params struct as a dict, by the field tables that csrc/timl.h declares."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from timlpy._runtime import ENUMS, GROUPS, PARAMS

KINDS = {kind: number for number, kind in enumerate(PARAMS)}
_WORDS = {name: list(values) for name, values in ENUMS.items()}


class _Field(NamedTuple):
    name: str
    type: str
    length: int | None  # of an array
    parts: tuple[_Field, ...]  # of a group


def pack(kind: str, fields: Mapping[str, Any]) -> bytes:
    """The struct's bytes. A missing field, or None, is zero; a group is a dict, and an enum a word."""
    table, codec = _codec(kind)
    return codec.pack(*_flattened(table, fields))


def unpack(kind: str, data: bytes) -> dict[str, Any]:
    """The reverse of `pack`."""
    table, codec = _codec(kind)
    return _gathered(table, iter(codec.unpack_from(data)))


@functools.cache
def _codec(kind: str) -> tuple[tuple[_Field, ...], struct.Struct]:
    table = _parsed(PARAMS[kind])
    return table, struct.Struct(_codes(table))


def _parsed(declared: list[tuple[str, str]]) -> tuple[_Field, ...]:
    fields = []
    for declarator, kind in declared:
        name, _, length = declarator.removesuffix("]").partition("[")
        fields.append(_Field(name, kind, int(length) if length else None, _parsed(GROUPS.get(kind, []))))
    return tuple(fields)


def _codes(table: tuple[_Field, ...]) -> str:
    return "".join(_codes(f.parts) or ("d" if f.type == "real" else "q") * (f.length or 1) for f in table)


def _flattened(table: tuple[_Field, ...], given: Mapping[str, Any]) -> Iterator[float]:
    for name, kind, length, parts in table:
        value = given.get(name)
        if parts:
            yield from _flattened(parts, value or {})
        elif length:
            yield from value or (0,) * length
        else:
            yield ENUMS[kind][value] if isinstance(value, str) else value or 0


def _gathered(table: tuple[_Field, ...], values: Iterator[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, kind, length, parts in table:
        if parts:
            fields[name] = _gathered(parts, values)
        elif length:
            fields[name] = tuple(itertools.islice(values, length))
        elif kind in _WORDS:
            fields[name] = _WORDS[kind][next(values)]
        else:
            fields[name] = bool(next(values)) if kind == "flag" else next(values)
    return fields
