"""Images in the shape that a model takes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._formats import suffix
from timlpy.datasets._folder import ImageFolder

from ._model import input_shape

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


def reads_bgr(arguments: Namespace, net: tl.Network, name: object) -> bool:
    """Caffe's files do not say which order their weights expect, and both are in use."""
    is_from_caffe = suffix(arguments.model) == ".prototxt" and arguments.weights
    if arguments.bgr is None and is_from_caffe and image_axes(input_shape(net), name)[0][0] == 3:
        raise ValueError(
            f"{arguments.model} does not say in which order it takes colours; pass --bgr, as most Caffe "
            "models need, or --no-bgr"
        )
    return bool(arguments.bgr)


class ArrangedFolder(ImageFolder):
    """A folder whose batches have the model's own order of axes."""

    def __init__(self, path: Path, shape: tuple[int, ...], batch_size: int, bgr: bool) -> None:
        planes, self._arrange = image_axes(shape, path)
        super().__init__(path, planes, batch_size=batch_size, bgr=bgr)

    def _read(self, file: str, rng: np.random.Generator | None) -> NDArray[Any]:
        sample: NDArray[Any] = self._arrange(super()._read(file, rng)[None])[0]
        return sample
