"""Integer weights of float models have the values that LiteRT gives them."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.refusals import refusal
from helpers.tflite_graphs import TANH, VALID, Graph, schema
from helpers.tflite_runtimes import run_litert

import timlpy as tl

pytest.importorskip("tflite")
pytestmark = pytest.mark.filterwarnings("error")
ROUNDING = 0.02  # LiteRT rounds the maps of such a model to 8 bits


def give_details(tensor, kind, **fields):
    tensor.quantization = tensor.quantization or schema.QuantizationParametersT()
    tensor.quantization.detailsType = getattr(schema.QuantizationDetails, kind)
    tensor.quantization.details = getattr(schema, kind + "T")()
    vars(tensor.quantization.details).update(fields)


def by_blocks(size=32, kind="BlockwiseQuantization", **fields):
    """A graph, as ai-edge-quantizer writes one, and its real weights. XNNPACK keeps 8 bits of a scale."""
    g = Graph(1, 128)
    stored = g.rng.integers(-8, 8, (6, 128), np.int8)
    scales = np.float16(g.rng.integers(1, 256, (6, 128 // size)) / 4096)
    nibbles = stored.view(np.uint8).reshape(-1, 2) & 15
    weights = g.constant(nibbles[:, 0] | nibbles[:, 1] << 4, stored.shape, "int4")
    fields = {"scales": g.constant(scales), "zeroPoints": -1, "blockSize": size} | fields
    give_details(
        g[weights], kind, **{key: value(g) if callable(value) else value for key, value in fields.items()}
    )
    g.FULLY_CONNECTED(g.x, weights, g.values(6), shape=(1, 6), name="y")
    return g, stored * scales.astype(np.float32).repeat(size, axis=1)


@pytest.mark.parametrize("size", [32, 64, 128])
def test_weights_with_a_scale_for_each_block(size, tmp_path):
    g, real = by_blocks(size)
    path, x = g.save(tmp_path), normal(g.rng, 5, 128)
    net = tl.load(path)
    np.testing.assert_array_equal(net["y"].weight, real)
    assert_close(net.predict(x), *run_litert(path, x, "AUTO"), ROUNDING)


@pytest.mark.parametrize("fields", [{"zeroPoints": 0}, {"blockSize": 0, "blockShape": [1, 32]}], ids=str)
def test_other_spellings_of_blocks(fields, tmp_path):
    g, real = by_blocks(**fields)
    np.testing.assert_array_equal(tl.load(g.save(tmp_path))["y"].weight, real)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"kind": "CustomQuantization"}, "details CustomQuantization"),
        ({"kind": "MultiAxisQuantization"}, "details MultiAxisQuantization"),
        ({"blockSize": 0}, "blocks of 0"),
        ({"blockSize": 48}, "blocks of 48"),
        ({"blockSize": 64}, "a constant float scale for each"),
        ({"blockShape": [2, 16]}, "along the last axis"),
        ({"scales": 0}, "a constant float scale for each"),
        ({"scales": 1}, "a constant float scale for each"),
        ({"scales": -1}, "refers to tensor -1"),
        ({"zeroPoints": lambda g: g.constant(np.ones((6, 4), np.int32))}, "blocks with zero points"),
    ],
)
def test_other_details_are_refused(fields, fault, tmp_path):
    refusal(fault, path=by_blocks(**fields)[0].save(tmp_path))


def test_details_are_refused_beside_plain_scales(tmp_path):
    for index in range(4):  # the input, the weights, the bias and the output
        g = Graph(1, 4, integer=True)
        g.dense(g.x, 3)
        give_details(g[index], "CustomQuantization")
        refusal("details CustomQuantization", path=g.save(tmp_path))


def test_weights_that_are_stored_in_ways_unknown_here_are_refused(tmp_path):
    g = Graph(1, 4)
    g.dense(g.x, 3)
    g.graph.operators[0].builtinOptions.quantSpec = [1, 2]
    refusal("a quant_spec", path=g.save(tmp_path))
    g[1].externalBuffer = 1
    refusal("its values are in another file", path=g.save(tmp_path))
    g.model.metadata = [schema.MetadataT()]
    g.model.metadata[0].name, g.model.metadata[0].buffer = "COMPRESSION_METADATA", 1
    refusal("compressed for TFLite Micro", path=g.save(tmp_path))


def hybrid(kind, dtype, zero_point):
    """A float graph, whose matrices then become bytes."""
    g = Graph(1, 5, 4) if kind == "lstm" else Graph(1, 5, 5, 4)
    if kind == "lstm":
        weights, states = g.lstm_inputs(4, 6)
        g.UNIDIRECTIONAL_SEQUENCE_LSTM(g.x, *weights, *states, shape=(1, 5, 6), fusedActivationFunction=TANH)
    elif kind == "dense":
        g.dense(g.x, 6)
    else:
        g.conv(g.x, 4, padding=VALID, groups="depthwise" if kind == "depthwise" else 1)
    inputs = g.graph.operators[0].inputs
    for place, index in enumerate(inputs):
        if index >= 0 and g[index].buffer and len(g[index].shape) > 1:
            stored = g.rng.integers(-127, 128, g[index].shape, np.int8).view(dtype)
            count, axis = (4, 3) if kind == "depthwise" else (1, 0)
            inputs[place] = g.constant(stored, numbers=([0.004] * count, zero_point), axis=axis)
    return g


@pytest.mark.parametrize(
    ("kind", "dtype", "zero_point"),
    [
        ("dense", "uint8", 0),
        ("conv", "uint8", 0),
        ("lstm", "uint8", 0),
        ("conv", "uint8", 128),
        ("conv", "int8", 20),
        ("depthwise", "int8", 20),
    ],
)
def test_hybrid_weights_are_signed_and_symmetric(kind, dtype, zero_point, tmp_path):
    g = hybrid(kind, dtype, zero_point)
    path, x = g.save(tmp_path), normal(g.rng, 4, *g[g.x].shape[1:])
    assert_close(tl.load(path).predict(x), *run_litert(path, x), ROUNDING)


def test_a_hybrid_matrix_with_a_zero_point_is_refused_as_in_litert(tmp_path):
    refusal("weights with a zero point", path=hybrid("dense", "uint8", 128).save(tmp_path))
