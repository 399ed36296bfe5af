"""The standard data sets. Each gives `(x_train, y_train), (x_test, y_test)`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.extras import require

from . import _cifar, _idx, _sources

Part = tuple[NDArray[Any], NDArray[Any]]


def digits() -> tuple[Part, Part]:
    """scikit-learn's 1,797 handwritten digits, which need no download.

    Images are uint8 (n, 1, 8, 8) with values from 0 to 16. Every fifth image of a class is in the test set.
    """
    data = require("sklearn.datasets", "datasets").load_digits()
    x, y = data.images.astype(np.uint8)[:, None], data.target.astype(np.int64)
    test = np.zeros(len(y), bool)
    for digit in range(10):
        test[np.flatnonzero(y == digit)[4::5]] = True
    return (x[~test], y[~test]), (x[test], y[test])


def mnist(path: str | os.PathLike[str] | None = None) -> tuple[Part, Part]:
    """MNIST's handwritten digits: 60,000 and 10,000 uint8 images (n, 1, 28, 28), with int64 labels.

    The four IDX files are read from the folder `path` or the user's cache, and downloaded there if absent.
    """
    return _idx_set(_sources.MNIST, path, "MNIST")


def fashion_mnist(path: str | os.PathLike[str] | None = None) -> tuple[Part, Part]:
    """Fashion-MNIST's clothes: 60,000 and 10,000 uint8 images (n, 1, 28, 28), with int64 labels.

    The four IDX files are read from the folder `path`, or else from Debian's `dataset-fashion-mnist` or the
    user's cache, and downloaded if absent.
    """
    return _idx_set(_sources.FASHION_MNIST, path, "FashionMNIST")


def cifar10(path: str | os.PathLike[str] | None = None) -> tuple[Part, Part]:
    """CIFAR-10's photos: 50,000 and 10,000 uint8 RGB images (n, 3, 32, 32), with int64 labels.

    `path` is the binary or the Python archive, or a folder that holds one, packed or unpacked. The default
    is the user's cache. The archive is downloaded if absent. Nothing is unpickled.
    """
    if path is not None and (archive := Path(path).expanduser()).is_file():
        return _cifar.read([archive])
    return _cifar.read(_sources.obtain(_sources.CIFAR10, path, _cifar.find))


def _idx_set(
    source: _sources.Download, path: str | os.PathLike[str] | None, torchvision_name: str
) -> tuple[Part, Part]:
    def find(folder: Path) -> list[Path] | None:
        for inner in (folder, folder / "raw", folder / torchvision_name / "raw"):
            files = [file for name in _sources.IDX_FILES if (file := _idx.find(inner, name))]
            if len(files) == len(_sources.IDX_FILES):
                return files
        return None

    def part(images: Path, labels: Path) -> Part:
        x, y = _idx.read_pair(images, labels)[:2]
        assert y is not None
        return x, y

    files = _sources.obtain(source, path, find)
    return part(*files[:2]), part(*files[2:])
