"""Import: the model's inputs and outputs, around the conversion of its graph."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.ends import input_view, layer_shape, output_step
from timlpy._formats.importing.graph import Shape, Step, give_weights, to_layers
from timlpy._formats.importing.problems import Lost
from timlpy._formats.importing.simplify import leading_to, name_steps, simplified
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.limits import checked_size
from timlpy._formats.messages import blamed_on, listed, plain
from timlpy._formats.tflite.conversion import MEASURING, Conversion
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.model import Model, Tensor
from timlpy._formats.tflite.variables import with_rings
from timlpy._layers.integers import Quantized
from timlpy._numbers.formats import rounded
from timlpy._support.mapped import RESIDENT_BYTES, MappedFile, Spool
from timlpy._support.text import printable
from timlpy.errors import FormatError

_Shapes = Shape | Mapping[str, Shape]


def read(
    path: str,
    build: Callable[..., Any],
    *,
    input_shape: _Shapes | None,
    outputs: Sequence[str] | None,
    constants: Mapping[str, Array],
) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of a file, and the warnings for its user."""
    checked_size(path, None, "a TFLite model")
    try:
        with contextlib.closing(Spool(RESIDENT_BYTES)) as spool:
            model = Model(MappedFile.at(path), spool)
            model.operators = with_rings(model)
            steps, notices = _steps(model, input_shape, outputs, constants)
            classes = _classes(model)
    except (FormatError, Unsupported) as error:
        raise FormatError(f"{path}: {printable(str(error))}") from None
    net = build(to_layers(steps, path), {"dtype": "int8"} if any(step.quantized for step in steps) else {})
    give_weights(net, steps, path)
    if not outputs:
        with blamed_on(path):
            net.classes = classes
    return net, [f"{path}: {notice}" for notice in notices]


def _classes(model: Model) -> list[str] | None:
    try:
        names = json.loads(model.metadata(schema.CLASSES) or "null")
    except FormatError:
        raise
    except (ValueError, RecursionError):
        return None
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None


def _shown(names: Iterable[str]) -> str:
    return listed((repr(plain(name, 1024)) for name in names), most=20)


def _by_name(model: Model, indices: Iterable[int]) -> dict[str, int]:
    """A name that is taken gets its tensor's index too."""
    named: dict[str, int] = {}
    for index in dict.fromkeys(indices):
        name = model.tensor(index).name
        named[f"{name}_{index}" if name in named else name] = index
    return named


def _ends(model: Model, indices: Sequence[int], side: str) -> dict[str, int]:
    """The inputs or outputs, in the file's order. One that the signature leaves out has its tensor's name."""
    signature, names = model.signature(side), defaultdict(list)
    for name, index in signature.items():
        names[index].append(name)
    named: dict[str, int] = {}
    for own, index in _by_name(model, indices).items():
        spare = f"{own}_{index}" if own in signature else own
        named |= dict.fromkeys(names[index] or [spare], index)
    return named


def _chosen(model: Model, wanted: Sequence[str] | None) -> dict[str, int]:
    own = _ends(model, model.outputs, "Outputs")
    if not wanted:
        return own
    known = _by_name(model, (index for each in model.operators for index in each.outputs)) | own
    for name in wanted:
        if name not in known:
            raise FormatError(
                f"outputs names {name!r}, which no operator gives; expected a tensor's name, "
                f"such as the model's own {_shown(own)}"
            )
    return {name: known[name] for name in wanted}


def _steps(
    model: Model, input_shape: _Shapes | None, wanted: Sequence[str] | None, constants: Mapping[str, Array]
) -> tuple[list[Step], list[str]]:
    inputs, outputs = _ends(model, model.inputs, "Inputs"), _chosen(model, wanted)
    free = [name for name in inputs if name not in constants]
    if not isinstance(input_shape, Mapping):
        if input_shape and len(free) != 1:
            raise FormatError(
                f"input_shape is {input_shape}; expected a dict, as the inputs are {_shown(free)}"
            )
        input_shape = {free[0]: input_shape} if input_shape else {}
    for argument, names in (("input_shape", input_shape), ("constants", constants)):
        if unknown := [name for name in names if name not in inputs]:
            raise FormatError(f"{argument} names {unknown[0]!r}; the model's inputs are {_shown(inputs)}")
    attempts = []
    for batch in _batches([model.tensor(inputs[name]) for name in free]):
        attempts.append(attempt := _Attempt(model, outputs))
        attempt.run(inputs, batch, input_shape, constants)
        if not attempt.problems:
            break
    else:
        raise FormatError(min(attempts, key=lambda each: len(each.problems)).refusal())
    steps = leading_to(attempt.steps)
    if not _runs_on(model, steps):
        for step in steps:
            if step.kind == "LSTM":
                step.settings["stateful"] = False
    steps = simplified(steps)
    name_steps(steps, len(outputs))
    if attempt.in_float:
        attempt.notices.append(
            f"{listed(attempt.in_float)} will run in float between conversions, "
            "so the results may differ from a device's by rounding"
        )
    kept = {step.name for step in steps if step.kind == "Input"}
    if not wanted and (unused := [name for name in free if name not in kept and name not in outputs]):
        attempt.notices.append(f"no output needs the values of {_shown(unused)}; leave them out")
    return steps, attempt.notices


def _runs_on(model: Model, steps: Sequence[Step]) -> bool:
    """Whether each call goes on from the last.

    Converters give every LSTM variables, even one whose user resets them before each sequence. But nobody
    resets a stream, or an LSTM that takes one step a call, and a reset is for the whole model or for nothing.
    """
    return bool(model.metadata(schema.STATEFUL)) or any(
        step.kind == "_Past" or (step.kind == "LSTM" and step.settings["stateful"] and step.shape[0] == 1)
        for step in steps
    )


def _batches(inputs: Sequence[Tensor]) -> list[int]:
    """The file does not say which axis is the batch. It is a size that all inputs begin with, or else 1."""
    leading = {tensor.shape[0] if len(tensor.shape) > 1 else 1 for tensor in inputs}
    return [*leading, 1] if len(leading) == 1 and min(leading) > 1 else [1]


class _Attempt(Conversion):
    """A conversion with its ends, whose faults are problems among the others."""

    def __init__(self, model: Model, outputs: dict[str, int]) -> None:
        super().__init__(model, list(outputs.values()))
        self.outputs, model.spent = outputs, 0
        self.steps: dict[str, Step] = {}
        self.notices: list[str] = []

    def run(
        self, inputs: dict[str, int], batch: int, shapes: Mapping[str, Shape], constants: Mapping[str, Array]
    ) -> None:
        for name, index in inputs.items():
            try:
                if name in constants:
                    self.values[index] = _fixed(self.model, self.model.tensor(index), constants[name])
                elif index in self.needed:
                    self.model.count_operands(1)
                    self.start(index, self._entered(name, self.model.tensor(index), batch, shapes.get(name)))
            except Unsupported as error:
                self.values[index] = Lost.TENSOR
                self.note(f"input: {error}", name)
        self.shapes_hold = batch == 1 and not shapes and not self.problems
        self.convert_all()
        for name, index in self.outputs.items():
            try:
                if step := self._left(name, index, self.notices):
                    self.steps[name] = step
            except Unsupported as error:
                self.note(f"output: {error}", name)

    def _entered(self, name: str, tensor: Tensor, batch: int, sample: Shape | None) -> TensorView:
        if not (tensor.is_float or "INT" in tensor.type):
            raise Unsupported(f"type {tensor.type}; expected floats or integers")
        shape = tensor.shape or (1, *(sample or ()))
        axis = shape.index(batch) if batch in shape[: min(len(shape) - 1, 1 + (len(shape) == 3))] else None
        own = tuple(size for place, size in enumerate(shape) if place != axis) or (1,)
        is_open = [each for place, each in enumerate(tensor.is_open) if place != axis]
        # An open size is stored as 1, unless someone has resized the file.
        shown = tuple(
            "?" if not size or (size == 1 and is_open[place : place + 1] == [True]) else size
            for place, size in enumerate(own)
        )
        if sample is None and "?" in shown:
            raise Unsupported(f"a sample's shape is left open, as {shown}; give it with input_shape=")
        if sample is not None and len(sample) != len(own):
            if sample != layer_shape(own):
                raise Unsupported(f"input_shape is {sample}; expected {len(own)} sizes, as in {shown}")
            sample = None
        x = input_view(name, sample or own, axis, batch, self.notices)
        if numbers := tensor.quantization:
            x.step.quantized = Quantized(numbers, (numbers,))
        return x

    def _left(self, name: str, index: int, notices: list[str]) -> Step | None:
        y = self.lookup(index)
        if isinstance(y, Lost):
            return None
        if not isinstance(y, TensorView):
            raise Unsupported("a constant; expected it to come from the model's input")
        return output_step(y, name, notices)

    def refusal(self) -> str:
        """The problems, and on each path back from the outputs, the first tensor that could be one itself."""
        report = self.report()
        producers = {index: each for each in self.model.operators for index in each.outputs}
        seen, found, waiting = set(), [], list(reversed(self.outputs.values()))
        while waiting:
            index = waiting.pop()
            if index in seen or index not in producers or producers[index].kind in MEASURING:
                continue
            seen.add(index)
            with contextlib.suppress(Unsupported):
                if index in self.values and index not in self.unreached and self._left("", index, []):
                    found.append(self.model.tensor(index).name)
                    continue
            waiting += reversed(producers[index].inputs)
        if found and found != list(self.outputs):
            shown = listed(repr(plain(name, 1024)) for name in found)
            report += f". To load what comes before, pass outputs=[{shown}]"
        return report


def _fixed(model: Model, tensor: Tensor, given: Array) -> Array:
    """The caller's real values, as the input would store them."""
    if given.size != 1 and given.shape != tensor.shape:
        raise Unsupported(
            f"constants gives it the shape {given.shape}; expected {tensor.shape}, or one number"
        )
    model.spend(tensor.shape)
    if tensor.quantization:
        limits = np.iinfo(tensor.type.lower())
        given = (
            (rounded(given / tensor.scales[0]) + tensor.zero_points[0])
            .clip(limits.min, limits.max)
            .astype(limits.dtype)
        )
    elif not tensor.is_float and (given != np.floor(given)).any():
        raise Unsupported(f"constants gives it fractions; expected {tensor.type}")
    else:
        given = given.astype(np.float32 if tensor.is_float else np.int64)
    return np.broadcast_to(given.reshape(()) if given.size == 1 else given, tensor.shape)
