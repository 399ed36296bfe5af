"""The schema's enums by name, and the table of options that each op has."""

from __future__ import annotations

import functools

import tflite

IDENTIFIER, VERSION = b"TFL3", 3
OURS = "timlpy."  # starts the names of the metadata that we write
STATEFUL = OURS + "stateful"  # metadata which says that LSTMs keep their state on purpose
UNPACKED = OURS + "int4"  # metadata with the indices of the INT8 tensors that hold 4-bit weights
SIGNATURE = "serving_default"
BLOCKWISE = 2
DETAILS = {1: "CustomQuantization", BLOCKWISE: "BlockwiseQuantization", 3: "MultiAxisQuantization"}


def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


OPS, TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
ACTIVATIONS = _names(tflite.ActivationFunctionType)
FUSED_CLAMPS = {"RELU": (0.0, float("inf")), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}

_IRREGULAR = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "L2_NORMALIZATION": "L2Norm",
    "BATCH_MATMUL": "BatchMatMul",
    "LSTM": "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTM",
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
}


@functools.lru_cache
def options_name(op: str) -> str:
    """Such as "StridedSliceOptions", which the schema has only if the op takes options."""
    return _IRREGULAR.get(op, op.title().replace("_", "")) + "Options"
