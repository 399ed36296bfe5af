"""The fresh process of `memory(measure=True)`: it rebuilds a network, runs it, and reports its growth."""

from __future__ import annotations

import contextlib
import math
import pickle
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._inspect.measure import ANSWER
from timlpy._model.losses import Loss
from timlpy._model.stored import stored_blocks
from timlpy._support.resident import PeakGrowth, resident_pages
from timlpy.layers import Input, Linear, Softmax

_STEPS = 2  # the second would show anything that is allocated anew on every step


def serve() -> None:
    """Answer the one request on standard input."""
    description, training = pickle.load(sys.stdin.buffer)
    answer: int | MemoryError
    try:
        answer = _run_steps(_rebuild(**description), training)
    except MemoryError as error:
        answer = MemoryError(f"measure=True runs real steps, and they do not fit this machine: {error}")
    sys.stdout.buffer.write(ANSWER + pickle.dumps(answer))


def _rebuild(
    network: type,
    layers: list[Any],
    narrower: dict[str, Any],
    trainable: list[bool],
    options: dict[str, Any],
    shared: bool,
) -> Any:
    made = [_layer(*each) for each in layers]
    if options["dtype"] == "int8" and not any(each._quantized for each in made):  # every map was widened
        options["dtype"] = "float32"
    net = network(made, **options)
    if shared:
        # Shared weights count in their owner's figures, so they exist before the counting starts.
        net = net.share(**options)
        for stored in stored_blocks(net.layers, with_shared=True):
            if stored.kind == "parameters":
                _ = stored.block.block
    for layer, flag in zip(net.layers, trainable, strict=True):
        layer.trainable = flag
    # Its own weights are not the real ones, so they cannot tell which channels are dead.
    narrow = network([_layer(*narrower.get(each[1]["name"], each)) for each in layers], **options)
    net._session.narrowed.settle([narrow[name] for name in narrower])
    return net


def _layer(kind: type, arguments: dict[str, Any], numbers: dict[str, Any] | None) -> Any:
    layer = kind(**arguments)
    layer._quantize(numbers)
    return layer


def _run_steps(net: Any, training: bool) -> int:
    _finish_imports(type(net))
    net.memory(training=training)
    batch = net._trainer.usable(net.max_batch_size) if training else net.max_batch_size
    x = {name: np.ones((batch, *net[name]._raw_shape), np.float32) for name in net.inputs}
    if training:
        y = {loss.name: _targets(loss, batch) for loss in net._session.losses if loss.takes_targets}
        growth = PeakGrowth()
        for _ in range(_STEPS):
            with contextlib.suppress(FloatingPointError):  # untrained weights may overflow, in the same bytes
                net.train_step(x, y)
    else:
        # The predictions are the caller's arrays. Their stand-in is in the baseline, and makes way for them.
        values = sum(math.prod(net[name]._shape) for name in net.outputs)
        with resident_pages(4 * batch * values):
            growth = PeakGrowth()
        for _ in range(_STEPS):
            net.predict(x)
    return growth.read()


def _finish_imports(network: type) -> None:
    """Some modules load on first use. A network of four weights loads them, and takes no threads."""
    net = network([Input((1,)), Linear(2), Softmax()], max_batch_size=1, threads=1)
    net.predict([[0.0]])
    net.train_step([[0.0]], [0])


def _targets(loss: Loss, batch: int) -> NDArray[Any]:
    shape = loss.output._shape
    if loss.function != "cross_entropy":
        return np.ones((batch, *loss.shape), np.float32)
    positions = shape[1:] if len(shape) == 3 else shape[:-1]
    label = 0 if loss.class_weight is None else np.argmax(loss.class_weight)
    return np.full((batch, *positions), label, np.int64)
