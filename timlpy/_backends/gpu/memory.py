"""A plan's allocations on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._backends.gpu.driver import driver_of
from timlpy._backends.gpu.lowering import Piece
from timlpy._backends.gpu.plan import DevicePlan
from timlpy._ir import FLOAT16, Outside, View
from timlpy._support.blocks import LazyBlock
from timlpy._support.sizes import format_size


class Memory:
    def __init__(self, plan: DevicePlan) -> None:
        _check_room(plan)
        driver = driver_of(plan.device)
        self._cl, self._plan = driver.cl, plan
        self.arena, *self._allocations = (
            self._cl.Buffer(driver.context, self._cl.mem_flags.READ_WRITE, nbytes)
            for nbytes in (plan.layout.size, *plan.allocations)
        )
        self.nbytes: int = sum(buffer.size for buffer in (self.arena, *self._allocations))

    def locate(self, view: View) -> tuple[Any, int]:
        """The allocation that holds a view's buffer, and the buffer's offset there in bytes."""
        if view.buffer.owner is None:
            return self.arena, self._plan.layout.places[view.buffer].offset
        home = self._plan.homes[view.buffer.owner]
        return self._allocations[home.allocation], home.offset

    def upload_weights(self, queue: Any) -> None:
        """They keep the host's layout, so nothing is repacked or copied on the way."""
        for owner, (allocation, offset, buffer) in self._plan.homes.items():
            values: Any
            if isinstance(owner, LazyBlock):
                values = owner.block.array
            elif isinstance(owner, Piece):
                values = owner.parameter.block.array[owner.start : owner.start + buffer.nbytes]
            elif owner == Outside("class_weight"):
                values = np.array(self._plan.request.losses[0].class_weight, np.float32)
            else:
                continue  # a fold writes it
            self._cl.enqueue_copy(queue, self._allocations[allocation], values, dst_offset=offset)


def _check_room(plan: DevicePlan) -> None:
    device = plan.device
    if plan.planned > device.memory:
        advice = "" if plan.request.element == FLOAT16 else "; dtype='float16' would about halve that"
        raise MemoryError(
            f"Network: even one sample at a time needs {format_size(plan.planned)}, "
            f"but {device.name} has {format_size(device.memory)}{advice}"
        )
    sizes = {home.buffer.name: home.buffer.nbytes for home in plan.homes.values()}
    for name, nbytes in (*sizes.items(), ("the arena for one sample", plan.layout.size)):
        if nbytes > device.largest_allocation:
            raise MemoryError(
                f"Network: {name} needs {format_size(nbytes)} in one piece, "
                f"but an allocation on {device.name} is at most {format_size(device.largest_allocation)}"
            )
