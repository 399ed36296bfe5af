"""From DATA to what a network takes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy import datasets
from timlpy.datasets import ImageFolder
from timlpy.datasets._read import read_samples
from timlpy.datasets._samples import Samples

from ._photos import ArrangedFolder

STANDARD_SETS = ("digits", "mnist", "fashion-mnist", "cifar10")

Data = Samples | ImageFolder


def open_data(
    name: str, shape: tuple[int, ...], batch: int, bgr: bool, part: str
) -> tuple[Data, Data | None]:
    """Labelled data, and for the training part of a standard set its test part."""
    path = Path(name).expanduser()
    if not path.exists():
        if name.replace("_", "-") not in STANDARD_SETS:
            raise ValueError(
                f"{name} is neither a file, a folder nor a data set ({', '.join(STANDARD_SETS)})"
            )
        parts = getattr(datasets, name.replace("-", "_"))()
        train, test = (Samples(shaped(x, shape, name), y) for x, y in parts)
        return (train, test) if part == "train" else (test, None)
    if path.is_dir():
        return ArrangedFolder(path, shape, batch, bgr), None
    x, y, classes = read_samples(path, part=part)
    if y is None:
        raise ValueError(f"{name}: found samples but no labels")
    return Samples(shaped(x, shape, name), y, classes), None


def shaped(x: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """The samples in a network's shape, where no reordering is needed: flat rows, or axes of length 1."""
    found = x.shape[1:]
    flat = 1 in (len(found), len(shape)) and math.prod(found) == math.prod(shape)
    if not flat and [size for size in found if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(
            f"{name}: found samples of shape {found}, but the model takes {shape}; see --input-shape"
        )
    return x.reshape(len(x), *shape)


def hold_out(data: Data, share: float) -> tuple[Data, Data]:
    if isinstance(data, ImageFolder):
        return data.split(1 - share)
    if data.y is None or len(data.x) < 2:
        raise ValueError("--holdout needs at least two samples")
    # The same rows in every run, so that training on from a saved model never sees them.
    order = np.random.default_rng(0).permutation(len(data.x))
    held, kept = np.split(order, [max(1, min(round(share * len(order)), len(order) - 1))])
    return data._replace(x=data.x[kept], y=data.y[kept]), data._replace(x=data.x[held], y=data.y[held])


def renumbered(data: Data, classes: list[str] | None, name: str) -> Data:
    """The same data with its labels indexing `classes`, of which it may hold only some."""
    if data.classes is None or classes is None or data.classes == classes:
        return data
    if unknown := [label for label in data.classes if label not in classes]:
        raise ValueError(f"{name}: found the classes {unknown[:8]}, which are not among {classes[:20]}")
    numbers = np.array([classes.index(label) for label in data.classes], np.int64)
    if isinstance(data, Samples):
        return data._replace(y=numbers[data.y], classes=classes)
    data._labels, data.classes = numbers[data._labels], classes
    return data
