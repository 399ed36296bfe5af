"""Products with a matrix, along a tensor's last axis."""

from __future__ import annotations

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.nodes import KerasNode, converts
from timlpy._formats.keras.ops.activations import activated


def product(
    node: KerasNode, x: TensorView, kernel: Array, bias: Array | None, suffix: str = ""
) -> TensorView:
    """`x @ kernel + bias`. On an image that is a convolution of one pixel."""
    order, shape = x.arrangement([x.ndim - 1])
    source, units = x.lay(order, shape), kernel.shape[1]
    settings = {"channel": units, "bias": bias is not None}
    if len(shape) == 3:
        step = Step("Conv", (source,), (units, *shape[1:]), settings | {"kernel": 1})
    else:
        step = Step("Linear", (source,), (*shape[:-1], units), settings)
    node.give(step, {"weight": kernel.T} | ({} if bias is None else {"bias": bias}), suffix)
    return x.resized(step, {x.ndim - 1: units}, order)


def bias_of(node: KerasNode, *shape: int) -> Array | None:
    return node.weight("bias", shape) if node.flag("use_bias", True) else None


@converts("Dense")
def _dense(node: KerasNode) -> TensorView:
    x, units = node.view(), node.integer("units")
    for key in ("quantization_config", "lora_rank"):  # which would otherwise show as wrong weights
        node.choice(key, (None,))
    if x.ndim < 2:
        raise Unsupported("an input without features")
    kernel = node.weight("kernel", (x.shape[-1], units))
    return activated(node, product(node, x, kernel, bias_of(node, units)))
