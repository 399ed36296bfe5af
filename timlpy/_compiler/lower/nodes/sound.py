"""The front ends that take an FFT, in floats and in integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from timlpy._compiler.lower.node import Emitter, Node, Reach
from timlpy._compiler.lower.nodes.integer_pointwise import limits, quantization_of
from timlpy._compiler.lower.nodes.moves import reshaped
from timlpy._compiler.lower.registry import Context, lowers
from timlpy._ir import Source
from timlpy._kinds.sound import FrontEnd, Spectral
from timlpy._layers.integers import gains_of
from timlpy._numbers import spectra
from timlpy._numbers.formats import FLOAT32, INT16, INT32
from timlpy._numbers.gains import factors_of
from timlpy._numbers.tables import Table
from timlpy.layers import MFCC, MelSpectrogram, Spectrogram

LOG_ONE = 1 << 20  # as in logarithms.h
_SPECTRUM_BITS = 29  # no bin is above 2 to this power


def _signal_of(context: Context[FrontEnd]) -> Node:
    """A front end's input, with a row for each sample. A part of a vector stays so, to spare a copy."""
    if context.source.needs_gradient:
        raise ValueError(
            f"{context.layer.name}: no gradient passes a {context.layer._builtin.__name__}; "
            f"freeze {context.source.name} and the layers before it"
        )
    shape = context.shapes[0]
    return (
        reshaped(context, (*shape, 1)) if len(shape) == 1 and not context.source.is_part else context.source
    )


class Spectrum(Node):
    layer: Spectral
    _kind = "spectrum"

    def __init__(self, layer: Spectral, source: Node) -> None:
        super().__init__(layer, [source])
        settings, bands = layer._settings, layer._bands
        first = layer._skipped
        self._reads_a_vector = len(layer._input_shape) == 1 and source.shape[0] == 1
        if not self._reads_a_vector:
            self.reach = Reach(settings.hop, layer._looks_back, layer._looks_back + settings.frame)
        self._frames = self.size // layer._fields["features"]
        self.flops = 3 * self._frames * settings.fft * settings.fft.bit_length()
        self._sizes: dict[str, int] = {
            "length": settings.frame - first,
            "hop": settings.hop,
            "first": first,
            "fft": settings.fft,
            "bands": bands,
            "coefficients": layer._coefficients,
        }
        factors = {"window": layer._window_values()[first:], "twiddles": spectra.twiddles(settings.fft)}
        if layer._coefficients:
            factors["cosines"] = math.sqrt(2 / bands) * spectra.cosines(bands)
        self._tables: dict[str, Table] = {}
        self._numbers = self._encode({name: values for name, values in factors.items() if values.size})
        self.tables = tuple(self._tables.values())

    def _encode(self, factors: dict[str, spectra.Floats]) -> dict[str, Any]:
        """Adds the tables of these, and returns the op's other numbers."""
        self._tables |= {name: Table.of(values, FLOAT32) for name, values in factors.items()}
        settings = self.layer._settings
        numbers = {"preemphasis": settings.preemphasis, "power": settings.power}
        if not self.layer._bands:
            return numbers
        runs, weights = spectra.SparseFilters.of(self.layer._filter_columns())
        self._add_filters(runs, np.zeros(len(runs)), Table.of(weights, FLOAT32))
        return numbers | {"floor": settings.floor}

    def _add_filters(self, runs: Any, shifts: Any, weights: Table) -> None:
        self._tables["runs"] = Table.of(np.column_stack([runs, shifts]).astype(np.int64), INT16)
        self._tables["filters"] = weights._replace(nbytes=max(weights.nbytes, 4))  # C has no empty array

    def _scratch_words(self, lanes: int) -> int:
        sizes = self._sizes
        if lanes == 1:
            return sizes["fft"] + 1 + (sizes["bands"] if sizes["coefficients"] else 0)
        return lanes * (sizes["fft"] + 1 + sizes["bands"] + sizes["coefficients"] + sizes["length"] + lanes)

    def forward(self, e: Emitter) -> Source:
        x, y = e.values(self.inputs[0]), e.output_map(self)
        if self._reads_a_vector:
            x = x.strided((x.channels, 1, 1), (x.channel_stride, 1, 1))
        if not self.layer._bands:
            e.maps.discard(y.buffer)  # its values soon pass what a half holds
        lanes = e.request.target.isa.lanes if e.request.target.isa and not self.quantization else 1
        shards = min(e.shards_for(self.flops // 8), self._frames * e.samples)
        e.emit(
            self._kind,
            shards,
            input=x,
            output=y,
            work=e.scratch("spectrum", self._scratch_words(lanes), shards),
            **{name: e.table(table, name) for name, table in self._tables.items()},
            **self._sizes,
            **self._numbers,
        )
        return Source(y)


class IntegerSpectrum(Spectrum):
    """csrc/kernels/sound/integer_spectrum.c explains its numbers."""

    _kind = "integer_spectrum"

    def _encode(self, factors: dict[str, spectra.Floats]) -> dict[str, Any]:
        settings, bands = self.layer._settings, self.layer._bands
        # What 2**31 stands for in each table. The cosines' keeps a sum within its largest term.
        units = {name: float(abs(values).max()) or 1.0 for name, values in factors.items()} | {"twiddles": 1}
        if self.layer._coefficients:
            units["cosines"] *= bands
        self._tables |= {
            name: Table.of(_fraction(each / units[name]), INT32) for name, each in factors.items()
        }

        doublings = settings.fft.bit_length() - 1
        halvings = 1 + doublings // 2  # by the window and by each pass
        step = quantization_of(self.inputs[0]).scale * units["window"] * 2**halvings
        gain, scale = settings.power * math.log2(step), quantization_of(self).scale
        numbers = {
            "preemphasis": int(_fraction(settings.preemphasis)),
            "power": _logarithm(settings.power),
            "sample_bits": _SPECTRUM_BITS - doublings + halvings - bool(settings.preemphasis),
            **limits(self),
        }
        gains = factors_of(gains_of(self.layer), self.layer.channel)
        if not bands:
            self._add_pairs(np.rint(np.log2(gains) * LOG_ONE), np.zeros(len(gains)))
            return numbers | {"gain": _logarithm(gain - math.log2(scale))}
        factor = math.log(2) / (LOG_ONE * scale) * (2 * units["cosines"] if self.layer._coefficients else 1)
        self._add_pairs(*_multiplier_and_shift(factor * gains))
        multiplier, left = _multiplier_and_shift(factor)
        return numbers | {
            "gain": _logarithm(gain + math.log2(2 * self._encode_filters())),
            "floor": _logarithm(math.log2(settings.floor)),
            "multiplier": int(multiplier),
            "left": int(left),
        }

    def _add_pairs(self, first: Any, second: Any) -> None:
        if gains_of(self.layer):
            self._tables["by_feature"] = Table.of(np.column_stack([first, second]), INT32)

    def _encode_filters(self) -> float:
        """Returns the weight that 2**15 stands for. A weak band's are larger, and its sum is shifted back."""
        peaks = np.array([column.max() for column in self.layer._filter_columns()])
        largest = float(peaks.max()) or 1.0
        shifts = np.log2(largest / np.where(peaks > 0, peaks, largest)) // 2 * 2
        columns = zip(self.layer._filter_columns(), INT16.high * 2**shifts / largest, strict=True)
        runs, weights = spectra.SparseFilters.of(np.rint(column * factor) for column, factor in columns)
        self._add_filters(runs, shifts, Table.of(weights[:, 0] + weights[:, 1] * 2**16, INT32))
        return largest * -INT16.low / INT16.high


def _fraction(values: Any) -> Any:
    return np.clip(np.rint(values * 2.0**31), -INT32.high, INT32.high)


def _multiplier_and_shift(factor: Any) -> tuple[Any, Any]:
    left = np.clip(np.ceil(np.log2(2 * factor)), 0, 30)
    return _fraction(2 * factor / 2**left), left


def _logarithm(value: float) -> int:
    """Far beyond any float, it stops short of overflowing a kernel's sums."""
    return round(min(max(value, -700), 700) * LOG_ONE)


@lowers(Spectrogram, MelSpectrogram, MFCC)
def _spectrum(context: Context[Spectral]) -> Node:
    node = IntegerSpectrum if context.layer._quantized else Spectrum
    return node(context.layer, _signal_of(context))
