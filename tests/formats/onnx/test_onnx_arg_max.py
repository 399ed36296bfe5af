"""ArgMax, read and written, against ONNX Runtime."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.onnx_graphs import Graph, kinds, onnx, run
from helpers.refusals import refusal

import timlpy as tl

SHAPES = (9,), (4, 9), (9, 4, 5)
each_axis = pytest.mark.parametrize(
    ("shape", "axis"), [(shape, axis) for shape in SHAPES for axis in (-1, *range(1, len(shape) + 1))]
)
TYPES = onnx.TensorProto


def ties(*shape):
    return np.random.default_rng(0).integers(-3, 4, (6, *shape)).astype(np.float32)


def assert_same(path, x):
    net, (theirs,) = tl.load(path), run(path, x).values()
    ours = net.predict(x)
    assert ours.dtype == np.float32
    assert np.array_equal(ours, theirs[:, None] if theirs.ndim == 1 else theirs)
    return net


@each_axis
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("batch", ["n", 1])
def test_it_is_read(shape, axis, keepdims, batch, tmp_path):
    g = Graph(batch, *shape)
    g.ArgMax("x", axis=axis, keepdims=keepdims)
    assert_same(g.save(tmp_path), ties(*shape))


@pytest.mark.parametrize("axis", [1, 2, 3, 4])
def test_after_moves(axis, tmp_path):
    g = Graph("n", 6, 4, 5)
    g.ArgMax(g.Transpose(g.Reshape("x", [0, 2, 3, 4, 5]), perm=[0, 3, 2, 4, 1]), axis=axis, keepdims=0)
    assert_same(g.save(tmp_path), ties(6, 4, 5))


@pytest.mark.parametrize("to", [TYPES.INT32, TYPES.UINT8])
def test_indices_may_be_moved_and_cast(to, tmp_path):
    g = Graph("n", 256, 2, 3)
    small = g.Cast(g.Transpose(g.ArgMax("x", axis=1, keepdims=0), perm=[0, 2, 1]), to=to)
    g.Div(g.Cast(small, to=TYPES.FLOAT), 2.0)
    assert_same(g.save(tmp_path), normal(g.rng, 6, 256, 2, 3))


@pytest.mark.parametrize("dequantized", [False, True])
def test_it_reads_the_rounded_values_of_a_quantised_model(dequantized, tmp_path):
    g, numbers = Graph("n", 30), (2.5, np.uint8(100))
    y = g.QuantizeLinear("x", *numbers)
    g.ArgMax(g.DequantizeLinear(y, *numbers) if dequantized else y, axis=1)
    x = ties(30)
    net = assert_same(g.save(tmp_path), x)
    assert kinds(net) == "ArgMax" and (net.predict(x).ravel() != x.argmax(1)).any()


FAULTS = {
    "across the samples": lambda g: g.ArgMax("x"),
    "select_last_index=1": lambda g: g.ArgMax("x", axis=1, select_last_index=1),
    "a cast to uint8": lambda g: g.Cast(g.ArgMax("x", axis=1), to=TYPES.UINT8),
    "Div: it works on integers": lambda g: g.Div(g.ArgMax("x", axis=1), 2),
    "Mul: it works on integers": lambda g: g.Mul(g.Cast(g.ArgMax("x", axis=1), to=TYPES.INT32), np.int32(2)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_refusals(fault, tmp_path):
    FAULTS[fault](g := Graph("n", 257))
    refusal(fault, path=g.save(tmp_path))


@each_axis
@pytest.mark.parametrize("by_default", [False, True])
def test_it_is_written(shape, axis, by_default, tmp_path):
    net = randomised([tl.Input(shape), tl.ArgMax(axis=None if by_default else axis, name="best")])
    net.save(path := tmp_path / "net.onnx")
    x = ties(*shape)
    assert np.array_equal(run(path, x)["best"], net.predict(x))
    assert kinds(assert_same(path, x)) == "ArgMax"
