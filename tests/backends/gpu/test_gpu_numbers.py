"""What a GPU computes, against the float64 reference, the CPU and other projects' published numbers."""

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close, assert_small, tensor_errors
from helpers.draws import normal, randomised
from helpers.gpu import described
from helpers.layer_cases import ALL_CASES
from helpers.layer_checks import check_outputs
from helpers.network_checks import check_inference
from helpers.published import LSTM_FILES, published_lstm, published_norms
from helpers.reference import Trace
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl
from timlpy._backends.gpu import tiles
from timlpy._backends.gpu.arguments import divisor

each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.mark.parametrize("name", ALL_CASES)
def test_layer(gpu, name):
    for dtype in TOLERANCE:
        check_outputs(ALL_CASES[name], device=gpu, dtype=dtype)


@each_dtype
@pytest.mark.parametrize("seed", range(20))
def test_random_network(gpu, seed, dtype):
    check_inference(seed, device=gpu, dtype=dtype)


@pytest.mark.parametrize("inputs", [72, 70], ids=["in fours", "scattered"])
@pytest.mark.parametrize(
    "tile", tiles.COSTS, ids=lambda tile: f"{tile.pixels}x{tile.channels} by {tile.items}"
)
def test_every_tile_with_a_whole_epilogue(gpu, monkeypatch, limit_device, calls, tile, inputs):
    """Pixels, terms and outputs all end inside a tile, past the first."""
    limit_device(largest_group=256, local_memory=32 << 10)
    layers = [
        tl.Input((inputs, 9, 7), name="x"),
        tl.Conv(4 * inputs, 1, name="shortcut"),
        tl.Conv(4 * inputs, (3, 5), padding=(1, 2), groups=2, inputs=["x"]),
        tl.BatchNorm(name="body"),
        tl.Add(inputs=["body", "shortcut"]),
        tl.Nonlinear("relu"),
    ]
    x = normal(np.random.default_rng(0), 3, inputs, 9, 7)
    is_slow_to_build = "llvmpipe" in described(gpu).name  # test_gpu_layers.py has parts there
    for parts in (1,) if tile.narrow or is_slow_to_build else (1, 3):
        for module in ("convolution", "plan"):
            monkeypatch.setattr(
                f"timlpy._backends.gpu.{module}.tilings", lambda *_, n=parts: [tiles.Tiling(tile, n)]
            )
        net = randomised(layers, device=gpu, max_batch_size=3)
        assert_close(net.predict(x), Trace(net, x).output)
        assert any(name == "sum_parts" for name, *_ in calls) == (parts > 1)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 300))
def test_division_by_multiplying(n, d):
    multiplier, shift = divisor(d)
    assert 0 < multiplier < 2**32
    assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // d


@each_dtype
@pytest.mark.parametrize("mean", ["number", "channels", "image"])
def test_samples_of_any_type_and_strides(gpu, mean, dtype):
    rng = np.random.default_rng(0)
    mean = {"number": 100, "channels": [90, 100, 110], "image": 255 * rng.random((3, 9, 12))}[mean]
    net = tl.Network(
        [tl.Input((3, 9, 12), crop=(6, 7), mean=mean, scale=[0.01, 0.02, 0.03])], max_batch_size=2
    )
    x = rng.integers(0, 256, (5, 9, 12, 3), np.uint8).transpose(0, 3, 1, 2)
    there = net.copy(device=gpu, dtype=dtype)
    for samples in (x, x.copy(), x[::-1].astype(np.float32), x.astype(np.float64), x.astype(">i2")):
        assert_close(there.predict(samples), net.predict(samples), TOLERANCE[dtype])


@pytest.mark.parametrize(
    "layers",
    [
        [tl.Conv(4, 2), tl.Nonlinear("relu")],
        [tl.Pooling(2)],
        [tl.Nonlinear("relu6")],
        [tl.Softmax()],
        [tl.Norm(3)],
    ],
    ids=lambda layers: type(layers[0]).__name__,
)
def test_a_nan_spreads_as_on_the_cpu(gpu, layers):
    net, x = randomised([tl.Input((5, 4, 4)), *layers]), normal(np.random.default_rng(0), 2, 5, 4, 4)
    x[1, 1, 0, 1] = np.nan
    spoiled = np.isnan(net.copy(device=gpu).predict(x))
    assert spoiled.any()
    assert_array_equal(spoiled, np.isnan(net.predict(x)))


@pytest.mark.parametrize(("steps", "channel"), [(1100, 64), (3, 260)], ids=["long", "wide"])
def test_lstms_whose_products_are_arranged_differently(gpu, calls, steps, channel):
    """A long one multiplies its input a step at a time, and a wide one has launches for each step."""
    options = {"sequence": True, "reverse": True, "peephole": True, "cell_clip": 0.7}
    layers = [tl.Input((steps, 5)), tl.LSTM(channel, projection=channel - 3, projection_clip=0.5, **options)]
    net, x = randomised(layers, max_batch_size=2), normal(np.random.default_rng(0), 2, steps, 5)
    assert_close(net.copy(device=gpu).predict(x), net.predict(x))
    fused = steps > 1000 and "llvmpipe" not in described(gpu).name  # whose loops are too short
    assert [name for name, *_ in calls].count("lstm_cell") == (0 if fused else steps)


@pytest.mark.parametrize(
    ("loss", "last", "labels"),
    [
        ("cross_entropy", [tl.Softmax()], "classes"),
        ("cross_entropy", [], "soft"),
        ("binary_cross_entropy", [tl.Nonlinear("sigmoid")], "binary"),
        ("mse", [], "soft"),
    ],
)
@pytest.mark.parametrize("shape", [(6,), (4, 6), (6, 3, 2)], ids=["vector", "sequence", "image"])
def test_evaluate(gpu, shape, loss, last, labels):
    rng, axis = np.random.default_rng(0), 2 if len(shape) == 2 else 1
    weights = {"class_weight": [1, 2, 0, 0.5, 1, 3]} if loss == "cross_entropy" else {}
    net = randomised([tl.Input(shape), tl.Scale(), *last], loss=loss, max_batch_size=8, **weights)
    x, soft = normal(rng, 21, *shape), rng.random((21, *shape))
    y = {"classes": soft.argmax(axis), "soft": soft / soft.sum(axis, keepdims=True), "binary": soft.round()}[
        labels
    ]
    for top in (1, 3) if weights else (1,):
        ours, theirs = (each.evaluate(x, y, top=top) for each in (net.copy(device=gpu), net))
        assert ours.loss == pytest.approx(theirs.loss, rel=1e-5)
        assert ours.accuracy == theirs.accuracy


@pytest.mark.parametrize("steps", [None, 1], ids=["whole", "a step at a time"])
@pytest.mark.parametrize("name", LSTM_FILES)
def test_published_lstm(gpu, shared_data, name, steps):
    case = published_lstm(shared_data, name)
    net = case.build(steps, device=gpu)
    net["lstm"].state = case.state
    pieces = np.split(case.x, case.x.shape[1], axis=1) if steps else [case.x]
    output = np.concatenate([net.predict(piece) for piece in pieces], axis=1)
    assert_allclose(output, case.output, rtol=0, atol=case.tolerance)
    if case.cell is not None:
        assert_allclose(net["lstm"].state[1], case.cell, rtol=0, atol=case.tolerance)


def test_published_norm(gpu, shared_data):
    for layers, x, expected, tolerance in published_norms(shared_data):
        assert_allclose(tl.Network(layers, device=gpu).predict(x), expected, rtol=0, atol=tolerance)


@each_dtype
@pytest.mark.parametrize(
    ("pattern", "needs"), [("onnx_models/*.onnx", "onnx"), ("caffe_models/*.prototxt", "google.protobuf")]
)
@pytest.mark.filterwarnings("ignore:.*training hints")
def test_published_models(gpu, shared_data, pattern, needs, dtype):
    pytest.importorskip(needs)
    paths = sorted(shared_data.glob(pattern))
    assert len(paths) >= 6
    for path in paths:
        expected = dict(np.load(path.with_suffix(".npz")))
        x = expected.pop("input")
        weights = None if needs == "onnx" else path.with_suffix(".caffemodel")
        shape = x.shape[1:] if path.stem == "keras_lstm" else None
        net = tl.load(path, weights=weights, input_shape=shape, max_batch_size=4, device=gpu, dtype=dtype)
        outputs = net.predict(x)
        outputs = outputs if isinstance(outputs, dict) else {net.outputs[0]: outputs}
        assert_small(tensor_errors(outputs, expected), TOLERANCE[dtype], path.name)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "mae"},
        {"loss": "huber"},
        {"loss": "cross_entropy", "label_smoothing": 0.2},
        {"loss": "cross_entropy", "ignore_label": 0},
        {"loss": "cross_entropy", "ignore_label": -100, "label_smoothing": 0.1, "class_weight": range(9)},
    ],
)
def test_the_options_of_the_loss_evaluate_as_on_the_cpu(gpu, options):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 7, 9, 3, 2))
    if options["loss"] == "cross_entropy":
        y = rng.choice([*range(9), options.get("ignore_label", 0)], (7, 3, 2))
    net = tl.Network([tl.Input(x.shape[1:]), tl.Conv(9, 1)], seed=0, **options)
    found, expected = net.copy(device=gpu).evaluate(x, y), net.evaluate(x, y)
    assert found.loss == pytest.approx(expected.loss, rel=1e-5) and found.accuracy == expected.accuracy
