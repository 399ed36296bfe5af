"""What the GPU does in its own way: phases, views, whole ranges, and the arguments that a launch must use."""

import math

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close
from helpers.draws import normal, randomised
from helpers.gpu import assert_as_on_the_cpu
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl
from timlpy._backends.gpu import tiles
from timlpy._backends.gpu.launches import LAUNCHES

each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True)
def one_tile(monkeypatch):
    """Other tests try every tile, and each takes a build. This one cuts its terms into parts."""
    for module in ("convolution", "plan"):
        choices = [tiles.Tiling(tiles.Tile(32, 32, 64, 4, 4), parts) for parts in (2, 1)]
        monkeypatch.setattr(f"timlpy._backends.gpu.{module}.tilings", lambda *_, choices=choices: choices)


def drawn(net, batch=2):
    return normal(np.random.default_rng(0), batch, *net.layers[0]._raw_shape)


def random_transposed(rng):
    groups, inputs, outputs = (int(rng.choice(each)) for each in ([1, 2, 4], [1, 3, 20], [1, 2, 18]))
    kernel, stride, dilation = (tuple(rng.integers(1, most, 2).tolist()) for most in (6, 5, 4))
    extra = tuple(int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True))
    padding = tuple(rng.integers(0, 3, 4).tolist())
    settings = dict(stride=stride, dilation=dilation, padding=padding, output_padding=extra, groups=groups)
    return [tl.Input((groups * inputs, 5, 6)), tl.ConvTranspose(groups * outputs, kernel, **settings)]


@each_dtype
def test_random_transposed_convolutions(gpu, dtype):
    for seed in range(25):
        net = randomised(random_transposed(np.random.default_rng(seed)), max_batch_size=2)
        assert_as_on_the_cpu(net, drawn(net), gpu, dtype=dtype)


def test_a_transposed_convolution_keeps_its_epilogue_and_multiplies_each_tap_once(gpu):
    layers = [
        tl.Input((8, 5, 6), name="x"),
        tl.Resize(scale=2, name="skip"),
        tl.ConvTranspose(8, 4, stride=2, padding=1, inputs=["x"]),
        tl.BatchNorm(name="up"),
        tl.Add(inputs=["up", "skip"]),
        tl.Clip(-0.5, 1),
    ]
    net = randomised(layers, max_batch_size=2)
    there = assert_as_on_the_cpu(net, drawn(net), gpu)
    windows = [
        op.arguments["window"] for op in there._session.engine()._plan.layout.steps if op.kind == "conv"
    ]
    assert [window.taps for window in windows] == [4] * 4


def test_the_phases_that_no_tap_reaches_share_a_launch_and_take_no_nan(gpu, calls):
    net = randomised([tl.Input((4, 4)), tl.ConvTranspose(4, 2, stride=9)])
    x = np.full((1, 4, 4), np.nan, np.float32)
    assert_array_equal(net.copy(device=gpu).predict(x), net.predict(x))
    assert np.isfinite(net.predict(x)[0, 2::9]).all()
    assert [name for name, *_ in calls].count("conv_tiled") == 3


@pytest.mark.parametrize(
    "layers",
    [
        [tl.Input((100, 1, 1)), tl.ConvTranspose(70, (1, 2), stride=2)],
        [tl.Input((2, 4)), tl.GRU(44, reset_after=False)],
    ],
    ids=["transposed", "gru"],
)
def test_weights_that_are_cut_twice(gpu, limit_device, calls, layers):
    limit_device(largest_allocation=1 << 14)
    net = randomised(layers)
    assert_as_on_the_cpu(net, drawn(net, 1), gpu)
    assert max(target.size for name, target, *_ in calls if name == "upload") <= 1 << 14


@each_dtype
@pytest.mark.parametrize(("first", "channels"), [(4, 8), (1, 6)], ids=["in fours", "scattered"])
def test_every_op_reads_a_slice_and_writes_into_a_concat(gpu, first, channels, dtype):
    def reading(name):
        return {"inputs": ["part"], "name": name}

    branches = [
        tl.Conv(8, 3, padding=1, **reading("conv")),
        tl.Conv(channels, 3, padding=1, groups=channels, **reading("depthwise")),
        tl.ConvTranspose(4, 3, stride=2, padding=(3, 3, 3, 4), **reading("transposed")),
        tl.Pooling(3, stride=1, padding=1, **reading("pool")),
        tl.Nonlinear("prelu", **reading("prelu")),
        tl.Nonlinear("gelu", **reading("gelu")),
        tl.Scale(**reading("scale")),
        tl.Resize((5, 6), method="linear", coordinates="asymmetric", **reading("resize")),
        tl.Pad((first, 0), axis=1, value=2.5, **reading("constant")),
        tl.Pad((1, 3), axis=1, mode="reflect", **reading("reflect")),
        tl.Slice(None, None, -1, axis=3, **reading("mirror")),
        tl.Slice(None, None, -2, **reading("skipping")),
        tl.Maximum(inputs=["part", "scale"], name="maximum"),
        tl.LayerNorm(**reading("layer_norm")),
        tl.GroupNorm(2, **reading("group_norm")),
        tl.Softmax(log=True, **reading("softmax")),
    ]
    layers = [
        tl.Input((16, 11, 6)),
        tl.Slice(1, None, 2, axis=2),
        tl.Slice(first, first + channels, name="part"),
        *branches,
        tl.Concat(inputs=[layer.name for layer in branches]),
    ]
    net = randomised(layers, max_batch_size=2)
    assert_as_on_the_cpu(net, drawn(net), gpu, dtype=dtype)


@pytest.mark.parametrize("shape", [(1, 3, 5), (8, 1, 5), (8, 3, 1), (1, 1, 1), (8, 3, 5)], ids=str)
def test_joins_broadcast_and_keep_a_nan_from_either_side(gpu, shape):
    joins = {"add": (tl.Add, np.add), "times": (tl.Multiply, np.multiply), "most": (tl.Maximum, np.maximum)}
    layers = [tl.Input((8, 3, 5), name="a"), tl.Input(shape, name="b")]
    layers += [join(inputs=["b", "a"], name=name) for name, (join, _) in joins.items()]
    rng = np.random.default_rng(0)
    x = {"a": normal(rng, 3, 8, 3, 5), "b": normal(rng, 3, *shape)}
    x["a"][0, 2, 1, 1] = x["b"][1, 0, 0, 0] = np.nan
    outputs = tl.Network(layers, device=gpu, max_batch_size=3).predict(x)
    for name, (_, function) in joins.items():
        assert_array_equal(outputs[name], function(x["a"], x["b"]))


FUNCTIONS = {
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "reciprocal": np.reciprocal,
}


def test_functions_over_their_whole_range(gpu):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 121), np.linspace(0, 110, 441), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[None]
    cases = [(tl.Nonlinear(name), function) for name, function in FUNCTIONS.items()]
    cases += [(tl.Nonlinear("power", alpha=n), lambda x, n=n: x**n) for n in (0, 2, 3, -1, 0.5, 1.75, -21)]
    for layer, function in cases:
        output = tl.Network([tl.Input(x.shape[1:]), layer], device=gpu).predict(x)
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        assert_allclose(output, expected, rtol=1e-5, atol=1e-7, err_msg=repr(layer))


@pytest.mark.parametrize("mean", ["number", "channels", "image"])
@pytest.mark.parametrize("crop", [None, (6, 5)])
def test_an_inputs_border(gpu, crop, mean):
    rng = np.random.default_rng(0)
    mean = {"number": 100, "channels": [90, 100, 110], "image": 255 * rng.random((3, 4, 6))}[mean]
    net = tl.Network([tl.Input((3, 4, 6), padding=(3, 0, 1, 2), crop=crop, mean=mean, scale=[1, 2, 3])])
    x = rng.integers(0, 256, (2, 3, 4, 6), np.uint8)
    for samples in (x, x.astype(np.float32)):
        assert_as_on_the_cpu(net, samples, gpu)


@pytest.mark.parametrize("layer", [tl.LayerNorm(), tl.GroupNorm(1), tl.GroupNorm(3)], ids=repr)
def test_norms_keep_their_precision_about_a_large_mean(gpu, layer):
    net = tl.Network([tl.Input((6, 90, 90)), layer], device=gpu, max_batch_size=2)
    x = 1e4 + drawn(net)
    sets = x.astype(np.float64).reshape(2, layer._arguments().get("groups", 6), -1)
    axis = 1 if isinstance(layer, tl.LayerNorm) else 2
    expected = (sets - sets.mean(axis, keepdims=True)) / np.sqrt(sets.var(axis, keepdims=True) + 1e-5)
    assert_close(net.predict(x), expected.reshape(x.shape))
    assert not [place for place in net.memory().placements if "sums" in place.name]


def test_an_argument_that_a_launch_ignores_is_an_error(gpu, monkeypatch):
    def forgetful(op):
        return op.each_pixel("softmax", op["input"], logarithm=False)

    monkeypatch.setitem(LAUNCHES, "softmax", LAUNCHES["softmax"]._replace(function=forgetful))
    net = tl.Network([tl.Input((5,)), tl.Softmax(log=True, name="last")], device=gpu)
    with pytest.raises(NotImplementedError, match="last: the GPU's softmax makes no use of log;"):
        net.predict(drawn(net))


def test_an_op_without_a_launch_is_refused_by_name(gpu, monkeypatch):
    monkeypatch.delitem(LAUNCHES, "softmax")
    with pytest.raises(NotImplementedError, match="last: the GPU has no kernel for softmax"):
        tl.Network([tl.Input((5,)), tl.Softmax(name="last")], device=gpu).memory()


def test_a_front_end_is_refused_by_name(gpu):
    with pytest.raises(NotImplementedError, match="mfcc1: the GPU has no kernel"):
        tl.Network([tl.Input(99), tl.MFCC(4, 32, 16, rate=800)], device=gpu).memory()


@each_dtype
def test_several_inputs_and_losses(gpu, dtype):
    layers = [
        tl.Input((4, 6, 6), name="image"),
        tl.Input((4,), name="gains"),
        tl.Multiply(inputs=["image", "gains"], name="both"),
        tl.Conv(3, 3, padding=1),
        tl.Softmax(name="pixels"),
        tl.Linear(2, inputs=["both"], name="place"),
        tl.Linear(4, inputs=["gains"], name="unjudged"),
    ]
    losses = {"pixels": "cross_entropy", "place": "mse", "unjudged": "mse"}
    net = randomised(layers, max_batch_size=4, loss=losses, loss_weight={"place": 0.5, "unjudged": 0})
    rng = np.random.default_rng(0)
    x = {"image": normal(rng, 7, 4, 6, 6), "gains": rng.integers(0, 3, (7, 4), np.uint8)}
    y = {"pixels": rng.integers(0, 3, (7, 6, 6)), "place": normal(rng, 7, 2)}
    there = assert_as_on_the_cpu(net, x, gpu, dtype=dtype)
    ours, theirs = there.evaluate(x, y), net.evaluate(x, y)
    assert_close(ours.loss, theirs.loss, TOLERANCE[dtype])
    for name in y:
        assert_close(ours.outputs[name].loss, theirs.outputs[name].loss, TOLERANCE[dtype])
    rows = {row["name"]: row for row in there.profile({name: x[name][:4] for name in x}).layers}
    assert all(rows[name]["seconds"] > 0 for name in ("image", "gains", "both", "place"))
