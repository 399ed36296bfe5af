"""From DATA to what a network takes."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy import datasets
from timlpy._support.labels import named_labels, renumbered
from timlpy.datasets._classes import spelled_as
from timlpy.datasets._folder import ClassFolder
from timlpy.datasets._samples import Samples

from ._model import input_shape, loss_of, trained_outputs
from ._named import Named, goes_by_name, read_named
from ._photos import ArrangedFolder, reads_bgr
from ._sounds import SoundFolder, sounds_in
from ._tables import TABLE_OPTIONS, is_for_a_table, read_file, shaped

STANDARD_SETS = ("digits", "mnist", "fashion-mnist", "cifar10")

Data = Samples | Named | ClassFolder


def open_data(name: str, arguments: Namespace, net: tl.Network, part: str) -> tuple[Data, Data | None]:
    """Labelled data, and for the training part of a standard set its test part. Both await `fitted`."""
    path = Path(name).expanduser()
    if not path.exists() and name.replace("_", "-") not in STANDARD_SETS:
        raise ValueError(f"{name} is neither a file, a folder nor a data set ({', '.join(STANDARD_SETS)})")
    if goes_by_name(name, arguments, net):
        return read_named(name, net, part), None
    if path.exists() and not path.is_dir():
        data = read_file(name, arguments, net, part)
        if not trained_outputs(net):
            return data._replace(y=None), None
        if data.y is None:
            raise ValueError(f"{name}: found samples but no labels")
        return data, None
    is_sound = bool(sounds_in(path, net))
    if is_for_a_table(arguments):
        held = "sounds" if is_sound else "images"
        raise ValueError(f"{name}: holds {held}, but {TABLE_OPTIONS} are for tables")
    if path.is_dir():
        folder = SoundFolder(path, arguments, net) if is_sound else _image_folder(name, arguments, net)
        if arguments.class_names is not None:
            _number_as(folder, arguments.class_names)
        return folder, None
    step = -1 if arguments.bgr else 1
    train, test = (
        Samples(x[:, ::step], y if trained_outputs(net) else None)
        for x, y in getattr(datasets, name.replace("-", "_"))()
    )
    return (train, test) if part == "train" else (test, None)


def _image_folder(name: str, arguments: Namespace, net: tl.Network) -> ClassFolder:
    path = Path(name).expanduser()
    return ArrangedFolder(path, input_shape(net), net.max_batch_size, reads_bgr(arguments, net, name))


def _number_as(folder: ClassFolder, classes: list[str]) -> None:
    """Makes the labels index these names, which must include the folders'."""
    labels = named_labels(folder._labels, spelled_as(folder.classes, classes, folder._root))
    folder._labels, folder.classes = np.asarray(renumbered(labels, classes)), classes


def fitted(data: Data, name: str, arguments: Namespace, net: tl.Network) -> Data:
    """The data in the shape that the model takes."""
    if not isinstance(data, Samples):
        return data
    return data._replace(x=shaped(data.x, input_shape(net), name, arguments.window))


def own_test_part(data: Data, arguments: Namespace, net: tl.Network) -> Data | None:
    """The `x_test` and `y_test` of DATA. Nobody asked for them, so a fault in them does not stop training."""
    if isinstance(data, ClassFolder) or not data.has_test_part:
        return None
    try:
        test = fitted(open_data(arguments.data, arguments, net, "test")[0], arguments.data, arguments, net)
        if data.classes and (unknown := sorted(set(test.classes or ()) - set(data.classes))):
            raise ValueError(f"it has the classes {unknown[:8]}, which the training part lacks")
        assert not isinstance(test, ClassFolder)
        for output in trained_outputs(net):
            test_y, train_y = (each.y[output] if isinstance(each, Named) else each.y for each in (test, data))
            _check_alike(test_y, train_y, net, output)
    except ValueError as error:
        warnings.warn(f"the test part is not used to validate: {error}", stacklevel=1)
        return None
    return test


def _check_alike(test: Any, train: Any, net: tl.Network, output: str) -> None:
    if test.shape[1:] != train.shape[1:]:
        raise ValueError(f"its labels have shape {test.shape}, and the training part's {train.shape}")
    heeded = True if net.ignore_label is None else test != net.ignore_label
    least, most = test.min(initial=0, where=heeded), test.max(initial=0, where=heeded)
    if loss_of(net, output) == "cross_entropy" and not 0 <= least <= most < net[output].channel:
        raise ValueError(f"its labels include {most if least >= 0 else least}, beyond the model's classes")


def hold_out(data: Data, share: float) -> tuple[Data, Data]:
    if isinstance(data, ClassFolder):
        return data.split(1 - share)
    if sample_count(data) < 2:
        raise ValueError("--holdout needs at least two samples")
    # The same rows in every run, so that training on from a saved model never sees them.
    order = np.random.default_rng(0).permutation(sample_count(data))
    held, kept = np.split(order, [max(1, min(round(share * len(order)), len(order) - 1))])
    return _rows(data, kept), _rows(data, held)


def _rows(data: Samples | Named, rows: NDArray[Any]) -> Data:
    if isinstance(data, Named):
        x, y = ({name: values[rows] for name, values in arrays.items()} for arrays in (data.x, data.y))
        return data._replace(x=x, y=y)
    return data._replace(x=data.x[rows], y=None if data.y is None else data.y[rows])


def sample_count(data: Data) -> int:
    if isinstance(data, ClassFolder):
        return len(data._files)
    return len(next(iter(data.x.values())) if isinstance(data, Named) else data.x)
