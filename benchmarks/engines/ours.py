"""timlpy, through its public interface."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import timlpy as tl
import timlpy.models
from benchmarks.engines import LEARNING_RATE, MOMENTUM, Job, Step
from benchmarks.files import FILES
from benchmarks.workloads import SIX, WORKLOADS

_GATES = {"LSTM": 4, "GRU": 3}


def build(job: Job, **options: Any) -> tl.Network:
    options = {
        "max_batch_size": WORKLOADS[job.workload].batch,
        "optimizer": tl.SGD(LEARNING_RATE, momentum=MOMENTUM),
        "threads": job.threads,
        "seed": 0,
        **options,
    }
    if job.workload in SIX:
        return getattr(timlpy.models, job.workload)(**options)
    layers = []
    for position, node in enumerate(job.graph().nodes):
        links = {"inputs": [f"layer{source}" for source in node.inputs]} if node.inputs else {}
        layers.append(getattr(tl, node.kind)(**node.arguments, name=f"layer{position}", **links))
    if WORKLOADS[job.workload].regresses:
        return tl.Network(layers, loss="mse", **options)
    return tl.Network([*layers, tl.Softmax()], **options)


def load_weights(net: tl.Network, state: Mapping[str, Any]) -> None:
    """Take the arrays of the PyTorch twin's `state_dict`, whose names differ but whose order is ours."""
    theirs = {key: state[key] for key in state if not key.endswith("num_batches_tracked")}
    for key in [key for key in theirs if "bias_hh" in key]:
        first = key.replace("bias_hh", "bias_ih")
        theirs[first] = theirs[first] + theirs.pop(key)
    net.load_state_dict(dict(zip(net.state_dict(), theirs.values(), strict=True)))


def convert(job: Job) -> None:
    """Save our network with the weights that the peers run."""
    net = build(job)
    with np.load(job.file(".npz")) as stored:
        load_weights(net, stored)
    net.save(job.file(".timl"))


def _taps(kernel: int | tuple[int, int]) -> int:
    return kernel**2 if isinstance(kernel, int) else math.prod(kernel)


def flops(job: Job, *, training: bool) -> int:
    """Twice the multiply-adds of one step by the direct algorithms, whatever an engine really does."""
    nodes, total = job.graph().nodes, 0
    for node in nodes[1:]:
        source, given = nodes[node.inputs[0]].shape, node.arguments
        depth = reading = 0  # of each output's dot product; of its part that reads the layer's input
        if node.kind == "Conv":
            depth = reading = _taps(given["kernel"]) * source[0] // given.get("groups", 1)
        elif node.kind == "ConvTranspose":
            depth = reading = _taps(given["kernel"]) * source[0] // _taps(given["stride"])
        elif node.kind == "Linear":
            depth = reading = math.prod(source)
        elif node.kind in _GATES:
            terms = _GATES[node.kind] * (1 if given.get("sequence") else source[0])
            reading = terms * source[1]
            depth = reading + terms * given["channel"]
        if training:  # the network's input needs no gradient
            depth = 3 * depth - (reading if node.inputs == (0,) else 0)
        total += 2 * depth * math.prod(node.shape)
    return total * (WORKLOADS[job.workload].batch if training else 1)


def train(job: Job) -> Step:
    net = build(job)
    x, y = job.batch()
    return lambda: net.train_step(x, y)


def predict(job: Job) -> Step:
    net = tl.load(job.file(".timl"), max_batch_size=1, threads=job.threads)
    x = job.samples()
    return lambda: net.predict(x)


def load_file(job: Job) -> tuple[tl.Network, Any]:
    """The network of an ONNX file, and what to give it."""
    file = FILES[job.workload]
    first, (batch, *shape) = next(iter(file.shapes.items()))
    options = {"input_shape": {first: tuple(shape)}, "constants": dict(file.constants)}
    # A state may have its samples second in the file.
    warnings.filterwarnings("ignore", ".*has its batch on axis 1")
    net = tl.load(job.file(".onnx"), max_batch_size=batch, threads=job.threads, **options)
    x = {name: x if len(x) == batch else x.swapaxes(0, 1) for name, x in file.inputs().items()}
    return net, x if len(x) > 1 else x[first]


def run_file(job: Job) -> Step:
    net, x = load_file(job)
    if isinstance(net.predict(x), dict):
        return lambda: next(iter(net.predict(x).values()))
    return lambda: net.predict(x)
