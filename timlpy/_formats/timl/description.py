"""The JSON description inside a .timl file, and the names of its arrays. docs/saving.md is the reference."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import numpy as np

from timlpy import layers
from timlpy._formats import limits
from timlpy._formats.messages import plain
from timlpy._layers.integers import changes_gains
from timlpy._layers.layer import CLASSES
from timlpy._layers.origins import Origins
from timlpy._model import optimizers
from timlpy._model.best import Best
from timlpy._model.options import Options
from timlpy._model.schedules import SCHEDULES, StepDecay, missing_schedule
from timlpy._support.archives import Archive
from timlpy.errors import FormatError

FORMAT, VERSION = "timl", 3  # the latest; a file has the oldest that can hold it
MEMBER = "network.json"
_LAYERS = {name: getattr(layers, name) for name in CLASSES}
_OPTIMIZERS = {name: getattr(optimizers, name) for name in ("SGD", "Adam", "AdamW")}
_SCHEDULES = {**SCHEDULES, "StepDecay": StepDecay._stored}
_OPTIONS = set(Options._fields)
_ARRAY_ARGUMENTS = {"Input": 2, "Spectrogram": 1, "MelSpectrogram": 2, "MFCC": 2}  # the most of each
_MAX_COUNTER = 2**62


def member_name(layer: str, key: str, folder: str = "") -> str:
    """Where an array lies in the archive. Quoting keeps a layer's name from ever being a path."""
    return f"{folder}{quote(layer, safe='', errors='surrogatepass')}.{key}.npy"


def packed_shape(parameter: Any) -> tuple[int, int]:
    """That of the bytes which hold 4-bit weights. Each row starts a byte."""
    return parameter.shape[0], parameter.element.nbytes(parameter.count // parameter.shape[0])


def _type_name(value: object, classes: dict[str, Any]) -> str:
    """Ours, also for a user's subclass."""
    names = {cls: name for name, cls in classes.items()}
    return next(names[cls] for cls in type(value).__mro__ if cls in names)


def describe_layer(layer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A layer's entry, and those of its arguments that are arrays, which get members of their own."""
    arguments = layer._arguments()
    arrays = {key: arguments.pop(key) for key in list(arguments) if isinstance(arguments[key], np.ndarray)}
    entry = {
        "type": _type_name(layer, _LAYERS),
        "name": layer.name,
        "inputs": list(layer.inputs or ()),
        "trainable": bool(layer.trainable),
        "arguments": arguments,
    }
    if layer.lr_scale != 1:
        entry["lr_scale"] = layer.lr_scale
    if layer._origins:
        entry["origins"] = layer._origins.describe()
    if untrained := [key for key, parameter in layer._parameters.items() if parameter.untrained]:
        entry["untrained"] = untrained
    if layer._quantized:
        entry["quantized"] = layer._quantized.described()
        if "gains" in entry["quantized"]:  # apart, as a reader of version 2 can do without them
            entry["gains"] = entry["quantized"].pop("gains")
    if layer._widened:
        entry["widened"] = layer._widened
    return entry | ({"arrays": list(arrays)} if arrays else {}), arrays


def encode(net: Any, entries: list[dict[str, Any]]) -> bytes:
    """The description of a network whose layers have these entries."""
    _check_count(entries)
    settings = net.optimizer._arguments()
    schedule_start = 0
    if callable(settings["lr"]):
        schedule_start = net._session.schedule_start
        settings["lr"] = _describe_schedule(settings["lr"])
    description = {
        "format": FORMAT,
        "version": 3
        if changes_gains(net.layers, map(net.__getitem__, net.outputs))
        else max(map(_version_for, entries)),
        "layers": entries,
        "options": {key: value for key, value in net._options().items() if key in _OPTIONS},
        "optimizer": {"type": _type_name(net.optimizer, _OPTIMIZERS), "arguments": settings},
        "first_steps": {key: moments.first_step for key, moments in net._progress.moments.items()},
        "step": net._progress.step,
        "epoch": net._progress.epoch,
        **({"schedule_start": schedule_start} if schedule_start else {}),
        "classes": net.classes,
        **({"table": net._table} if net._table else {}),
        **({"delay": net._delay} if net._delay else {}),
        **({"delay_axes": net._delay_axes} if net._delay_axes else {}),
    }
    if best := net._progress.best:
        description["best"] = {"loss": best.loss if best.weights else None, "wait": best.wait}
    text = json.dumps(description, separators=(",", ":"), default=lambda value: value.tolist()).encode()
    if len(text) > limits.MAX_DESCRIPTION_BYTES:
        raise ValueError(
            f"this network's layers and classes take {len(text):,} bytes to describe; "
            f"the limit for a .timl file is {limits.MAX_DESCRIPTION_BYTES:,}"
        )
    return text


def _version_for(entry: dict[str, Any]) -> int:
    """Version 2 brought int8, and 3 the other formats and some more integer layers."""
    if "quantized" not in entry:
        return 2 if "widened" in entry else 1
    later_types = ("GRU", "RNN", "ConvTranspose", "LayerNorm", "GroupNorm")
    is_later = entry["type"] in later_types or entry["arguments"].get("log")
    return 3 if is_later or entry["quantized"].keys() & {"maps", "weights"} else 2


def _describe_schedule(lr: Any) -> dict[str, Any] | None:
    """A user's subclass is a function like any other."""
    if type(lr) not in SCHEDULES.values():
        return None
    return {"type": type(lr).__name__, "arguments": dataclasses.asdict(lr)}


def _check_count(entries: list[Any]) -> None:
    if len(entries) > limits.MAX_SAVED_LAYERS:
        raise ValueError(
            f"found {len(entries):,} layers; the limit for a .timl file is {limits.MAX_SAVED_LAYERS:,}"
        )


def read_whole(archive: Archive, name: str) -> Any:
    """A small float32 member. A narrower type would grow past the archive's limits when converted."""
    with archive.array(name) as array:
        if array.dtype.str[1:] != "f4":
            raise FormatError(f"{array.label}: found {array.dtype}; expected float32")
        return array.read_all()


def _nesting(text: str) -> int:
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    moves = {"[": 1, "{": 1, "]": -1, "}": -1}
    return max(itertools.accumulate(filter(None, map(moves.get, outside_strings))), default=0)


def _field(holder: Any, key: str, *types: type) -> Any:
    if not isinstance(holder, dict):
        raise ValueError(f"found {plain(repr(holder), 40)}, expected an object with '{key}'")
    if key not in holder or type(holder[key]) not in types:
        found = plain(repr(holder[key]), 40) if key in holder else "nothing"
        raise ValueError(f"found {found} for '{plain(key)}', expected {types[0].__name__}")
    return holder[key]


def _counter(holder: Any, key: str, most: int = _MAX_COUNTER) -> int:
    value: int = _field(holder, key, int)
    if not 0 <= value <= most:
        raise ValueError(f"found {plain(value, 40)} for '{plain(key)}', expected 0 to {most}")
    return value


def _construct(entry: Any, classes: dict[str, Any]) -> Callable[..., Any]:
    name = _field(entry, "type", str)
    if name not in classes:
        raise ValueError(f"found the type '{plain(name)}', expected one of {', '.join(sorted(classes))}")
    constructor: Callable[..., Any] = classes[name]
    return constructor


def checked_table(entry: dict[str, Any]) -> dict[str, Any]:
    """How `timlpy train` read its data: a CSV file's names, the window, the colours, a sound's rate."""
    table: dict[str, Any] = {}
    if "columns" in entry or "label" in entry:
        columns = _field(entry, "columns", list)
        if not all(isinstance(name, str) for name in columns):
            raise ValueError(f"found {plain(repr(columns), 40)} for 'columns', expected names")
        table = {"columns": columns, "label": _field(entry, "label", str, type(None))}
    if "window" in entry:
        table["window"] = _counter(entry, "window")
    if "rate" in entry:
        table["rate"] = _counter(entry, "rate")
    if "seconds" in entry:
        table["seconds"] = _field(entry, "seconds", float)
    if "bgr" in entry:
        table["bgr"] = _field(entry, "bgr", bool)
    return table


def _best(entry: Any) -> Best:
    loss = _field(entry, "loss", float, type(None))
    if loss is not None and not math.isfinite(loss):
        raise ValueError(f"found {loss} for 'loss', expected a finite number")
    return Best(math.inf if loss is None else loss, _counter(entry, "wait"))


class Description:
    """A file's description, checked. What is wrong in it raises ValueError or TypeError."""

    def __init__(self, archive: Archive) -> None:
        if MEMBER not in archive.sizes:
            raise FormatError(f"{archive.label}: found a zip archive without {MEMBER}; expected a .timl file")
        text = archive.read(MEMBER, limits.MAX_DESCRIPTION_BYTES).decode()
        if _nesting(text) > limits.MAX_NESTING:
            raise ValueError(f"its brackets nest deeper than the limit of {limits.MAX_NESTING}")
        root = json.loads(text)
        if _field(root, "format", str) != FORMAT:
            raise ValueError(f"found the format '{plain(root['format'])}', expected '{FORMAT}'")
        if not 1 <= _field(root, "version", int) <= VERSION:
            raise FormatError(
                f"{archive.label}: found version {plain(root['version'])} of the .timl format, expected "
                f"1 to {VERSION}" + ("; upgrade timlpy to read it" if root["version"] > VERSION else "")
            )

        entries = _field(root, "layers", list)
        _check_count(entries)
        self.layers = [_layer(entry, archive) for entry in entries]
        self.options = dict(_field(root, "options", dict))
        if unknown := self.options.keys() - _OPTIONS:
            raise ValueError(f"found the unknown option '{plain(min(unknown))}'")
        optimizer = _field(root, "optimizer", dict)
        settings = _field(optimizer, "arguments", dict)
        if (lr := _field(settings, "lr", float, int, dict, type(None))) is None:
            settings["lr"] = missing_schedule
        elif isinstance(lr, dict):
            settings["lr"] = _construct(lr, _SCHEDULES)(**_field(lr, "arguments", dict))
        self.options["optimizer"] = _construct(optimizer, _OPTIMIZERS)(**settings)
        self.step, self.epoch = _counter(root, "step"), _counter(root, "epoch")
        self.schedule_start = _counter(root, "schedule_start", self.step) if "schedule_start" in root else 0
        first_steps = _field(root, "first_steps", dict)
        self.first_steps = {key: _counter(first_steps, key, self.step) for key in first_steps}
        self.best = _best(root["best"]) if "best" in root else None  # without its weights
        self.classes = _field(root, "classes", list, type(None))
        self.table = checked_table(_field(root, "table", dict)) if "table" in root else None
        delay = _field(root, "delay", dict) if "delay" in root else {}
        self.delay = {name: _counter(delay, name) for name in delay}
        axes = _field(root, "delay_axes", dict) if "delay_axes" in root else {}
        self.delay_axes = {name: _field(axes, name, int, type(None)) for name in axes}
        self.untrained = {
            entry["name"]: _field(entry, "untrained", list) for entry in entries if "untrained" in entry
        }
        self.stateful = {entry["name"] for entry in entries if entry.get("state")}


def _layer(entry: Any, archive: Archive) -> Any:
    name, arguments = _field(entry, "name", str), _field(entry, "arguments", dict)
    arrays = _field(entry, "arrays", list) if "arrays" in entry else []
    if len(arrays) > _ARRAY_ARGUMENTS.get(_field(entry, "type", str), 0):
        raise ValueError(
            f"found arrays for {plain(name)}, expected only the Input's mean and scale, "
            "or a front end's window and filters"
        )
    arguments |= {key: read_whole(archive, member_name(name, key, "arguments/")) for key in arrays}
    layer = _construct(entry, _LAYERS)(**arguments, name=name, inputs=_field(entry, "inputs", list) or None)
    layer.trainable = _field(entry, "trainable", bool)
    if "lr_scale" in entry:
        layer.lr_scale = _field(entry, "lr_scale", float, int)
    if "origins" in entry:
        layer._origins = Origins.described(_field(entry, "origins", dict))
    if "quantized" in entry:
        gains = {"gains": _field(entry, "gains", list)} if "gains" in entry else {}
        layer._quantize(_field(entry, "quantized", dict) | gains)
    if "widened" in entry:
        layer._widened = _field(entry, "widened", str)
    return layer
