"""The one struct that holds an exported file's weights and tables.

Ops find their constants by offsets into it. Pointers would need relocating, and so RAM, in some builds.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.plan import Export, Spot
from timlpy._backends.c_source.text import TYPES, array_lines
from timlpy._ir import Outside
from timlpy._layers.weights import Parameter
from timlpy._numbers.tables import Table


class Constants:
    def __init__(self, export: Export) -> None:
        self._export, self._request = export, export.plan.request
        self.members = {
            owner: f"c{index}_" + "_".join(re.findall("[A-Za-z0-9]+", spot.buffer.name))[-40:]
            for index, (owner, spot) in enumerate(export.flash.items())
        }

    def text(self) -> Iterator[str]:
        flash = self._export.flash
        if not flash:
            return
        yield "\ntypedef struct {\n"
        for owner, spot in flash.items():
            member = f"{self.members[owner]}[{spot.buffer.element.count_in(spot.nbytes)}]"
            yield f"    _Alignas({self._request.alignment}) {TYPES[spot.buffer.element.name]} {member};\n"
        yield "} flash;\n\n"
        yield f'_Static_assert(sizeof(flash) == {self._export.read_only}, "the forecast of flash");\n'
        yield "\nstatic const flash constants = {\n"
        for owner, spot in flash.items():
            yield f"    .{self.members[owner]} = {{\n"
            yield from array_lines(self._values(spot))
            yield "    },\n"
        yield "};\n"

    def _values(self, spot: Spot) -> NDArray[Any]:
        owner = spot.buffer.owner
        if isinstance(owner, Table):
            return np.frombuffer(owner.contents(), owner.element.name)
        if isinstance(owner, Outside):
            return np.array(self._request.losses[int(owner.key)].class_weight, np.float32)
        assert isinstance(owner, Parameter)
        packing = self._request.stored(owner).packing
        values = np.zeros(packing.size, owner.element.name)
        for start, stop in packing.pieces():
            packing.pack(owner.packing.unpack(owner.storage, start, stop), values, start)
        return values
