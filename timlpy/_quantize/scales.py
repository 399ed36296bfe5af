"""The quantization of every map, for one choice of the layers that become int8."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from timlpy._layers.integers import Quantized
from timlpy._model.integers import keeps_scale, required_output
from timlpy._numbers.formats import (
    INT8,
    INT16,
    INT32,
    INT64,
    Format,
    Quantization,
    real_range,
    rounded,
)
from timlpy._numbers.micro_frontend import COUNTS
from timlpy._quantize.calibration import Key, Range
from timlpy._quantize.groups import Groups, fills_in
from timlpy._quantize.parts import function_of
from timlpy.layers import Layer

# Beyond these, a function has reached its limit: exactly, or as far as its int8 output can show.
_SATURATES = {"hard_swish": (-3, math.inf), "hard_sigmoid": (-3, 3)}
_SATURATES_IN_INT8 = {"sigmoid": (-8, 8), "tanh": (-4, 4), "elu": (-8, math.inf)}
_SATURATES_IN_INT8 |= dict.fromkeys(("gelu", "gelu_tanh"), (-5, math.inf))
_SATURATES_IN_INT8 |= dict.fromkeys(("silu", "mish", "softplus"), (-12, math.inf))
_SPARE = 2  # a cell may grow so much beyond what was seen, as in a longer sequence
_HEADROOM, _MAP_HEADROOM = 2, 1.5  # of whole raw numbers and of maps in 16 bits, for later samples
# TFLite Micro aborts at much finer logits, and at a sum much finer than this share of its terms.
_FINEST_LOGIT, _FINEST_SUM = 2.0**-24, {INT8: 2.0**-18, INT16: 2.0**-13}


def covering(low: float, high: float, element: Format = INT8) -> Quantization:
    """The finest in which 0 is exact, and all of the range has an integer."""
    if high - low < 1e-30:  # a dead map: a coarse scale would make the next layer's bias coarse too
        low, high = -1, 1
    if element == INT16:
        return Quantization(float(np.float32(max(-low, high) / element.high)), 0)
    scale = float(np.float32((high - low) / element.steps))
    return Quantization(scale, int(element.saturate(rounded(element.low - low / scale))))


def wanted(groups: Groups) -> Iterator[Key]:
    """What calibration must measure, to serve any choice."""
    for name, layer in groups.layers.items():
        if layer._quantized or name in groups.fused or layer._traits.values == "rearranged":
            continue
        if layer._kind == "lstm":
            yield from ((name, part) for part in ("steps", "cell", "hidden", "candidate"))
        elif layer._traits.is_recurrent:
            yield name, "steps"
        else:
            yield name, "output"


def useful_ranges(layers: Iterable[Layer], in_int8: Collection[str]) -> dict[str, tuple[float, float]]:
    """For each map that is read, the limits beyond which its readers can't tell its values apart."""
    found: dict[str, tuple[float, float]] = {}
    for layer in layers:
        function = function_of(layer)
        limits = layer._traits.clamp or _SATURATES.get(function)
        if limits is None and layer.name in in_int8:
            limits = _SATURATES_IN_INT8.get(function)
        low, high = limits or (-math.inf, math.inf)
        for source in layer.inputs:
            least, most = found.get(source, (0, 0))
            found[source] = min(least, low), max(most, high)
    return found


class Scales:
    """Layers whose integers must be the same share one quantization, which covers all their ranges.

    `elements` has the format of each integer layer, and `weights` that of any whose matrices are not int8.
    The `clipped` ranges take the place of the others in 8 bits, and if it `is_tight` in 16 too.
    """

    def __init__(
        self,
        groups: Groups,
        ranges: Mapping[Key, Range],
        clipped: Mapping[Key, Range],
        elements: Mapping[str, Format],
        weights: Mapping[str, Format],
        *,
        is_tight: bool,
    ) -> None:
        self._groups, self._ranges, self._elements, self._weights = groups, ranges, elements, weights
        self._new = [each for name, each in groups.layers.items() if name in elements and not each._quantized]
        self._leaders = {name: name for name in groups.layers}
        self._fixed = {name: each.quantization for name, each in groups.layers.items() if each.quantization}
        for layer in groups.layers.values():
            if not layer._quantized:
                self._share(layer, layer.name in elements)
        in_int8 = {name for name, element in elements.items() if element == INT8}
        useful = useful_ranges(groups.layers.values(), in_int8)
        narrow = self._spans_of({**ranges, **clipped}, useful)
        roomy = {
            name: (_MAP_HEADROOM * low, _MAP_HEADROOM * high)
            for name, (low, high) in self._spans_of(ranges, useful).items()
        }
        self._spans = {INT8: narrow, INT16: narrow if is_tight else roomy}
        self._chosen = {(name, elements[name]): each for name, each in self._fixed.items()}
        for layer in self._new:
            element = elements[layer.name]
            if layer._kind == "input" and self._raw_serves(layer):
                raw = self._raw_of(layer)
                self._chosen[layer.name, element] = raw._replace(scale=raw.scale * layer._settings.scale)
            elif layer._kind == "add":
                coarsest = max(self._of(name, element).scale for name in layer.inputs)
                self._coarsen(layer.name, element, _FINEST_SUM[element] * coarsest)
            elif layer._kind == "softmax":
                self._coarsen(layer.inputs[0], element, _FINEST_LOGIT)
        # However quiet the samples are, a later sound may fill the 16 bits.
        counted = {self._leader(each.inputs[0]) for each in self._new if each._kind == "micro_frontend"}
        self._counts = counted - self._fixed.keys()
        self._chosen |= {(name, INT16): COUNTS for name in self._counts}

    def numbers(self) -> dict[str, Quantized]:
        """Those of each layer that becomes an integer one."""
        return {layer.name: self._numbers_of(layer) for layer in self._new}

    def _numbers_of(self, layer: Layer) -> Quantized:
        element = self._elements[layer.name]
        output = self._of(layer.name, element)
        taken = INT16 if layer._traits.is_front_end else element
        sources = [output if keeps_scale(layer) else self._of(source, taken) for source in layer.inputs]
        inputs: list[Quantization | None] = list(sources)
        if layer._traits.is_recurrent:
            inputs[1:] = [None] * len(sources[1:])
        elif layer._kind == "micro_frontend":
            inputs = [COUNTS]
        elif layer._kind == "input" and layer.name in self._counts and _only_scales(layer):
            inputs = [Quantization(1 / layer._settings.scale, 0)]
        elif layer._kind == "input":
            inputs = [self._raw_of(layer)]
        return Quantized(
            output,
            tuple(inputs),
            dict(_inner(layer, sources, self._ranges, element)),
            layer.name in self._groups.hosts,
            element,
            self._weights.get(layer.name, INT8),
            INT64 if element == INT16 and layer._traits.mixes_channels else INT32,
        )

    def _raw_of(self, source: Layer) -> Quantization:
        span, element = self._ranges[source.name, "raw"], self._elements[source.name]
        if source.name in self._groups.before_features and (step := _step_of_counts(span)):
            return Quantization(step, 0)
        return _for_raw(span, element)

    def _share(self, layer: Layer, is_integer: bool) -> None:
        name = layer.name
        if name in self._groups.fused:
            self._leaders[name] = self._groups.fused[name]
        elif layer._traits.values == "rearranged":
            self._leaders[name] = layer.inputs[0]
        elif not is_integer:
            return
        elif fixed := required_output(layer, self._elements[name]):
            self._fixed[name] = fixed
        elif keeps_scale(layer) and len(layer.inputs) == 1 and not fills_in(layer):
            self._leaders[name] = layer.inputs[0]
        elif keeps_scale(layer):
            for leader in {self._leader(source) for source in layer.inputs}:
                if leader not in self._fixed and self._groups.layers[leader]._kind != "input":
                    self._leaders[leader] = name

    def _spans_of(
        self, ranges: Mapping[Key, Range], useful: Mapping[str, tuple[float, float]]
    ) -> dict[str, tuple[float, float]]:
        """What each leader must cover."""
        spans = {
            name: real_range(each._quantized.output, each._quantized.element)
            for name, each in self._groups.layers.items()
            if each._quantized
        }
        for (name, part), (low, high, _) in ranges.items():
            if part in ("output", "steps"):
                if name in useful and part == "output":  # a recurrent layer reads its own output too
                    low, high = max(low, useful[name][0]), min(high, useful[name][1])
                least, most = spans.get(self._leader(name), (0, 0))
                spans[self._leader(name)] = min(least, low), max(most, high)
        return spans

    def _raw_serves(self, source: Layer) -> bool:
        """Whether an Input's raw integers stand for its output too. A mean of few levels needs finer ones."""
        raw = self._ranges[source.name, "raw"]
        if self._elements[source.name] == INT8 and _are_bytes(raw) and raw.high - raw.low <= INT8.steps // 2:
            sharers = (layer for layer in self._new if self._leader(layer.name) == source.name)
            if any(layer._traits.averages for layer in sharers):
                return False
        return _only_scales(source)

    def _coarsen(self, name: str, element: Format, least: float) -> None:
        leader, present = self._leader(name), self._of(name, element)
        if leader not in self._fixed and present.scale < least:
            self._chosen[leader, element] = present._replace(scale=float(np.float32(least)))

    def _of(self, name: str, element: Format) -> Quantization:
        """That of a map, as a layer of this format writes or reads it."""
        leader = self._leader(name)
        return self._chosen.get((leader, element)) or covering(*self._spans[element][leader], element)

    def _leader(self, name: str) -> str:
        leader = name
        while self._leaders[leader] != leader:
            leader = self._leaders[leader]
        self._leaders[name] = leader
        return leader


def _only_scales(source: Layer) -> bool:
    settings = source._settings
    return not np.any(settings.mean) and np.ndim(settings.scale) == 0 and settings.scale > 0


def _are_bytes(span: Range) -> bool:
    return span.whole and span.high - span.low <= INT8.steps


def _with_room(low: float, high: float, element: Format) -> Quantization:
    room = _MAP_HEADROOM if element == INT16 else 1
    return covering(room * low, room * high, element)


def _step_of_counts(span: Range) -> float | None:
    """That of a signal of 16-bit counts, as they are or as fractions of 1. Later ones may be far louder."""
    step = 1.0 if span.whole else 1 / -INT16.low
    ends = span.low / step, span.high / step
    return step if all(end % 1 == 0 and INT16.low <= end <= INT16.high for end in ends) else None


def _for_raw(span: Range, element: Format) -> Quantization:
    """Whole numbers that fit, from a camera or a sensor, lose nothing."""
    if element == INT16:
        reach = max(-span.low, span.high, INT8.steps / _HEADROOM)
        if span.whole and reach <= -INT16.low:
            return Quantization(min(2.0 ** math.ceil(math.log2(_HEADROOM * reach / INT16.high)), 1.0), 0)
        return _with_room(span.low, span.high, element)
    if _are_bytes(span):
        is_signed = INT8.low <= span.low < 0 and span.high <= INT8.high
        return Quantization(1.0, 0 if is_signed else int(INT8.low - span.low))
    return covering(span.low, span.high)


def _inner(
    layer: Layer, sources: list[Quantization], ranges: Mapping[Key, Range], element: Format
) -> Iterator[tuple[str, Quantization]]:
    settings = layer._settings
    if layer._kind == "gru":  # it stays between its first state and a tanh
        first = max(-ranges[layer.name, "steps"].low, ranges[layer.name, "steps"].high)
        whole_bits = math.ceil(math.log2(_SPARE * first)) if len(layer.inputs) > 1 and first > 1 else 0
        yield "cell", Quantization(2.0 ** min(whole_bits - 15, 0), 0)
    if layer._kind == "lstm":
        reach = {
            part: max(-ranges[layer.name, part].low, ranges[layer.name, part].high, 1)
            for part in ("cell", "candidate")
        }
        cell = min(_SPARE * reach["cell"], settings.cell_clip or math.inf)
        yield "cell", Quantization(2.0 ** min(max(math.ceil(math.log2(cell)), 0) - 15, 1), 0)
        if settings.projection:  # centred, as LiteRT saturates at the wrong end with another zero point
            low, high, _ = ranges[layer.name, "hidden"]
            most = max(-low, high)
            yield (
                "hidden",
                _with_room(element.low / element.high * most, most, element)._replace(zero_point=0),
            )
        if settings.activation.startswith("relu"):  # its two parts may be larger than their sum
            yield "candidate", Quantization(8 * reach["candidate"] / -INT16.low, 0)
    if layer._kind in ("add", "multiply"):
        low, high = real_range(sources[0], element)
        for count, source in enumerate(sources[1:-1], 2):
            ends = [
                a + b if layer._kind == "add" else a * b
                for a in (low, high)
                for b in real_range(source, element)
            ]
            low, high = min(ends), max(ends)
            yield f"first {count}", covering(low, high, element)
