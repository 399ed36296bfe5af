"""A call of a layer as its converter sees it. It notes the settings that are read, so that none is missed."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.nodes import Converters, FileNode
from timlpy._formats.importing.tensors.views import TensorView, axis_of
from timlpy._formats.keras.file.calls import Call
from timlpy._formats.keras.file.layers import KerasLayer
from timlpy._formats.keras.file.model import Model
from timlpy._formats.messages import plain
from timlpy._support.limits import MAX_DIMENSION

_Choice = TypeVar("_Choice")

# The rules are `inputs`, the most that a call may have; and `ignores`, settings that change no prediction.
CONVERTERS = Converters()
converts = CONVERTERS.register

_IGNORED = ("name", "trainable", "seed", "autocast", "batch_input_shape", "input_shape", "input_dim")
_PENALTIES = ("_regularizer", "_constraint")
UNPENALISED = "predictions are the same, but training here leaves out regularisers and constraints"
_FLOATS = ("float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16", "_infer", None)


@dataclass
class KerasNode(FileNode[Model]):
    call: Call
    layer: KerasLayer  # the call's, or one that it wraps
    notes: dict[str, list[str]]  # the layers that each warning is about
    unrolled: list[str]
    read: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return str(self.call.outputs[0])

    def of(self, layer: KerasLayer, inputs: Sequence[Any]) -> KerasNode:
        return KerasNode(self.file, list(inputs), self.call, layer, self.notes, self.unrolled)

    def note(self, warning: str) -> None:
        names = self.notes.setdefault(warning, [])
        if names[-1:] != [self.name]:  # both halves of a Bidirectional have its name
            names.append(self.name)

    def refusal(self, key: str, expected: str) -> Unsupported:
        return Unsupported(f"{key}={plain(repr(self.layer.config.get(key)))}; expected {expected}")

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        value = self.layer.config.get(key)
        return default if value is None else value

    def choice(self, key: str, known: Sequence[_Choice]) -> _Choice:
        """The first is the default."""
        value = self.get(key, known[0])
        if value not in known:
            raise self.refusal(key, " or ".join(map(repr, known)))
        return known[known.index(value)]

    def flag(self, key: str, default: bool = False) -> bool:
        return self.choice(key, (default, not default))

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if not isinstance(value, (int, float)) or math.isnan(value):
            raise self.refusal(key, "a number")
        return float(value)

    def integers(self, key: str, count: int | None = None, default: Any = None, least: int = 1) -> list[int]:
        """One integer stands for all `count`."""
        value = self.get(key, default)
        values = value if isinstance(value, list) else [value] * (count or 1)
        if count not in (None, len(values)) or not all(is_integer(each, least) for each in values):
            raise self.refusal(key, f"{count or 'some'} integers" if count != 1 else "an integer")
        return values

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        return self.integers(key, 1, default, least)[0]

    def axes(self, x: TensorView, key: str = "axis") -> list[int]:
        axes = sorted({axis_of(axis, x.ndim) for axis in self.integers(key, None, -1, -x.ndim)})
        if not axes or 0 in axes:
            raise self.refusal(key, "axes of a sample")
        return axes

    def axis(self, x: TensorView) -> int:
        first, *others = self.axes(x)
        if others:
            raise self.refusal("axis", "one axis")
        return first

    @property
    def is_channels_first(self) -> bool:
        return self.choice("data_format", ("channels_last", "channels_first")) == "channels_first"

    def area(self, rank: int) -> range:
        """The axes of the steps, or of the rows and cols."""
        return range(2, rank + 2) if self.is_channels_first else range(1, rank + 1)

    @property
    def trains(self) -> bool:
        """Whether the layer acts otherwise in training. Keras 3 overrides a call's `training=False`."""
        training = self.call.options.get("training")
        if training:
            raise Unsupported("it is called with training=True, so that it predicts as in training")
        return training is None or self.file.version.major > 2

    def weight(self, role: str, shape: Sequence[int]) -> Array:
        if role not in self.layer.weights:
            raise Unsupported(self.layer.fault or f"the file lacks its {role}")
        values = self.layer.weights[role]
        if values.shape != tuple(shape) or values.dtype.kind != "f":
            found = f"{values.dtype.name} of shape {values.shape}"
            raise Unsupported(f"its {role} is {found}; expected floats of shape {tuple(shape)}")
        return self.once(role, lambda: self.file.spool.converted(values, np.float32))

    def once(self, key: object, make: Callable[[], Array]) -> Array:
        """The same array for each call of the layer, by which their copies are tied."""
        if key not in self.layer.derived:
            self.layer.derived[key] = make()
        return self.layer.derived[key]

    def give(self, step: Step, weights: dict[str, Array], suffix: str = "") -> None:
        """Make the step the layer's own."""
        self.file.count_copies(weights.values())
        step.weights, step.name = weights, self.name + suffix
        step.frozen = not (self.call.trainable and self.layer.trainable)

    def refuse_unread(self, ignored: Collection[str] = ()) -> None:
        """A setting that no converter knows may change the results, unless it is switched off."""
        policy = self.get("dtype")
        name = policy["config"].get("name", policy["class_name"]) if isinstance(policy, dict) else policy
        if name not in _FLOATS:
            raise Unsupported(f"the dtype {plain(name)!r}; expected floats")
        for key, value in self.layer.config.items():
            is_known = key in self.read or key in _IGNORED or key in ignored
            if value and not (is_known or key.endswith(("_initializer", *_PENALTIES))):
                raise Unsupported(f"the setting {plain(key)}={plain(repr(value))}")
        is_penalised = any(value for key, value in self.layer.config.items() if key.endswith(_PENALTIES))
        if is_penalised and self.call.trainable:
            self.note(UNPENALISED)


def is_integer(value: object, least: int) -> bool:
    return type(value) is int and least <= value <= MAX_DIMENSION


def rank_of(node: KerasNode) -> int:
    """That in the name of its class, as in Conv2D."""
    return 1 if "1D" in node.layer.kind else 2
