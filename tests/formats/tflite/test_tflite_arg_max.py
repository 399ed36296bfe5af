"""ARG_MAX, read and written, against LiteRT and TFLite Micro."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.refusals import refusal
from helpers.tflite_exports import imported, operators, results, saved, versions
from helpers.tflite_graphs import Graph, schema
from helpers.tflite_runtimes import run_litert, run_micro

import timlpy as tl

pytest.importorskip("tflite")

SHAPES = (40,), (4, 19), (19, 4, 5)
each_axis = pytest.mark.parametrize(
    ("shape", "axis"), [(shape, axis) for shape in SHAPES for axis in (-1, *range(1, len(shape) + 1))]
)
each_type = pytest.mark.parametrize("dtype", ["float32", "int8"])


def ties(shape, dtype):
    return np.random.default_rng(0).integers(-3, 4, (6, *shape)).astype(dtype)


def arg_max(g, x, axis, dtype="int32"):
    shape = np.delete(g[x].shape, axis).tolist()
    return g.ARG_MAX(x, axis, shape=shape, dtype=dtype, outputType=getattr(schema.TensorType, dtype.upper()))


def assert_same(path, x, runtimes=(run_litert, run_micro)):
    ours = tl.load(path).predict(x, quantized=x.dtype == np.int8)
    assert ours.dtype == np.float32
    for run in runtimes:
        (theirs,) = run(path, x)
        assert np.array_equal(ours, theirs[:, None] if theirs.ndim == 1 else theirs)


@each_axis
@each_type
def test_it_is_read(shape, axis, dtype, tmp_path):
    g = Graph(1, *shape, integer=dtype == "int8")
    arg_max(g, g.x, axis)
    assert_same(g.save(tmp_path), ties(shape, dtype))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_after_an_int8_convolution(axis, tmp_path):
    g = Graph(1, 6, 7, 3, integer=True)
    arg_max(g, g.conv(g.x, 5), axis)
    assert_same(g.save(tmp_path), g.rng.integers(-128, 128, (4, 6, 7, 3), np.int8), [run_micro])


def test_it_reads_the_rounded_values(tmp_path):
    g, x = Graph(1, 30), ties((30,), "float32")
    arg_max(g, g.QUANTIZE(g.x, dtype="int8", numbers=(2.5, 0)), 1)
    assert_same(path := g.save(tmp_path), x)
    assert (tl.load(path).predict(x).ravel() != x.argmax(1)).any()


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_indices_may_be_moved_and_cast(dtype, tmp_path):
    g = Graph(1, 2, 3, 256)
    g.CAST(g.TRANSPOSE(arg_max(g, g.x, 3, "int64"), [0, 2, 1], shape=(1, 3, 2), dtype="int64"), dtype=dtype)
    assert_same(g.save(tmp_path), normal(g.rng, 6, 2, 3, 256), [run_litert])


FAULTS = {
    "CAST: a map of type UINT8": lambda g: g.CAST(arg_max(g, g.x, 1), dtype="uint8"),
    "DIV: a map of type INT32": lambda g: g.DIV(arg_max(g, g.x, 1), [2], dtype="int32"),
    "expected one, and INT32 or INT64": lambda g: g.ARG_MAX(g.x, [0, 1], dtype="int32"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_refusals(fault, tmp_path):
    FAULTS[fault](g := Graph(1, 257))
    refusal(fault, path=g.save(tmp_path))


@each_axis
@each_type
@pytest.mark.parametrize("by_default", [False, True])
def test_it_is_written(shape, axis, dtype, by_default, tmp_path):
    net = randomised([tl.Input(shape, name="x"), tl.ArgMax(axis=None if by_default else axis)])
    x, is_int8 = ties(shape, dtype), dtype == "int8"
    net = net.quantize(x) if is_int8 else net
    path, _ = saved(net, tmp_path)
    assert operators(path).removesuffix(" RESHAPE") == "ARG_MAX CAST"
    assert versions(path)["ARG_MAX"] == (2 if is_int8 else 1)
    given, (ours,) = results(net, path, {"x": x}, quantized=is_int8)
    for (theirs,) in (
        run_litert(path, given),
        run_litert(path, given, "AUTO"),
        run_micro(path, given),
        imported(path, given, quantized=is_int8),
    ):
        assert theirs.dtype == np.float32 and np.array_equal(theirs, ours)
