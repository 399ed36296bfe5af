"""The one struct that holds an exported file's weights and tables.

Ops find their constants by offsets into it. Pointers would need relocating, and so RAM, in some builds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.plan import Export, Spot
from timlpy._backends.c_source.text import STRING_WORDS, TYPES, array_lines, string_lines
from timlpy._compiler import Request
from timlpy._ir import Outside
from timlpy._layers.weights import Parameter
from timlpy._numbers.tables import Table

# From so many bytes in all, large members are written as strings, which compile over ten times as fast.
_MANY_BYTES, _LARGE_MEMBER_BYTES = 1 << 20, 1 << 10

_ABOUT_STRINGS = """
/* Large constants are strings of 32-bit words, which fill their arrays and have no room for a 0. */
#if defined(__clang__)
#if __has_warning("-Wunterminated-string-initialization")
#pragma clang diagnostic ignored "-Wunterminated-string-initialization"
#endif
#elif defined(__GNUC__) && __GNUC__ >= 15
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
"""
_ONLY_LITTLE_ENDIAN = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this model's constants, of over 1 MiB, are written for a little-endian processor"
#endif
"""


def constants_text(export: Export, stem: str) -> Iterator[str]:
    request = export.plan.request
    if not export.flash:
        return
    least = _LARGE_MEMBER_BYTES if export.read_only > _MANY_BYTES else math.inf
    large = {owner: spot for owner, spot in export.flash.items() if spot.nbytes >= least}
    if large:
        yield _ABOUT_STRINGS
    if any(spot.buffer.element.dtype.itemsize != 4 for spot in large.values()):
        yield _ONLY_LITTLE_ENDIAN
    yield "\ntypedef struct {\n"
    for owner, spot in export.flash.items():
        member = _declaration(export.members[owner], spot, owner in large)
        yield f"    _Alignas({request.alignment}) {member};\n"
    yield "} flash;\n\n"
    yield f'_Static_assert(sizeof(flash) == {export.read_only}, "the forecast of flash");\n'
    yield f"\n{stem.upper()}_WEIGHTS_ATTRIBUTE static const flash constants = {{\n"
    for owner, name in export.members.items():
        values = _values(owner, request)
        if owner in large:
            yield from _as_strings(name, _padded(values, large[owner]).view(np.uint32))
        else:
            yield f"    .{name} = {{\n"
            yield from array_lines(values)
            yield "    },\n"
    yield "};\n"


def _declaration(name: str, spot: Spot, is_large: bool) -> str:
    element = spot.buffer.element
    kind, count = TYPES[element.name], spot.nbytes // element.dtype.itemsize
    if not is_large:
        return f"{kind} {name}[{count}]"
    strings, rest = divmod(spot.nbytes // 4 - 1, STRING_WORDS)
    whole = f"whole[{strings}][{STRING_WORDS}], " if strings else ""
    text = f"struct {{ uint_least32_t {whole}rest[{rest + 1}]; }} text"
    return f"union {{\n        {kind} values[{count}];\n        {text};\n    }} {name}"


def _as_strings(name: str, words: NDArray[np.uint32]) -> Iterator[str]:
    whole = (len(words) - 1) // STRING_WORDS * STRING_WORDS
    yield f"    .{name}.text = {{\n"
    if whole:
        yield "    {\n"
        yield from string_lines(words[:whole])
        yield "    },\n"
    yield from string_lines(words[whole:])
    yield "    },\n"


def constant_bytes(export: Export) -> Iterator[NDArray[np.uint8]]:
    """Those of each member of the struct."""
    for owner, spot in export.flash.items():
        yield _padded(_values(owner, export.plan.request), spot)


def _padded(values: NDArray[Any], spot: Spot) -> NDArray[np.uint8]:
    return np.pad(values.view(np.uint8), (0, spot.nbytes - values.nbytes))


def _values(owner: object, request: Request) -> NDArray[Any]:
    if isinstance(owner, Table):
        return np.frombuffer(owner.contents(), owner.element.dtype)
    if isinstance(owner, Outside):
        return np.array(request.losses[int(owner.key)].class_weight, np.float32)
    assert isinstance(owner, Parameter)
    packing = request.stored(owner).packing
    values = np.zeros(owner.element.nbytes(packing.size), np.uint8).view(owner.element.dtype)
    for start, stop in packing.pieces():
        packing.pack(owner.packing.unpack(owner.storage, start, stop), values, start)
    return values
