"""The samples of NAME_selftest, in C and in Python. They come from a formula, so they take no flash."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.raw_values import expected_range
from timlpy._backends.c_source.text import TYPES, real
from timlpy._numbers.formats import FLOAT32
from timlpy._targets.arena_ports import Port
from timlpy.layers import Input, Layer

_FLOAT_BITS = 12
_FILL = """\
        {type} *input{index} = {name}_input(arena, {index});
        for (dim i = 0; i < {count}; i++)
            input{index}[i] = ({type})test_number(&state, {left}, {low}, {bits}, {centre}){factor};
"""


class _Draw(NamedTuple):
    """The arguments of an input's `test_number`. A float is that number times `step`."""

    low: int
    bits: int
    centre: int
    step: float = 1


class Noise:
    """As `test_number` in csrc/targets/exported/selftest.h, whose state it keeps from call to call."""

    def __init__(self, ports: Sequence[Port], layers: Sequence[Layer], is_positive: bool) -> None:
        self._draws = [(port, _draw_for(port, layers, is_positive)) for port in ports]
        self._states = np.zeros(1, np.uint32)

    def batches(self, left: int, samples: int = 1) -> dict[str, NDArray[Any]]:
        """The next for each input, as real values."""
        batches, shift = {}, {0: 0, 2: 4}.get(left, 2)
        for port, (low, bits, centre, step) in self._draws:
            factors = powers(1664525, samples * port.size + 1)
            self._states = self._states[-1:] * factors[1:] + 1013904223 * factors[:-1].cumsum(dtype=np.uint32)
            numbers = centre + ((low + (self._states >> (32 - bits)).astype(np.int64) - centre) >> shift)
            scale, zero_point = port.quantization or (step, 0)
            values = ((numbers - zero_point) * scale).astype(np.float32).reshape(samples, -1)
            batches[port.layer.name] = np.stack([port.shaped(each) for each in values])
        return batches

    def statements(self, name: str, left: str, samples: int = 1) -> Iterator[str]:
        """The C that fills the inputs with those."""
        for index, (port, draw) in enumerate(self._draws):
            fields = {"type": TYPES[port.element.name], "count": samples * port.size, **draw._asdict()}
            factor = f" * {real(draw.step)}" if port.element == FLOAT32 else ""
            yield _FILL.format(name=name, index=index, left=left, factor=factor, **fields)


def _draw_for(port: Port, layers: Sequence[Layer], is_positive: bool) -> _Draw:
    """Numbers that fill the range which the network expects."""
    layer, element = port.layer, port.element
    assert isinstance(layer, Input)
    if port.quantization:
        return _Draw(element.low, element.bits, port.quantization.zero_point)
    mean = float(np.mean(0 if layer._settings.mean is None else layer._settings.mean))
    reach = 2 / (float(np.max(np.abs(layer._settings.scale))) or 1)
    if element != FLOAT32:
        reach = max(reach, 128)
    low, high = expected_range(layer, layers) or (mean - reach, mean + reach)
    if is_positive:
        low, mean = mean + (high - mean) / 8, (mean + high) / 2
    if element == FLOAT32:
        step = 2.0 ** math.ceil(math.log2(max((high - low) / 2**_FLOAT_BITS, abs(low) / 2**23, 2**-100)))
        start, bits = round(low / step), _FLOAT_BITS
    else:
        step, bits = 1, min(math.ceil(math.log2(max(high - low, 2))), element.bits)
        start = min(max(round(low), element.low), element.high + 1 - 2**bits)
    return _Draw(start, bits, min(max(round(mean / step), start), start + 2**bits - 1), step)


def powers(base: int, count: int) -> NDArray[np.uint32]:
    """From the 0th on. They wrap, as C's do."""
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return factors.cumprod(dtype=np.uint32)
