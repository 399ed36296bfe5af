"""The launches of a convolution, which is also what Linear layers and an LSTM's products are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from timlpy._backends.gpu.arguments import (
    Map,
    Sink,
    array_of,
    divisor,
    extent_of,
    ints,
    map_of,
    sink_of,
    window_of,
)
from timlpy._backends.gpu.driver import KernelText
from timlpy._backends.gpu.launches import Launch, Launcher
from timlpy._backends.gpu.tiles import Product, Tile, Tiling, tilings
from timlpy._ir import Window


class Convolution(NamedTuple):
    input: Map
    weights: Map
    output: Sink
    window: Window
    groups: int

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Convolution:
        """From the arguments of a conv or depthwise op, whose views have become maps."""
        return cls(
            given["input"].map, given["weights"], Sink(*given["output"]), given["window"], given["groups"]
        )

    def product(self, samples: int) -> Product:
        out, inputs = self.output.map, self.input.channels // self.groups
        terms = self.window.rows * self.window.cols * inputs
        in_fours = self.input.in_fours and inputs % 4 == 0
        return Product(
            samples * out.rows * out.cols, terms, out.channels // self.groups, self.groups, in_fours
        )


def launch_best(launcher: Launcher, conv: Convolution, partial: Map | None) -> list[Launch]:
    """The best tiling whose partial sums fit in `partial`, and whose compiled kernel the device can run."""
    product, device = conv.product(launcher.samples), launcher.device
    for tiling in tilings(product, device):
        fits = tiling.partial_bytes(product) <= (4 * partial.channels if partial else 0)
        if fits and (launches := launch_tiling(launcher, conv, tiling, partial)):
            return launches
    raise RuntimeError(
        f"{device.name} allows no work-group that a convolution can use: "
        "the smallest has 4 items and 128 bytes of local memory"
    )


def launch_tiling(launcher: Launcher, conv: Convolution, tiling: Tiling, partial: Map | None) -> list[Launch]:
    """No launches if the compiled kernel turns out not to allow the tile's work-group."""
    (tile, parts), product, out = tiling, conv.product(launcher.samples), conv.output.map
    source = _source(tile, product.in_fours, conv.input.half)
    kernel = launcher.kernel(source, source.files[-1])
    if not launcher.allows(kernel, tile.items):
        return []
    sink, finishing = conv.output, []
    if parts > 1:
        assert partial is not None
        sink = Sink(Map.dense(partial.memory, partial.offset, out.rows, out.cols, out.channels))
        summing = *map_of(sink.map), ints(parts), *sink_of(conv.output)
        finishing = [launcher.each_four("elementwise", "sum_parts", out, *summing)]

    inputs = conv.input.channels // conv.groups
    arguments = (
        extent_of(out, launcher.samples),
        *map_of(conv.input),
        *array_of(conv.weights),
        *sink_of(sink, fours=product.outputs % 4 == 0),
        window_of(conv.window, conv.input),
        ints(inputs, product.outputs, product.terms, *divisor(inputs), *divisor(conv.window.cols)),
        *([] if tile.narrow else [ints(tiling.span(product))]),
    )
    return [
        launcher.launch(kernel, arguments, (tile.count(product), conv.groups, parts), tile.items),
        *finishing,
    ]


def _source(tile: Tile, in_fours: bool, half: bool) -> KernelText:
    defines = {
        "INPUT_IN_FOURS": int(in_fours),
        "INPUT_IS_HALF": int(half),
        "EAGER": int(in_fours and tile.narrow),
        "TILE_PIXELS": tile.pixels,
    }
    if tile.narrow:
        return KernelText(("product", "conv_narrow"), (*defines.items(), ("ITEMS", tile.items)))
    defines.update(
        TILE_CHANNELS=tile.channels, ITEM_PIXELS=tile.item_pixels, ITEM_CHANNELS=tile.item_channels
    )
    return KernelText(("product", "conv_tiled"), tuple(defines.items()))
