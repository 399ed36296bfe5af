"""What a stream keeps of the past, which in TFLite is a variable."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.export.builder import RESOURCE, Builder, Operator, Tensor
from timlpy._formats.tflite.export.context import LayerContext, writes
from timlpy._formats.tflite.nodes import TfliteNode, as_image, converts

_LOWEST = -3e38


@converts("PAST")
def _past(node: TfliteNode) -> TensorView:
    """variables.py makes this operator."""
    x, whole, value = node.view(), node.output.shape, node.operator.first_value
    x.keep_samples_apart(range(1, x.ndim))
    steps = whole[1] - node.described(0).shape[1]
    if x.sizes[0] != 1 or x.shape[2:] != whole[2:] or steps < 1:
        raise Unsupported(f"a variable for a tensor of shape {whole}, joined to one of shape {x}")
    sizes = (1, x.shape[1] + steps, *x.shape[2:])
    if x.ndim == 4 and x.shape[2] > 1:
        source, order, shape = as_image(x).step, [0, 3, 1, 2], (sizes[3], *sizes[1:3])
    else:
        order, shape = list(range(x.ndim)), (sizes[1], math.prod(sizes[2:]))
        source = x.lay(order, (x.shape[1], shape[1]))
    step = Step("_Past", (source,), shape, {"steps": steps, "value": None if value < _LOWEST else value})
    return node.kept(TensorView.over(step, sizes, order, x.batch))


@writes("past")
def _write_past(tfl: Builder, ctx: LayerContext) -> Tensor:
    x, settings = ctx.input(), ctx.settings
    if settings.warm_up or settings.mode != "constant":
        raise Unsupported(
            "a TFLite variable starts as a constant, but this waits for the stream's first steps"
        )
    if not (steps := settings.steps):
        return x

    def handle(operators: list[Operator]) -> Tensor:
        tensor = Tensor(f"{tfl.scope}.variable", (), RESOURCE)
        operators.append(Operator("VAR_HANDLE", [], tensor, {"Container": "", "SharedName": tfl.scope}))
        return tensor

    shape = (1, steps, *x.shape[2:])
    first = tfl.like(x, -math.inf if settings.value is None else settings.value)
    first.shape, first.pieces = shape, [np.broadcast_to(piece, shape) for piece in first.pieces or ()]
    tfl.start_up.append(Operator("ASSIGN_VARIABLE", [handle(tfl.start_up), first], None, {}))
    variable = handle(tfl.operators)
    y = tfl.concat([tfl.op("READ_VARIABLE", variable, shape=shape, numbers=x.quantization), x], 1)
    last = tfl.select(y, {1: range(x.shape[1], y.shape[1])})
    tfl.operators.append(Operator("ASSIGN_VARIABLE", [variable, last], None, {}))
    return y
