"""From a network and some samples to an `Estimate`, with the C file's results checked against Python's."""

from __future__ import annotations

import io
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from benchmarks.cycles import firmware
from benchmarks.cycles.cores import CORES, Core
from benchmarks.cycles.emulator import Block
from benchmarks.cycles.ports import Port, ports_of

Arrays = NDArray[Any] | Mapping[str, NDArray[Any]]


class Estimate(NamedTuple):
    """The slowest sample's figures. `flash` is the model's whole object file, and `ram` its arena.

    The profiles are in cycles, or in instructions where `cycles` is None.
    """

    cycles: int | None
    instructions: int
    flash: int
    ram: int
    stack: int
    functions: Mapping[str, int]
    layers: Mapping[str, int]
    blocks: Sequence[Block]
    samples: Sequence[int]  # each one's cost

    @property
    def cost(self) -> int:
        return self.cycles or self.instructions


def random_samples(net: tl.Network, count: int = 1) -> dict[str, NDArray[Any]]:
    """Noise over the whole range of an integer input, and from 0 to 1 for a float one."""
    random, samples = np.random.default_rng(0), {}
    for layer in net.layers:
        if layer.name in net.inputs:
            values = random.random((count, *layer._raw_shape), np.float32)
            if layer._quantized:
                limits = np.iinfo(layer._quantized.element.name)
                values = random.integers(limits.min, limits.max, values.shape, limits.dtype, endpoint=True)
            samples[layer.name] = values
    return samples


def estimate(
    net: tl.Network,
    x: Arrays | None = None,
    y: Arrays | None = None,
    *,
    core: str = "stm32l4",
    compiler: str = "gcc",
    level: str = "2",
    folder: Path | None = None,
    check: bool = True,
    profile: bool = True,
    **options: Any,
) -> Estimate:
    """Builds the network's C file, and runs it on each sample of `x` in turn; with `y`, makes one update.

    Args:
        x: Real values, or integers of the input's own type. By default it is one of `random_samples`.
            With a `camera` it is frames, whose rows count too.
        folder: Where model.c and firmware.elf stay, to be looked at.
        check: Whether results that are not Python's raise a RuntimeError.
        profile: Whether to tell the functions and the layers apart, which is slow under QEMU.
        options: Those of `save`. `target` is by default the one that suits the core.
    """
    chosen = CORES[core]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(folder or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        net.save(folder / "model.c", **{"target": chosen.target, "training": y is not None, **options})
        header = (folder / "model.h").read_text()
        inputs, targets, outputs = (ports_of(header, role) for role in ("Input", "Target", "Output"))
        frames = None
        if camera := options.get("camera"):
            frames = np.asarray(x)
            x = _pictures(camera, frames, net.layers[0]._raw_shape)
        given = _converted(random_samples(net) if x is None else x, net.inputs, inputs)
        if y is None:
            ports, size = inputs, 1
        else:
            ports, size = inputs + targets, len(given[0])
            given += _converted(y, net.outputs, targets)
        samples = [
            b"".join(port.packed(batch[at : at + size]) for port, batch in zip(ports, given, strict=True))
            for at in range(0, len(given[0]), size)
        ]
        if frames is not None:
            samples = [frame.tobytes() for frame in frames]
        flash = firmware.compile_model(folder, chosen, compiler, level)
        runs = run_files(folder, chosen, samples, None if y is None else size, profile)
    if check:
        real = {name: port.real(batch) for name, port, batch in zip(net.inputs, inputs, given, strict=False)}
        if y is None:
            _check_outputs(net.copy(), real, outputs, runs)
        else:
            _check_loss(net.copy().train_step(real, y), runs[0])
    costs = [run.cycles or run.instructions for run in runs]
    slowest = runs[costs.index(max(costs))]
    ram = int(re.findall(r"MODEL_ARENA_BYTES (\d+)", header)[0])
    profiles = slowest.functions, slowest.layers, slowest.blocks
    return Estimate(slowest.cycles, slowest.instructions, flash, ram, slowest.stack, *profiles, costs)


def run_files(
    folder: Path, core: Core, samples: Sequence[bytes], batch: int | None, profile: bool
) -> list[firmware.Run]:
    """Links the folder's model.o, and runs it on each sample. With a `batch`, a sample is one to train on."""
    header = (folder / "model.h").read_text()
    inputs, targets, outputs = (ports_of(header, role) for role in ("Input", "Target", "Output"))
    macros = {
        "INPUT_BYTES": _sizes(inputs, batch or 1),
        "OUTPUT_BYTES": _sizes(outputs, 1),
        "GIVEN_BYTES": len(samples[0]),
        "TAKEN_BYTES": sum(port.nbytes for port in outputs),
    }
    if batch:
        macros |= {"TARGET_BYTES": _sizes(targets, batch), "TAKEN_BYTES": 4}
        macros |= {"SAMPLES": batch, "LEARNING_RATE": "0.01f"}
    firmware.link(folder, core, macros)
    return list(firmware.runs(folder, core, samples, profile))


def _converted(arrays: Arrays, names: Sequence[str], ports: Sequence[Port]) -> list[NDArray[Any]]:
    batches = [arrays[name] for name in names] if isinstance(arrays, Mapping) else [arrays]
    return [port.converted(np.asarray(batch)) for port, batch in zip(ports, batches, strict=True)]


def _pictures(camera: tl.Camera, frames: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    if len(shape) == 3 and shape[0] in (1, 3):
        return camera.convert(frames, shape)
    rows, cols, *channels = shape
    pictures = camera.convert(frames, (math.prod(channels), rows, cols))
    return np.moveaxis(pictures, 1, -1).reshape(-1, *shape)


def _sizes(ports: Sequence[Port], samples: int) -> str:
    return ",".join(str(samples * port.nbytes) for port in ports)


def _check_outputs(
    net: tl.Network, x: Mapping[str, NDArray[Any]], ports: Sequence[Port], runs: Sequence[firmware.Run]
) -> None:
    """Integers are Python's own, but may be a step away after float layers. Floats are within 1e-4."""
    is_exact = all(layer._quantized for layer in net.layers)
    for at, run in enumerate(runs):
        answers = net.predict({name: batch[at : at + 1] for name, batch in x.items()})
        taken = io.BytesIO(run.taken)
        for name, port in zip(net.outputs, ports, strict=True):
            expected = answers[name] if len(ports) > 1 else answers
            error = np.abs(port.real(port.unpacked(taken.read(port.nbytes))) - expected).max()
            allowed = port.scale * (0.5 if is_exact else 1.5) if port.scale else 1e-4 * np.abs(expected).max()
            if not error <= allowed:
                raise RuntimeError(f"for sample {at}, the C file's {name!r} is {error:.3g} from Python's")


def _check_loss(expected: float, run: firmware.Run) -> None:
    loss = np.frombuffer(run.taken, np.float32).item()
    if not abs(loss - expected) <= 1e-4 * abs(expected):
        raise RuntimeError(f"the C file's loss is {loss}, and Python's is {expected}")
