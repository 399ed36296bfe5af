"""Exported networks pass the ONNX checker, match in ONNX Runtime, and come back as they were."""

import itertools
from functools import partial

import numpy as np
import pytest
from helpers.compare import assert_same_bits, assert_small, tensor_errors
from helpers.draws import normal, randomised
from helpers.layer_cases import ACTIVATIONS, NORM_REGIONS
from helpers.onnx_graphs import kinds, onnx, predictions, run
from helpers.random_networks import random_network, seeds

import timlpy as tl
from timlpy import models

SHAPES = [(5, 6, 7), (6, 5), (5,)]


def check_export(net, folder, draw=normal):
    """Returns the network that comes back from the file."""
    path = folder / "net.onnx"
    net.save(path)
    onnx.checker.check_model(path, full_check=True)
    back = tl.load(path, threads=1)
    rng = np.random.default_rng(3)
    x = {name: 3 * draw(rng, 3, *net[name]._raw_shape) for name in net.inputs}
    expected = predictions(net, x)
    for what, predict in (("ONNX Runtime", partial(run, path)), ("round trip", partial(predictions, back))):
        two, one = (predict({name: x[name][part] for name in x}) for part in (slice(2), slice(2, 3)))
        assert_small(
            tensor_errors({name: np.concatenate([two[name], one[name]]) for name in two}, expected), what=what
        )
    return back


def check_layers(folder, *layers, **options):
    net = randomised(layers, threads=1)
    return net, check_export(net, folder, **options)


def ops_of(path):
    return " ".join(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "layer",
    [
        *(tl.Nonlinear(function) for function in ACTIVATIONS),
        *(
            tl.Nonlinear("elu", alpha=0.3),
            tl.Linear(4),
            tl.Linear(1, bias=False),
            tl.Softmax(),
            tl.Dropout(0.25),
        ),
        *(tl.BatchNorm(eps=0.125, momentum=0.25), tl.Scale(), tl.Scale(bias=False), tl.Reshape((-1, 5))),
    ],
    ids=str,
)
def test_a_layer_comes_back_with_its_name_and_weights(layer, shape, tmp_path):
    net, back = check_layers(tmp_path, tl.Input(shape), layer)
    assert kinds(back) == kinds(net)
    assert_same_bits(back.state_dict(), net.state_dict())
    assert back.layers[1].trainable == net.layers[1].trainable


@pytest.mark.parametrize("shape", [(2, 7, 8), (2, 5, 4), (8, 3)])
@pytest.mark.parametrize(("method", "counts"), [("max", True), ("mean", True), ("mean", False)])
def test_pooling_rounds_and_counts_alike(method, counts, shape, tmp_path):
    for (kernel, stride), padding, ceil in itertools.product(
        [(3, 2), (2, 2), (3, 3)], (0, 1, "same"), (False, True)
    ):
        pooling = tl.Pooling(
            kernel, method=method, stride=stride, padding=padding, ceil=ceil, count_padding=counts
        )
        assert kinds(check_layers(tmp_path, tl.Input(shape), pooling)[1]) == "Pooling"


@pytest.mark.parametrize("shape", [(6, 5, 4), (1, 1, 4)])
@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize("region", NORM_REGIONS)
def test_norm(region, scaled, shape, tmp_path):
    norm = tl.Norm(3, alpha=0.7, beta=0.6, k=2, region=region, scaled=scaled)
    assert kinds(check_layers(tmp_path, tl.Input(shape), norm)[1]) == "Norm"
    assert (ops_of(tmp_path / "net.onnx") == "LRN") == (region == "cross_map")


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)))
def test_lstm(flags, tmp_path):
    options = dict(zip(("peephole", "cifg", "sequence", "reverse"), flags, strict=True))
    options["activation"] = ("tanh", "relu", "sigmoid")[sum(flags) % 3]
    net, back = check_layers(tmp_path, tl.Input((5, 3)), tl.LSTM(4, **options))
    assert back.layers[1]._arguments() == net.layers[1]._arguments()
    assert_same_bits(back.state_dict(), net.state_dict())


@pytest.mark.parametrize("crop", [None, (4, 5)])
@pytest.mark.parametrize("scale", [1.0, 0.25, [1, 2, 3]])
@pytest.mark.parametrize("mean", [None, 0.5, [3, 2, 1], normal(np.random.default_rng(0), 3, 7, 7)])
def test_preprocessing_is_included(mean, scale, crop, tmp_path):
    _, back = check_layers(tmp_path, tl.Input((3, 7, 7), mean=mean, scale=scale, crop=crop), tl.Conv(2, 3))
    assert kinds(back) == "Conv"


@pytest.mark.parametrize("crop", [None, (7, 5)])
@pytest.mark.parametrize("mean", [None, [3, 2, 1], normal(np.random.default_rng(0), 3, 7, 7)])
def test_an_inputs_border_is_included(mean, crop, tmp_path):
    source = tl.Input((3, 7, 7), mean=mean, scale=0.5, crop=crop, padding=(1, 0, 2, 3))
    _, back = check_layers(tmp_path, source, tl.Conv(2, 3))
    assert kinds(back) == "Conv" and back.layers[0].input_params.padding == (1, 0, 2, 3)


def positive(rng, *shape):
    return np.abs(normal(rng, *shape)) + np.float32(0.1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "layer",
    [
        *map(tl.Nonlinear, ("mish", "softplus", "exp", "log", "sqrt", "abs", "reciprocal")),
        *(tl.Nonlinear("power", alpha=-1.5), tl.Softmax(log=True)),
        *(tl.Clip(1, 2), tl.Clip(low=1), tl.Clip(high=2)),
        *(tl.Slice(1, -1), tl.Slice(None, None, -1, axis=-1), tl.Slice(-2, 0, -2), tl.Slice(1, 2**62, 2**40)),
        *(tl.Pad(1), tl.Pad((0, 2), value=-1.5, axis=1), tl.Pad((2, 1), mode="reflect", axis=-1)),
        tl.Pad((3, 1), mode="edge"),
    ],
    ids=str,
)
def test_a_layer_without_weights_comes_back(layer, shape, tmp_path):
    net, back = check_layers(tmp_path, tl.Input(shape), layer, draw=positive)
    assert kinds(back) == kinds(net)


@pytest.mark.parametrize("shape", [(4, 5, 6), (5, 4)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 1, "output_padding": 1},
        {"stride": 4, "groups": 2, "bias": False},
        {"dilation": 2, "output_padding": 1, "stride": 2},
    ],
)
def test_conv_transpose(options, shape, tmp_path):
    net, back = check_layers(tmp_path, tl.Input(shape), tl.ConvTranspose(6, 3, **options))
    assert_same_bits(back.state_dict(), net.state_dict())


COORDINATES = [None, "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]


@pytest.mark.parametrize("shape", [(2, 6, 10), (14, 2)])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "half_pixel_symmetric", "tf_half_pixel_for_nn"])
def test_resize(coordinates, shape, tmp_path):
    targets = [{"scale": 2}, {"scale": 0.7}, {"scale": 1.1}, {"size": 46}, {"size": 1}, {"size": 6}]
    methods = [{"method": "linear"}, {}, {"rounding": "ceil"}, {"rounding": "round_prefer_floor"}]
    for target, method in itertools.product(targets, methods):
        resize = tl.Resize(**target, **method, coordinates=coordinates)
        _, back = check_layers(tmp_path, tl.Input(shape), resize)
        if coordinates in COORDINATES and target == {"scale": 2}:
            assert kinds(back) == "Resize"


@pytest.mark.parametrize("join", [tl.Add, tl.Multiply, tl.Maximum])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4, 5), (3,), (1, 4, 1)],
        [(3,), (3, 3)],
        [(3, 1, 5), (1, 4, 5)],
        [(4, 1), (1, 3)],
        [(1,), (4,)],
    ],
)
def test_several_inputs_broadcast(shapes, join, tmp_path):
    sources = [tl.Input(shape, name=f"x{index}", mean=index) for index, shape in enumerate(shapes)]
    net, back = check_layers(tmp_path, *sources, join([source.name for source in sources]))
    assert back.inputs == net.inputs


def is_expressible(layer):
    settings = layer._arguments()
    return not (
        settings.get("projection") or settings.get("cell_clip") or settings.get("activation") == "relu6"
    )


@pytest.mark.parametrize("seed", seeds(40))
def test_random_networks(seed, tmp_path):
    cases = (
        random_network(f"onnx {seed} {n}", random_draws=True, side_outputs=True) for n in itertools.count()
    )
    case = next(case for case in cases if all(map(is_expressible, case.layers)))
    print(case)
    check_export(case.build(threads=1, max_batch_size=3), tmp_path)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("lenet", "Conv MaxPool Conv MaxPool Flatten Gemm Relu Gemm Softmax"),
        ("cifar10_quick", "Conv MaxPool Relu" + " Conv Relu AveragePool" * 2 + " Flatten Gemm Gemm Softmax"),
        ("row_lstm", "Transpose LSTM Squeeze Gemm Softmax"),
    ],
)
def test_models_export_without_needless_nodes(name, ops, tmp_path):
    net = getattr(models, name)(seed=0, threads=1)
    back = check_export(net, tmp_path)
    assert ops_of(tmp_path / "net.onnx") == ops
    assert [layer.name for layer in back.layers] == [layer.name for layer in net.layers]
    assert_same_bits(back.state_dict(), net.state_dict())


def test_stacked_lstms_stay_time_major(tmp_path):
    check_layers(tmp_path, tl.Input((5, 3)), tl.LSTM(4, sequence=True), tl.LSTM(2))
    assert ops_of(tmp_path / "net.onnx") == "Transpose LSTM Squeeze LSTM Squeeze"


def test_names_may_look_like_the_exporters_own(tmp_path):
    layers = [tl.Linear(3, name="a"), tl.Linear(3, name="a/Gemm"), tl.Nonlinear("silu", name="a/Gemm_2")]
    check_layers(tmp_path, tl.Input((3,)), *layers, tl.Transpose((0, 1), name="same"))


def test_class_names_come_back(tmp_path):
    net = randomised([tl.Input((3,)), tl.Linear(2), tl.Softmax()])
    net.classes = ["cat", "émeu"]
    assert list(check_export(net, tmp_path).classes) == ["cat", "émeu"]


def test_what_onnx_lacks_is_listed_and_the_old_file_is_kept(tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(b"old")
    net = tl.Network([tl.Input((5, 3)), tl.LSTM(4, projection=2, sequence=True), tl.LSTM(4, cell_clip=1)])
    with pytest.raises(tl.FormatError, match=r"lstm1: .* no projection.*lstm2: .* no cell_clip"):
        net.save(path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((6, 5), {"dilation": 2, "output_padding": 1}),
        ((2, 4, 5), {"stride": (2, 1), "dilation": 4, "padding": 1, "output_padding": (3, 2)}),
    ],
)
def test_an_output_padding_of_a_stride_or_more(shape, options, tmp_path):
    check_layers(tmp_path, tl.Input(shape), tl.ConvTranspose(3, 2, **options))
