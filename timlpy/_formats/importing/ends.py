"""A tensor as a network's input or output, which has its batch first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Shape, Step
from timlpy._formats.importing.tensors.views import Batch, TensorView


def layer_shape(sample: Shape) -> Shape:
    """A layer has one to three axes, so any more are merged into its first."""
    return (math.prod(sample[:-2]), *sample[-2:]) if len(sample) > 3 else sample or (1,)


def sample_sizes(own: Shape, shown: Sequence[int | str], given: Shape | None, *, is_open: bool) -> Shape:
    """The sizes that the caller has `given` for an input, or else the file's `own`."""
    if given is None and is_open:
        raise Unsupported(f"a sample's shape is left open, as {shown}; give it with input_shape=")
    if given is None or len(given) == len(own):
        return given or own
    if given != layer_shape(own):
        raise Unsupported(f"input_shape is {given}; expected {len(own)} sizes, as in {shown}")
    return own


def input_view(name: str, sizes: Shape, axis: int | None, batch: int, notices: list[str]) -> TensorView:
    """The view of a new Input step with samples of these `sizes`, for a `batch` on `axis`."""
    shape = layer_shape(sizes)
    if axis:
        notices.append(f"input {name!r} has its batch on axis {axis}; here the batch comes first")
    if len(sizes) > 3:
        notices.append(f"input {name!r} has samples of shape {sizes}; pass them reshaped to {shape}")
    step = Step("Input", (), shape, {"shape": shape}, name=name)
    if axis is None:
        return TensorView.over(step, sizes, range(len(sizes)), None)
    sizes = (*sizes[:axis], 1, *sizes[axis:])
    return TensorView.over(step, sizes, range(len(sizes)), Batch(batch, axis))


def output_step(y: TensorView, name: str, notices: list[str]) -> Step:
    """A step with the tensor's axes in the file's order, but with the batch first."""
    axis = y.batch.axis if y.batch else y.shape.index(1) if 1 in y.shape else None
    if axis is not None and y.sizes[axis] != 1:
        raise Unsupported(f"shape {y}; expected the batch on an axis of its own")
    sample = tuple(size for index, size in enumerate(y.sizes) if index != axis)
    shape = layer_shape(sample)
    if axis:
        notices.append(f"output {name!r} has its batch on axis {axis}; here the batch comes first")
    if len(sample) > 3:
        notices.append(f"output {name!r} has samples of shape {sample}; here they are reshaped to {shape}")
    return y.lay(range(y.ndim), shape)
