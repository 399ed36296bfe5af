"""NAME_selftest: it sums the constants, predicts from made-up samples, and compares with Python's outputs.

The samples come from a formula, so they take no flash. csrc/targets/exported/selftest.h is its other half.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.constants import constant_bytes
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.raw_values import expected_range
from timlpy._backends.c_source.text import TYPES, real
from timlpy._numbers.formats import FLOAT32
from timlpy._targets.arena_ports import Port
from timlpy.layers import Input, Layer

# From a fresh state, it takes each run's inputs, and gives each run's outputs. Each has one sample.
Reference = Callable[[Iterable[list[NDArray[Any]]]], Iterable[Sequence[NDArray[Any]]]]

_SHIFTS = (0, 2, 4)  # by the runs that are left; these runs are checked, and earlier ones warm a stream up
_PROBES = 3  # for each output and run
_FLOAT_BITS = 12
# An output's tolerance, over its largest value. Where floats become integers, a rounding can move a step.
_EXACT, _CLOSE, _LOOSE = 0, 1e-3, 0.1

_FUNCTION = """
int {name}_selftest(void *arena)
{{
{probes}{constants}    uint32_t state = 0{hash};
    {name}_init(arena);
    for (int left = {first}; left >= 0; left--) {{
{inputs}        {name}_run(arena);
{checks}    }}
    return {result};
}}
"""
_CONSTANTS = """\
    if (sum_of_constants((const volatile unsigned char *)&constants, sizeof constants) != {:#x}u)
        return SELFTEST_WRONG_CONSTANTS;
"""
_FILL = """        {type} *input{index} = {name}_input(arena, {index});
        for (dim i = 0; i < {count}; i++)
            input{index}[i] = ({type})test_number(&state, left, {low}, {bits}, {centre}){factor};
"""
_HASH = """        const {type} *output{index} = {name}_output(arena, {index});
        for (dim i = 0; left < {checked} && i < {count}; i++) hash = hash_with(hash, output{index}[i]);
"""
_PROBE = """        for (const test_probe *p = probes; p < probes + {count}; p++)
            if (p->left == left && !passes_probe(p, {name}_value(arena, p->output, p->index)))
                return SELFTEST_WRONG_OUTPUTS;
"""


class _Draw(NamedTuple):
    """The arguments of an input's `test_number`. A float is that number times `step`."""

    low: int
    bits: int
    centre: int
    step: float = 1


def selftest_text(export: Export, stem: str, delay: int, reference: Reference) -> str:
    ports, layers, name = export.ports, export.plan.request.layers, stem.lower()
    first = delay + len(_SHIFTS) - 1
    for is_positive in False, True:  # a logarithm or a root takes nothing else
        draws = [_draw_for(port, layers, is_positive) for port in ports.inputs]
        runs = [
            each for run, each in enumerate(reference(_samples(ports.inputs, draws, first))) if run >= delay
        ]
        if all(np.isfinite(output).all() for outputs in runs for output in outputs):
            break
    tolerances, hashed, probes, checks = _tolerances(layers), [], list[str](), ""
    for index, port in enumerate(ports.outputs):
        values = np.stack([port.flattened(outputs[index][0]) for outputs in runs])
        if port.quantization and tolerances[port.layer.name] == _EXACT:
            hashed.append(np.rint(values / port.quantization.scale) + port.quantization.zero_point)
            fields = {"type": TYPES[port.element.name], "count": port.size, "checked": len(_SHIFTS)}
            checks += _HASH.format(name=name, index=index, **fields)
        else:
            probes += _probes(port, index, values, max(tolerances[port.layer.name], _CLOSE))
    if probes:
        checks += _PROBE.format(name=name, count=len(probes))
    result = "SELFTEST_PASSED"
    if hashed:
        result = f"hash == {_hash_of(np.concatenate(hashed, axis=1)):#x}u ? {result} : SELFTEST_WRONG_OUTPUTS"
    return _FUNCTION.format(
        name=name,
        probes=f"    static const test_probe probes[] = {{\n{''.join(probes)}    }};\n" if probes else "",
        constants=_CONSTANTS.format(_sum_of_constants(export)) if export.flash else "",
        hash=", hash = 0" if hashed else "",
        first=first,
        inputs="".join(_fill(name, index, port, draws[index]) for index, port in enumerate(ports.inputs)),
        checks=checks,
        result=result,
    )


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


def _samples(ports: Sequence[Port], draws: Sequence[_Draw], first: int) -> Iterator[list[NDArray[Any]]]:
    """Each run's, as real values."""
    state = np.zeros(1, np.uint32)
    for left in range(first, -1, -1):
        samples, shift = [], _SHIFTS[left if left < len(_SHIFTS) else 1]
        for port, (low, bits, centre, step) in zip(ports, draws, strict=True):
            powers = _powers(1664525, port.size + 1)
            state = state[-1:] * powers[1:] + 1013904223 * powers[:-1].cumsum(dtype=np.uint32)
            numbers = centre + ((low + (state >> (32 - bits)).astype(np.int64) - centre) >> shift)
            scale, zero_point = port.quantization or (step, 0)
            samples.append(port.shaped(((numbers - zero_point) * scale).astype(np.float32))[None])
        yield samples


def _powers(base: int, count: int) -> NDArray[np.uint32]:
    """From the 0th on. They wrap, as C's do."""
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return factors.cumprod(dtype=np.uint32)


def _hash_of(integers: NDArray[Any]) -> int:
    words = integers.ravel().astype(np.int32).view(np.uint32)
    return int((words[::-1] * _powers(65599, words.size)).sum(dtype=np.uint32))


def _sum_of_constants(export: Export) -> int:
    total = sum_of_sums = 0
    for data in constant_bytes(export):
        sums = data.reshape(-1, 8).sum(axis=1, dtype=np.uint32).cumsum(dtype=np.uint32)
        sum_of_sums += total * len(sums) + int(sums.sum(dtype=np.uint32))
        total += int(data.sum(dtype=np.uint32))
    return sum_of_sums % 2**32


def _tolerances(layers: Sequence[Layer]) -> dict[str, float]:
    tolerances: dict[str, float] = {}
    for layer in layers:
        before = max((tolerances[name] for name in layer.inputs), default=_EXACT)
        if layer._quantized:
            tolerances[layer.name] = _LOOSE if before else _EXACT
        elif isinstance(layer, Input) or layer._traits.values == "rearranged":
            tolerances[layer.name] = before
        else:
            tolerances[layer.name] = max(before, _CLOSE)
    return tolerances


def _probes(port: Port, output: int, runs: NDArray[Any], tolerance: float) -> Iterator[str]:
    """For each run, some values from the largest in size down."""
    margin = tolerance * float(abs(runs[np.isfinite(runs)]).max(initial=0)) + 1e-6
    if port.quantization:
        margin += 2 * port.quantization.scale
    for left, values in enumerate(runs[::-1]):
        order = np.argsort(-abs(values), kind="stable")
        order = order[np.isfinite(values[order])]
        for index in order[:: math.ceil(len(order) / _PROBES) or 1]:
            low, high = (real(float(f"{values[index] + side * margin:.5g}")) for side in (-1, 1))
            yield f"        {{{left}, {output}, {index}, {low}, {high}}},\n"


def _fill(name: str, index: int, port: Port, draw: _Draw) -> str:
    fields = {"type": TYPES[port.element.name], "count": port.size, **draw._asdict()}
    factor = f" * {real(draw.step)}" if port.element == FLOAT32 else ""
    return _FILL.format(name=name, index=index, factor=factor, **fields)
