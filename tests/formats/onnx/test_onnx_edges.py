"""Files at the edges of what exporters write: odd bounds, batches, element types and places."""

from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits
from helpers.draws import normal, randomised
from helpers.onnx_graphs import Graph, assert_imports, onnx, run

import timlpy as tl

INF = np.inf
SPECIAL = [0.001, 0.3, 0.6, 2, 0, -0.001, -0.3, -7, 1e-30, 1e30, -1e30, 3.3e38, INF, -INF, np.nan, 6]
BOUNDS = [
    *[(0, 3.4e38), (0, 6), (0, 1), (-1, 1), (0.1, 0.5), (-0.7, -0.2), (1e-12, INF), (-INF, 0.3), (-INF, 0)],
    *[(-1e20, 1e20), (-3.4e38, 3.4e38), (-1e9, 0.5), (1e9, 1e10), (0.3, 0.3), (2, 1), (-INF, INF)],
]


@pytest.mark.parametrize("shape", [(32,), (4, 8), (2, 4, 4)])
@pytest.mark.parametrize(("low", "high"), BOUNDS)
def test_clip_is_exact(low, high, shape, tmp_path):
    g = Graph("N", *shape)
    g.Clip("x", *(float(bound) if np.isfinite(bound) else "" for bound in (low, high)))
    x = np.float32([*SPECIAL, *normal(g.rng, 16)]).reshape(1, *shape)
    expected = np.minimum(np.maximum(x, np.float32(low)), np.float32(high))
    np.testing.assert_array_equal(tl.load(g.save(tmp_path)).predict(x), expected)


@pytest.mark.parametrize(("op", "function"), [("Max", np.maximum), ("Min", np.minimum)])
@pytest.mark.parametrize("bound", [1e-7, -0.3, 1e20])
def test_a_bound_by_max_or_min_is_exact(op, function, bound, tmp_path):
    g = Graph("N", len(SPECIAL))
    getattr(g, op)("x", bound)
    x = np.float32([SPECIAL])
    np.testing.assert_array_equal(tl.load(g.save(tmp_path)).predict(x), function(x, np.float32(bound)))


def test_clip_passes_gradients_between_its_bounds_only(tmp_path):
    g = Graph("N", 1)
    g.Clip(g.MatMul("x", np.float32([[-3, 0.25, 0.5, 3]])), -1.0, 0.75)
    (gradient,) = tl.load(g.save(tmp_path)).gradients([[1.0]], np.zeros((1, 4))).values()
    assert_close(gradient.ravel(), [0, 0.125, 0.25, 0])


def count(g):
    return g.Shape("x", end=1)


def as_float(g, x):
    return g.Cast(x, to=onnx.TensorProto.FLOAT)


def joined(g, *parts):
    return g.Concat(*parts, axis=0)


READS_THE_BATCH = {  # on samples of 26 values, by the op that is refused
    "Div": lambda g: g.Div("x", as_float(g, g.Gather(g.Shape("x"), 0))),
    "Mul": lambda g: g.Mul(g.Relu("x"), as_float(g, g.Size("x"))),
    "Add": lambda g: g.Add("x", g.Mul(g.Expand(1.0, g.Shape("x")), as_float(g, count(g)))),
    "Sub": lambda g: g.Sub("x", g.ReduceSum(g.Expand(1.0, g.Shape("x")))),
    "Clip": lambda g: g.Clip("x", 0.0, as_float(g, g.Squeeze(count(g)))),
    "Slice": lambda g: g.Slice("x", [0], count(g), [1]),
    "Gather": lambda g: g.Gather("x", count(g), axis=1),
    "Reshape": lambda g: g.Reshape("x", joined(g, [0], count(g), [-1])),
    "Tile": lambda g: g.Tile("x", joined(g, [1], count(g))),
}


@pytest.mark.parametrize("op", READS_THE_BATCH)
def test_the_size_of_an_open_batch_never_reaches_a_result(op, tmp_path):
    g = Graph("N", 26)
    READS_THE_BATCH[op](g)
    with pytest.raises(tl.FormatError, match=f"{op}: its result depends on the size of the batch"):
        tl.load(g.save(tmp_path))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Div("x", as_float(g, g.Gather(g.Shape("x"), 1))),
        lambda g: g.Div("x", as_float(g, g.Div(g.Size("x"), count(g)))),
        lambda g: g.Reshape("x", joined(g, count(g), [13, 2])),
        lambda g: g.Reshape(g.Reshape("x", joined(g, g.Mul(count(g), 2), [-1])), g.Shape("x")),
        lambda g: g.Relu(g.Slice("x", [0, 0], joined(g, count(g), [5]))),
        lambda g: g.Add("x", g.Expand(g.weights(26), g.Shape("x"))),
    ],
)
def test_sizes_that_do_not_depend_on_the_batch_may_be_used(build, tmp_path):
    g = Graph("N", 26)
    build(g)
    assert_imports(g.save(tmp_path))


@pytest.mark.parametrize("shape", [[1, -1, 2], [1, 2, -1], [1, 0, -1], [1, 4, 3], [1, -1, 2, 2]])
def test_a_batch_of_one_in_a_reshape_loads_as_a_fixed_one_does(shape, tmp_path):
    x = normal(np.random.default_rng(0), 5, 3, 4)
    fixed, left_open = Graph(1, 3, 4), Graph("N", 3, 4)
    for g in (fixed, left_open):
        g.Softmax(g.Reshape("x", shape))
    (expected,) = run(fixed.save(tmp_path), x).values()
    assert_close(tl.load(left_open.save(tmp_path)).predict(x), expected)


def test_a_batch_of_one_may_be_written_on_any_axis(tmp_path):
    g = Graph("N", 3, 4)
    weight, x = g.weights(2, 12), normal(g.rng, 5, 3, 4)
    g.MatMul(weight, g.Reshape("x", [12]))
    assert_close(tl.load(g.save(tmp_path)).predict(x), x.reshape(5, 12) @ weight.T)


def filled(g, shape, value):
    return g.ConstantOfShape(shape, value=onnx.numpy_helper.from_array(np.float32([value])))


def test_filled_weights_are_allocated_only_when_they_are_used(tmp_path):
    for size in (2**18, 5):
        g = Graph("N", size)
        g.Gemm("x", g.Reshape(filled(g, [size**2], 0.5), [size, size]), filled(g, [size], 2))
        net = tl.load(g.save(tmp_path), max_batch_size=1)
        assert net.memory().planned > 4 * size**2 > net.allocated == 0
    assert_close(net.predict(np.ones((1, 5))), np.full((1, 5), 4.5))


def test_the_onnx_packages_light_models_forecast():
    paths = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
    if not paths:
        pytest.skip("this release of onnx ships no light models")
    for path in paths:
        net = tl.load(path, max_batch_size=1, threads=1)
        assert net.memory().planned > 2**20 and net.allocated == 0, path.name


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("element", ["FLOAT16", "BFLOAT16"])
def test_weights_of_sixteen_bits(element, raw, tmp_path):
    g = Graph("N", 1500)
    values = normal(g.rng, 1500, 1500) * (g.rng.random((1500, 1)) < 0.9)  # zeros take one byte
    values[0, :100] *= 1e-4  # and small ones two
    if element == "FLOAT16":
        bits = values.astype(np.float16).view(np.uint16)
        expected = bits.view(np.float16).astype(np.float32)
    else:
        bits = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        expected = (bits.astype(np.uint32) << 16).view(np.float32)
    data = {"raw_data": bits.astype("<u2").tobytes()} if raw else {"int32_data": bits.ravel().tolist()}
    g.initializers.append(
        onnx.TensorProto(name="w", data_type=getattr(onnx.TensorProto, element), dims=bits.shape, **data)
    )
    g.Gemm("x", as_float(g, "w"), transB=1)
    np.testing.assert_array_equal(tl.load(g.save(tmp_path)).layers[1].weight, expected)


@pytest.mark.parametrize(
    "weight",
    [
        lambda g: g.Mul(g.weights(700, 600), g.weights(600)),
        lambda g: g.Max(g.weights(700, 1), g.weights(700, 600), 0.0),
        lambda g: g.Concat(g.weights(700, 100), g.weights(700, 500), axis=1),
        lambda g: g.Reshape(g.Transpose(g.weights(70, 600, 10), perm=[2, 0, 1]), [700, 600]),
        lambda g: as_float(g, g.Transpose(g.weights(600, 700).astype(np.float16))),
    ],
)
def test_large_weights_that_the_graph_computes(weight, tmp_path):
    g = Graph("N", 700)
    g.MatMul("x", weight(g))
    assert_imports(g.save(tmp_path))


def test_a_model_and_its_data_may_be_links_into_a_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    g = Graph("N", 40)
    weight = g.weights(40, 40)
    g.Gemm("x", weight, transB=1)
    onnx.save(g.model(), snapshot / "model.onnx", save_as_external_data=True, location="model.data")
    for name, blob in (("model.onnx", "1f"), ("model.data", "2e")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    np.testing.assert_array_equal(tl.load(snapshot / "model.onnx").layers[1].weight, weight)
    (blobs / "2e").rename(tmp_path / "elsewhere")
    (blobs / "2e").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(tl.FormatError, match="outside the model's folder"):
        tl.load(snapshot / "model.onnx")


def test_a_float16_network_is_stored_as_halves(tmp_path):
    layers = [tl.Input((6, 8)), tl.Conv(32, 3), tl.Linear(32), tl.LSTM(32), tl.Linear(64), tl.Softmax()]
    half, path = randomised(layers).copy(dtype="float16"), tmp_path / "half.onnx"
    half.save(path)
    onnx.checker.check_model(path, full_check=True)
    matrices = [tensor for tensor in onnx.load(path).graph.initializer if np.prod(tensor.dims) > 256]
    assert [tensor.data_type for tensor in matrices] == [onnx.TensorProto.FLOAT16] * 5
    x = normal(np.random.default_rng(0), 3, 6, 8)
    assert_close(run(path, x)["softmax1"], half.copy(dtype="float32").predict(x))
    assert_same_bits(tl.load(path).state_dict(), half.state_dict())
