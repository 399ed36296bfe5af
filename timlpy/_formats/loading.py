"""Picks the reader for a model file or a pickle, and builds a network from the layers that it gives."""

from __future__ import annotations

import functools
import importlib
import io
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from timlpy._formats import suffix, timl
from timlpy._formats.limits import checked_size
from timlpy._formats.messages import blamed_on, plain
from timlpy._formats.stateful import with_stateful
from timlpy._support.checks import Checker
from timlpy.errors import FormatError
from timlpy.layers import Layer

_Network = TypeVar("_Network")

# By suffix, the package whose `read` is an `Importer`'s.
_IMPORTED = {".onnx": "onnx", ".tflite": "tflite", ".keras": "keras", ".h5": "keras", ".hdf5": "keras"}
_ADVICE = {
    ".caffemodel": "this holds only weights; load its .prototxt, and pass this file as weights=",
    ".binaryproto": "this holds only a mean image; load its .prototxt, and pass this file as mean=",
}


def load(
    network: Callable[..., _Network],
    path: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None,
    mean: Any,
    input_shape: object,
    phase: str | None,
    outputs: object,
    constants: object,
    stateful: bool | None,
    options: dict[str, Any],
) -> _Network:
    """What `timlpy.load` returns. `network` is the class to build."""
    kind, path = suffix(path), os.fspath(path)
    if kind not in (".timl", ".prototxt", *_IMPORTED):
        os.stat(path)  # a missing file is the better complaint
        advice = _ADVICE.get(
            kind,
            "can't tell the format; "
            "expected a name ending in .timl, .keras, .h5, .hdf5, .onnx, .tflite or .prototxt",
        )
        raise FormatError(f"{path}: {advice}")
    if kind != ".prototxt" and (weights is not None or mean is not None):
        raise ValueError(f"{path}: weights= and mean= go with a Caffe .prototxt; this file holds its own")
    if phase is not None:
        phase = Checker("load").choice("phase", phase, ("train", "test"))
        if kind != ".prototxt":
            raise ValueError(f"{path}: phase= goes with a Caffe .prototxt; this file holds one network")
    if not isinstance(weights, (str, os.PathLike, type(None))):
        raise TypeError(f"weights must be the path of a .caffemodel, not {type(weights).__name__}")
    if constants is not None and kind not in (".onnx", ".tflite"):
        raise ValueError(f"{path}: constants= goes with an ONNX or TFLite model")
    if outputs is not None and kind == ".timl":
        raise ValueError(
            f"{path}: outputs= goes with an ONNX, TFLite, Keras or Caffe model; load this file whole, "
            "and build a Network from the layers that you want"
        )
    shape, names = _checked_shapes(input_shape), _checked_outputs(outputs)
    stateful = None if stateful is None else Checker("load").flag("stateful", stateful)
    afterwards: dict[str, Any] = {}

    def build(layers: Sequence[Layer], stored: dict[str, Any]) -> _Network:
        if stateful is not None:
            with blamed_on(path):
                layers = with_stateful(layers, stateful)
        if stored.get("dtype") == "int8" and str(options.get("dtype", "int8")) != "int8":
            afterwards.update(options)  # its real weights follow from the integers
            return _build(network, path, {}, layers, stored)
        return _build(network, path, options, layers, stored)

    net: Any
    if kind == ".timl":
        checked_size(path, None, "a .timl file")
        keep_optimizer, keep_state = options.get("optimizer") is None, stateful is not False
        with open(path, "rb") as file:
            net, notices = timl.read(
                file, path, build, input_shape=shape, keep_optimizer=keep_optimizer, keep_state=keep_state
            )
    elif kind in _IMPORTED:
        net, notices = importlib.import_module(f"timlpy._formats.{_IMPORTED[kind]}").read(
            path,
            build,
            input_shape=shape,
            outputs=names,
            constants=_checked_constants(constants),
            stateful=stateful,
            chosen=[key for key, value in options.items() if key != "optimizer" or value is not None],
        )
    else:
        from timlpy._formats import caffe

        weights = None if weights is None else os.fspath(weights)
        net, notices = caffe.read(
            path, build, weights=weights, mean=mean, input_shape=shape, phase=phase, outputs=names
        )
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return cast(_Network, net.copy(**afterwards) if afterwards else net)


def _checked_shapes(given: object) -> Any:
    """None, one shape, or a dict of them by the inputs' names."""
    check = Checker("load")
    if isinstance(given, Mapping):
        return {
            check.name("a key of input_shape", name): _checked_shapes(shape) for name, shape in given.items()
        }
    return None if given is None else check.integers("input_shape", given, (1, 2, 3))


def _checked_outputs(given: object) -> list[str] | None:
    if given is None:
        return None
    check, names = Checker("load"), [given] if isinstance(given, str) else given
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise TypeError(check.message("outputs", "a list of tensors' names", given))
    if not names or not all(names) or len(set(names)) < len(names):
        raise ValueError(check.message("outputs", "one or more names, each once", given))
    return list(names)


def _checked_constants(given: object) -> dict[str, NDArray[Any]]:
    check = Checker("load")
    if not isinstance(given, (Mapping, type(None))):
        raise TypeError(check.message("constants", "a dict of values by the inputs' names", given))
    arrays = {name: np.asarray(value) for name, value in (given or {}).items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise TypeError(check.message(f"constants[{name!r}]", "a number or an array of numbers", array))
    return arrays


def loads(network: Callable[..., _Network], data: bytes, schedule: Any) -> _Network:
    """Rebuild a pickled or deep-copied network from `timlpy._formats.timl.pickle_arguments`."""
    label = "the pickled network"
    net = timl.read(io.BytesIO(data), label, functools.partial(_build, network, label, {}))[0]
    if schedule is not None:
        net.optimizer._lr = schedule.function  # assigning `lr` would start it again
    return cast(_Network, net)


def _build(
    network: Callable[..., _Network],
    label: str,
    given: dict[str, Any],
    layers: Sequence[Layer],
    stored: dict[str, Any],
) -> _Network:
    """The caller's options win over the file's. A fault is the file's if it shows without them too."""
    given = {key: value for key, value in given.items() if key != "optimizer" or value is not None}
    try:
        return network(layers, **{**stored, **given})
    except (ValueError, TypeError) as error:
        if not given:
            raise FormatError(f"{label}: {plain(error, 400)}") from error
        _build(network, label, {}, layers, {key: value for key, value in stored.items() if key not in given})
        raise
