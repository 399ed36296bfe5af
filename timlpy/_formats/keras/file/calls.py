"""Each call of a layer, in order, with nested models and `TimeDistributed` spelled out."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from timlpy._formats.keras.file.layers import MAX_LAYERS, MODELS, KerasLayer, Version
from timlpy._formats.keras.file.weights import RECURRENT
from timlpy._formats.messages import plain
from timlpy.errors import FormatError

# The calls around the layer of a TimeDistributed, which make its steps part of the batch and part them again.
FOLD, UNFOLD = "TimeDistributed input", "TimeDistributed output"
_MAX_TENSORS = 60_000  # each time that a call or a model lists one


class Reference(NamedTuple):
    """One of the results of one of a layer's calls."""

    layer: str
    call: int
    result: int


@dataclass(frozen=True)
class Constant:
    """An operand that is a number or a list of them."""

    value: Any


@dataclass(eq=False)
class Call:
    """Tensors go by their names. `options` are the call's other arguments."""

    kind: str
    layer: KerasLayer
    inputs: list[Any]
    outputs: list[Any]
    options: dict[str, Any]
    trainable: bool

    @property
    def reads(self) -> list[Any]:
        return [name for name in self.inputs if isinstance(name, str)]


@dataclass
class _Arguments:
    operands: list[Any]
    options: dict[str, Any] = field(default_factory=dict)
    results: int = 1  # that are read, which is all that shows of a layer that we don't know


class _Context(NamedTuple):
    """What a model or a wrapper hands down to its layers."""

    scope: str
    trainable: bool
    options: dict[str, Any]
    is_folded: bool


class Graph:
    """`inputs` and `outputs` map the model's names for its ends to tensors."""

    def __init__(self, model: KerasLayer, version: Version) -> None:
        self._version = version
        self._visits = self._tensors = 0
        self._taken: dict[str, int] = {}
        self._outer = {layer.name for layer in model.parts}
        self.calls: list[Call] = []
        self.named: dict[str, str] = {}  # the tensors at which the model can be cut
        self.declared: dict[str, dict[str, Any]] = {}  # each input's config
        self.inputs: dict[str, str] = {}
        for name, config in _declared_inputs(model):
            tensor = self._fresh(name, "")
            self.inputs[tensor], self.declared[tensor] = tensor, config
        context = _Context("", model.trainable, {}, False)
        self.outputs: dict[str, str] = {}
        for place, (name, tensor) in enumerate(self._model(model, list(self.inputs), context)):
            self.outputs[f"{name}:{place}" if name in self.outputs else name] = tensor
        if not self.inputs or not self.outputs:
            raise FormatError("the model has no input or no output")

    def _fresh(self, name: str, scope: str) -> str:
        """A layer's name; in its model's scope if that is taken, and with a number for each later call."""
        if scope and (name in self._outer or name in self._taken):
            name = f"{scope}/{name}"
        stem = name
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}#{self._taken[stem]}"
        self._taken[name] = 1
        return name

    def _model(self, model: KerasLayer, inputs: list[Any], context: _Context) -> list[tuple[str, str]]:
        """The name and the tensor of each output."""
        if model.kind != "Sequential":
            return self._functional(model, inputs, context)
        results = [(tensor, tensor) for tensor in inputs]
        for layer in model.parts:
            if layer.kind != "InputLayer":
                results = self._call(layer, _Arguments([tensor for _, tensor in results]), context)
        return results

    def _functional(self, model: KerasLayer, inputs: list[Any], context: _Context) -> list[tuple[str, str]]:
        layers = {layer.name: layer for layer in model.parts}
        calls = {
            (layer.name, index): self._arguments(node)
            for layer in model.parts
            for index, node in enumerate(layer.entry["inbound_nodes"])
        }
        ends = list(_ends(model.config["output_layers"]))
        self._count_tensors(len(layers) + len(ends) + len(inputs))
        self._renumber(layers, list(calls.values()), ends)
        for each in _references(calls.values(), ends):
            if call := calls.get(each[:2]):
                call.results = max(call.results, each.result + 1)
        starts = [start for _, start in _ends(model.config["input_layers"])]
        if len(starts) != len(inputs):
            raise FormatError(f"{plain(model.name)!r} has {len(starts)} inputs, but is given {len(inputs)}")
        results = {start[:2]: [(tensor, tensor)] for start, tensor in zip(starts, inputs, strict=True)}
        for key in _in_order(calls):
            if key in calls:
                operands = [
                    _result(results, each)[1] if isinstance(each, Reference) else each
                    for each in calls[key].operands
                ]
                results[key] = self._call(layers[key[0]], replace(calls[key], operands=operands), context)
        return [(name or _result(results, end)[0], _result(results, end)[1]) for name, end in ends]

    def _arguments(self, node: Any) -> _Arguments:
        self._count_visit()
        if isinstance(node, dict):  # Keras 3
            given, options = list(_leaves(node["args"])), dict(node["kwargs"])
        else:
            entries = list(_leaves(node))
            given = [entry[2] if entry[0] == "_CONSTANT_VALUE" else entry for entry in entries]
            options = dict(entries[0][3] or {}) if len(entries[0]) > 3 else {}
        for key in ("inputs", "sequences", "initial_state", "x1", "x2", "y"):
            given += _leaves(options.pop(key, None))
        self._count_tensors(len(given))
        return _Arguments([_reference(each) or Constant(each) for each in given], options)

    def _renumber(
        self, layers: dict[str, KerasLayer], calls: list[_Arguments], ends: list[tuple[str, Reference]]
    ) -> None:
        """Keras may count the making of a nested model as its first call."""
        if self._version.major == 2:  # whether it does depends on how that was made
            shifted = set(layers) - {each.layer for each in _references(calls, ends) if each.call == 0}
            for call in calls:
                call.operands = [_earlier(each, shifted) for each in call.operands]
        else:
            shifted = {name for name, layer in layers.items() if "output_layers" in layer.config}
        ends[:] = [(name, _earlier(end, shifted)) for name, end in ends]

    def _count_tensors(self, count: int) -> None:
        self._tensors += count
        if self._tensors > _MAX_TENSORS:
            raise FormatError(f"its calls list more tensors than the limit of {_MAX_TENSORS:,}")

    def _count_visit(self) -> None:
        self._visits += 1
        if self._visits > 2 * MAX_LAYERS or len(self.calls) > MAX_LAYERS:
            raise FormatError(f"its layers are called more often than the limit of {MAX_LAYERS:,}")

    def _call(self, layer: KerasLayer, given: _Arguments, context: _Context) -> list[tuple[str, str]]:
        self._count_visit()
        name = self._fresh(layer.name, context.scope)
        options = context.options | {key: value for key, value in given.options.items() if value is not None}
        trainable = context.trainable and layer.trainable
        if layer.kind in MODELS and self._version.major > 2:  # its layers may be unfrozen one by one
            trainable = context.trainable
        inner = _Context(name, trainable, options, context.is_folded)
        if layer.kind in MODELS:
            tensors = [tensor for _, tensor in self._model(layer, given.operands, inner)]
        elif layer.kind == "TimeDistributed":
            tensors = self._distributed(layer, given.operands, inner)
        else:
            count = max(_count_results(layer), given.results)
            self._count_tensors(count + len(given.operands))
            tensors = [name, *(self._fresh(f"{name}:{place}", "") for place in range(1, count))]
            self.calls.append(Call(layer.kind, layer, given.operands, tensors, options, inner.trainable))
        names = [f"{name}:{place}" if place else name for place in range(len(tensors))]
        if not context.is_folded:
            self.named |= zip(names, tensors, strict=True)
        return list(zip(names, tensors, strict=True))

    def _distributed(self, wrapper: KerasLayer, inputs: list[Any], context: _Context) -> list[str]:
        folded = self._fresh(f"{context.scope}/steps", "")
        self.calls.append(Call(FOLD, wrapper, inputs, [folded], {}, False))
        results = self._call(wrapper.parts[0], _Arguments([folded]), context._replace(is_folded=True))
        operands = [*(tensor for _, tensor in results), *inputs[:1]]
        self.calls.append(Call(UNFOLD, wrapper, operands, [context.scope], {}, False))
        return [context.scope]


def _declared_inputs(model: KerasLayer) -> list[tuple[str, dict[str, Any]]]:
    if model.kind != "Sequential":
        layers = {layer.name: layer for layer in model.parts}
        starts = _ends(model.config["input_layers"])
        return [(name or start.layer, layers[start.layer].config) for name, start in starts]
    first = model.parts[0]
    if first.kind == "InputLayer":
        return [(first.name, first.config)]
    built = model.config.get("build_input_shape") or model.entry.get("build_config", {}).get("input_shape")
    shapes = (
        each.config.get("batch_input_shape") or each.config.get("batch_shape") for each in _heads(first)
    )
    return [(f"{first.name}_input", {"batch_shape": next(filter(None, shapes), built)})]


def _heads(layer: KerasLayer) -> Iterator[KerasLayer]:
    """The layer, and if it is a model, those that it begins with."""
    yield layer
    if layer.kind in MODELS and layer.parts:
        yield from _heads(layer.parts[0])


def _count_results(layer: KerasLayer) -> int:
    if layer.kind == "Bidirectional":
        states = sum(_count_results(part) - 1 for part in layer.parts)
        return states + (2 if layer.config.get("merge_mode", "concat") is None else 1)
    if layer.kind in RECURRENT and layer.config.get("return_state"):
        return 3 if layer.kind == "LSTM" else 2
    return 1


def _result(results: dict[Any, list[tuple[str, str]]], wanted: Reference) -> tuple[str, str]:
    found = results.get(wanted[:2])
    if not found or not 0 <= wanted.result < len(found):
        raise FormatError(f"a result of {plain(wanted.layer)!r} is read, but nothing gives it")
    return found[wanted.result]


def _references(calls: Iterable[_Arguments], ends: list[tuple[str, Reference]]) -> list[Reference]:
    operands = [each for call in calls for each in call.operands if isinstance(each, Reference)]
    return operands + [end for _, end in ends]


def _earlier(operand: Any, layers: set[str]) -> Any:
    if isinstance(operand, Reference) and operand.layer in layers:
        return operand._replace(call=operand.call - 1)
    return operand


def _in_order(calls: dict[tuple[str, int], _Arguments]) -> list[tuple[str, int]]:
    reads = {
        key: [each[:2] for each in call.operands if isinstance(each, Reference)]
        for key, call in calls.items()
    }
    try:
        return list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as error:
        raise FormatError(f"its layers form a cycle through {plain(error.args[1][0][0])!r}") from None


def _reference(value: Any) -> Reference | None:
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        value = value["config"]["keras_history"]
    if isinstance(value, list) and [type(each) for each in value[:3]] == [str, int, int]:
        return Reference(*value[:3])
    return None


def _leaves(value: Any) -> Iterator[Any]:
    """The tensors and constants in lists and dicts, in Keras's order. A list of numbers is one constant."""
    if _reference(value) or (isinstance(value, list) and value[:1] == ["_CONSTANT_VALUE"]):
        yield value
    elif isinstance(value, dict) and "class_name" not in value:
        yield from itertools.chain.from_iterable(_leaves(value[key]) for key in sorted(value))
    elif isinstance(value, list) and not _is_numbers(value):
        yield from itertools.chain.from_iterable(map(_leaves, value))
    elif value is not None:
        yield value


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_is_numbers, value))
    return isinstance(value, (int, float))


def _ends(structure: Any) -> Iterator[tuple[str, Reference]]:
    """A model's inputs or outputs, each with its key if it is in a dict."""
    if reference := _reference(structure):
        yield "", reference
    elif isinstance(structure, dict):
        for key in sorted(structure):
            yield from ((f"{key}/{name}" if name else key, end) for name, end in _ends(structure[key]))
    elif isinstance(structure, list):
        for each in structure:
            yield from _ends(each)
    else:
        raise TypeError(f"{structure!r:.50} among a model's inputs or outputs")
