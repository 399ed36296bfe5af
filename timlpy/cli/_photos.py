"""Images in the shape that a model takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from timlpy.datasets._folder import Batch, ImageFolder

Arrange = Callable[[NDArray[Any]], NDArray[Any]]


def image_axes(shape: tuple[int, ...], name: object) -> tuple[tuple[int, int, int], Arrange]:
    """The (channel, row, col) to read images in, and what turns a batch of them into samples of `shape`."""
    if len(shape) == 3 and shape[0] in (1, 3):
        return (shape[0], shape[1], shape[2]), lambda x: x
    if len(shape) == 3 and shape[2] in (1, 3):  # a model from TensorFlow or Keras
        return (shape[2], shape[0], shape[1]), lambda x: x.transpose(0, 2, 3, 1)
    if len(shape) == 2:  # rows as steps
        return (1, shape[0], shape[1]), lambda x: x[:, 0]
    raise ValueError(f"{name}: found images, but the model takes samples of shape {shape}")


class ArrangedFolder(ImageFolder):
    """A folder whose batches have the model's own order of axes."""

    def __init__(self, path: Path, shape: tuple[int, ...], batch_size: int, bgr: bool) -> None:
        planes, self._arrange = image_axes(shape, path)
        super().__init__(path, planes, batch_size=batch_size, bgr=bgr)

    def _batches(self, seed: int, epoch: int, shuffle: bool) -> Iterator[Batch]:
        return ((self._arrange(x), y) for x, y in super()._batches(seed, epoch, shuffle))
