"""Emits sums and products of maps."""

from __future__ import annotations

from timlpy._compiler.builder import Builder
from timlpy._ir import UNCLAMPED, Shape, Source, View


def _spread(source: Source, shape: Shape) -> Source:
    """A one-pixel map as every pixel of `shape`."""
    if source.map.shape == shape:
        return source
    return source._replace(map=source.map._replace(rows=shape[0], cols=shape[1], row_stride=0, col_stride=0))


def combine(
    e: Builder,
    first: Source,
    second: Source | None,
    output: View,
    *,
    multiply: bool = False,
    clamp: tuple[float, float] = UNCLAMPED,
) -> View:
    """output = clamp(first + second), or their product, or `first` alone."""
    sources = [first] if second is None else [first, second]
    whole = [source.map for source in sources if source.map.shape == output.shape]
    sources, target = [_spread(source, output.shape) for source in sources], output
    if len(whole) == len(sources) and all(source.scale is None for source in sources):
        sources, target = [source._replace(map=source.map.flat()) for source in sources], output.flat()
    operands = dict(zip(("input", "other"), sources, strict=False))
    low, high = clamp
    e.emit_shared(
        "combine",
        output.size,
        (output, *whole),
        output=target,
        multiply=multiply,
        low=low,
        high=high,
        **operands,
    )
    return output
