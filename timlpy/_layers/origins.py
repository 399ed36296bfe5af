"""What an imported layer remembers of its file, so that its weights can go back under their own names."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Origin:
    """The file's tensor is `values.reshape(split).transpose(axes).reshape(shape)`.

    With several `names`, the parameter is their sum. Without a `shape`, they have the parameter's.
    A tensor of one value may stand for all of a parameter's.
    """

    names: tuple[str, ...]
    shape: tuple[int, ...] | None = None
    split: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()

    def to_file(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.shape is None:
            return values
        if math.prod(self.shape) == 1:
            return values.flat[:1].reshape(self.shape)
        return (values.reshape(self.split).transpose(self.axes) if self.axes else values).reshape(self.shape)

    def from_file(self, tensor: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """A view of the values for a parameter of this shape. All axes but the first may be split."""
        if tensor.size == 1:
            return np.broadcast_to(tensor.reshape(()), shape)
        if self.axes:
            return tensor.reshape([self.split[axis] for axis in self.axes]).transpose(np.argsort(self.axes))
        return tensor.reshape(shape)


@dataclass(frozen=True)
class Constant:
    """A named tensor that the file only computes with, such as the mean of its images."""

    dtype: str
    shape: tuple[int, ...]
    values: tuple[float, ...]

    def array(self) -> NDArray[Any]:
        return np.array(self.values, self.dtype).reshape(self.shape)


@dataclass
class Origins:
    """A parameter in neither `named` nor `unnamed` goes by its layer's name. Once built, nothing changes."""

    named: dict[str, Origin] = field(default_factory=dict)
    unnamed: dict[str, int] = field(default_factory=dict)  # the checksums of what the module does not have
    fixed: bool = False  # whether the unnamed ones stay as they are while the layer learns
    folded: tuple[str, ...] = ()  # the file's tensors whose names or values its exporter gave up
    constants: dict[str, Constant] = field(default_factory=dict)
    tied: tuple[str, ...] = ()  # the file's weights of which this layer has one copy among several
    missing_mean: str = ""  # the name of an Input's mean file, which was not found

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def described(cls, entry: dict[str, Any]) -> Origins:
        """The reverse of `describe`, for JSON. What is wrong in it raises ValueError."""
        try:
            return cls(
                {key: _origin(**each) for key, each in entry.get("named", {}).items()},
                {key: int(value) for key, value in entry.get("unnamed", {}).items()},
                bool(entry.get("fixed")),
                tuple(map(str, entry.get("folded", ()))),
                {name: _constant(**each) for name, each in entry.get("constants", {}).items()},
                tuple(map(str, entry.get("tied", ()))),
                str(entry.get("missing_mean", "")),
            )
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"found damaged 'origins' ({error!s:.100})") from None


def _origin(names: Any, shape: Any, split: Any, axes: Any) -> Origin:
    split, axes = tuple(map(int, split)), tuple(map(int, axes))
    if not names or sorted(axes) != list(range(len(split))):
        raise ValueError("expected names, and an order of the axes")
    return Origin(tuple(map(str, names)), None if shape is None else tuple(map(int, shape)), split, axes)


def _constant(dtype: Any, shape: Any, values: Any) -> Constant:
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError("expected numbers")
    constant = Constant(dtype, tuple(shape), tuple(values))
    constant.array()
    return constant


def checksum(pieces: Iterable[NDArray[Any]]) -> int:
    total = 0
    for piece in pieces:
        total = zlib.crc32(np.ascontiguousarray(piece, "<f4").data, total)
    return total


Constant.__module__ = Origin.__module__ = Origins.__module__ = "timlpy"  # for pickles
