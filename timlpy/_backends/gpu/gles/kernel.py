"""Picks a kernel's shader for its arguments, and packs them as translation.py unpacks them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from timlpy._backends.gpu.arguments import floats, in_fours, ints, plain_map, words_of
from timlpy._backends.gpu.driver import Allocation
from timlpy._backends.gpu.gles.context import Context
from timlpy._backends.gpu.gles.device import Device
from timlpy._backends.gpu.gles.translation import FIRST_ARGUMENT, Block, Variant, plain_parameters
from timlpy._backends.gpu.sources import declarations
from timlpy._ir import View
from timlpy._numbers.formats import FLOAT16

_LEAST_BOARD = 1024
_BINDINGS = 4  # the fewest that a device may have


class Dispatch(NamedTuple):
    words: bytes
    groups: tuple[int, ...]


class GlesLaunch(NamedTuple):
    """It has several dispatches where its work-groups are more than the device takes at once."""

    kernel: str
    program: int
    buffers: tuple[int, ...]  # by binding
    dispatches: list[Dispatch]


def _buffer_of(view: View) -> int:
    allocation: Allocation = view.buffer.owner
    return int(allocation.name)


class GlesKernel:
    """Meets `driver.Kernel`. Its shader is built only when it is bound, so it has the device's limits."""

    local_bytes = 0

    def __init__(self, context: Context, device: Device, name: str, constants: Mapping[str, int]) -> None:
        self._context, self._device, self._name, self._constants = context, device, name, constants
        self.parameters = [parameter.name for parameter in declarations()[name].parameters]
        self.largest_group = device.largest_group

    def bind(self, arguments: Mapping[str, Any], groups: tuple[int, ...], items: int) -> GlesLaunch:
        views: list[View | None] = []
        words, board = b"", 1
        for (kind, _), value in zip(plain_parameters(self._name), self._values(arguments), strict=True):
            if kind in ("MAP", "ARRAY", "storage"):
                views.append(view := plain_map(value, self._name))
                offset, _, *strides = words_of(view)
                words += {"MAP": ints(offset, *strides), "ARRAY": ints(offset), "storage": b""}[kind]
            elif kind == "BOARD":  # a power of two, so that layers of many sizes share a shader
                board = min(max(1 << (value - 1).bit_length(), _LEAST_BOARD), self._device.local_memory // 4)
            elif kind in ("int", "flag", "float"):
                words += (floats if kind == "float" else ints)(value or 0)
            else:
                words += value
        words += bytes(-len(words) % 16)

        buffers = tuple(dict.fromkeys(_buffer_of(view) for view in views if view))
        places = tuple(
            (buffers.index(_buffer_of(view)), words_of(view)[1]) if view else (0, 0) for view in views
        )
        constants, count = tuple(self._constants.items()), FIRST_ARGUMENT + len(words) // 4
        on_cpu, blocks = self._device.kind == "cpu", self._blocks(views, buffers)
        variant = Variant(self._name, constants, on_cpu, items, board, places, blocks, count)
        dispatches = list(self._dispatches(words, (*groups, 1, 1)[:3]))
        return GlesLaunch(self._name, self._context.program(variant), buffers, dispatches)

    def _values(self, arguments: Mapping[str, Any]) -> Iterator[Any]:
        for kind, name in declarations()[self._name].parameters:
            if kind in ("SOURCE", "SINK"):
                yield from arguments[name] or (None,) * 6
            else:
                yield arguments[name]

    def _blocks(self, views: list[View | None], buffers: tuple[int, ...]) -> tuple[Block, ...]:
        """Each buffer as words, and while the device has blocks to spare, as its maps' fours."""
        most = self._device._storage_blocks
        if len(buffers) > min(most, _BINDINGS):
            raise RuntimeError(
                f"{self._name} would read {len(buffers)} of the network's allocations on "
                f"{self._device.name}, which is more than one shader can; use device='cpu'"
            )
        wide = (
            Block("pair" if view.element == FLOAT16 else "quad", buffers.index(_buffer_of(view)))
            for view in views
            if view and in_fours(view)
        )
        return (*(Block("word", binding) for binding in range(len(buffers))), *dict.fromkeys(wide))[:most]

    def _dispatches(self, words: bytes, groups: tuple[int, ...]) -> Iterator[Dispatch]:
        most = self._device._most_groups
        for first in itertools.product(*(range(0, count, most) for count in groups)):
            counts = tuple(min(most, count - start) for count, start in zip(groups, first, strict=True))
            yield Dispatch(ints(*first, 0) + words, counts)
