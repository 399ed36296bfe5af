"""Steps that change what a map's integers stand for, and a file's integer weights."""

from __future__ import annotations

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
)
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.nodes import TfliteNode
from timlpy._layers.integers import BIASES, SCALE, Quantized
from timlpy._numbers.formats import INT16, INT32, INT64, Format


def requantized(x: TensorView, numbers: QuantizedType) -> TensorView:
    """The nearest values in this quantization. The step moves nothing: it only asks for its input so."""
    if x.step.quantization == numbers:
        return x
    step = x.step.then("Reshape", shape=x.step.shape)
    step.quantized = layer_numbers(numbers, (numbers,))
    return x.of(step)


def integer_scale(
    source: Step, weights: Array | int, scale: float, biases: Array | int, numbers: Quantized
) -> Step:
    step = source.then("Scale", bias=bool(np.any(biases)) or "addend" in numbers.inner)
    arrays = {"weight": np.int32(weights), "weight" + SCALE: np.float32(scale), "bias": np.int32(biases)}
    step.weights = {key: np.broadcast_to(values, step.channel) for key, values in arrays.items()}
    if not step.settings["bias"]:
        del step.weights["bias"]
    step.quantized, step.frozen = numbers, True
    return step


def multiplied(
    x: TensorView, weights: Array | int, scale: float, output: QuantizedType, shift: int = 0
) -> TensorView:
    """As by a MUL, whose rounding in 16 bits is not that of a convolution."""
    inner = {"factor": QuantizedType(scale, 0, INT16)} if output.element == INT16 else {}
    numbers = layer_numbers(output, [x.step.quantization], inner)
    return x.of(integer_scale(x.step, weights, scale, shift, numbers))


def relabelled(x: TensorView, numbers: QuantizedType) -> TensorView:
    """The same integers, which now stand for other values."""
    before = x.step.quantization
    if before is None or before == numbers or before.element != numbers.element:
        return x
    shift = before.zero_point - numbers.zero_point
    return multiplied(x, 1, numbers.scale / before.scale, numbers, shift)


def negated(x: TensorView) -> TensorView:
    before = x.step.quantization
    assert before is not None
    return multiplied(x, -1, 1, before.mirrored)


def row_scales(node: TfliteNode, index: int, axis: int = 0) -> Array | None:
    """The scale of each output of some weights, or None unless our integer kernels can take those."""
    tensor, weights = node.described(index), node.constant(index)
    if not (node.is_integer and len(tensor.scales) and weights.dtype == np.int8):
        return None
    node.file.spend(tensor.scales.shape, 12)
    if np.count_nonzero(tensor.zero_points):
        return None
    if len(tensor.scales) > 1 and (tensor.axis, len(tensor.scales)) != (axis, weights.shape[axis]):
        raise Unsupported(
            f"{len(tensor.scales)} scales on axis {tensor.axis} of weights of shape {weights.shape}"
        )
    if not 0 <= tensor.scales.min() <= tensor.scales.max() < np.inf:
        raise Unsupported("weights with a scale that is negative or not finite")
    node.file.spend(weights.shape, 1)
    count = weights.shape[axis]
    return tensor.scales if len(tensor.scales) == count else np.broadcast_to(tensor.scales, count)


def integer_bias(node: TfliteNode, index: int, count: int) -> Array:
    bias = node.constant(index)
    expected = ["int32", "int64"] if node.element == INT16 else ["int32"]
    if bias.dtype.name not in expected or bias.size != count:
        raise Unsupported(
            f"a bias of {bias.size} {bias.dtype} for int8 weights; expected {count} {' or '.join(expected)}"
        )
    node.file.spend(bias.shape)
    return bias.reshape(count)


def bias_element(node: TfliteNode, bias: Array | None) -> Format:
    """That of a product's sums too. Without a bias, 16-bit maps have 64-bit sums unless an option says so."""
    if bias is not None:
        return BIASES[bias.dtype.name]
    is_wide = node.element == INT16 and node.option("QuantizedBiasType") != tflite.TensorType.INT32
    return INT64 if is_wide else INT32


def product_weights(node: TfliteNode, bias: int, axis: int = 0) -> dict[str, Array]:
    """The parameters of a product whose weights are input 1, in the file's order with outputs on `axis`."""
    count, scales = node.constant(1).shape[axis], row_scales(node, 1, axis)
    if not node.constant(1).size:
        raise Unsupported(f"weights of shape {node.constant(1).shape}")
    stored = {"weight": node.floats(1) if scales is None else node.constant(1)}
    if scales is not None:
        stored["weight" + SCALE] = scales
    if node.has(bias):
        if scales is None and node.constant(bias).dtype.kind != "f" and not len(node.described(bias).scales):
            raise Unsupported("an integer bias with no scale")
        stored["bias"] = (
            node.floats(bias).reshape(count) if scales is None else integer_bias(node, bias, count)
        )
    return stored


def with_weights(node: TfliteNode, y: TensorView, weights: dict[str, Array]) -> TensorView:
    y.step.weights, y.step.settings["bias"] = weights, "bias" in weights
    if "weight" + SCALE in weights and (numbers := node.computed(y).step.quantized):
        y.step.quantized = numbers._replace(
            weight_element=node.file.weight_element(node.operator.inputs[1]),
            bias_element=bias_element(node, weights.get("bias")),
        )
    return y
