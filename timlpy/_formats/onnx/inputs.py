"""A model's inputs: those that the caller fixes, and where the others have their batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported, check_rank
from timlpy._formats.importing.ends import input_view, sample_sizes
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.messages import plain
from timlpy._formats.onnx.file.storage import dtype_of
from timlpy._formats.onnx.open_batch import SOME_BATCH
from timlpy.errors import FormatError

OPEN = 0  # a size that the file leaves open
_MOST_PLACEMENTS = 4  # each may cost a pass over the graph


class Declared(NamedTuple):
    """An input as the file describes it, with the `sample` that the caller gave."""

    name: str
    element: int
    sizes: Shape
    symbols: tuple[str, ...]  # the names of open sizes
    is_scalar: bool
    sample: Shape | None

    @staticmethod
    def of(value: onnx.ValueInfoProto, sample: Shape | None = None) -> Declared:
        tensor = value.type.tensor_type
        sizes = tuple(max(dim.dim_value, OPEN) for dim in tensor.shape.dim)
        is_scalar = tensor.HasField("shape") and not sizes and not sample
        sizes = sizes or (OPEN,) * (len(sample) + 1 if sample else 0)
        symbols = tuple(dim.dim_param for dim in tensor.shape.dim) or ("",) * len(sizes)
        return Declared(value.name, tensor.elem_type, sizes, symbols, is_scalar, sample)

    def axes_like(self, size: int, symbol: str) -> list[int]:
        """The axes that could hold a batch of this size. Recurrent layers have it second of three."""
        axes = [axis for axis in range(1 + (len(self.sizes) > 2)) if self.sizes[axis : axis + 1] == (size,)]
        return [axis for axis in axes if symbol and self.symbols[axis] == symbol] or axes


class Placement(NamedTuple):
    """The batch's size, and its axis in each input; None where all of an input is one sample."""

    size: int
    axes: tuple[int | None, ...]


def as_declared(given: Array, value: onnx.ValueInfoProto) -> Array:
    """A caller's constant, in the type and shape of the input that it stands for."""
    declared = Declared.of(value)
    what, sizes = f"constants[{declared.name!r}]", declared.sizes
    try:
        dtype = dtype_of(declared.element)
    except Unsupported as error:
        raise FormatError(f"{what} stands for an input of {error}") from None
    with np.errstate(all="ignore"):
        values = given.astype(dtype)
    if values.dtype.kind != "f" and (values != given).any():
        raise FormatError(f"{what} does not fit the input's type, {values.dtype}")
    check_rank(sizes)
    if values.size == 1 and (sizes or declared.is_scalar) and math.prod(sizes) < 2**40:
        return np.broadcast_to(values.reshape(()), [size or 1 for size in sizes])
    fits = values.ndim == len(sizes) and all(
        size in (OPEN, found) for size, found in zip(sizes, values.shape, strict=True)
    )
    if not fits and (sizes or declared.is_scalar):
        raise FormatError(f"{what} has shape {values.shape}; expected {_shown(sizes)}, or one number")
    return values


def _shown(sizes: Shape) -> tuple[int | str, ...]:
    return tuple(size or "?" for size in sizes)


def placements(inputs: Sequence[Declared]) -> list[Placement]:
    """The file does not say where the batch is. These are the ways that fit every input, likeliest first."""
    found = list(dict.fromkeys(_shared_axes(inputs)))[:_MOST_PLACEMENTS]
    return found or [Placement(1, tuple(map(_axis_of_one, inputs)))]


def _shared_axes(inputs: Sequence[Declared]) -> Iterator[Placement]:
    leads = [(each, 0) for each in inputs if len(each.sizes) > 1]
    leads += [(each, 1) for each in inputs if len(each.sizes) == 3]
    for lead, axis in leads[: 4 * _MOST_PLACEMENTS]:
        size, symbol = lead.sizes[axis], lead.symbols[axis]
        choices = [[axis] if each is lead else each.axes_like(size, symbol) for each in inputs]
        if all(choices):
            for end in (0, -1):
                yield Placement(size, tuple(axes[end] for axes in choices))


def _axis_of_one(declared: Declared) -> int | None:
    if len(declared.sizes) < 2:
        return None
    return 0 if declared.sizes[0] == OPEN else declared.sizes.index(1) if 1 in declared.sizes else None


def enter(declared: Declared, axis: int | None, size: int, notices: list[str]) -> TensorView:
    """The view of a new Input step, for a batch of `size` on `axis`."""
    name = declared.name
    if declared.is_scalar:
        raise Unsupported(f"a single number; fix it with constants={{{plain(name)!r}: ...}}")
    check_rank(declared.sizes)
    own = tuple(each for index, each in enumerate(declared.sizes) if index != axis)
    sizes = sample_sizes(own, _shown(own), declared.sample, is_open=not (declared.sizes and all(own)))
    return input_view(name, sizes, axis, size or SOME_BATCH, notices)
