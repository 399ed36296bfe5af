"""Data files as the command line describes them, with their columns in the model's order."""

from __future__ import annotations

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._support.sizes import squeezed
from timlpy.datasets import windows
from timlpy.datasets._classes import are_named_by, with_classes
from timlpy.datasets._csv import Request, by_name, find_name
from timlpy.datasets._read import read_samples
from timlpy.datasets._samples import Samples

from ._model import input_shape

TABLE_OPTIONS = "--label, --columns, --missing, --header, --delimiter and --window"


def read_file(name: str, arguments: Namespace, net: tl.Network, part: str, *, labels: bool = True) -> Samples:
    """A file's samples, cut into windows where that is asked for, but not yet in the model's shape."""
    table, window, size = net._table or {}, arguments.window, math.prod(input_shape(net))
    request = _request_of(arguments)._replace(
        classes=arguments.class_names if labels else None,
        known_columns=table.get("columns", ()),
        known_label=table.get("label"),
        known_classes=net.classes or (),
        features=None if labels else size // (window or 1),
    )
    data = read_samples(Path(name).expanduser(), request, part)
    if data.columns and request.known_columns:
        data = _in_order(data, data.columns, list(request.known_columns), name, bool(request.columns))
    # Training took this column's cells as names, though here they all happen to be numbers.
    is_as_in_training = data.label is not None and data.label == request.known_label
    if is_as_in_training and data.classes is None and are_named_by(data.y, request.known_classes):
        data = with_classes(data, request.known_classes, name)
    if window is None or (arguments.window_is_kept and window > 1 and data.x[0].size == size):
        return data
    if len(data.x) < window:
        raise ValueError(f"{name}: has {len(data.x)} rows, fewer than the {window} of --window")
    x, y = windows(data.x, data.y, window)
    return data._replace(x=x, y=y, window=window)


def _request_of(arguments: Namespace) -> Request:
    label = None if arguments.label.lower() == "none" else arguments.label
    header = "auto" if arguments.header is None else arguments.header
    return Request(label, arguments.columns, arguments.missing, header, arguments.delimiter)


def is_for_a_table(arguments: Namespace) -> bool:
    return bool(_request_of(arguments).is_for_a_table or arguments.window)


def remember_columns(net: tl.Network, data: Samples) -> None:
    """Names that tell the columns apart are saved with the model."""
    if data.columns and all(data.columns) and len(set(data.columns)) == len(data.columns):
        net._table = (net._table or {}) | {"columns": data.columns, "label": data.label or None}


def _in_order(data: Samples, found: list[str], known: list[str], name: str, are_chosen: bool) -> Samples:
    if found == known:
        return data
    index = by_name(found)
    places = [next(iter(find_name(column, index)), None) for column in known]
    if None not in places:
        return data._replace(x=data.x[:, np.array(places)], columns=known)
    absent = [column for column, place in zip(known, places, strict=True) if place is None]
    # Renamed columns can only be taken as they come, on the caller's word, and not if another has moved.
    has_moved = any(place not in (None, own) for own, place in enumerate(places))
    if not are_chosen or len(found) != len(known) or has_moved:
        raise ValueError(
            f"{name}: lacks the columns {absent[:8]} of the training data; it has {found[:20]}. "
            f"Rename them, or give --columns in the order of {known[:20]}"
        )
    return data


def shaped(x: NDArray[Any], shape: tuple[int, ...], name: str, window: int | None = None) -> NDArray[Any]:
    """The samples in a network's shape: from flat rows, other axes of length 1, or windows turned over."""
    found = x.shape[1:]
    flat = 1 in (len(found), len(shape)) and math.prod(found) == math.prod(shape)
    if flat or squeezed(found) == squeezed(shape):
        return x.reshape(len(x), *shape)
    if window and len(found) == 2 and squeezed(found[::-1]) == squeezed(shape):  # as PyTorch's Conv1d takes
        return x.transpose(0, 2, 1).reshape(len(x), *shape)
    advice = "see --input-shape"
    if not window and len(found) == 1 and len(shape) == 2 and found[0] in shape:
        advice = f"to cut a log into sequences, pass --window {math.prod(shape) // found[0]}"
    raise ValueError(f"{name}: found samples of shape {found}, but the model takes {shape}; {advice}")
