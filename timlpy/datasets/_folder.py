"""A folder of class folders, as a stream of batches."""

from __future__ import annotations

import copy
import hashlib
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from timlpy._support.labels import named_labels
from timlpy.errors import FormatError

from ._files import composed, is_hidden
from ._images import check_shape, find_images, read_image

Batch = tuple[NDArray[Any], NDArray[np.int64]]
_Self = TypeVar("_Self", bound="ClassFolder")


class ClassFolder:
    """What folders of any kind of file share: the classes, their order, and the batches."""

    _noun: ClassVar[str]  # what the files hold
    _example: ClassVar[str]

    def __init__(self, path: str | os.PathLike[str], batch_size: int) -> None:
        if not hasattr(batch_size, "__index__"):
            raise TypeError(f"batch_size must be an integer, not {batch_size!r}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._batch_size = int(batch_size)
        self._root = Path(path).expanduser().absolute()
        files_by_class = self._scan()
        self.classes: list[str] = sorted(files_by_class)
        samples = [(file, label) for label, name in enumerate(self.classes) for file in files_by_class[name]]
        samples.sort(key=lambda sample: self._rank(sample[0]))
        self._files = [file for file, _ in samples]
        self._labels = np.array([label for _, label in samples], np.int64)

    def __len__(self) -> int:
        return -(-len(self._files) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(0, 0, False)

    def split(self: _Self, fraction: float) -> tuple[_Self, _Self]:
        """Two folders: the first with `fraction` of each class's files, the second with the rest.

        `train, held_out = folder.split(0.8)`. The split depends only on the files' names. A class of two or
        more files is in both parts.
        """
        if not 0 < fraction < 1:
            raise ValueError(f"fraction must lie between 0 and 1, not {fraction!r}")
        first = np.zeros(len(self._files), bool)
        for label in range(len(self.classes)):
            members = np.flatnonzero(self._labels == label)
            first[members[: max(1, min(round(fraction * len(members)), len(members) - 1))]] = True
        if first.all():
            raise ValueError(f"{self._root}: cannot be split, as no class has two {self._noun}")
        return self._subset(first), self._subset(~first)

    def _find(self, folder: Path) -> list[str] | None:
        """The files of a class. None for a folder that has another purpose."""
        raise NotImplementedError

    def _read(self, file: str, rng: np.random.Generator | None) -> NDArray[Any]:
        """One sample. In training, `rng` draws any random changes to it."""
        raise NotImplementedError

    def _batches(self, seed: int, epoch: int, shuffle: bool, *, trains: bool = False) -> Iterator[Batch]:
        """One pass over the files. All that is random in it depends only on `seed` and `epoch`."""
        order, rng = np.arange(len(self._files)), np.random.default_rng([int(seed) % 2**64, epoch])
        if shuffle:
            rng.shuffle(order)
        for start in range(0, len(order), self._batch_size):
            chosen = order[start : start + self._batch_size]
            samples = (self._read(self._files[index], rng if trains else None) for index in chosen)
            first = next(samples)
            x = np.empty((len(chosen), *first.shape), first.dtype)
            for position, sample in enumerate(itertools.chain([first], samples)):
                x[position] = sample
            yield x, named_labels(self._labels[chosen], self.classes)

    def _subset(self: _Self, chosen: NDArray[np.bool_]) -> _Self:
        part = copy.copy(self)
        part.classes = list(self.classes)
        part._files = [self._files[index] for index in np.flatnonzero(chosen)]
        part._labels = self._labels[chosen]
        return part

    def _rank(self, file: str) -> bytes:
        """A place in the fixed order, the same wherever the folder lies."""
        name = file.removeprefix(str(self._root)).replace(os.sep, "/")
        return hashlib.blake2s(composed(name).encode(errors="surrogatepass"), digest_size=8).digest()

    def _scan(self) -> dict[str, list[str]]:
        files_by_class: dict[str, list[str]] = {}
        empty, root = [], self._root
        for folder in sorted(root.iterdir()):
            if folder.is_dir() and not is_hidden(folder.name):
                if files := self._find(folder):
                    files_by_class.setdefault(composed(folder.name), []).extend(files)
                elif files is not None:
                    empty.append(folder.name)
        if not files_by_class:
            raise FormatError(
                f"{root}: found no folder with {self._noun}, expected one for each class, "
                f"as in {self._example}"
            )
        if empty:
            warnings.warn(f"{root}: folders without {self._noun} are not classes: {empty}", stacklevel=4)
        return files_by_class


class ImageFolder(ClassFolder):
    """Batches `(x, y)` of the images in `path`, which holds one folder a class.

    Each image is turned upright and stretched to `shape`, (channel, row, col) with 1 or 3 channels, in RGB
    order or with `bgr` in Caffe's. `x` is uint8, and `y` indexes `classes`, the sorted folder names.
    Images are read a batch at a time. Iterating mixes the classes in one fixed order; `fit` shuffles anew
    for each epoch. `len()` is the number of batches.
    """

    _noun, _example = "images", "cats/1.jpg"

    def __init__(
        self, path: str | os.PathLike[str], shape: Sequence[int], *, batch_size: int = 32, bgr: bool = False
    ) -> None:
        self._shape = check_shape(shape)
        self._bgr = bgr
        super().__init__(path, batch_size)

    def __repr__(self) -> str:
        return (
            f"<ImageFolder {str(self._root)!r}: {len(self._files)} images {self._shape} "
            f"in {len(self.classes)} classes, {self._batch_size} a batch>"
        )

    def _find(self, folder: Path) -> list[str]:
        return find_images(folder)

    def _read(self, file: str, rng: np.random.Generator | None) -> NDArray[Any]:
        return read_image(file, self._shape, self._bgr)
