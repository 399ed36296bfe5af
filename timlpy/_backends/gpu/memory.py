"""A plan's allocations on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._backends.gpu.driver import Driver
from timlpy._backends.gpu.lowering import Piece
from timlpy._backends.gpu.plan import DevicePlan
from timlpy._backends.gpu.repacking import Repacked
from timlpy._ir import Buffer, Outside, View
from timlpy._numbers.formats import FLOAT16
from timlpy._numbers.tables import Table
from timlpy._support.blocks import LazyBlock
from timlpy._support.sizes import format_size


class Memory:
    def __init__(self, plan: DevicePlan, driver: Driver) -> None:
        _check_room(plan)
        self._plan, self._driver = plan, driver
        self._arena = Buffer("arena", plan.layout.size, owner=driver.allocate(plan.layout.size))
        self._persistent = [Buffer("weights", size, owner=driver.allocate(size)) for size in plan.allocations]
        self.arena = self._arena.owner
        self.nbytes = sum(buffer.nbytes for buffer in (self._arena, *self._persistent))

    def located(self, view: View, time: int = 0) -> View:
        """The view at one turn of its loop. Its buffer is a whole allocation, whose owner is the driver's."""
        if view.buffer.owner is None:
            buffer, start = self._arena, self._plan.layout.places[view.buffer].offset
        else:
            address = self._plan.addresses[view.buffer.owner]
            buffer, start = self._persistent[address.allocation], address.offset
        return view._replace(buffer=buffer, offset=start + view.offset + time * view.time_step, time_step=0)

    def upload_weights(self) -> int:
        """Returns how many it uploaded."""
        uploads = 0
        for owner, (allocation, offset, _) in self._plan.addresses.items():
            values: Any
            if isinstance(owner, LazyBlock):
                values = owner.block.array
            elif isinstance(owner, Piece):
                values = owner.whole.storage.view(np.uint8)[owner.start : owner.start + owner.nbytes]
            elif isinstance(owner, Repacked):
                values = owner.storage
            elif isinstance(owner, Table):
                values = np.frombuffer(owner.contents(), np.uint8)
            elif isinstance(owner, Outside) and owner.role == "class_weight":
                values = np.array(self._plan.request.losses[int(owner.key)].class_weight, np.float32)
            else:
                continue  # a fold writes it
            self._driver.upload(self._persistent[allocation].owner, offset, values)
            self._driver.wait()  # a driver may keep a copy of all that is queued
            uploads += 1
        return uploads


def _check_room(plan: DevicePlan) -> None:
    device = plan.device
    if plan.planned > device.memory:
        advice = "" if plan.request.element == FLOAT16 else "; dtype='float16' would about halve that"
        raise MemoryError(
            f"Network: even one sample at a time needs {format_size(plan.planned)}, "
            f"but {device.name} has {format_size(device.memory)}{advice}"
        )
    sizes = {address.buffer.name: address.buffer.nbytes for address in plan.addresses.values()}
    for name, nbytes in (*sizes.items(), ("the arena for one sample", plan.layout.size)):
        if nbytes > device.largest_allocation:
            raise MemoryError(
                f"Network: {name} needs {format_size(nbytes)} in one piece, "
                f"but an allocation on {device.name} is at most {format_size(device.largest_allocation)}"
            )
