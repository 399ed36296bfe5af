"""Makes a file's recurrent layers keep their state themselves, in place of inputs and outputs for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._model.connect import connect
from timlpy.layers import GRU, LSTM, RNN, Input, Layer

_RECURRENT = (LSTM, GRU, RNN)
_MOST_VALUES = 1 << 22  # of a layer that carries only states
_BY_HAND = "load the file without stateful, and pass the state yourself"
_Numbers = NDArray[np.int64]


def with_stateful(layers: Sequence[Layer], stateful: bool) -> list[Layer]:
    """A file's layers, which have no weights yet, with `stateful` set. What prevents that is a ValueError."""
    recurrent = [layer for layer in layers if isinstance(layer, _RECURRENT)]
    if not stateful and any(layer._kind == "past" for layer in layers):
        raise ValueError("stateful=False does not go with a stream, which must keep the past")
    if all(layer._settings.stateful == stateful for layer in recurrent):
        return list(layers)
    live = connect(layers, max_batch_size=1, dtype="float32", seed=0)
    kept = _Carriers(live).needed() if stateful else {layer.name for layer in live}
    changed = [
        _remade(layer, twin, stateful) if layer in recurrent else layer
        for layer, twin in zip(layers, live, strict=True)
        if twin.name in kept
    ]
    first = next(layer for layer in changed if isinstance(layer, Input))
    return [first, *(layer for layer in changed if layer is not first)]


def _remade(layer: Layer, live: Layer, stateful: bool) -> Layer:
    settings: dict[str, Any] = {**layer._arguments(), "stateful": stateful}
    inputs = live.inputs[:1] if stateful else live.inputs
    assert isinstance(layer, _RECURRENT)
    twin = type(layer)(**settings, name=live.name, inputs=inputs)
    twin.trainable, twin.lr_scale, twin._origins = layer.trainable, layer.lr_scale, layer._origins
    if numbers := layer._quantized:
        twin._quantize(numbers._replace(inputs=numbers.inputs[: len(inputs)]).described())
    return twin


class _Carriers:
    """Numbers each value of the inputs and last states, and follows them through the moves."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = {layer.name: layer for layer in layers}
        self._recurrent = [layer for layer in layers if isinstance(layer, _RECURRENT)]
        self._next = 0
        self._lasts = {
            layer.name: {part: self._fresh((width,)) for part, width in layer._state_parts().items()}
            for layer in self._recurrent
        }
        self._numbers: dict[str, _Numbers] = {}
        for layer in layers:
            if math.prod(layer._shape) <= _MOST_VALUES and (numbers := self._through(layer)) is not None:
                self._numbers[layer.name] = numbers

    def needed(self) -> set[str]:
        """The layers that remain once each recurrent one reads its sequence alone."""
        read = {name for layer in self._layers.values() for name in layer.inputs}
        outputs = [name for name in self._layers if name not in read]
        fed = self._fed_back()
        for source, wanted in fed.items():
            twins = [name for name in outputs if self._gives(name, wanted)]
            if not twins:
                raise ValueError(
                    f"stateful=True: the input {source!r} starts a recurrent layer, but no output gives the "
                    f"last state in the same layout; {_BY_HAND}"
                )
            rest = [name for name in outputs if name != twins[-1]]
            if self._leading_to(rest).issuperset(self._lasts):  # or else that output is also the result
                outputs = rest
        needed = self._leading_to(outputs)
        if shared := sorted(needed.intersection(fed)):
            raise ValueError(
                f"stateful=True: the input {shared[0]!r} holds more than the state of recurrent layers; "
                + _BY_HAND
            )
        return needed

    def _fed_back(self) -> dict[str, _Numbers]:
        """For each input that has first states, the last state that each value should be; or -1."""
        fed: dict[str, _Numbers] = {}
        for layer in self._recurrent:
            for name, (part, last) in zip(layer.inputs[1:], self._lasts[layer.name].items(), strict=False):
                sources = [each for each in self._leading_to([name]) if isinstance(self._layers[each], Input)]
                is_moved = name in self._numbers and len(sources) == 1 and sources[0] in self._numbers
                places = self._numbers[name] - self._numbers[sources[0]].flat[0] if is_moved else None
                if places is None or places.min() < 0:
                    raise ValueError(
                        f"stateful=True: {layer.name} takes its first {part} from {name}, which is no input "
                        "of the model, so it has no state of its own to keep; load the file without stateful"
                    )
                wanted = fed.setdefault(sources[0], np.full(self._numbers[sources[0]].size, -1))
                wanted[places] = np.where(wanted[places] == -1, last, -2)  # two layers can't both get theirs
        return fed

    def _gives(self, output: str, wanted: _Numbers) -> bool:
        numbers = self._numbers.get(output)
        if numbers is None or numbers.size != wanted.size:
            return False
        return bool(((numbers.ravel() == wanted) | (wanted == -1)).all())

    def _leading_to(self, names: Sequence[str]) -> set[str]:
        found = set(names)
        for name, layer in reversed(self._layers.items()):
            if name in found:
                found.update(layer.inputs[:1] if name in self._lasts else layer.inputs)
        return found

    def _fresh(self, shape: tuple[int, ...]) -> _Numbers:
        count = math.prod(shape)
        if self._next + count > 4 * _MOST_VALUES:
            raise ValueError("stateful=True: the model's inputs and states are too large to follow")
        self._next += count
        return np.arange(self._next - count, self._next).reshape(shape)

    def _through(self, layer: Layer) -> _Numbers | None:
        kind, settings = layer._kind, layer._arguments()
        if kind == "input":
            is_raw = settings["mean"] is None and np.all(settings["scale"] == 1)
            return self._fresh(layer._shape) if is_raw and self._starts_a_layer(layer.name) else None
        if kind == "final_state":
            return self._lasts[layer.inputs[0]][settings["part"]]
        if layer.name in self._lasts and math.prod(layer._shape) == layer.channel:
            return self._lasts[layer.name]["output"].reshape(layer._shape)
        if not all(name in self._numbers for name in layer.inputs):
            return None
        sources = [self._numbers[name][np.newaxis] for name in layer.inputs]
        if kind == "concat":
            moved = np.concatenate(sources, settings["axis"] or (1 if len(layer._shape) == 3 else -1))
        elif kind == "transpose":
            moved = sources[0].transpose(settings["axes"])
        elif kind == "slice":
            kept = np.arange(sources[0].shape[settings["axis"]])[
                settings["start"] : settings["stop"] : settings["step"]
            ]
            moved = sources[0].take(kept, settings["axis"])
        elif kind == "reshape":
            moved = sources[0]
        else:
            return None
        return moved.reshape(layer._shape)

    def _starts_a_layer(self, name: str) -> bool:
        return name in self._leading_to([each for layer in self._recurrent for each in layer.inputs[1:]])
