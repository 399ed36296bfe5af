"""Slices, pads, resizing and arithmetic, against ONNX Runtime."""

import itertools
import math

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx, run

import timlpy as tl

END = np.iinfo(np.int64).max


def test_a_slice_leaves_a_nan_behind(tmp_path):
    g = Graph("N", 3)
    g.Slice("x", [1], [END], [1])
    assert tl.load(g.save(tmp_path)).predict([[np.nan, 1, 2]]).tolist() == [[1, 2]]


@pytest.mark.parametrize("steps", [1000, 16000])
def test_trimmed_causal_convolutions_cost_what_padded_ones_do(steps, tmp_path):
    planned = []
    for trimmed in (True, False):
        g, x = Graph("N", 8, steps), "x"
        for dilation in (1, 2, 4):
            reach = 2 * dilation
            x = g.Conv(x, g.weights(8, 8, 3), dilations=[dilation], pads=[reach, reach * trimmed])
            x = g.Relu(g.Slice(x, [0], [-reach], [2]) if trimmed else x)
        planned.append(assert_imports(g.save(tmp_path), max_batch_size=1).memory().planned)
    assert planned[0] == planned[1] < 150 * steps


def test_a_stem_of_strided_slices_has_only_the_files_weights(tmp_path):
    g = Graph("N", 3, 640, 640)
    corners = itertools.product(range(2), repeat=2)
    parts = [g.Slice("x", list(corner), [END, END], [2, 3], [2, 2]) for corner in corners]
    g.Conv(g.Concat(*parts, axis=1), g.weights(2, 12, 3, 3))
    net = assert_imports(g.save(tmp_path), normal(g.rng, 1, 3, 640, 640), max_batch_size=1)
    assert [values.shape for values in net.state_dict().values()] == [(2, 12, 3, 3)]


def values_copied(net):
    plan = net._session.plan(net._session.request(training=False))
    (layout,) = plan.layouts.values()
    return sum(math.prod(op.arguments["output"].shape) for op in layout.steps if op.kind == "copy")


@pytest.mark.parametrize("kind", ["channels", "DCR", "CRD", "space"])
def test_a_shuffle_is_one_pass(kind, tmp_path):
    g = Graph("N", 3, 6, 4)
    x = g.Conv("x", g.weights(12, 3, 1, 1))
    if kind == "channels":
        x = g.Reshape(g.Transpose(g.Reshape(x, [0, 3, 4, 6, 4]), perm=[0, 2, 1, 3, 4]), [0, 12, 6, 4])
    else:
        x = g.SpaceToDepth(x, blocksize=2) if kind == "space" else g.DepthToSpace(x, blocksize=2, mode=kind)
    g.Conv(x, g.weights(2, {"channels": 12, "space": 48}.get(kind, 3), 1, 1))
    net = assert_imports(g.save(tmp_path), max_batch_size=1)
    assert values_copied(net) <= 12 * 6 * 4 + math.prod(net.layers[-1]._shape)  # the output may be copied too


def positive(g):
    return g.Add(g.Abs("x"), 0.5)


def shuffled_halves(g):
    pairs = g.Transpose(g.Reshape("x", [-1, 2, 30]), perm=[1, 0, 2])
    halves = g.Reshape(pairs, [2, -1, 2, 6, 5])
    return g.Mul(g.Gather(halves, 0), g.Gather(halves, 1))


def repeated_pixels(g):
    return g.Reshape(g.Tile(g.Reshape("x", [-1, 4, 6, 1, 5, 1]), [1, 1, 1, 2, 1, 3]), [-1, 4, 12, 15])


def resized_channels_last(g):
    larger = g.Resize(g.Transpose("x", perm=[0, 2, 3, 1]), "", [1.0, 2.0, 2.0, 1.0], mode="linear")
    return g.Transpose(larger, perm=[0, 3, 1, 2])


def with_coordinates(g):
    grid = g.Expand(g.weights(1, 2, 6, 5), g.Concat(g.Shape("x", end=1), [2, 6, 5], axis=0))
    return g.Concat(grid, "x", g.Mul(grid, 0.0), g.Relu("x"), grid, axis=1)


def fused(g, *inputs, **attributes):
    weights = g.weights(4, 4, 3, 3), g.weights(4)
    return g.FusedConv("x", *weights, *inputs, pads=[1] * 4, domain="com.microsoft", **attributes)


OPS = {  # on a (4, 6, 5) image: the graph, and the layers that it must become where that is settled
    "shuffled halves": (shuffled_halves, "Slice Slice Multiply"),
    "every other row": (lambda g: g.Gather("x", [1, 3, 5], axis=2), "Slice"),
    "swapped channels": (lambda g: g.Gather("x", [2, 1, 0], axis=1), "Slice"),
    "split": (lambda g: g.Sub(*g.Split("x", axis=2, num_outputs=2, outputs=2)), "Slice Slice Scale Add"),
    "reflection": (lambda g: g.Pad("x", [0, 0, 1, 2, 0, 0, 3, 4], mode="reflect"), "Pad"),
    "wrapping": (lambda g: g.Pad("x", [0, 0, 1, 0, 0, 0, 3, 5], mode="wrap"), None),
    "pad all": (lambda g: g.Pad("x", [0, 1, 1, 2, 0, 0, 3, 4], 0.5), "Pad Pad"),
    "repeated pixels": (repeated_pixels, "Resize"),
    "repeated channel": (lambda g: g.Expand(g.Slice("x", [1], [2], [1]), [3, 1, 1]), "Slice Pad"),
    "resized channels last": (resized_channels_last, "Resize"),
    "resized channels": (lambda g: g.Resize("x", "", [1.0, 2.0, 1.5, 0.5]), None),
    "resized rows": (lambda g: g.Resize("x", "", "", [9], axes=[2], mode="linear"), "Resize"),
    "depth to space": (lambda g: g.DepthToSpace(g.Tile("x", [1, 3, 1, 1]), blocksize=2), None),
    "pixel shuffle": (lambda g: g.DepthToSpace(g.Tile("x", [1, 3, 1, 1]), blocksize=2, mode="CRD"), None),
    "space to depth": (lambda g: g.SpaceToDepth(g.Slice("x", [0], [4], [3]), blocksize=2), None),
    "constants joined": (with_coordinates, None),
    "quotient": (lambda g: g.Div("x", positive(g)), "Nonlinear Scale Nonlinear Multiply"),
    "constant over x": (lambda g: g.Div(g.weights(6, 1), positive(g)), None),
    "powers": (lambda g: g.Sum(*(g.Pow(positive(g), power) for power in (0.5, -1.0, 0.0, 1.7, -2.0))), None),
    "odd power": (lambda g: g.Pow("x", 3.0), "Nonlinear"),
    "power of a constant": (lambda g: g.Pow(10.0, "x"), "Scale Nonlinear"),
    "extremes": (lambda g: g.Min(g.Max("x", g.Tanh("x"), g.weights(5)), g.ReduceMax("x", [1]), 0.9), None),
    "mish": (lambda g: g.Mul("x", g.Tanh(g.Softplus("x"))), "Nonlinear"),
    "log softmax": (lambda g: g.LogSoftmax("x", axis=1), "Softmax"),
    "softsign and celu": (lambda g: g.Celu(g.Softsign("x"), alpha=0.5), None),
    "gate by row": (lambda g: g.Mul("x", g.Slice("x", [0], [1], [3])), "Slice Multiply"),
    "gate by pixel": (lambda g: g.Mul(g.Conv("x", g.weights(1, 4, 1, 1)), "x"), "Conv Multiply"),
    "rows plus cols": (
        lambda g: g.Add(g.Slice("x", [0], [1], [3]), g.Slice("x", [0], [1], [2])),
        "Slice Slice Add",
    ),
    "mean of each row": (lambda g: g.ReduceMean("x", [3]), "Pooling"),
    "largest of each col": (lambda g: g.ReduceMax("x", [2]), "Pooling"),
    "unit length": (lambda g: g.Div("x", g.Clip(g.ReduceL2("x", [1]), 1e-12)), None),
    "lp normalisation": (lambda g: g.LpNormalization(g.Relu("x"), axis=1), None),
    "log sum exp": (lambda g: g.ReduceLogSumExp(g.Mul("x", 100.0), [2, 3]), None),
    "least and sums": (
        lambda g: g.Sum(*(op("x", [-1]) for op in (g.ReduceMin, g.ReduceL1, g.ReduceSumSquare))),
        None,
    ),
    "learned shares": (lambda g: g.Mul("x", g.Softmax(g.Clip(g.Relu(g.weights(5)), 0.1, 0.3))), None),
    "fused relu": (lambda g: fused(g, activation="Relu"), "Conv Nonlinear"),
    "fused clip": (
        lambda g: fused(g, "x", activation="Clip", activation_params=[-0.5, 1.0]),
        "Conv Add Clip",
    ),
    "fused leak": (lambda g: fused(g, activation="LeakyRelu", activation_params=[0.3]), "Conv Nonlinear"),
    "fused gate": (lambda g: fused(g, activation="HardSigmoid", activation_params=[0.3, 0.4]), None),
    "fused gemm": (
        lambda g: g.FusedGemm(
            *(g.Flatten("x"), g.weights(120, 9)),
            **{"activation": "LeakyRelu", "activation_alpha": 0.3, "domain": "com.microsoft"},
        ),
        "Linear Nonlinear",
    ),
    "quick silu": (lambda g: g.QuickGelu("x", alpha=1.0, domain="com.microsoft"), "Nonlinear"),
    "quick gelu": (lambda g: g.QuickGelu("x", domain="com.microsoft"), None),
}


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("name", OPS)
def test_ops(name, batch, tmp_path):
    g, (build, expected) = Graph(batch, 4, 6, 5, opset=19), OPS[name]
    model = g.model(build(g))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, tmp_path / "model.onnx")
    assert expected in (None, kinds(assert_imports(tmp_path / "model.onnx")))


def test_a_clip_may_have_a_computed_bound(tmp_path):
    g = Graph(1, 6, 5)
    g.Clip("x", g.Sub(g.ReduceMax("x", keepdims=0), 1.5), 1.0)  # as spectrograms are floored
    assert_imports(g.save(tmp_path))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Unsqueeze(g.Softmax(g.Squeeze("x", [0]), axis=0), [0]),
        lambda g: g.Concat("x", g.weights(1, 2, 4), axis=1),
        lambda g: g.Resize("x", "", "", [1, 3, 8]),
    ],
)
def test_a_graph_that_was_traced_with_one_sample_serves_any_batch(build, tmp_path):
    fixed, left_open = Graph(1, 3, 4), Graph("N", 3, 4)
    x = normal(np.random.default_rng(0), 5, 3, 4)
    (expected,) = run(fixed.save(tmp_path, build(fixed)), x).values()
    assert_close(tl.load(left_open.save(tmp_path, build(left_open))).predict(x), expected)


def test_an_image_scaler(tmp_path):
    g = Graph("N", 2, 3, 3, opset=8)
    g.ImageScaler("x", scale=0.5, bias=[1.0, -2.0])
    x = normal(g.rng, 2, 2, 3, 3)
    np.testing.assert_allclose(tl.load(g.save(tmp_path)).predict(x), x / 2 + [[[1]], [[-2]]], 1e-6)


SCALES = [(2.0, 2.0), (0.5, 3.0), (0.7, 1.0), (1.3, 0.35)]
METHODS = [{"nearest_mode": mode} for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]


@pytest.mark.parametrize("method", [*METHODS, {"mode": "linear"}], ids=str)
@pytest.mark.parametrize(
    "coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"]
)
def test_resize(coordinates, method, tmp_path):
    options = method | {"coordinate_transformation_mode": coordinates}
    for size in ([20, 12], [1, 7], [23, 3]):
        g = Graph("N", 2, 10, 6, opset=19)
        g.Resize("x", "", "", g.Concat(g.Shape("x", end=2), size, axis=0), **options)
        assert kinds(assert_imports(g.save(tmp_path))) == "Resize"
    for scales in SCALES[: 3 if coordinates == "align_corners" else None]:
        g = Graph("N", 2, 10, 6, opset=19)
        g.Resize("x", "", [1.0, 1.0, *scales], **options)
        assert kinds(assert_imports(g.save(tmp_path))) == "Resize"


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [7, 9, 10, 11])
def test_resizing_in_old_opsets(opset, mode, tmp_path):
    for scales in SCALES if opset > 9 else [(2.0, 2.0), (1.5, 3.0)]:
        g, scales = Graph("N", 2, 10, 6, opset=opset), [1.0, 1.0, *scales]
        if opset == 11:
            tensorflows = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
            g.Resize("x", np.float32([]), scales, mode=mode, **(tensorflows if mode == "nearest" else {}))
        elif opset == 7:
            g.Upsample("x", scales=scales, mode=mode)
        else:
            (g.Resize if opset == 10 else g.Upsample)("x", scales, mode=mode)
        assert_imports(g.save(tmp_path))


@pytest.mark.parametrize(
    "options",
    [
        {"pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"dilations": [2, 1], "group": 2},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
        {"output_shape": [8, 14]},
        {"output_shape": [8, 13], "auto_pad": "SAME_UPPER"},
        {"output_shape": [10, 18]},
    ],
    ids=str,
)
def test_conv_transpose(options, tmp_path):
    g = Graph("N", 4, 4, 5)
    y = g.ConvTranspose("x", g.weights(4, 3, 3, 4), strides=[2, 3], **options)
    g.Add(y, g.weights(3 * options.get("group", 1), 1, 1))
    assert kinds(assert_imports(g.save(tmp_path))) == "ConvTranspose"


def test_the_first_step_of_an_unrolled_rnn(tmp_path):
    g = Graph("N", 4)
    state = g.Expand(g.weights(4), g.Shape(g.Unsqueeze("x", [0])))
    g.Squeeze(g.Tanh(g.Add(g.MatMul(state, np.eye(4)[::-1]), "x")), [0])
    assert_imports(g.save(tmp_path))
