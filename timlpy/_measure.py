"""Measure what a network really takes, by running its twin in a fresh process."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._resident import PeakGrowth, resident_pages

_STEPS = 2  # the second would show anything that is allocated anew on every step
_LEARNING_RATE = 1e-9  # the real one may be a function that can't travel, and it changes no size
# The path is replaced before any import, so files in the working directory shadow nothing.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from timlpy._measure import _serve; _serve()"
_ANSWER = "timlpy measured:"
_OUT_OF_MEMORY = 12  # the child's exit status


def measure(net: Any, *, training: bool, isa: str, threads: int) -> int:
    """The growth of peak resident memory for real steps of a network like `net`, in a fresh process.

    It is counted from after imports, planning and making the batch. `net` itself allocates nothing.
    """
    # The network imports this module, so the twin is built through the package, and only when needed.
    available = _package().cpu_info().available
    if net.device != "cpu":
        raise ValueError(
            f"measure=True counts the memory of a process, so it needs device 'cpu', not {net.device!r}"
        )
    if isa not in available:
        raise ValueError(
            f"measure=True runs real steps, but this machine can't run {isa!r}; it has {', '.join(available)}"
        )
    search_path = [os.path.abspath(folder) for folder in sys.path if folder]
    if (home := str(Path(__file__).parents[1])) not in search_path:
        search_path.insert(0, home)
    child = subprocess.run(
        [sys.executable, "-c", _CHILD, *search_path],
        input=pickle.dumps((_describe(net, threads), training)),
        capture_output=True,
        env={**os.environ, "TIMLPY_ISA": isa},
        check=False,
    )
    _, answered, answer = child.stdout.decode(errors="replace").rpartition(_ANSWER)
    if answered:
        return int(answer.split()[0])
    complaint = child.stderr.decode(errors="replace").strip()
    if child.returncode == _OUT_OF_MEMORY:
        raise MemoryError(f"measure=True runs real steps, and they do not fit this machine: {complaint}")
    raise RuntimeError(
        f"the measuring process ended with status {child.returncode}: {complaint or 'no message'}"
    )


def _package() -> Any:
    return sys.modules["timlpy"]


def _describe(net: Any, threads: int) -> dict[str, Any]:
    """Everything that decides the network's sizes. No weight is among it."""
    optimizer = type(net.optimizer)(**{**net.optimizer._arguments(), "lr": _LEARNING_RATE})
    layers = []
    for layer in net.layers:
        links = {"inputs": list(layer.inputs)} if layer.inputs else {}
        layers.append((type(layer), {**layer._arguments(), "name": layer.name, **links}))
    return {
        "layers": layers,
        "trainable": [layer.trainable for layer in net.layers],
        "options": {**net._options(), "optimizer": optimizer, "threads": threads},
        "shared": bool(net.layers[0].input_params.shared),
    }


def _serve() -> None:
    description, training = pickle.load(sys.stdin.buffer)
    try:
        print(_ANSWER, _run_steps(_rebuild(**description), training))
    except MemoryError as error:
        print(error, file=sys.stderr)
        sys.exit(_OUT_OF_MEMORY)


def _rebuild(layers: list[Any], trainable: list[bool], options: dict[str, Any], shared: bool) -> Any:
    net = _package().Network([kind(**arguments) for kind, arguments in layers], **options)
    if shared:
        # Shared weights count in their owner's figures, so they exist before the counting starts.
        net = net.share(**options)
        for layer in net.layers:
            for parameter in (*layer._parameters.values(), *getattr(layer, "_constants", {}).values()):
                _ = parameter.block
    for layer, flag in zip(net.layers, trainable, strict=True):
        layer.trainable = flag
    return net


def _run_steps(net: Any, training: bool) -> int:
    _finish_imports()
    net.memory(training=training)
    x = np.ones((net.max_batch_size, *net.layers[0]._raw_shape), np.float32)
    if training:
        y = _targets(net)
        growth = PeakGrowth()
        for _ in range(_STEPS):
            with contextlib.suppress(FloatingPointError):  # untrained weights may overflow, in the same bytes
                net.train_step(x, y)
    else:
        # The predictions are the caller's arrays. Their stand-in is in the baseline, and makes way for them.
        values = sum(math.prod(net[name]._shape) for name in net.outputs)
        with resident_pages(4 * len(x) * values):
            growth = PeakGrowth()
        for _ in range(_STEPS):
            net.predict(x)
    return growth.read()


def _finish_imports() -> None:
    """Some modules load on first use. A network of four weights loads them, and takes no threads."""
    tl = _package()
    net = tl.Network([tl.Input((1,)), tl.Linear(2), tl.Softmax()], max_batch_size=1, threads=1)
    net.predict([[0.0]])
    net.train_step([[0.0]], [0])


def _targets(net: Any) -> NDArray[Any]:
    shape = net[net.outputs[0]]._shape
    if net.loss != "cross_entropy":
        return np.ones((net.max_batch_size, *shape), np.float32)
    positions = shape[1:] if len(shape) == 3 else shape[:-1]
    label = 0 if net.class_weight is None else np.argmax(net.class_weight)
    return np.full((net.max_batch_size, *positions), label, np.int64)
