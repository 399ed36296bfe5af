"""`timlpy convert --quantize DATA`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._memory.report import widening_notes
from timlpy._quantize.calibration import Glitches
from timlpy._quantize.samples import require_finite
from timlpy._support.checks import listed_names
from timlpy._support.labels import named_labels
from timlpy._support.sizes import squeezed
from timlpy._support.text import printable
from timlpy.datasets._files import composed
from timlpy.datasets._images import find_images, read_image
from timlpy.datasets._samples import Samples

from ._data import open_data
from ._model import input_shape
from ._named import goes_by_name, read_named
from ._photos import image_axes, reads_bgr
from ._sounds import clip_reader, sounds_in
from ._tables import is_for_a_table, read_file, shaped

_CALIBRATED, _OF_EACH_CLASS, _COMPARED = 500, 10, 100  # samples
_MOST_CLASSES = 200  # beyond which the labels are probably measurements


class _Data(NamedTuple):
    """`read` gives samples by number. `labels` tell classes apart, and `y` is what the model can learn."""

    size: int
    read: Callable[[Any], Any]
    labels: NDArray[np.intp] | None
    y: Any


def quantized(net: tl.Network, arguments: Namespace) -> tl.Network:
    count, read, labels, y = _samples(arguments.quantize, arguments, net)
    order = np.random.default_rng(0).permutation(count)  # as data is often sorted
    if not arguments.epochs:
        order, y = _chosen(order, labels), labels

    def batches(most: int) -> Iterator[Any]:
        rows, size = order[:most], net.max_batch_size
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            x = read(batch)
            require_finite("quantize", net.inputs, net._predictor.inputs.check(x), batch)
            if isinstance(y, dict):
                yield x, {name: values[batch] for name, values in y.items()}
            else:
                yield x, None if y is None else y[batch]

    options = {key: value for key, value in vars(arguments).items() if key in ("tolerance", "maps", "flash")}
    options["weights"] = arguments.weight_formats or "int8"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small = net.quantize(batches(len(order)), epochs=arguments.epochs or 0, **options)
    for warning in (each.message for each in caught):
        if isinstance(warning, Glitches):  # the user knows the samples by their places in DATA
            warning = Glitches(sorted(order[warning.args[0]].tolist()), warning.args[1])
        warnings.warn(warning, stacklevel=1)
    print(f"calibrated on {len(order):,} of {count:,} sample{'s' * (count != 1)}")
    if arguments.epochs:
        print("trained to imitate the float model" if y is None else "trained on the labels")
    comparison = small.compare(net, batches(_COMPARED))
    for layer in comparison.layers:
        if layer["name"] in net.outputs:
            print(f"{printable(layer['name'])} differs from the float model's by {layer['error']:.2%}")
    if comparison.at_fault:
        print(f"the largest part of the error comes from {printable(comparison.at_fault)}")
    widened = [(layer.name, layer._widened) for layer in small.layers if layer._widened]
    for line in widening_notes(widened, [each.name for each in small.layers if each.precision[1] == "int16"]):
        print(line)
    if narrowed := [layer.name for layer in small.layers if layer.precision[0] == "int4"]:
        print(f"with 4-bit weights: {printable(listed_names(narrowed))}")
    if floats := [layer.name for layer in small.layers if not layer.quantization and not layer._widened]:
        print(f"still in float: {printable(listed_names(floats))}")
    return small


def _chosen(order: NDArray[np.intp], labels: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """The first samples, and more of each class that those would miss."""
    is_chosen = np.arange(len(order)) < _CALIBRATED
    if labels is not None and labels.max() < _MOST_CLASSES:
        for label in range(labels.max() + 1):
            is_chosen[np.flatnonzero(labels[order] == label)[:_OF_EACH_CLASS]] = True
    return order[is_chosen]


def _numbered(labels: Any) -> NDArray[np.intp] | None:
    """Classes as numbers from 0, or None where these are targets."""
    values = np.asarray(labels)
    if values.ndim != 1 or values.dtype.kind not in "biuU":
        return None
    return np.unique(values, return_inverse=True)[1]


def _folder_labels(paths: list[tuple[str, ...]], net: tl.Network) -> NDArray[Any] | None:
    """Folders that are not the model's classes only keep its files tidy."""
    if any(len(parts) == 1 for parts in paths):
        return None
    classes, labels = np.unique([composed(parts[0]) for parts in paths], return_inverse=True)
    fits = set(classes) <= set(net.classes) if net.classes else _tells_apart(net, len(classes))
    return named_labels(labels, classes.tolist()) if fits else None


def _tells_apart(net: tl.Network, classes: int) -> bool:
    return len(net.outputs) == 1 and classes > 1 and squeezed(net[net.outputs[0]]._shape) == [classes]


def _image_reader(name: str, arguments: Namespace, net: tl.Network) -> Callable[[list[str]], NDArray[Any]]:
    (planes, arrange), bgr = image_axes(input_shape(net), name), reads_bgr(arguments, net, name)
    return lambda files: arrange(np.stack([read_image(file, planes, bgr) for file in files]))


def _samples(name: str, arguments: Namespace, net: tl.Network) -> _Data:
    """The training part of DATA."""
    path = Path(name).expanduser()
    if path.exists() and goes_by_name(name, arguments, net, labels=False):
        arrays, named, classes, _ = read_named(
            name, net, "train", labels=bool(arguments.epochs), optional=True
        )
        return _Data(
            len(arrays[net.inputs[0]]),
            lambda rows: {key: values[rows] for key, values in arrays.items()},
            None,
            {key: named_labels(values, classes) for key, values in named.items()} or None,
        )
    if path.is_dir() and not is_for_a_table(arguments):
        files = sounds_in(path, net)
        read_files = clip_reader(name, arguments, net) if files else _image_reader(name, arguments, net)
        if not (files := files or find_images(path)):
            raise ValueError(f"{name}: found no images in this folder")

        def read(rows: Any) -> Any:
            return read_files([files[row] for row in rows])

        folders = _numbered([str(Path(file).parent) for file in files])
        y = _folder_labels([Path(file).relative_to(path).parts for file in files], net)
        return _Data(len(files), read, folders if folders is not None and folders.any() else None, y)
    if path.exists() and not path.is_dir():
        data = read_file(name, arguments, net, "train", labels=False)
    else:
        standard = open_data(name, arguments, net, "train")[0]  # which refuses anything else
        assert isinstance(standard, Samples)
        data = standard
    x = shaped(data.x, input_shape(net), name, arguments.window)
    is_labelled = data.y is not None and (path.exists() or _tells_apart(net, len(np.unique(data.y))))
    y = named_labels(np.asarray(data.y), data.classes) if is_labelled else None
    return _Data(len(x), lambda rows: x[rows], _numbered(data.y), y)
