"""Which layers become int8, which fold into others, and the quantization of every map."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from timlpy._compiler.lookups import clamp_of
from timlpy._ir import Quantization
from timlpy._layers.integers import Quantized, rounded
from timlpy._model.integers import SOFTMAX, has_integer_kernel, keeps_scale
from timlpy._quantize.calibration import Key, Range
from timlpy.layers import Layer

_FIXED = {"sigmoid": SOFTMAX, "tanh": Quantization(1 / 128, 0)}  # as TFLite requires
_TAKE_A_CLAMP = {"conv", "linear", "scale", "batch_norm", "add", "multiply"}
_SPARE = 2  # a cell may grow so much beyond what was seen, as in a longer sequence
_COARSEST = 8  # a raw step may be worth so many of its Input's, which leaves five bits


def covering(low: float, high: float) -> Quantization:
    """The finest in which 0 is exact, and all of the range has an integer."""
    if high - low < 1e-30:  # a dead map: a coarse scale would make the next layer's bias coarse too
        low, high = -1, 1
    scale = float(np.float32((high - low) / 255))
    return Quantization(scale, int(np.clip(rounded(-128 - low / scale), -128, 127)))


class Scales:
    """Layers whose integers must be the same share one quantization, which covers all their ranges."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = {layer.name: layer for layer in layers}
        self._readers = Counter(name for layer in layers for name in layer.inputs)
        self._leaders = {name: name for name in self._layers}
        self._measured = set(self._layers)
        self._pinned = {layer.name: layer.quantization for layer in layers if layer.quantization}
        self.integers = set(self._pinned)
        self.folds: dict[str, list[Layer]] = {}  # a Conv or Linear, and the layers that become part of it
        self._hosts: dict[str, str] = {}
        for layer in layers:
            if not layer._quantized:
                self._place(layer)
        self._measured -= self._pinned.keys()

    def wanted(self) -> Iterator[Key]:
        """What calibration must measure."""
        for name, layer in self._layers.items():
            if layer._kind == "lstm" and not layer._quantized:
                yield from ((name, part) for part in ("steps", "cell", "hidden", "candidate"))
            elif name in self._measured:
                yield name, "output"

    def choose(self, ranges: Mapping[Key, Range]) -> dict[str, Quantized]:
        """The numbers of each layer that becomes int8."""
        spans: dict[str, tuple[float, float]] = {}
        for (name, part), (low, high, _) in ranges.items():
            if part in ("output", "steps") and self._leader(name) not in self._pinned:
                least, most = spans.get(self._leader(name), (0, 0))
                spans[self._leader(name)] = min(least, low), max(most, high)
        chosen = self._pinned | {name: covering(*span) for name, span in spans.items()}
        raws = {name: _for_raw(span) for (name, part), span in ranges.items() if part == "raw"}
        for name, raw in raws.items():
            if _only_scales(self._layers[name]) and name not in self._pinned:
                chosen[name] = raw._replace(scale=raw.scale * self._layers[name]._arguments()["scale"])
        numbers = {}
        for name, layer in self._layers.items():
            if name not in self.integers or layer._quantized:
                continue
            output = chosen[self._leader(name)]
            if name in raws and _is_too_coarse(layer, ranges[name, "raw"], output):
                continue
            sources = [
                output if keeps_scale(layer) else chosen[self._leader(source)] for source in layer.inputs
            ]
            inputs = (
                (sources[0], *[None] * len(sources[1:])) if layer._kind == "lstm" else sources or [raws[name]]
            )
            numbers[name] = Quantized(
                output, tuple(inputs), dict(_inner(layer, sources, ranges)), name in self._hosts
            )
        return numbers

    def _place(self, layer: Layer) -> None:
        name, sources = layer.name, [self._layers[name] for name in layer.inputs]
        only_moves = has_integer_kernel(layer) and keeps_scale(layer)
        if not has_integer_kernel(layer) or (only_moves and self.integers.isdisjoint(layer.inputs)):
            return
        self.integers.add(name)
        is_ours = (
            len(sources) == 1
            and self._readers[sources[0].name] == 1
            and sources[0].name in self.integers
            and not sources[0]._quantized
        )
        host = self._hosts.get(sources[0].name, sources[0].name) if is_ours else name
        if (
            fixed := SOFTMAX
            if layer._kind == "softmax"
            else _FIXED.get(layer._arguments().get("function", ""))
        ):
            self._pinned[name] = fixed
        elif layer._kind in ("scale", "batch_norm") and self._layers[host]._kind in ("conv", "linear"):
            self._hosts[name] = host
            self.folds.setdefault(host, []).append(layer)
            self._take_over(layer, sources[0])
        elif clamp_of(layer) and is_ours and sources[0]._kind in _TAKE_A_CLAMP:
            self._take_over(layer, sources[0])
        elif only_moves and len(sources) == 1 and not layer._arguments().get("value"):
            self._leaders[name] = sources[0].name
            self._measured.remove(name)
        elif only_moves:
            for leader in {self._leader(source.name) for source in sources}:
                if leader not in self._pinned and self._layers[leader]._kind != "input":
                    self._leaders[leader] = name

    def _take_over(self, layer: Layer, source: Layer) -> None:
        """The source's integers are this layer's already, so only this layer's range counts."""
        self._leaders[self._leader(source.name)] = layer.name
        self._measured.remove(source.name)

    def _leader(self, name: str) -> str:
        leader = name
        while self._leaders[leader] != leader:
            leader = self._leaders[leader]
        self._leaders[name] = leader
        return leader


def _only_scales(source: Layer) -> bool:
    """Whether an Input's raw integers can stand for its output too."""
    settings = source._arguments()
    return not np.any(settings["mean"]) and np.ndim(settings["scale"]) == 0 and settings["scale"] > 0


def _is_too_coarse(source: Layer, raw: Range, output: Quantization) -> bool:
    """Whether an Input must stay float, as when it normalises channels of very different sizes."""
    step = _for_raw(raw).scale * np.abs(source._arguments()["scale"]).max()
    return not _are_bytes(raw) and bool(step > _COARSEST * output.scale)


def _are_bytes(span: Range) -> bool:
    return span.whole and span.high - span.low <= 255


def _for_raw(span: Range) -> Quantization:
    """Bytes, from a camera or a sensor, lose nothing."""
    if _are_bytes(span):
        is_signed = -128 <= span.low < 0 and span.high <= 127
        return Quantization(1.0, 0 if is_signed else int(-128 - span.low))
    return covering(span.low, span.high)


def _inner(
    layer: Layer, sources: list[Quantization], ranges: Mapping[Key, Range]
) -> Iterator[tuple[str, Quantization]]:
    settings = layer._arguments()
    if layer._kind == "lstm":
        reach = {
            part: max(-ranges[layer.name, part].low, ranges[layer.name, part].high, 1)
            for part in ("cell", "candidate")
        }
        cell = min(_SPARE * reach["cell"], settings["cell_clip"] or math.inf)
        yield "cell", Quantization(2.0 ** min(max(math.ceil(math.log2(cell)), 0) - 15, 1), 0)
        if settings["projection"]:  # centred, as LiteRT saturates at the wrong end with another zero point
            low, high, _ = ranges[layer.name, "hidden"]
            yield "hidden", covering(-128 / 127 * max(-low, high), max(-low, high))._replace(zero_point=0)
        if settings["activation"].startswith("relu"):  # its two parts may be larger than their sum
            yield "candidate", Quantization(8 * reach["candidate"] / 2**15, 0)
    if layer._kind in ("add", "multiply"):
        low, high = _span(sources[0])
        for count, source in enumerate(sources[1:-1], 2):
            ends = [a + b if layer._kind == "add" else a * b for a in (low, high) for b in _span(source)]
            low, high = min(ends), max(ends)
            yield f"first {count}", covering(low, high)


def _span(numbers: Quantization) -> tuple[float, float]:
    return numbers.scale * (-128 - numbers.zero_point), numbers.scale * (127 - numbers.zero_point)
