"""`timlpy predict`."""

from __future__ import annotations

import json
import math
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._formats import suffix
from timlpy._formats.atomic import replacing
from timlpy._support.text import printable
from timlpy.datasets._images import find_images, is_image, read_image
from timlpy.datasets._sounds import is_sound

from ._figures import check_folder
from ._model import input_shape, loss_of, open_trained_model, report_saved
from ._named import goes_by_name, read_named
from ._photos import image_axes, reads_bgr
from ._sounds import is_a_stream, sound_batches, sounds_in
from ._tables import read_file, shaped

_VALUES_SHOWN = 8

Outputs = dict[str, NDArray[Any]]


def predict(arguments: Namespace) -> None:
    if arguments.output is not None:
        if suffix(arguments.output) != ".npz":
            raise ValueError(f"{arguments.output}: expected a name ending in .npz")
        check_folder(arguments.output)
    net = open_trained_model(arguments)
    classes, last = net.classes or [], net[net.outputs[0]]
    gives_a_class = isinstance(last, tl.ArgMax) and len(net.outputs) == math.prod(last._shape) == 1
    if arguments.labels:
        classes = _read_labels(
            arguments.labels, math.prod(last._input_shape if gives_a_class else last._shape)
        )
    kept: list[Outputs] = []
    for names, outputs, is_warm_up in _predictions(arguments, net):
        if arguments.output:
            kept.append(outputs)
            continue
        for position, name in enumerate(names):
            sample = {key: values[position] for key, values in outputs.items()}
            scores = _scores(sample, net)
            top = None if scores is None else _top(scores, classes, arguments.top)
            if gives_a_class and (index := sample[last.name].item()) < len(classes):
                top = [{"index": int(index), "class": classes[int(index)]}]
            print((_as_json if arguments.json else _as_text)(name, sample, top, is_warm_up))
    if arguments.output:
        _save(kept, arguments.output)


def _read_labels(path: str, count: int) -> list[str]:
    data = Path(path).read_bytes()
    lines = data.decode(json.detect_encoding(data), "backslashreplace").splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if len(names) != count:
        raise ValueError(f"{path}: found {len(names)} names, but the model has {count} classes")
    return names


def _predictions(arguments: Namespace, net: tl.Network) -> Iterator[tuple[list[str], Outputs, bool]]:
    """The samples' names and outputs in the order given, and whether those are wholly a stream's warm-up."""
    counts_calls = all(axis is None for axis in net._delay_axes.values())
    warm_up = max(net._delay.values(), default=0) if counts_calls else 0
    goes_on = arguments.stateful or _needs_its_state(net)
    for name in _inputs(arguments, net):
        net.reset_state()
        batches = _batches(name, arguments, net, 1 if goes_on else net.max_batch_size)
        for call, (names, x) in enumerate(batches):
            if not goes_on:  # each sample is a sequence of its own, wherever the batches are cut
                net.reset_state()
            result = net.predict(x)
            yield names, result if isinstance(result, dict) else {net.outputs[0]: result}, call < warm_up


def _inputs(arguments: Namespace, net: tl.Network) -> Iterator[str]:
    """For a stream, each recording in a folder is an INPUT of its own."""
    for name in arguments.inputs:
        yield from (is_a_stream(net) and sounds_in(Path(name).expanduser(), net)) or [name]


def _needs_its_state(net: tl.Network) -> bool:
    """Whether a sample is too short to be a sequence: it is a stream's chunk, or a single step."""
    stateful = [layer for layer in net.layers if layer._state]
    return bool(net._delay) or any(
        layer._kind == "past" or net[layer.inputs[0]].row == 1 for layer in stateful
    )


def _batches(name: str, arguments: Namespace, net: tl.Network, size: int) -> Iterator[tuple[list[str], Any]]:
    """The names and values of the samples of one INPUT."""
    path, window = Path(name).expanduser(), None
    if goes_by_name(name, arguments, net, labels=False):
        arrays = read_named(name, net, "test", labels=False).x
    elif sounds := sounds_in(path, net) or ([str(path)] if is_sound(name) else []):
        yield from sound_batches(sounds, arguments, net, size)
        return
    elif path.is_dir() or is_image(name):
        files = find_images(path) if path.is_dir() else [str(path)]
        if not files:
            raise ValueError(f"{name}: found no images in this folder")
        planes, arrange = image_axes(input_shape(net), name)
        bgr = reads_bgr(arguments, net, name)
        for start in range(0, len(files), size):
            chosen = files[start : start + size]
            yield chosen, arrange(np.stack([read_image(file, planes, bgr) for file in chosen]))
        return
    else:
        data = read_file(name, arguments, net, "test", labels=False)
        window = data.window
        arrays = {net.inputs[0]: shaped(data.x, input_shape(net), name, window)}
    count = len(arrays[net.inputs[0]])
    for start in range(0, count, size):
        rows = range(start, min(start + size, count))
        places = (f"{row * window}:{(row + 1) * window}" if window else row for row in rows)
        batch = {key: values[start : start + size] for key, values in arrays.items()}
        yield [f"{name}[{place}]" for place in places], batch


def _scores(sample: Outputs, net: tl.Network) -> NDArray[Any] | None:
    """A score a class, where the one output is a vector, or the chance of the second of two classes."""
    first = next(iter(sample.values()))
    if len(sample) > 1:
        return None
    last = net[net.outputs[0]]
    if isinstance(last, tl.Softmax) and last.softmax_params.log:
        first = np.exp(first)
    if first.size == 1 and loss_of(net, last.name) == "binary_cross_entropy" and len(net.classes or ()) == 2:
        is_logit = not (isinstance(last, tl.Nonlinear) and last._settings.function == "sigmoid")
        chance = (1 + np.tanh(first.item() / 2)) / 2 if is_logit else first.item()
        return np.array([1 - chance, chance])
    return first.ravel() if first.squeeze().ndim == 1 else None


def _top(scores: NDArray[Any], classes: Sequence[str], count: int) -> list[dict[str, Any]]:
    """A model that was trained on fewer classes than it has outputs names only the first."""
    named = len(classes) if len(classes) <= len(scores) else 0
    return [
        {"index": index, "class": classes[index] if index < named else str(index), "score": scores[index]}
        for index in map(int, np.argsort(-scores, kind="stable")[:count])
    ]


def _as_text(name: str, sample: Outputs, top: list[dict[str, Any]] | None, is_warm_up: bool) -> str:
    if top is not None:
        parts = [
            f"{each['class']} ({each['score']:.4f})" if "score" in each else each["class"] for each in top
        ]
    else:
        parts = [
            f"{key} {' '.join(f'{value:.6g}' for value in values.ravel())}"
            if values.size <= _VALUES_SHOWN
            else f"{key} {values.shape} from {values.min():.6g} to {values.max():.6g}"
            for key, values in sample.items()
        ]
    return printable(f"{name}: {', '.join(parts)}{' (warm-up)' if is_warm_up else ''}")


def _as_json(name: str, sample: Outputs, top: list[dict[str, Any]] | None, is_warm_up: bool) -> str:
    def plain(values: NDArray[Any]) -> Any:
        cells = values.astype(object)
        cells[~np.isfinite(values)] = None  # JSON has no NaN
        return cells.tolist()

    body: dict[str, Any] = {"outputs": sample} if top is None else {"top": top}
    if is_warm_up:
        body["warm_up"] = True
    return json.dumps({"input": name, **body}, default=lambda values: plain(np.asarray(values)))


def _save(batches: list[Outputs], path: str) -> None:
    # Not numpy.savez: an output may be called "file", which is one of its keywords.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key in batches[0]:
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, np.concatenate([batch[key] for batch in batches]))
    report_saved(path)
