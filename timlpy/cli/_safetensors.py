"""A .safetensors file as `--weights`."""

from __future__ import annotations

import json
import math
import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._formats.weights import give_arrays
from timlpy._session.state_dict import arrays_in
from timlpy._support.extras import require
from timlpy._support.mapped import MappedFile

Tensors = dict[str, NDArray[Any]]

_DTYPES = {
    "BOOL": "?",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}


def read_tensors(path: str) -> Tensors:
    """Views of the file, which take no memory. The library checks it, but would give only copies."""
    library = require("safetensors", "safetensors")
    os.stat(path)  # a missing file is the better complaint
    try:
        library.safe_open(path, "numpy")
    except library.SafetensorError as error:
        raise tl.FormatError(f"{path}: can't be read as safetensors ({error})") from error
    file = MappedFile.at(path)
    start = 8 + int.from_bytes(file[:8], "little")
    entries = json.loads(file[8:start])
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        if entry["dtype"] not in _DTYPES:
            raise tl.FormatError(f"{path}: NumPy lacks its type {entry['dtype']}; save it as float32")
        count, offset = math.prod(entry["shape"]), start + entry["data_offsets"][0]
        tensors[name] = np.frombuffer(file, _DTYPES[entry["dtype"]], count, offset).reshape(entry["shape"])
    return tensors


def classes_in(tensors: Tensors, built_in: tl.Network) -> int | None:
    """How many classes the weights for a built-in model have."""
    weight = tensors.get(f"{built_in.layers[-2].name}.weight")
    return len(weight) if weight is not None and weight.ndim == 2 else None


def load_tensors(net: tl.Network, tensors: Tensors, path: str, *, is_built_in: bool) -> None:
    """A built-in model that is given other classes than the file has gets a new last layer."""
    skip = []
    if is_built_in and (found := classes_in(tensors, net)) not in (None, net.layers[-1].channel):
        skip.append(head := net.layers[-2].name)
        warnings.warn(
            f"{path} has {found} classes, not {net.layers[-1].channel}, so {head} starts from random weights",
            stacklevel=1,
        )
    try:
        give_arrays(net, arrays_in(tensors, net._session, skip))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {str(error).removeprefix('load_state_dict: ')}") from error
