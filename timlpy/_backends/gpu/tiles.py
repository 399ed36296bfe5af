"""The ways to cut a convolution into work-groups, and the choice among them, which never involves timing."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from timlpy._backends.gpu.driver import Device
from timlpy._support.sizes import ceil_div

_DEPTH = 16  # terms in a step of conv_tiled
_TURNS_OF_A_STEP = 260  # of its inner loops
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_WAVES = 12  # with this many work-groups for each compute unit, cutting the terms gains nothing


class Product(NamedTuple):
    """A convolution as `groups` matrix products of (pixels x terms) and (terms x outputs)."""

    pixels: int
    terms: int
    outputs: int
    groups: int
    in_fours: bool  # the input can be read four channels at a time


class Tile(NamedTuple):
    """What one work-group of `items` makes. With no register tile for each item, it is conv_narrow's."""

    pixels: int
    channels: int
    items: int
    item_pixels: int = 0
    item_channels: int = 0

    @property
    def narrow(self) -> bool:
        return not self.item_pixels

    @property
    def local_bytes(self) -> int:
        if self.narrow:
            return 16 * self.pixels * (self.items + 4)
        return 2 * 4 * _DEPTH * (self.pixels + self.channels)

    def count(self, product: Product) -> int:
        """The tiles of one group's product."""
        return ceil_div(product.pixels, self.pixels) * ceil_div(product.outputs, self.channels)


class Cost(NamedTuple):
    """A tile's speed. A step is one turn of its kernel's loop over the terms."""

    extra_steps: float  # starting and finishing take as long as this many
    latency: float  # microseconds a step, for a work-group that has its compute unit to itself
    work: float  # microseconds a step for each work-group, on a full compute unit
    scattered: float  # the share that is added where the input is not in fours


# Fitted on an NVIDIA H200 by benchmarks/gpu_tiles.py. The last tile fits the smallest devices.
COSTS = {
    Tile(64, 128, 128, 8, 8): Cost(1.44, 0.61, 0.68, 0.09),
    Tile(128, 64, 128, 8, 8): Cost(1.57, 0.71, 0.71, 0.23),
    Tile(128, 32, 128, 8, 4): Cost(1.26, 0.56, 0.426, 0.13),
    Tile(32, 32, 64, 4, 4): Cost(1.57, 0.47, 0.14, 0.0),
    Tile(8, 16, 128): Cost(0.44, 1.08, 0.4, 0.43),
    Tile(4, 16, 256): Cost(0.27, 1.41, 0.49, 0.04),
    Tile(1, 16, 256): Cost(0.0, 1.15, 0.344, 0.03),
    Tile(1, 16, 64): Cost(0.64, 0.64, 0.075, 0.28),
    Tile(1, 16, 4): Cost(0.67, 0.38, 0.027, 0.48),
}
# The same tiles as shaders, on an H100.
GLES_COSTS = {
    Tile(64, 128, 128, 8, 8): Cost(8.37, 1.07, 0.521, 0.41),
    Tile(128, 64, 128, 8, 8): Cost(8.7, 1.09, 0.553, 0.65),
    Tile(128, 32, 128, 8, 4): Cost(9.87, 0.82, 0.324, 0.77),
    Tile(32, 32, 64, 4, 4): Cost(15.6, 0.5, 0.086, 0.47),
    Tile(8, 16, 128): Cost(1.46, 3.47, 0.546, 1.25),
    Tile(4, 16, 256): Cost(1.41, 4.07, 0.495, 1.5),
    Tile(1, 16, 256): Cost(0.96, 4.74, 0.268, 0.34),
    Tile(1, 16, 64): Cost(2.97, 1.53, 0.061, 0.66),
    Tile(1, 16, 4): Cost(4.28, 0.43, 0.028, 1.4),
}


class Tiling(NamedTuple):
    tile: Tile
    parts: int = 1  # of the terms; more than one needs room for partial sums, and a launch to add them

    def span(self, product: Product) -> int:
        """The terms in each part."""
        return ceil_div(product.terms, self.parts * _DEPTH) * _DEPTH

    def steps(self, product: Product) -> int:
        return ceil_div(product.terms, 2 * self.tile.items if self.tile.narrow else self.parts * _DEPTH)

    def turns(self, product: Product) -> int:
        """The most that a work-item's loops make in all, where the compiler unrolls none."""
        return self.steps(product) * (17 + 2 * self.tile.pixels if self.tile.narrow else _TURNS_OF_A_STEP)

    def waves(self, product: Product, device: Device) -> int:
        """The work-groups that the busiest compute unit gets."""
        return ceil_div(self.tile.count(product) * product.groups * self.parts, device.compute_units)

    def partial_bytes(self, product: Product) -> int:
        return 0 if self.parts == 1 else 4 * self.parts * product.pixels * product.groups * product.outputs


def microseconds(cost: Cost, steps: int, waves: int, in_fours: bool) -> float:
    step = math.hypot(cost.latency, waves * cost.work) * (1 if in_fours else 1 + cost.scattered)
    return (steps + cost.extra_steps) * step


@functools.lru_cache(1024)
def tilings(product: Product, device: Device) -> tuple[Tiling, ...]:
    """Those that the device's limits allow, likeliest to be the fastest first."""
    times = {}
    for tile, cost in (GLES_COSTS if device._is_gles else COSTS).items():
        if tile.items > device.largest_group or tile.local_bytes > device.local_memory:
            continue
        for parts in (1,) if tile.narrow else _PARTS:
            tiling = Tiling(tile, parts)
            steps, waves = tiling.steps(product), tiling.waves(product, device)
            if parts > 1 and (waves > _MOST_WAVES or steps < 2):
                break
            times[tiling] = microseconds(cost, steps, waves, product.in_fours)
            if parts > 1:  # one more launch, which reads the partial sums
                times[tiling] += 9 + 3e-5 * tiling.partial_bytes(product) / device.compute_units
    ranked = sorted(times, key=times.__getitem__)
    allowed = [tiling for tiling in ranked if tiling.turns(product) <= device._most_turns]
    if len(allowed) < len(ranked):  # the widest work-group makes the fewest turns
        items = min(device.largest_group, device.local_memory // 16 - 4)
        allowed.append(Tiling(Tile(1, 16, 1 << (items.bit_length() - 1))))
    return tuple(allowed)
