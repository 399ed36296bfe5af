"""A folder of class folders, as a stream of batches."""

from __future__ import annotations

import copy
import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from timlpy._support.labels import named_labels
from timlpy.errors import FormatError

from ._images import check_shape, composed, find_images, is_hidden, read_image

Batch = tuple[NDArray[np.uint8], NDArray[np.int64]]


class ImageFolder:
    """Batches `(x, y)` of the images in `path`, which holds one folder a class.

    Each image is turned upright and stretched to `shape`, (channel, row, col) with 1 or 3 channels, in RGB
    order or with `bgr` in Caffe's. `x` is uint8, and `y` indexes `classes`, the sorted folder names.
    Images are read a batch at a time. Iterating mixes the classes in one fixed order; `fit` shuffles anew
    for each epoch. `len()` is the number of batches.
    """

    def __init__(
        self, path: str | os.PathLike[str], shape: Sequence[int], *, batch_size: int = 32, bgr: bool = False
    ) -> None:
        if not hasattr(batch_size, "__index__"):
            raise TypeError(f"batch_size must be an integer, not {batch_size!r}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._shape = check_shape(shape)
        self._batch_size = int(batch_size)
        self._bgr = bgr
        self._root = Path(path).expanduser().absolute()
        files_by_class = _scan(self._root)
        self.classes: list[str] = sorted(files_by_class)
        samples = [(file, label) for label, name in enumerate(self.classes) for file in files_by_class[name]]
        samples.sort(key=lambda sample: self._rank(sample[0]))
        self._files = [file for file, _ in samples]
        self._labels = np.array([label for _, label in samples], np.int64)

    def __len__(self) -> int:
        return -(-len(self._files) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(0, 0, False)

    def __repr__(self) -> str:
        return (
            f"<ImageFolder {str(self._root)!r}: {len(self._files)} images {self._shape} "
            f"in {len(self.classes)} classes, {self._batch_size} a batch>"
        )

    def split(self, fraction: float) -> tuple[ImageFolder, ImageFolder]:
        """Two folders: the first with `fraction` of each class's images, the second with the rest.

        `train, held_out = folder.split(0.8)`. The split depends only on the files' names. A class of two or
        more images is in both parts.
        """
        if not 0 < fraction < 1:
            raise ValueError(f"fraction must lie between 0 and 1, not {fraction!r}")
        first = np.zeros(len(self._files), bool)
        for label in range(len(self.classes)):
            members = np.flatnonzero(self._labels == label)
            first[members[: max(1, min(round(fraction * len(members)), len(members) - 1))]] = True
        if first.all():
            raise ValueError(f"{self._root}: cannot be split, as no class has two images")
        return self._subset(first), self._subset(~first)

    def _batches(self, seed: int, epoch: int, shuffle: bool) -> Iterator[Batch]:
        """One pass over the images; with `shuffle`, in an order that depends only on `seed` and `epoch`."""
        order = np.arange(len(self._files))
        if shuffle:
            np.random.default_rng([int(seed) % 2**64, epoch]).shuffle(order)
        for start in range(0, len(order), self._batch_size):
            chosen = order[start : start + self._batch_size]
            x = np.empty((len(chosen), *self._shape), np.uint8)
            for position, index in enumerate(chosen):
                x[position] = read_image(self._files[index], self._shape, self._bgr)
            yield x, named_labels(self._labels[chosen], self.classes)

    def _subset(self, chosen: NDArray[np.bool_]) -> ImageFolder:
        part = copy.copy(self)
        part.classes = list(self.classes)
        part._files = [self._files[index] for index in np.flatnonzero(chosen)]
        part._labels = self._labels[chosen]
        return part

    def _rank(self, file: str) -> bytes:
        """A place in the fixed order, the same wherever the folder lies."""
        name = file.removeprefix(str(self._root)).replace(os.sep, "/")
        return hashlib.blake2s(composed(name).encode(errors="surrogatepass"), digest_size=8).digest()


def _scan(root: Path) -> dict[str, list[str]]:
    files_by_class: dict[str, list[str]] = {}
    empty = []
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not is_hidden(folder.name):
            if files := find_images(folder):
                files_by_class.setdefault(composed(folder.name), []).extend(files)
            else:
                empty.append(folder.name)
    if not files_by_class:
        raise FormatError(
            f"{root}: found no folder with images, expected one for each class, as in cats/1.jpg"
        )
    if empty:
        warnings.warn(f"{root}: folders without images are not classes: {empty}", stacklevel=3)
    return files_by_class
