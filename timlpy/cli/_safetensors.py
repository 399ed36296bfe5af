"""A .safetensors file as `--weights`."""

from __future__ import annotations

import os
import warnings
from typing import Any

from numpy.typing import NDArray

import timlpy as tl
from timlpy._support.extras import require

Tensors = dict[str, NDArray[Any]]


def read_tensors(path: str) -> Tensors:
    library, for_numpy = require("safetensors", "safetensors"), require("safetensors.numpy", "safetensors")
    os.stat(path)  # a missing file is the better complaint
    try:
        tensors: Tensors = for_numpy.load_file(path)
    except library.SafetensorError as error:
        raise tl.FormatError(f"{path}: can't be read as safetensors ({error})") from error
    except (TypeError, AttributeError) as error:
        raise tl.FormatError(f"{path}: NumPy lacks one of its types ({error}); save it as float32") from error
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
        net.load_state_dict(tensors, skip=skip)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {str(error).removeprefix('load_state_dict: ')}") from error
