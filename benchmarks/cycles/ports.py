"""An exported file's inputs, targets and outputs, as its header describes them."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Port(NamedTuple):
    """`shape` is one sample's, as it lies in the arena. Only quantised values have a `scale`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_image: bool
    scale: float | None
    zero_point: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def converted(self, batch: NDArray[Any]) -> NDArray[Any]:
        """In the port's type. Values that have it already stay as they are."""
        if self.scale and batch.dtype != self.dtype:
            limits = np.iinfo(self.dtype)
            batch = np.clip(np.rint(batch / self.scale) + self.zero_point, limits.min, limits.max)
        return batch.astype(self.dtype)

    def real(self, batch: NDArray[Any]) -> NDArray[Any]:
        if not self.scale:
            return batch
        return (batch.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def packed(self, batch: NDArray[Any]) -> bytes:
        return (np.moveaxis(batch, 1, -1) if self.is_image else batch).tobytes()

    def unpacked(self, data: bytes) -> NDArray[Any]:
        values = np.frombuffer(data, self.dtype).reshape(1, *self.shape)
        return np.moveaxis(values, -1, 1) if self.is_image else values


def ports_of(header: str, role: str) -> list[Port]:
    """`role` is "Input", "Target" or "Output"."""
    macros, ports = dict(re.findall(r"#define MODEL_(\w+) \(?([-+.\de]+)", header)), []
    for index, kind, shape, rest in re.findall(rf"/\* {role} (\d+), .*: (\w+), ([\dx]*)(.*)", header):
        prefix = f"{role.upper()}{index}"
        scale = macros.get(f"{prefix}_SCALE")
        ports.append(
            Port(
                np.dtype("float32" if kind == "float" else kind.removesuffix("_t")),
                tuple(int(size) for size in shape.split("x") if size),
                "(row, col, channel)" in rest,
                float(scale) if scale else None,
                int(macros.get(f"{prefix}_ZERO_POINT", 0)),
            )
        )
    return ports
