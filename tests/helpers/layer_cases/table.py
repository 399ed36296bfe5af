"""The table that the cases go into, and the values that they share."""

import zlib

from ..layer_checks import LayerCase

CHANNEL_EDGES = (1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65)
ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "prelu", "elu"),
    *("sigmoid", "tanh", "silu", "hard_sigmoid", "hard_swish"),
)
FURTHER_ACTIVATIONS = ("gelu", "gelu_tanh", "mish", "softplus", "exp", "abs")
POSITIVE_FUNCTIONS = ("log", "sqrt", "reciprocal", "power")
COORDINATES = (
    *("asymmetric", "half_pixel", "pytorch_half_pixel"),
    *("half_pixel_symmetric", "align_corners", "tf_half_pixel_for_nn"),
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
PAD_MODES = ("constant", "reflect", "edge")
LSTM_ACTIVATIONS = ("tanh", "sigmoid", "relu", "relu6")
NORM_REGIONS = ("cross_map", "in_map_1d", "in_map_2d")
SHAPES = {"image": (19, 5, 7), "sequence": (7, 19), "vector": (37,)}

CASES = {}


def case(name, shape, *layers, **settings):
    assert name not in CASES, name
    CASES[name] = LayerCase(shape, list(layers), **settings)


def kernel_case(name, shape, *layers, **settings):
    """A case for each instruction set, with a different count of threads on each."""
    turn = zlib.crc32(name.encode())
    case(name, shape, *layers, paths=tuple(3 * isa + (isa + turn) % 3 for isa in range(3)), **settings)


def route_case(name, shape, *layers, **settings):
    """A case of the compiler's, for any one code path."""
    case(name, shape, *layers, paths=(zlib.crc32(name.encode()),), **settings)
