"""The launches of a convolution, which is also what Linear layers and a recurrent layer's products are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from timlpy._backends.gpu.arguments import channels_of, divisor, extent_of, in_fours, ints, window_of
from timlpy._backends.gpu.driver import Kernel, Launch
from timlpy._backends.gpu.launches import Launcher
from timlpy._backends.gpu.tiles import Product, Tile, Tiling, tilings
from timlpy._ir import Sink, View
from timlpy._numbers.formats import FLOAT16


def product_of(conv: Launcher | Mapping[str, Any], samples: int) -> Product:
    """From the arguments of a conv op."""
    x, out, groups = conv["input"].map, conv["output"].map, conv["groups"]
    inputs = x.channels // groups
    pixels, terms = samples * out.rows * out.cols, conv["window"].taps * inputs
    return Product(pixels, terms, out.channels // groups, groups, in_fours(x) and inputs % 4 == 0)


def launch_best(op: Launcher) -> list[Launch]:
    """The best tiling whose partial sums fit in `partial`, and whose compiled kernel the device can run."""
    product, room = product_of(op, op.samples), 4 * op["partial"].channels if op["partial"] else 0
    for tiling in tilings(product, op.device):
        if tiling.partial_bytes(product) <= room and (launches := launch_tiling(op, tiling)):
            op.check_turns(tiling.turns(product))
            return launches
    raise RuntimeError(
        f"{op.device.name} allows no work-group that a convolution can use: "
        "the smallest has 4 items and 128 bytes of local memory"
    )


def launch_tiling(op: Launcher, tiling: Tiling) -> list[Launch]:
    """No launches if the compiled kernel turns out not to allow the tile's work-group."""
    (tile, parts), product = tiling, product_of(op, op.samples)
    x, sink, window = op["input"].map, op["output"], op["window"]
    kernel = _kernel(op, tile, product)
    if not op.allows(kernel, tile.items):
        return []
    finishing = []
    if parts > 1:
        sink = Sink(View.dense(op["partial"].buffer, sink.map.shape)._replace(offset=op["partial"].offset))
        finishing = op.each_four("sum_parts", partial=sink.map, parts=parts)

    inputs = x.channels // product.groups
    summing = op.launch(
        kernel,
        (tile.count(product), product.groups, parts),
        tile.items,
        out=extent_of(sink.map, op.samples),
        output=channels_of(sink, 0, product.outputs),  # a group's, so that all groups are aligned or none
        w=window_of(window, x),
        p=ints(inputs, product.outputs, product.terms, *divisor(inputs), *divisor(window.cols)),
        span=tiling.span(product),
    )
    return summing + finishing


def _kernel(op: Launcher, tile: Tile, product: Product) -> Kernel:
    constants = {
        "INPUT_IN_FOURS": product.in_fours,
        "INPUT_IS_HALF": op["input"].map.element == FLOAT16,
        "WANTS_EAGER": product.in_fours and tile.narrow,
        "TILE_PIXELS": tile.pixels,
    }
    if tile.narrow:
        return op.kernel("conv_narrow", **constants, ITEMS=tile.items)
    constants.update(
        TILE_CHANNELS=tile.channels, ITEM_PIXELS=tile.item_pixels, ITEM_CHANNELS=tile.item_channels
    )
    return op.kernel("conv_tiled", **constants)
