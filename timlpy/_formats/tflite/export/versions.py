"""Each operator's version, by which a runtime that is too old for a file refuses it."""

from __future__ import annotations

import math

import numpy as np

from timlpy._formats.tflite.export.builder import Operator

# The version that brought int8 maps, where that is not the first.
_INT8 = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
    "BROADCAST_TO": 3,
    **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "MEAN", "ARG_MAX", "DEQUANTIZE"), 2),
    **dict.fromkeys(("ABS", "RELU", "LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX"), 2),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), 2),
    **dict.fromkeys(("CONCATENATION", "GATHER", "SLICE", "STRIDED_SLICE", "TRANSPOSE"), 2),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 2),
}
# The same for 16-bit maps, and for 4-bit weights.
_INT16 = {
    "LEAKY_RELU": 2,
    **dict.fromkeys(("ADD", "MEAN", "DEQUANTIZE", "BROADCAST_TO", "CONCATENATION", "PAD", "PADV2"), 3),
    **dict.fromkeys(("ABS", "RELU", "LOGISTIC", "TANH", "SOFTMAX", "AVERAGE_POOL_2D", "MAX_POOL_2D"), 3),
    **dict.fromkeys(("CONV_2D", "MUL", "MAXIMUM", "MINIMUM", "SLICE", "RESIZE_NEAREST_NEIGHBOR"), 4),
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "TRANSPOSE", "UNIDIRECTIONAL_SEQUENCE_LSTM"), 5),
    "FULLY_CONNECTED": 7,
}
_INT4 = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10}
_INT16_WITH_INT32_BIAS = {"CONV_2D": 8, "FULLY_CONNECTED": 11}


def version_of(operator: Operator) -> int:
    """The one with which TensorFlow brought the types, ranks and options that we write."""
    types = [tensor.type if tensor else None for tensor in operator.inputs]
    tables = {
        ("INT8",): _INT8,
        ("INT16",): _INT16,
        ("INT8", "INT4"): _INT4,
        ("INT16", "INT8", "INT32"): _INT16_WITH_INT32_BIAS,
    }
    by_type = (table.get(operator.kind, 1) for key, table in tables.items() if key == (*types[: len(key)],))
    return max(_by_feature(operator), *by_type, 1)


def _by_feature(operator: Operator) -> int:
    kind, options = operator.kind, operator.options
    inputs = [tensor for tensor in operator.inputs if tensor]
    if kind == "CONV_2D" and inputs[0].shape[3] != inputs[1].shape[3]:  # in groups
        return 6
    if kind == "DEPTHWISE_CONV_2D" and max(options.get(f"Dilation{axis}Factor", 1) for axis in "HW") > 1:
        return 2
    if kind == "FULLY_CONNECTED" and len(inputs) == 2:  # with no bias
        return 6
    if kind == "TRANSPOSE_CONV":  # with a bias
        return 3
    if kind == "MUL" and operator.output and operator.output.quantization:
        product = math.prod(tensor.quantization.scale for tensor in inputs if tensor.quantization)
        return 3 if product >= operator.output.quantization.scale else 2
    if kind == "RESIZE_BILINEAR" and options["HalfPixelCenters"]:
        return 3
    if kind == "RESIZE_NEAREST_NEIGHBOR" and (options["HalfPixelCenters"] or options["AlignCorners"]):
        return 3
    if kind == "QUANTIZE" and operator.output and operator.output.is_16_bit:
        return 2
    if kind == "DEQUANTIZE" and inputs[0].dtype == np.float16:
        return 3
    return 2 if kind == "BROADCAST_TO" else 1
