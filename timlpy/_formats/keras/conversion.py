"""What is particular to Keras in a pass over a graph: its inputs, and the settings that nothing has read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from timlpy._formats.importing.allowance import Unsupported, check_rank
from timlpy._formats.importing.conversion import Conversion, Lost, Operands
from timlpy._formats.importing.ends import input_view, sample_sizes
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.nodes import Converter, Converters
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.keras import ops  # noqa: F401 (fills the table)
from timlpy._formats.keras.file.calls import Call, Constant
from timlpy._formats.keras.file.model import Model
from timlpy._formats.keras.nodes import CONVERTERS, KerasNode, is_integer
from timlpy._formats.messages import plain

_BATCH = 2  # stands for any, and shows the layers that would mix samples
_MASKING = "masking is unsupported, and the steps that it skips would count here"


class KerasConversion(Conversion[str, Call]):
    CONVERTERS, FOLDERS, MEASURING = CONVERTERS, Converters(), ()
    ADVICE: ClassVar[Mapping[str, str]] = {  # type: ignore[misc]
        "Lambda": "it holds Python code, which is never run",
        "Masking": _MASKING,
    }

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._model = model
        self.notes: dict[str, list[str]] = {}

    def start(self, shapes: Mapping[str, Shape], needed: Sequence[Call], outputs: Iterable[str]) -> None:
        read, images = {name for call in needed for name in call.reads}.union(outputs), _channels_last(needed)
        for name, config in self._model.graph.declared.items():
            with self.taking_input(name, name):
                if name in read:
                    x = self._enter(name, config, shapes.get(name))
                    # If a Rescaling came first, exported C would take the input's rows for its channels.
                    self.values[name] = x.by_channel([3]) if name in images and x.ndim == 4 else x

    def _enter(self, name: str, config: dict[str, Any], sample: Shape | None) -> TensorView:
        if config.get("ragged") or config.get("dtype") == "string":
            raise Unsupported("ragged values or text; expected an array of numbers")
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        if shape is None:
            shape = [None] * (1 + len(sample or [None]))
        if not isinstance(shape, list) or not all(size is None or is_integer(size, 1) for size in shape):
            raise Unsupported(f"the shape {plain(shape)}; expected positive sizes")
        check_rank(shape)
        shown = tuple(size or "?" for size in shape[1:])
        sizes = sample_sizes(tuple(size or 0 for size in shape[1:]), shown, sample, is_open="?" in shown)
        return input_view(name, sizes, 0, _BATCH, self.notices)

    def lookup(self, key: str) -> Value | Lost:
        return self.values.get(key, Lost.TENSOR)

    def operands(self, operator: Call) -> Operands:
        return [None if isinstance(each, Constant) else self.lookup(each) for each in operator.inputs]

    def label(self, operator: Call) -> str:
        return str(operator.outputs[0])

    def objections(self, converter: Converter | None, operator: Call, inputs: Operands) -> list[str]:
        if converter is None:
            return [self.ADVICE.get(operator.kind, "an unsupported or custom layer, whose code is never run")]
        problems = [
            _MASKING if key == "mask" else f"the argument {plain(key)}={plain(repr(value))}"
            for key, value in operator.options.items()
            if key not in ("training", "name") and not _is_unset(value)
        ]
        most = converter.rules.get("inputs", 1)
        if len(inputs) > most:
            problems.append(f"{len(inputs)} inputs; expected at most {most}")
        return problems

    def convert(self, converter: Converter, operator: Call, inputs: list[Value | None]) -> list[Value]:
        for place, operand in enumerate(operator.inputs):
            if isinstance(operand, Constant):
                inputs[place] = np.asarray(operand.value, np.float32)
        node = KerasNode(self._model, inputs, operator, operator.layer, self.notes, self.unrolled)
        try:
            results = converter.results(node)
            node.refuse_unread(converter.rules.get("ignores", ()))
        except AttributeError as error:  # a setting that should be a dict is something else
            raise TypeError(error) from None
        if len(results) != len(operator.outputs):
            raise Unsupported(f"{len(operator.outputs)} outputs; expected {len(results)}")
        for name, y in zip(operator.outputs, results, strict=True):
            if isinstance(y, TensorView):
                y.step.name = y.step.name or name
        return results

    def define(self, operator: Call, results: list[Value], lost: Lost) -> None:
        for place, name in enumerate(operator.outputs):
            self.values[name] = results[place] if results else Lost.TENSOR
            if name not in self._model.graph.named:
                self.unfit_ends.add(name)


def _channels_last(calls: Sequence[Call]) -> set[str]:
    """The tensors that a later layer takes for images with the channels last, their axes unmoved."""
    images: set[str] = set()
    for call in reversed(calls):
        if "2D" in call.kind or call.kind in ("Resizing", "CenterCrop"):
            if call.layer.config.get("data_format") != "channels_first":
                images.update(call.reads)
        elif call.kind not in ("Permute", "Reshape") and not images.isdisjoint(call.outputs):
            images.update(call.reads)
    return images


def _is_unset(value: Any) -> bool:
    """A call with several inputs has a mask of None for each."""
    return value is None or (isinstance(value, list) and all(each is None for each in value))
