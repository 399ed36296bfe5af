"""The one struct that holds an exported file's weights and tables.

Ops find their constants by offsets into it. Pointers would need relocating, and so RAM, in some builds.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import TYPES, array_lines
from timlpy._compiler import Request
from timlpy._ir import Outside
from timlpy._layers.weights import Parameter
from timlpy._numbers.tables import Table


def constants_text(export: Export, stem: str) -> Iterator[str]:
    request = export.plan.request
    if not export.flash:
        return
    yield "\ntypedef struct {\n"
    for owner, spot in export.flash.items():
        member = f"{export.members[owner]}[{spot.nbytes // spot.buffer.element.dtype.itemsize}]"
        yield f"    _Alignas({request.alignment}) {TYPES[spot.buffer.element.name]} {member};\n"
    yield "} flash;\n\n"
    yield f'_Static_assert(sizeof(flash) == {export.read_only}, "the forecast of flash");\n'
    yield f"\n{stem.upper()}_WEIGHTS_ATTRIBUTE static const flash constants = {{\n"
    for owner, name in export.members.items():
        yield f"    .{name} = {{\n"
        yield from array_lines(_values(owner, request))
        yield "    },\n"
    yield "};\n"


def constant_bytes(export: Export) -> Iterator[NDArray[np.uint8]]:
    """Those of each member of the struct."""
    for owner, spot in export.flash.items():
        data = _values(owner, export.plan.request).view(np.uint8)
        yield np.pad(data, (0, spot.nbytes - len(data)))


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
