"""How a camera's frames become an input's pixels. csrc/targets/exported/camera.h does it by rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlpy._support.checks import Checker

PIXEL_BYTES = {"gray": 1, "rgb888": 3, "rgb565": 2, "rgb565_be": 2, "yuyv": 2}
CHANNELS = (1, 3)
_LONGEST_SIDE = 4096  # so that a whole frame's sum has 32 bits


class Axis(NamedTuple):
    """The frame's pixels from `first` on become the input's `pixels`. Each has its size in a common unit."""

    first: int
    pixels: int
    from_size: int
    to_size: int

    @classmethod
    def centred(cls, whole: int, used: int, pixels: int) -> Axis:
        common = math.gcd(used, pixels)
        return cls((whole - used) // 2, pixels, pixels // common, used // common)

    def sums(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Along the last axis, of all that each of the input's pixels covers."""
        edges = self.first * self.from_size + self.to_size * np.arange(self.pixels + 1)
        cut = np.maximum(edges - 1, 0) // self.from_size  # the frame's pixel that each edge lies in, or ends
        beyond = (cut + 1) * self.from_size - edges
        before: NDArray[np.int64] = (
            self.from_size * values.cumsum(axis=-1)[..., cut] - beyond * values[..., cut]
        )
        return np.diff(before)


@dataclass(frozen=True)
class Camera:
    """A camera's frames, for `save(camera=...)`. The C file resizes them a row at a time.

    Args:
        rows, cols: The size of a frame.
        format: "gray"; "rgb888"; "rgb565" with the low byte first, or "rgb565_be" with the high; or "yuyv".
        fit: "crop" takes the centre, in the input's proportions, and "stretch" the whole frame.
    """

    rows: int
    cols: int
    format: str
    fit: str = field(default="crop", kw_only=True)

    def __post_init__(self) -> None:
        check = Checker("Camera")
        for key in "rows", "cols":
            object.__setattr__(self, key, check.integer(key, getattr(self, key), high=_LONGEST_SIDE))
        check.choice("format", self.format, PIXEL_BYTES)
        check.choice("fit", self.fit, ("crop", "stretch"))
        if self.format == "yuyv" and self.cols % 2:
            raise ValueError(check.message("cols", "even, as yuyv has pairs of pixels", self.cols))

    def convert(self, frames: ArrayLike, shape: Sequence[int]) -> NDArray[np.uint8]:
        """The samples that the C file makes of `frames`, which are bytes as (samples, rows, bytes a row).

        `shape` is the input's (channel, row, col). One channel is gray, and three are red, green and blue.
        """
        check = Checker("Camera.convert")
        channels, *size = check.integers("shape", shape, (3,))
        if channels not in CHANNELS:
            raise ValueError(check.message("shape", "(channel, row, col), with 1 or 3 channels", shape))
        frames = check.array("frames", frames)
        if frames.dtype != np.uint8:
            raise TypeError(f"Camera.convert: expected frames of uint8 bytes, found {frames.dtype}")
        if frames.shape[1:] != (self.rows, self._row_bytes):
            raise ValueError(
                f"Camera.convert: expected frames of shape (samples, {self.rows}, {self._row_bytes}), "
                f"with each row's bytes last; found {frames.shape}"
            )
        rows, cols = self._axes(*size)
        area, samples = rows.to_size * cols.to_size, np.empty((len(frames), channels, *size), np.uint8)
        for sample, frame in zip(samples, frames, strict=True):
            planes = np.stack(_decoded(frame.astype(np.int64), self.format, is_gray=channels == 1))
            sample[...] = (rows.sums(cols.sums(planes).swapaxes(1, 2)).swapaxes(1, 2) + area // 2) // area
        return samples

    @property
    def _row_bytes(self) -> int:
        return self.cols * PIXEL_BYTES[self.format]

    def _axes(self, rows: int, cols: int) -> tuple[Axis, Axis]:
        """For an input of that size. A crop has whole pixels."""
        height, width = self.rows, self.cols
        if self.fit == "crop":
            height = min(max((2 * self.cols * rows + cols) // (2 * cols), 1), self.rows)
            width = min(max((2 * self.rows * cols + rows) // (2 * rows), 1), self.cols)
        return Axis.centred(self.rows, height, rows), Axis.centred(self.cols, width, cols)


def _decoded(frame: NDArray[Any], kind: str, *, is_gray: bool) -> list[NDArray[Any]]:
    """Planes from 0 to 255, by the factors of JPEG's YCbCr."""
    if kind == "gray":
        return [frame]
    if kind == "rgb888":
        red, green, blue = (frame[:, start::3] for start in range(3))
        return [(77 * red + 150 * green + 29 * blue + 128) >> 8] if is_gray else [red, green, blue]
    first, second = frame[:, ::2], frame[:, 1::2]
    if kind == "yuyv":
        if is_gray:
            return [first]
        u, v = (second[:, start::2].repeat(2, axis=1) - 128 for start in range(2))
        return [np.clip(first + ((each + 64) >> 7), 0, 255) for each in (179 * v, -44 * u - 91 * v, 227 * u)]
    words = first << 8 | second if kind == "rgb565_be" else second << 8 | first
    red, green, blue = words >> 11, words >> 5 & 63, words & 31
    if is_gray:
        return [(157 * red + 152 * green + 60 * blue + 32) >> 6]
    return [red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2]
