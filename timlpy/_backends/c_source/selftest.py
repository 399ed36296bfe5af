"""NAME_selftest: it sums the constants, predicts from made-up samples, and compares with Python's outputs.

A file that trains also makes two updates. csrc/targets/exported/selftest.h is its other half.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.c_source.constants import constant_bytes
from timlpy._backends.c_source.noise import Noise, powers
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import TYPES, real
from timlpy._model.losses import Loss
from timlpy._numbers.formats import FLOAT32
from timlpy._targets.arena_ports import Port
from timlpy.layers import Input, Layer

_RUNS = 3  # are checked; earlier ones warm a stream up
_PROBES = 3  # for each output and run
# An output's tolerance, over its largest value. Where floats become integers, a rounding can move a step.
_EXACT, _CLOSE, _LOOSE = 0, 1e-3, 0.1
_MOST_SAMPLES, _LR = 4, 0.01  # of an update

_FUNCTION = """
int {name}_selftest(void *arena)
{{
{probes}{constants}    uint32_t state = 0{hash};
    {name}_init(arena);
    for (int left = {first}; left >= 0; left--) {{
{inputs}        {name}_run(arena);
{checks}    }}
{updates}    return {result};
}}
"""
_CONSTANTS = """\
    if (sum_of_constants((const volatile unsigned char *)&constants, sizeof constants) != {:#x}u)
        return SELFTEST_WRONG_CONSTANTS;
"""
_HASH = """        const {type} *output{index} = {name}_output(arena, {index});
        for (dim i = 0; left < {checked} && i < {count}; i++) hash = hash_with(hash, output{index}[i]);
"""
_PROBE = """        for (const test_probe *p = probes; p < probes + {count}; p++)
            if (p->left == left &&
                !lies_within({name}_value(arena, p->output, p->index), p->low, p->high))
                return SELFTEST_WRONG_OUTPUTS;
"""
_UPDATES = """\
    float losses[2];
    for (int step = 0; step < 2; step++) {{
        state = 0;
{fills}        losses[step] = {name}_train(arena, {samples}, {lr});
    }}
    if (!lies_within(losses[0], {first}) || !lies_within(losses[1] - losses[0], {change}))
        return SELFTEST_WRONG_OUTPUTS;
"""
_TARGET = (
    "        for (dim i = 0; i < {count}; i++) (({type} *){name}_target(arena, {index}))[i] = {value};\n"
)

Batches = dict[str, NDArray[Any]]


class Reference(Protocol):
    """What the network does in Python, from the exported weights and a fresh state."""

    def outputs(self, runs: Iterable[Batches]) -> Iterable[Sequence[NDArray[Any]]]: ...

    def losses(self, x: Batches, y: Batches, lr: float) -> tuple[float, float] | None:
        """Of two updates on the same batch; None if either is not finite."""


def selftest_text(export: Export, stem: str, delay: int, reference: Reference) -> str:
    ports, layers, name = export.ports, export.plan.request.layers, stem.lower()
    first = delay + _RUNS - 1
    for is_positive in False, True:  # a logarithm or a root takes nothing else
        noise = Noise(ports.inputs, layers, is_positive)
        results = reference.outputs(map(noise.batches, range(first, -1, -1)))
        runs = list(itertools.islice(results, delay, None))
        if all(np.isfinite(output).all() for outputs in runs for output in outputs):
            break
    tolerances, hashed, probes, checks = _tolerances(layers), [], list[str](), ""
    for index, port in enumerate(ports.outputs):
        values = np.stack([port.flattened(outputs[index][0]) for outputs in runs])
        if port.quantization and tolerances[port.layer.name] == _EXACT:
            hashed.append(np.rint(values / port.quantization.scale) + port.quantization.zero_point)
            fields = {"type": TYPES[port.element.name], "count": port.size, "checked": _RUNS}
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
        inputs="".join(noise.statements(name, "left")),
        updates=_updates(export, name, Noise(ports.inputs, layers, is_positive), reference),
        checks=checks,
        result=result,
    )


def _updates(export: Export, name: str, noise: Noise, reference: Reference) -> str:
    """The second loss shows what the backward pass and the optimiser did."""
    request = export.plan.request
    if not request.training:
        return ""
    samples, y = min(request.part or request.batch, _MOST_SAMPLES), {}
    fills = list(noise.statements(name, "0", samples))
    for index, (loss, port) in enumerate(zip(export.ports.target_losses, export.ports.targets, strict=True)):
        value = 1 if port.element == FLOAT32 else _counted_class(loss)
        shape = loss.shape if port.element == FLOAT32 else port.shape
        y[loss.name] = np.full((samples, *shape), value, port.element.dtype)
        fields = {"type": TYPES[port.element.name], "count": samples * port.size}
        fills.append(_TARGET.format(name=name, index=index, value=value, **fields))
    if not (losses := reference.losses(noise.batches(0, samples), y, _LR)):
        return ""
    margin = max(_tolerances(request.layers).values()) * abs(losses[0]) + 1e-5
    change = losses[1] - losses[0]
    bounds = {"first": _around(losses[0], margin), "change": _around(change, (abs(change) + margin) / 10)}
    return _UPDATES.format(name=name, fills="".join(fills), samples=samples, lr=real(_LR), **bounds)


def _counted_class(loss: Loss) -> int:
    weights = loss.class_weight or [1] * loss.output.channel
    return next((label for label, weight in enumerate(weights) if weight and label != loss.ignored), 0)


def _hash_of(integers: NDArray[Any]) -> int:
    words = integers.ravel().astype(np.int32).view(np.uint32)
    return int((words[::-1] * powers(65599, words.size)).sum(dtype=np.uint32))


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
            yield f"        {{{left}, {output}, {index}, {_around(values[index], margin)}}},\n"


def _around(value: float, margin: float) -> str:
    """In few digits, so that the machine which saves the file seldom shows."""
    return ", ".join(real(float(f"{value + side * margin:.5g}")) for side in (-1, 1))
