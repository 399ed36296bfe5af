"""Emits activations, and sums, products and maxima of maps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from timlpy._compiler.emit.builder import Builder
from timlpy._ir import UNCLAMPED, Shape, Source, View
from timlpy.layers import Nonlinear


def spread(view: View, shape: Shape) -> View:
    """A map whose axes of length 1 are repeated to fill `shape`."""
    strides = (
        stride * (own == size) for stride, own, size in zip(view.strides, view.shape, shape, strict=True)
    )
    return view.strided(shape, strides)


def combine(
    e: Builder,
    first: Source,
    second: Source | None,
    output: View,
    *,
    operation: str = "add",
    clamp: tuple[float, float] = UNCLAMPED,
) -> View:
    """output = clamp(the sum, product or maximum of the two), or of `first` alone."""
    sources, target = [first] if second is None else [first, second], output
    # The output must not take the bytes of a map that is also read at other places, or for other samples.
    partly_read = {s.map.buffer for s in sources if not (s.map.is_whole and s.map.sample_stride)}
    spent = [s.map for s in sources if s.map.shape == output.shape and s.map.buffer not in partly_read]
    if output.is_whole and len(spent) == len(sources) and all(source.scale is None for source in sources):
        sources, target = [source._replace(map=source.map.flat()) for source in sources], output.flat()
    else:
        maps = [output, *(spread(source.map, output.shape) for source in sources)]
        if not e.rows:
            maps = _in_long_runs(maps, keeps_channels=any(source.scale for source in sources))
        sources = [source._replace(map=view) for source, view in zip(sources, maps[1:], strict=True)]
        target = maps[0]
    operands = dict(zip(("input", "other"), sources, strict=False))
    low, high = clamp
    e.emit_shared(
        "combine",
        output.size,
        (output, *spent),
        output=target,
        operation=operation,
        low=low,
        high=high,
        **operands,
    )
    return output


def _in_long_runs(maps: list[View], *, keeps_channels: bool) -> list[View]:
    """An output and its operands, with rows made into cols, and cols into channels, where all allow it."""
    if all(view.is_even for view in maps):
        maps = [view.as_row() for view in maps]
    output = maps[0]
    # A map of one channel has any stride between channels.
    steps = [view.col_stride if output.channels == 1 else view.channel_stride for view in maps]
    joins = all(view.col_stride == step * output.channels for view, step in zip(maps, steps, strict=True))
    if keeps_channels or not joins or steps[0] != 1 or not {0, 1}.issuperset(steps):
        return maps
    return [
        view._replace(cols=1, channels=output.cols * output.channels, channel_stride=step)
        for view, step in zip(maps, steps, strict=True)
    ]


def activation_of(e: Builder, layer: Nonlinear) -> dict[str, Any]:
    """The arguments that tell an op its function."""
    slopes = e.optional_parameter(layer, "weight")
    return {"function": layer._settings.function, "alpha": layer._settings.alpha or 0.0, "slopes": slopes}


def activate(e: Builder, x: View, y: View, activation: Mapping[str, Any]) -> None:
    maps = {"input": x, "output": y} if activation["slopes"] else flattened(input=x, output=y)
    e.emit_shared("activation", 2 * y.size, () if x is y else (y, x), **maps, **activation)


def flattened(**maps: View) -> dict[str, View]:
    """Maps of one shape, each as one run of channels if all of them allow that."""
    if all(view.is_whole for view in maps.values()):
        return {name: view.flat() for name, view in maps.items()}
    return maps
