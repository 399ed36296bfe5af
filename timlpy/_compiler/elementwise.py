"""Emits sums, products and maxima of maps."""

from __future__ import annotations

from timlpy._compiler.builder import Builder
from timlpy._ir import UNCLAMPED, Shape, Source, View


def spread(view: View, shape: Shape) -> View:
    """A map whose axes of length 1 are repeated to fill `shape`."""
    strides = (
        stride * (own == size) for stride, own, size in zip(view.strides, view.shape, shape, strict=True)
    )
    return View._make((view.buffer, *shape, view.sample_stride, *strides, *view[8:]))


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
    # The output must not take the bytes of a map that is also read at other places.
    partly_read = {source.map.buffer for source in sources if not source.map.is_whole}
    spent = [s.map for s in sources if s.map.shape == output.shape and s.map.buffer not in partly_read]
    if output.is_whole and len(spent) == len(sources) and all(source.scale is None for source in sources):
        sources, target = [source._replace(map=source.map.flat()) for source in sources], output.flat()
    else:
        sources = [source._replace(map=spread(source.map, output.shape)) for source in sources]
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


def flattened(**maps: View) -> dict[str, View]:
    """Maps of one shape, each as one run of channels if all of them allow that."""
    if all(view.is_whole for view in maps.values()):
        return {name: view.flat() for name, view in maps.items()}
    return maps
