"""Every byte that a network takes on its device, within the budget and the device's limits."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from timlpy._backends.gpu.convolution import product_of
from timlpy._backends.gpu.driver import Device
from timlpy._backends.gpu.lowering import Lowered, lower
from timlpy._backends.gpu.staging import pinning_pays
from timlpy._backends.gpu.tiles import tilings
from timlpy._compiler import Plan, Request
from timlpy._compiler.plan.refusal import refusal
from timlpy._compiler.plan.search import Held
from timlpy._ir import Buffer, Op, Program, View
from timlpy._memory.plan import Layout, lay_out
from timlpy._support.sizes import ceil_div, round_up

_ADDRESSABLE = 1 << 31  # bytes in an allocation; the kernels count in 32 bits


class Address(NamedTuple):
    """Where something that stays on the device lies: `offset` bytes into one of the plan's `allocations`."""

    allocation: int
    offset: int
    buffer: Buffer


@dataclass(frozen=True)
class DevicePlan(Plan):
    """One layout, for `samples` at a time. Weights and folded constants have `addresses`, by owner."""

    device: Device
    samples: int
    folds: list[Op]
    addresses: dict[object, Address]
    allocations: tuple[int, ...]
    pinned_bytes: tuple[int, ...]  # for each input

    @property
    def layout(self) -> Layout:
        return self.layouts["many"]


def make_plan(request: Request, device: Device) -> DevicePlan:
    """Allocates nothing. Where even one sample is too much for the device, it is the engine that refuses."""
    alignment = max(device.alignment, 16)
    largest = min(device.largest_allocation, _ADDRESSABLE) // alignment * alignment
    device = replace(device, alignment=alignment, largest_allocation=largest)
    lowered = lower(request, device)
    addresses, allocations = _assign_addresses(lowered, device)
    held = [
        Held(address.buffer.name, "parameters", round_up(address.buffer.nbytes, alignment))
        for address in addresses.values()
    ]
    if device._window_bytes:
        held.append(Held("window for downloads", "scratch", device._window_bytes))
    room = min(device.memory, request.budget or device.memory) - sum(allocations) - device._window_bytes
    samples, layout, trades = _fit(lowered.steps, request.batch, min(room, largest), device)

    # NVIDIA's driver backs pinned memory with as much on the device, so it counts.
    pinned = _pinned_bytes(request, samples, device)
    if sum(pinned) > max(room - layout.size, 0):
        pinned = (0,) * len(pinned)
        trades.append("samples are uploaded without pinned memory")
    elif any(pinned):
        held.append(Held("pinned samples", "scratch", sum(pinned)))

    plan = DevicePlan(
        request=request,
        layouts={"many": layout},
        held=tuple(held),
        learned=(),
        trades=tuple(trades),
        device=device,
        samples=samples,
        folds=lowered.folds,
        addresses=addresses,
        allocations=allocations,
        pinned_bytes=pinned,
    )
    if request.budget is not None and plan.planned > request.budget:
        planner = partial(_plan_within, device)
        raise refusal(request, planner, request.budget, plan.planned, plan.blocks_at_peak())
    return plan


def _plan_within(device: Device, request: Request, budget: int) -> DevicePlan:
    return make_plan(replace(request, budget=budget), device)


def _fit(steps: Program, batch: int, room: int, device: Device) -> tuple[int, Layout, list[str]]:
    """The samples to run at a time, their arena, and what was traded to bring it within `room`."""

    def lean(samples: int) -> Layout:
        return lay_out(steps, samples, alignment=device.alignment)

    def too_large(samples: int) -> bool:
        return lean(samples).size > room

    samples, trades = batch, []
    if batch > 1 and too_large(batch):
        most = max(bisect.bisect_left(range(1, batch), True, key=too_large), 1)
        even = ceil_div(batch, ceil_div(batch, most))
        samples = most if too_large(even) else even
        trades.append(f"the batch runs {samples} at a time")
    fast = lay_out(_with_partial_sums(steps, samples, device), samples, alignment=device.alignment)
    if fast.size <= max(room, lean(samples).size):
        return samples, fast, trades
    return samples, lean(samples), [*trades, "no convolution is split into partial sums"]


def _pinned_bytes(request: Request, samples: int, device: Device) -> tuple[int, ...]:
    sizes = (4 * samples * math.prod(layer._raw_shape) for layer in request.inputs)
    return tuple(nbytes if pinning_pays(device, samples, nbytes, request.threads) else 0 for nbytes in sizes)


def _assign_addresses(lowered: Lowered, device: Device) -> tuple[dict[object, Address], tuple[int, ...]]:
    """Packs what outlasts a call into as few allocations as the device allows."""
    for op in lowered.folds:
        for buffer in op.buffers():
            if buffer.owner is None:
                buffer.owner = buffer  # which keeps it out of the arena
    addresses: dict[object, Address] = {}
    sizes: list[int] = []
    for step in (*lowered.folds, *lowered.steps):
        for buffer in step.buffers():
            if buffer.owner is None or buffer.owner in addresses:
                continue
            nbytes = round_up(buffer.nbytes, device.alignment)
            if not sizes or sizes[-1] + nbytes > device.largest_allocation:
                sizes.append(0)
            addresses[buffer.owner] = Address(len(sizes) - 1, sizes[-1], buffer)
            sizes[-1] += nbytes
    return addresses, tuple(sizes)


def _with_partial_sums(steps: Program, samples: int, device: Device) -> Program:
    """Gives each convolution the room that its best tiling wants, for a whole part and for smaller ones."""
    counts = {samples, *(1 << power for power in range(samples.bit_length()))}
    program: Program = []
    for step in steps:
        if isinstance(step, Op) and step.kind == "conv":
            products = [product_of(step.arguments, count) for count in counts]
            wanted = (
                tiling.partial_bytes(product)
                for product in products
                for tiling in tilings(product, device)[:1]
            )
            if nbytes := max(wanted, default=0):
                buffer = Buffer(f"{step.layer} partial sums", nbytes, "scratch")
                sums = View.dense(buffer, (1, 1, nbytes // 4))
                step = replace(step, arguments={**step.arguments, "partial": sums})
        program.append(step)
    return program
