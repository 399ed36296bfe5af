"""Models and samples that plain int8 ruins. By default the result is right, and no wider than it need be."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.integer_checks import assert_gives, checked_outputs
from helpers.tolerance import assert_within, figures, floats, spread_error, widened

import timlpy as tl

pytestmark = pytest.mark.filterwarnings("error")


def trained(layers, x, y, epochs=15, lr=0.01, **options):
    net = tl.Network(layers, optimizer=tl.Adam(lr), seed=0, threads=1, **options)
    net.fit(x, y, epochs=epochs, progress=False)
    return net


def assert_plain_int8_fails(net, x):
    assert max(figures(net.quantize(x, tolerance=None), net, x).values()) > 0.4


def knocks(rng, count, share):
    x, y = 0.02 * normal(rng, count, 1000, 1), rng.permutation(count) < share * count
    for row in np.flatnonzero(y):
        start = rng.integers(970)
        x[row, start : start + 30, 0] += rng.uniform(1, 2) * np.sin(np.arange(30)) * 0.85 ** np.arange(30)
    return x, y.astype(int)


@pytest.fixture(scope="module")
def knock_detector():
    layers = [tl.Input((1000, 1)), tl.Conv(4, 9, stride=2), tl.Nonlinear("relu"), tl.Pooling("global")]
    return trained([*layers, tl.Linear(2), tl.Softmax()], *knocks(np.random.default_rng(0), 400, 0.4))


@pytest.mark.parametrize("share", [0.01, 0.03, 0.1, 0.45])
def test_knocks_in_noise_are_found(share, knock_detector):
    rng = np.random.default_rng(1)
    small = knock_detector.quantize(knocks(rng, 300, share)[0])
    fresh = knocks(rng, 200, 0.5)
    assert small.evaluate(*fresh).accuracy >= knock_detector.evaluate(*fresh).accuracy > 0.99
    assert widened(small) == []


@pytest.mark.parametrize("loudness", [8, 40, 1000])
def test_a_rare_loud_class_keeps_its_recall_and_so_do_the_quiet_ones(loudness):
    def draw(count):
        y = rng.choice(3, count, p=[0.485, 0.485, 0.03])
        x = normal(rng, count, 12) + 3 * np.eye(12)[y]
        return np.where(y[:, None] == 2, loudness * abs(x), x), y

    rng = np.random.default_rng(0)
    net = trained(
        [tl.Input(12), tl.Linear(16), tl.Nonlinear("relu"), tl.Linear(3), tl.Softmax()], *draw(3000)
    )
    small, fresh = net.quantize(draw(500)[0]), draw(3000)
    ours, theirs = (each.evaluate(*fresh).confusion for each in (small, net))
    assert (theirs.diagonal() > 0.9 * theirs.sum(1)).all()
    assert (ours.diagonal() > 0.93 * theirs.diagonal()).all()


@pytest.mark.parametrize("axis", [1, 2], ids=["along the steps", "along the channels"])
def test_scores_beside_boxes(axis):
    x = normal(np.random.default_rng(0), 200, 6, 6)
    layers = [tl.Input((6, 6), name="x"), tl.Linear(6), tl.Nonlinear("sigmoid"), tl.Scale(name="boxes")]
    layers += [tl.Linear(6, inputs="x"), tl.Nonlinear("sigmoid", name="scores")]
    net = randomised([*layers, tl.Concat(["boxes", "scores"], axis=axis, name="both")])
    net["boxes"].weight, net["boxes"].bias = np.full(6, 640), np.zeros(6)
    small = net.quantize(x)
    ours, theirs = (each.predict(x).take(range(6, 12), axis) for each in (small, net))
    assert spread_error(ours, theirs) < 0.05
    assert widened(small) == ["both"]
    assert net.quantize(x, tolerance=None).compare(net, x).at_fault == "both"


@pytest.mark.parametrize("last", [tl.Clip(0, 640), tl.Transpose((0, 2, 1)), tl.Reshape((1, 8, -1))], ids=repr)
def test_scores_beside_boxes_at_several_scales(last):
    layers = [tl.Input((4, 30), name="x")]
    for scale in "ab":
        layers += [tl.Linear(30, inputs="x"), tl.Nonlinear("sigmoid"), tl.Scale(name=f"boxes {scale}")]
        layers += [tl.Linear(30, inputs="x"), tl.Nonlinear("sigmoid", name=f"scores {scale}")]
        layers.append(tl.Concat([f"boxes {scale}", f"scores {scale}"], axis=1, name=scale))
    net, x = (
        randomised([*layers, tl.Concat(["a", "b"], axis=2), last]),
        normal(np.random.default_rng(0), 100, 4, 30),
    )
    for scale in "ab":
        net[f"boxes {scale}"].weight, net[f"boxes {scale}"].bias = np.full(30, 640), np.zeros(30)
    ours, theirs = net.quantize(x).predict(x), net.predict(x)
    is_score = np.broadcast_to(theirs.max(0) <= 1, theirs.shape)
    assert is_score.mean() == 0.5 and spread_error(ours[is_score], theirs[is_score]) < 0.05


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_small_changes_around_a_large_mean(dtype):
    x, net = normal(np.random.default_rng(0), 200, 8), randomised([tl.Input(8), tl.Linear(1)], dtype=dtype)
    net["linear1"].bias = [500]
    assert_plain_int8_fails(net, x)
    assert_within(net.quantize(x), net, x)


def test_an_angle_beside_a_distance():
    x = normal(np.random.default_rng(0), 300, 8)
    net = randomised([tl.Input(8), tl.Linear(16), tl.Nonlinear("relu"), tl.Linear(2, name="y")])
    net["y"].weight, net["y"].bias = net["y"].weight * [[300], [0.5]], [600, 0]
    assert_plain_int8_fails(net, x)
    small = net.quantize(x)
    assert_within(small, net, x)
    assert widened(small) == ["y"]
    assert "Widened to int16: y (in int8, channel 1 of y is off by" in str(small.memory())
    comparison = net.quantize(x, tolerance=None).compare(net, x)
    assert comparison.layers[-1]["error"] < 0.01 and comparison.layers[-1]["worst_channel"] == 1
    assert "The default tolerance is missed: channel 1 of y is off by" in str(comparison)


def test_a_softmax_of_many_like_odds():
    x = normal(np.random.default_rng(0), 200, 16)
    net = randomised([tl.Input(16), tl.Linear(3000), tl.Softmax()])
    net["linear1"].weight = 0.5 * net["linear1"].weight
    assert_plain_int8_fails(net, x)
    small = net.quantize(x)
    assert_within(small, net, x)
    assert widened(small)[-1] == "softmax1" and small["input1"].quantization


def test_the_logarithm_of_a_spectrum():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    x = normal(rng, 600, 16, 4) * np.where(y[:, None] == 1, [1, 0.01, 1, 1], [1, 0.03, 1, 1])[:, None]
    layers = [tl.Input((16, 4)), tl.Nonlinear("power", alpha=2), tl.Pooling("global", method="mean")]
    layers += [tl.Scale(name="floor"), tl.Nonlinear("log"), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, optimizer=tl.Adam(0.1), seed=0, threads=1)
    net["floor"].bias, net["floor"].trainable = np.full(4, 1e-6), False
    net.fit(x, y, epochs=40, progress=False)
    assert_plain_int8_fails(net, x)
    small = net.quantize(x[:300])
    assert small.evaluate(x[300:], y[300:]).accuracy > net.evaluate(x[300:], y[300:]).accuracy - 0.03 > 0.9
    assert small["linear1"].quantization


@pytest.mark.parametrize("first", [tl.BatchNorm, tl.Scale])
def test_a_first_layer_that_evens_out_units(first):
    unit = normal(np.random.default_rng(0), 600, 3)
    mean, deviation = np.array([20, 1013, 3.3]), np.array([5, 8, 0.05])
    x, y = mean + deviation * unit, (unit.sum(1) > 0).astype(int)
    layers = [tl.Input(3), first(name="even"), tl.Linear(8), tl.Nonlinear("relu"), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, optimizer=tl.Adam(0.01), seed=0, threads=1)
    if first is tl.Scale:
        net["even"].weight, net["even"].bias, net["even"].trainable = 1 / deviation, -mean / deviation, False
    net.fit(x, y, epochs=20, progress=False)
    small = net.quantize(x[:300])
    assert small.evaluate(x[300:], y[300:]).accuracy > 0.95
    assert widened(small) == ["input1", "even"]
    assert net.quantize(x, tolerance=None).compare(net, x).at_fault == "input1"


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
@pytest.mark.parametrize(
    "layers",
    [
        [tl.Pooling(4, method="mean")],
        [tl.Resize(scale=1.5, method="linear")],
        [tl.Pad(1), tl.Pooling(3, method="mean")],
    ],
    ids=["mean", "resize", "padded"],
)
def test_means_of_zeros_and_ones_stay_int8(layers, dtype):
    x = (np.random.default_rng(0).random((100, 1, 16, 16)) < 0.3).astype(dtype)
    net = randomised([tl.Input((1, 16, 16)), *layers, tl.Linear(4)])
    small = net.quantize(x)
    assert widened(small) == [] and small.layers[0].raw_quantization == (1, -128)
    assert_within(small, net, x, 0.03)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("layer", [tl.Linear(1, name="y"), tl.Conv(1, 260, name="y")], ids=["linear", "conv"])
def test_a_long_sum_does_not_wrap_even_beyond_the_samples(layer, sign, isa):
    x = np.broadcast_to(np.arange(0, 256, 15, np.uint8)[:, None, None, None], (18, 1, 260, 260))
    net = tl.Network([tl.Input((1, 260, 260)), layer])
    net["y"].weight, net["y"].bias = np.full_like(net["y"].weight, sign / 260**2), [0]
    small = net.quantize(x)
    assert widened(small) == []
    assert abs(small.predict(x).ravel() - sign * np.arange(0, 256, 15)).max() <= 0.5
    assert net.quantize(x[:10]).predict(x[-1:]).item() == pytest.approx(sign * 135, abs=0.5)


@pytest.mark.parametrize("bias", [-1e5, -1e9, -1e30])
@pytest.mark.parametrize(
    "layers",
    [
        [tl.Linear(6, name="biased"), tl.Nonlinear("relu")],
        [tl.Conv(6, 3, groups=6, name="biased"), tl.Nonlinear("relu6")],
        [tl.Conv(6, 3), tl.BatchNorm(name="biased"), tl.Nonlinear("relu")],
        [tl.Scale(name="biased"), tl.Nonlinear("relu")],
        [tl.Linear(6, name="biased"), tl.Nonlinear("sigmoid")],
        [tl.LSTM(6, name="biased")],
    ],
    ids=["linear", "depthwise", "folded", "scale", "sigmoid", "lstm"],
)
def test_a_channel_that_its_bias_shuts(layers, bias):
    x = normal(np.random.default_rng(0), 100, 5, 6)
    net = randomised([tl.Input((5, 6)), *layers, tl.Linear(3)])
    biases = net["biased"].bias.copy()
    biases[2] = bias
    net["biased"].bias = biases
    small = net.quantize(x)
    assert widened(small) == []
    assert_within(small, net, x, 0.05)
    assert_gives(small, x[:8], checked_outputs(small, x[:8]))


def test_a_detectors_rare_yes_survives():
    x = normal(np.random.default_rng(0), 400, 8)
    net = randomised([tl.Input(8), tl.Linear(2, name="z"), tl.Nonlinear("sigmoid")])
    net["z"].weight, net["z"].bias = [[300, *[0] * 7], [0, 0.004, *[0] * 6]], [0, -0.007]
    small, yes = net.quantize(x), net.predict(x)[:, 1] > 0.5
    assert 5 <= yes.sum() < 30 and (small.predict(x)[yes, 1] > 0.5).mean() > 0.5


def test_many_huge_samples_do_not_hide_that_the_ordinary_ones_are_lost():
    clean = normal(np.random.default_rng(0), 300, 8)
    x, net = clean.copy(), randomised([tl.Input(8), tl.Linear(16), tl.Nonlinear("relu"), tl.Linear(2)])
    x[::30, 3] = 65535
    assert_within(net.quantize(x), net, clean)


def test_weights_whose_errors_lean_one_way_are_mended_without_widening():
    x = np.random.default_rng(0).integers(200, 256, (200, 64))
    net = tl.Network([tl.Input(64), tl.Linear(1)])
    weights = np.r_[127, np.tile([3.4, -4.6], 31), 0]
    net["linear1"].weight, net["linear1"].bias = weights[None], [-227.5 * weights.sum()]
    small = net.quantize(x)
    assert widened(small) == []
    assert_within(small, net, x, 0.05)


def test_the_mean_of_a_whole_image_is_mended_without_widening():
    x = np.random.default_rng(0).standard_t(10, (200, 2, 64, 64))
    net = randomised([tl.Input((2, 64, 64)), tl.Pooling(64, method="mean"), tl.Reshape(-1), tl.Linear(2)])
    net["linear1"].bias = [0, 0]
    small = net.quantize(x)
    assert widened(small) == []
    assert_within(small, net, x, 0.1)
    assert small.compare(net, x).at_fault == "input1"


def photo_crops(shared_data, size, count):
    """So many of each photo, channels last."""
    image, rng, crops = pytest.importorskip("PIL.Image"), np.random.default_rng(0), []
    for path in sorted((shared_data / "photos").iterdir()):
        photo = image.open(path).convert("RGB")
        for _ in range(count):
            side = int(min(photo.size) * rng.uniform(0.5, 1))
            left, top = (rng.integers(length - side + 1) for length in photo.size)
            crops.append(np.asarray(photo.resize((size, size), box=(left, top, left + side, top + side))))
    return np.array(crops)


@pytest.mark.parametrize(
    ("name", "size", "scale"), [("pretrainedResnet", 32, 1), ("vww_96_float", 96, 1 / 255)]
)
def test_mlperf_tiny_stays_int8_in_the_same_ram(name, size, scale, shared_data):
    pytest.importorskip("tflite")
    net, x = tl.load(shared_data / "tflite" / f"{name}.tflite"), scale * photo_crops(shared_data, size, 60)
    small, plain = net.quantize(x, tolerance=0.15), net.quantize(x, tolerance=None)
    assert widened(small) == []
    assert small.memory(target="cortex-m4").working == plain.memory(target="cortex-m4").working
    assert_within(small, net, x, 0.15)


def test_mobilenet_v3(shared_data):
    pytest.importorskip("onnx")
    x = ((photo_crops(shared_data, 224, 8) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(
        0, 3, 1, 2
    )
    net = tl.load(shared_data / "classifiers" / "mobilenet_v3_small.onnx", threads=1)
    small, plain = net.quantize(x), net.quantize(x, tolerance=None)
    assert_within(small, net, x)
    answers = [each.predict(x).argmax(1) for each in (net, small, plain)]
    assert (answers[1] == answers[0]).mean() >= 0.9 > 0.5 > (answers[2] == answers[0]).mean()
    assert floats(small) == []
    assert plain.compare(net, x[::5]).at_fault == net.layers[1].name
