"""`timlpy convert --quantize DATA`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._memory.report import widening_notes
from timlpy._quantize.calibration import Glitches
from timlpy._quantize.samples import require_finite
from timlpy._support.checks import listed_names
from timlpy._support.text import printable
from timlpy.datasets._images import find_images, read_image
from timlpy.datasets._samples import Samples

from ._data import open_data
from ._model import input_shape
from ._named import goes_by_name, read_named
from ._photos import image_axes, reads_bgr
from ._tables import is_for_a_table, read_file, shaped

_CALIBRATED, _OF_EACH_CLASS, _COMPARED = 500, 10, 100  # samples
_MOST_CLASSES = 200  # beyond which the labels are probably measurements


def quantized(net: tl.Network, arguments: Namespace) -> tl.Network:
    count, read, labels = _samples(arguments.quantize, arguments, net)
    order = _chosen(count, labels)

    def batches(most: int) -> Iterator[Any]:
        rows, size = order[:most], net.max_batch_size
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            x = read(batch)
            require_finite("quantize", net.inputs, net._predictor.inputs.check(x), batch)
            yield x, None if labels is None else labels[batch]

    options = {key: value for key, value in vars(arguments).items() if key in ("tolerance", "maps")}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        small = net.quantize(batches(len(order)), **options)
    for warning in (each.message for each in caught):
        if isinstance(warning, Glitches):  # the user knows the samples by their places in DATA
            warning = Glitches(sorted(order[warning.args[0]].tolist()), warning.args[1])
        warnings.warn(warning, stacklevel=1)
    print(f"calibrated on {len(order):,} of {count:,} sample{'s' * (count != 1)}")
    comparison = small.compare(net, batches(_COMPARED))
    for layer in comparison.layers:
        if layer["name"] in net.outputs:
            print(f"{printable(layer['name'])} differs from the float model's by {layer['error']:.2%}")
    if comparison.at_fault:
        print(f"the largest part of the error comes from {printable(comparison.at_fault)}")
    widened = [(layer.name, layer._widened) for layer in small.layers if layer._widened]
    for line in widening_notes(widened):
        print(line)
    if floats := [layer.name for layer in small.layers if not layer.quantization and not layer._widened]:
        print(f"still in float: {printable(listed_names(floats))}")
    return small


def _chosen(count: int, labels: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """Some samples at random, as data is often sorted; and more of each class that those would miss."""
    order = np.random.default_rng(0).permutation(count)
    is_chosen = np.arange(count) < _CALIBRATED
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


def _samples(
    name: str, arguments: Namespace, net: tl.Network
) -> tuple[int, Callable[[Any], Any], NDArray[np.intp] | None]:
    """How many the training part of DATA has, what reads some by number, and their classes, if any."""
    path = Path(name).expanduser()
    if path.exists() and goes_by_name(name, arguments, net, labels=False):
        arrays = read_named(name, net, "train", labels=False).x
        return (
            len(arrays[net.inputs[0]]),
            lambda rows: {key: values[rows] for key, values in arrays.items()},
            None,
        )
    if path.is_dir() and not is_for_a_table(arguments):
        files, (planes, arrange) = find_images(path), image_axes(input_shape(net), name)
        if not files:
            raise ValueError(f"{name}: found no images in this folder")
        bgr = reads_bgr(arguments, net, name)

        def read(rows: Any) -> Any:
            return arrange(np.stack([read_image(files[row], planes, bgr) for row in rows]))

        folders = _numbered([str(Path(file).parent) for file in files])
        return len(files), read, folders if folders is not None and folders.any() else None
    if path.exists() and not path.is_dir():
        data = read_file(name, arguments, net, "train", labels=False)
    else:
        standard = open_data(name, arguments, net, "train")[0]  # which refuses anything else
        assert isinstance(standard, Samples)
        data = standard
    x = shaped(data.x, input_shape(net), name, arguments.window)
    return len(x), lambda rows: x[rows], _numbered(data.y)
