"""Caffe's input and data layers as our Input: the sample's size, the batch size and the transform."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._formats import limits, suffix
from timlpy._formats.caffe.blobs import BlobFile
from timlpy._formats.caffe.selection import (
    INPUT_KINDS,
    SOURCE_PARAMS,
    Selection,
    phases_differ,
    transform_setting,
)
from timlpy._formats.caffe.translation import Translation
from timlpy._formats.importing.graph import Shape, Step
from timlpy._formats.messages import listed, plain
from timlpy._support.archives import ArrayReader
from timlpy._support.mapped import Spool
from timlpy.errors import FormatError


class GivenInputs(NamedTuple):
    """What the caller says of the inputs, which wins over the file.

    `means` go by name, and None stands for the first input. One that is `...` will be set in the layer.
    """

    shapes: Mapping[str, Shape]
    means: Mapping[str | None, Any]
    has_weights: bool  # without any, a forecast may be all that is wanted


def checked_shapes(
    selection: Selection, shapes: Shape | Mapping[str, Shape] | None, means: Mapping[str | None, Any]
) -> Mapping[str, Shape]:
    """The caller's shapes by name. Those and the `means` must name inputs."""
    names = [blob.name for blob in selection.inputs]
    expected = listed(repr(plain(name)) for name in names)
    if not isinstance(shapes, Mapping):
        if shapes is not None and len(names) > 1:
            raise ValueError(f"it has the inputs {expected}, so input_shape= must be a dict by name")
        shapes = {} if shapes is None else dict.fromkeys(names, shapes)
    cut_off = {name for name, blob in selection.blobs.items() if blob.entry.kind in INPUT_KINDS}
    for argument, given, others in ("input_shape", shapes, cut_off), ("mean", means, {None}):
        if unknown := [repr(plain(name)) for name in given if name not in names and name not in others]:
            raise ValueError(f"{argument}= names {listed(unknown)}; the inputs are {expected}")
    return shapes


def read_mean(mean: Any) -> NDArray[np.float32]:
    """A mean from a .binaryproto, a .npy file or numbers: one value, one a channel, or an image."""
    if not isinstance(mean, (str, os.PathLike)):
        values = np.asarray(mean, np.float32)
    else:
        path, kind = os.fspath(mean), "a Caffe mean image"
        size = limits.checked_size(path, limits.MAX_MEAN_BYTES, kind)
        if suffix(path) == ".npy":
            with open(path, "rb") as file:
                values = ArrayReader(file, size, path, False).read_all().astype(np.float32)
        else:
            blobs = BlobFile(path, kind, Spool(in_memory=sys.maxsize))
            values = np.array(blobs.blob(blobs.whole))
        is_one_image = values.size > 0 and values.size == np.prod(values.shape[-3:])
        if not (is_one_image and np.isfinite(values).all()):
            raise FormatError(
                f"{path}: found an array of shape {values.shape}; expected one image of finite numbers"
            )
    while values.ndim > 3 and len(values) == 1:
        values = values[0]
    return values[None] if values.ndim == 2 else values


def translate_input(graph: Translation, top: int, path: str, given: GivenInputs) -> Step:
    """The Input for one top of the current entry."""
    layer, name = graph.entry.message, graph.entry.tops[top]
    input_shape, mean = given.shapes.get(name), given.means.get(name)
    if not graph.inputs and None in given.means:
        mean = given.means[None]
    if is_set_later := mean is ...:
        mean = None
    if graph.inputs and None in given.means:
        graph.findings.warnings.append(
            f"mean= is for the first input, '{plain(graph.inputs[0].name)}', alone; a dict gives one by name"
        )
    batch, declared = _declared_size(graph.entry.kind, layer, top)
    graph.batch = graph.batch or batch or None
    if top and graph.entry.kind not in ("input", "dummydata"):  # Caffe transforms the first top alone
        if input_shape is None:
            raise ValueError(
                f"the file does not give the size of its top '{plain(name)}', which the network reads; "
                "pass it by name in input_shape="
            )
        return _add_input(graph, name, input_shape, shape=input_shape, mean=_fitted(graph, mean, input_shape))
    if graph.entry.kind in ("input", "dummydata", "hdf5data") and layer.HasField("transform_param"):
        graph.warn("its transform_param is left out, as Caffe applies none in a layer of this type")
        layer.ClearField("transform_param")
    crop, mirror, scale, mean_file = (
        transform_setting(graph.entry, key) for key in ("crop_size", "mirror", "scale", "mean_file")
    )
    missing = ""
    if mean is None and mean_file:
        mean = _mean_named(mean_file, path)
        missing = plain(mean_file) if mean is None and not is_set_later else ""
        if missing and given.has_weights:
            raise ValueError(
                f"its mean file '{missing}' was not found; pass that file, one number a channel, "
                f"or 0 for no mean, as mean={' in a dict by name' if graph.inputs else ''}"
            )
    elif mean is None and layer.transform_param.mean_value:
        mean = np.array(layer.transform_param.mean_value, np.float32)

    raw = input_shape or declared or _implied_size(graph, crop, mean)
    if not 1 <= len(raw) <= 3 or (crop and len(raw) != 3):
        raise ValueError(f"its samples have the shape {raw}; expected {'3' if crop else '1 to 3'} dimensions")
    if min(raw) < 1:
        raise ValueError(f"its samples have the shape {raw}; give their size as input_shape=")
    if name in graph.findings.cropped_in_train and raw[1:] != (crop, crop):
        raise ValueError(phases_differ([f"the crop_size of '{plain(name)}' (none, not {crop})"]))
    arguments = {"crop": crop or None, "mirror": mirror, "scale": scale, "mean": _fitted(graph, mean, raw)}
    step = _add_input(graph, name, (raw[0], crop, crop) if crop else raw, shape=raw, **arguments)
    step.origins.missing_mean = missing
    return step


def _add_input(graph: Translation, name: str, result: Shape, /, **settings: Any) -> Step:
    step = graph.add("Input", [], result, **settings)
    step.name = name
    graph.inputs.append(step)
    return step


def _declared_size(kind: str, layer: Any, top: int) -> tuple[int, Shape | None]:
    """The batch size (0 if there is none) and a sample's shape, as far as the layer states them."""
    dummy, memory, images = layer.dummy_data_param, layer.memory_data_param, layer.image_data_param
    if kind in ("input", "dummydata"):
        shapes = layer.input_param.shape if kind == "input" else dummy.shape
        old = [dummy.num, dummy.channels, dummy.height, dummy.width]
        if shapes:
            dims = list(shapes[min(top, len(shapes) - 1)].dim)
        else:
            dims = [sizes[min(top, len(sizes) - 1)] for sizes in old] if all(old) else []
        return (max(dims[0], 0), tuple(dims[1:]) or (1,)) if dims else (0, None)
    if kind == "memorydata":
        return memory.batch_size, (memory.channels, memory.height, memory.width)
    if kind == "imagedata" and images.new_height and images.new_width:
        return images.batch_size, (3 if images.is_color else 1, images.new_height, images.new_width)
    return getattr(layer, SOURCE_PARAMS[kind]).batch_size, None


def _mean_named(name: str, path: str) -> NDArray[np.float32] | None:
    """Caffe's paths start from where it runs, which is usually a folder above the .prototxt."""
    folders = Path(path).absolute().parents
    places = [*(folder / name for folder in folders), Path(name), folders[0] / Path(name).name]
    for place in places:
        if os.path.isfile(place):
            return read_mean(place)
    return None


def _implied_size(graph: Translation, crop: int, mean: NDArray[np.float32] | None) -> Shape:
    if mean is not None and mean.ndim == 3 and mean.shape[1:] != (1, 1):
        return tuple(mean.shape)
    if not crop:
        raise ValueError("the file does not give a sample's (channel, row, col); pass them as input_shape=")
    layer = graph.entry.message
    grey = layer.transform_param.force_gray or not layer.image_data_param.is_color
    shape = (mean.size if mean is not None and mean.size > 1 else 1 if grey else 3, crop, crop)
    graph.warn(
        f"it gives only a crop, so samples are taken to be {shape}; pass input_shape= for their real size"
    )
    return shape


def _fitted(graph: Translation, mean: NDArray[np.float32] | None, raw: Shape) -> Any:
    """The mean in a form that Input takes. A deploy file's input is the crop of a larger mean image."""
    if mean is None:
        return None
    if mean.size == 1:
        return mean.item()
    channels = raw[-1] if len(raw) == 2 else raw[0]
    if len(raw) == 2 or mean.ndim not in (1, 3) or len(mean) != channels:
        raise ValueError(f"the mean has the shape {mean.shape}, which does not fit samples of {raw}")
    if mean.size == channels:
        return mean.reshape(channels)
    if mean.shape == raw:
        return mean
    if len(raw) == 3 and mean.shape[1] >= raw[1] and mean.shape[2] >= raw[2]:
        graph.warn(f"the mean image is {mean.shape} and a sample {raw}, so the mean's centre is subtracted")
        row, col = (mean.shape[1] - raw[1]) // 2, (mean.shape[2] - raw[2]) // 2
        return mean[:, row : row + raw[1], col : col + raw[2]]
    raise ValueError(
        f"the mean image is {mean.shape}, smaller than a sample of {raw}; pass one number a channel as mean="
    )
