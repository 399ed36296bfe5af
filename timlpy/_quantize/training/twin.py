"""An integer network as float layers that clip where it does, and that can also round as it does."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence

from timlpy._layers.integers import element_read_by, gains_of, gains_read_by
from timlpy._model.connect import connect
from timlpy._model.integers import dequantized
from timlpy._model.optimizers import Adam
from timlpy._model.options import Options
from timlpy._numbers.formats import Format, Quantization, real_range
from timlpy._numbers.gains import ratios
from timlpy._session.session import Session
from timlpy.layers import Clip, Layer, Scale


class FloatTwin:
    """Its `layers` are descriptions, with the real values of the weights. A folded layer is left out.

    Equalised maps keep their gains, as those decide how they round.

    Attributes:
        names: For each of the integer network's layers, the one here that gives its values.
        scales: The step of each Clip that stands for a rounding.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers: list[Layer] = []
        self.names: dict[str, str] = {}
        self.scales: dict[str, float] = {}
        self._gains = {layer.name: gains_of(layer) for layer in layers}
        self._taken = {layer.name for layer in layers}
        self._clips: dict[tuple[str, Quantization, Format], str] = {}
        readers = defaultdict(list)
        for layer in layers:
            for source in layer.inputs:
                readers[source].append(layer)
        fused = {layer.name for layer in layers if _is_fused(layer, readers[layer.name])}
        for layer in layers:
            self._add(layer, fused)

    def new_name(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def _add(self, layer: Layer, fused: set[str]) -> None:
        numbers, sources = layer._quantized, [self._as_read(layer, at) for at in range(len(layer.inputs))]
        follows_a_fused_one = not fused.isdisjoint(layer.inputs)
        if layer._kind == "final_state":  # it reads no map, but the layer itself
            sources = list(layer.inputs)
        elif numbers and not follows_a_fused_one:
            wanted = zip(sources, numbers.inputs, strict=False)
            element = element_read_by(layer)
            sources = [self._rounded(name, each, element) if each else name for name, each in wanted]
        if numbers and numbers.folded:
            name = sources[0]
        else:
            name, twin = layer.name, copy.copy(dequantized([layer], keeps_gains=True)[0])
            twin.inputs = sources or None
            self.layers.append(twin)
            if layer._traits.applies_gains:
                name = self._regained(name, b"", gains_of(layer))
        if numbers and layer.name not in fused:
            traits = layer._traits
            if traits.keeps_scale and not (traits.averages or layer._kind == "final_state"):
                self._clips[name, numbers.output, numbers.element] = name
            name = self._rounded(name, numbers.output, numbers.element)
        self.names[layer.name] = name

    def _as_read(self, reader: Layer, place: int) -> str:
        """One of a layer's inputs, with the gains that it expects."""
        source = reader.inputs[place]
        return self._regained(self.names[source], self._gains[source], gains_read_by(reader, place))

    def _regained(self, source: str, present: bytes, wanted: bytes) -> str:
        if present == wanted:
            return source
        scale = Scale(bias=False, name=self.new_name(f"{source} regained"), inputs=source)
        scale.weight = ratios(present, wanted)
        self.layers.append(scale)
        return scale.name

    def _rounded(self, source: str, quantization: Quantization, element: Format) -> str:
        if (source, quantization, element) not in self._clips:
            name = self.new_name(f"{source} rounded")
            self.layers.append(Clip(*real_range(quantization, element), name=name, inputs=source))
            self.scales[name] = quantization.scale
            self._clips[source, quantization, element] = self._clips[name, quantization, element] = name
        return self._clips[source, quantization, element]


def float_session(layers: Iterable[Layer], options: Options) -> Session:
    live = connect(layers, max_batch_size=options.max_batch_size, dtype="float32", seed=options.seed)
    return Session(live, options._replace(dtype="float32"), Adam())


def _is_fused(layer: Layer, readers: Sequence[Layer]) -> bool:
    """Whether the next layer may as well do its rounding, as that only clamps it, or is folded into it."""
    if len(readers) != 1 or not (own := layer._quantized) or not (theirs := readers[0]._quantized):
        return False
    is_alike = (own.output, own.element) == (theirs.output, theirs.element)
    return is_alike and (theirs.folded or bool(readers[0]._traits.clamp))
