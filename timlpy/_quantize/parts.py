"""The parts of an output whose errors count by themselves, since an average would hide a lost one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy.layers import Layer, Nonlinear


class Along:
    """Each place along an axis of a batch is a part. With None, all values are one."""

    def __init__(self, layer: Layer, axis: int | None) -> None:
        self.layer, self.axis = layer, axis
        self._others = tuple(each for each in range(1, 1 + len(layer._shape)) if each != axis)

    def means(self, batch: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each sample, with the mean of each part."""
        return np.asarray(batch.mean(axis=self._others) if self._others else batch).reshape(len(batch), -1)

    def spread(self, figures: NDArray[np.float64]) -> NDArray[np.float64]:
        """A figure for each part, as one for each value."""
        return figures.reshape([-1 if axis == self.axis else 1 for axis in range(1 + len(self.layer._shape))])

    def describe(self, part: int) -> str:
        if self.axis is None or self.layer._shape[self.axis - 1] == 1:
            return self.layer.name
        what = "channel" if self.axis == channels_of(self.layer).axis else "row"
        return f"{what} {part} of {self.layer.name}"


class Joined:
    """Each part came from one layer, through Concats. `origins` has that layer's index in `names`."""

    def __init__(self, layer: Layer, origins: NDArray[np.int32], names: list[str]) -> None:
        self.layer = layer
        present, parts, self._sizes = np.unique(origins.ravel(), return_inverse=True, return_counts=True)
        self._parts, self._names = parts, [names[index] for index in present]

    def means(self, batch: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array([np.bincount(self._parts, sample.ravel()) for sample in batch]) / self._sizes

    def spread(self, figures: NDArray[np.float64]) -> NDArray[np.float64]:
        return figures[self._parts].reshape(self.layer._shape)

    def describe(self, part: int) -> str:
        return f"the part of {self.layer.name} from {self._names[part]}"


Parts = Along | Joined  # a way to divide a layer's values


def channels_of(layer: Layer) -> Along:
    return Along(layer, 1 if len(layer._shape) == 3 else len(layer._shape))


def maker_of(output: Layer, layers: Mapping[str, Layer]) -> Layer:
    """The layer that made an output's values, before any that only rearrange them."""
    while output._traits.values == "rearranged":
        output = layers[output.inputs[0]]
    return output


def function_of(layer: Layer) -> str:
    return layer._settings.function if isinstance(layer, Nonlinear) else ""


def judged_for(output: Layer, layers: Mapping[str, Layer]) -> Layer:
    """The layer whose error counts for an output. An index has no error by degrees, so its scores' does."""
    maker = maker_of(output, layers)
    return layers[maker.inputs[0]] if maker._traits.values == "indices" else output


def parts_of(output: Layer, layers: Mapping[str, Layer]) -> Iterator[Parts]:
    """The ways to divide an output, or a layer just before it."""
    maker = maker_of(output, layers)
    if maker._kind == "softmax":
        yield channels_of(layers[maker.inputs[0]])
        return
    yield from map(channels_of, dict.fromkeys([output, maker]))
    origins = _origins(output, layers) if len(output._shape) > 1 else None  # a vector has only channels
    if origins is not None:
        yield Joined(output, origins, list(layers))
    # A detector often gives (features, anchors), where a sequence would have (steps, features).
    if (
        len(output._shape) == 2
        and output.row < output.channel
        and (origins is not None or maker is not output)
    ):
        yield Along(output, 1)


def _origins(output: Layer, layers: Mapping[str, Layer]) -> NDArray[np.int32] | None:
    """For each value, the index of the layer that gave it to a Concat; or None where none joined them."""
    reached = {output.name}
    for layer in reversed(list(layers.values())):
        if layer.name in reached and (
            layer._kind == "concat" or layer._traits.values == "rearranged" or _stays(layer)
        ):
            reached.update(layer.inputs)
    places = {name: place for place, name in enumerate(layers)}
    found: dict[str, NDArray[np.int32]] = {}
    for layer in (each for each in layers.values() if each.name in reached):
        joined = [found[name] for name in layer.inputs if name in found]
        if layer._kind == "concat":
            pieces = [found.get(name, _filled(layers[name], places[name])) for name in layer.inputs]
            axis = np.not_equal(pieces[0].shape, layer._shape).argmax()
            found[layer.name] = np.concatenate(pieces, axis)
        elif joined and layer._kind == "reshape":
            found[layer.name] = joined[0].reshape(layer._shape)
        elif joined and layer._kind == "transpose":
            found[layer.name] = joined[0][None].transpose(layer._settings.axes)[0]
        elif joined and _stays(layer) and joined[0].shape == layer._shape:
            found[layer.name] = joined[0]
    return found.get(output.name)


def _stays(layer: Layer) -> bool:
    """Whether each value stays in its place."""
    return layer._traits.reach in ("value", "channel")


def _filled(layer: Layer, value: int) -> NDArray[Any]:
    return np.broadcast_to(np.int32(value), layer._shape)
