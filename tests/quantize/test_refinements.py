"""Equalised channels, narrower ranges, error feedback and corrected biases."""

import pickle

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.integer_checks import checked_outputs
from helpers.paths import assert_plan_holds, smallest_budget
from helpers.streams import fed
from helpers.tolerance import spread_error

import timlpy as tl
from timlpy._layers.integers import changes_gains

X = normal(np.random.default_rng(0), 100, 12, 3)
SIZES = np.r_[100, np.geomspace(1, 0.3, 15)]
BETWEEN = {
    "nothing": [],
    "relu": [tl.Nonlinear("relu")],
    "prelu and pooling": [tl.Nonlinear("prelu"), tl.Pooling(2, method="mean"), tl.Pad(1)],
    "residual": [tl.Nonlinear("leaky_relu", name="b"), tl.Add(["a", "b"])],
    "gate": [tl.Conv(16, 3, inputs="x"), tl.Nonlinear("sigmoid", name="b"), tl.Multiply(["a", "b"])],
    "parts": [
        tl.Slice(0, 5, axis=2, name="b"),
        tl.Slice(5, None, axis=2, inputs="a", name="c"),
        tl.Concat(["b", "c"], axis=2),
    ],
}


def lopsided(between=BETWEEN["relu"], **options):
    """One channel of "a" dwarfs the others, and "z" evens them out again."""
    layers = [tl.Input((12, 3), name="x"), tl.Conv(16, 3, name="a"), *between, tl.Conv(6, 1, name="z")]
    net = randomised(layers, **options)
    net["a"].weight, net["a"].bias = net["a"].weight * SIZES[:, None, None], net["a"].bias * SIZES
    net["z"].weight = net["z"].weight / SIZES[:, None]
    return net


@pytest.mark.parametrize("between", BETWEEN)
def test_small_channels_keep_their_bits(between):
    net, fresh = lopsided(BETWEEN[between]), normal(np.random.default_rng(1), 50, 12, 3)
    small, from_few = (net.quantize(x, tolerance=None) for x in (X, X[:15]))
    equalised, plain = (spread_error(each.predict(fresh), net.predict(fresh)) for each in (small, from_few))
    assert equalised < plain / 4
    checked_outputs(small, X[:4])


def test_nothing_is_equalised_through_a_curve():
    net = lopsided([tl.Nonlinear("tanh")])
    assert not any(layer._quantized.gains for layer in net.quantize(X, tolerance=None).layers)


def test_an_equalised_map_shows_its_true_values():
    net = lopsided()
    small, expected = net.quantize(X), net.predict(X, layer="nonlinear1")
    scale, zero_point = small["nonlinear1"].quantization
    step, offset = small["x"].raw_quantization
    raw = (np.round(X / step) + offset).clip(-128, 127).astype(np.int8)
    values = small.predict(step * (raw.astype(np.float32) - offset), layer="nonlinear1")
    integers = small.predict(raw, layer="nonlinear1", quantized=True)
    assert spread_error(values, expected) < 0.05
    assert np.allclose(values, scale * (integers.astype(float) - zero_point))
    assert max(row["channel_error"] or 0 for row in small.compare(net, X).layers) < 0.1
    again = small.copy(dtype="float32")
    assert spread_error(again.predict(X, layer="nonlinear1"), expected, (0, 1)).max() < 0.05
    assert np.allclose(again["z"].weight * SIZES[:, None], net["z"].weight * SIZES[:, None], atol=0.03)


@pytest.mark.parametrize("cut", [2, 3])
def test_equalised_layers_mix_with_float_ones(cut, tmp_path):
    pytest.importorskip("tflite")
    net = lopsided()
    small, front = net.quantize(X), tl.Network(net.layers[:cut])
    for layer in front.layers:
        layer.trainable = False
    for layers in [*small.layers[:3], *net.layers[3:]], [*front.layers, *small.layers[cut:]]:
        mixed = tl.Network(layers)
        assert spread_error(mixed.predict(X), net.predict(X)) < 0.05
        assert_plan_holds(mixed, training=False)
    mixed.save(tmp_path / "mixed.tflite")
    theirs = tl.load(tmp_path / "mixed.tflite").predict(X)
    assert spread_error(theirs, net.predict(X)) < 0.05


@pytest.mark.parametrize(
    ("between", "is_undone"),
    [
        ([], False),
        ([tl.Pooling(2)], False),
        ([tl.Pooling("global", method="mean")], False),
        ([tl.Nonlinear("relu6")], True),
        ([tl.Nonlinear("tanh")], True),
    ],
    ids=str,
)
def test_a_new_head_is_quantised_with_the_gains_of_its_base(between, is_undone):
    base = lopsided().quantize(X).layers[:3]
    net = tl.Network([*base, *between, tl.Linear(6, name="z")], seed=0)
    net["z"].weight = net["z"].weight / (1 if is_undone else SIZES)
    small = net.quantize(X, tolerance=None)
    assert changes_gains(small.layers, [small["z"]]) == is_undone
    if is_undone:
        small = net.quantize(X)
    assert spread_error(small.predict(X), net.predict(X)) < (0.2 if is_undone else 0.05)


def test_an_equalised_vector_shows_its_true_values_in_every_sample():
    net = randomised([tl.Input(3), tl.Linear(16, name="a"), tl.Linear(6, name="z")], threads=1)
    net["a"].weight, net["a"].bias = net["a"].weight * SIZES[:, None], net["a"].bias * SIZES
    net["z"].weight = net["z"].weight / SIZES
    small, x = net.quantize(X[:, 0]), X[:8, 0]
    assert small["a"]._quantized.gains
    alone = [small.predict(sample[None], layer="a") for sample in x]
    assert np.array_equal(small.predict(x, layer="a"), np.concatenate(alone))


def test_gains_survive_files_and_streams(tmp_path):
    small = lopsided([tl.Nonlinear("relu"), tl.Pooling(2, stride=1)]).quantize(X)
    assert small["a"]._quantized.gains
    small.save(tmp_path / "small.timl")
    for other in tl.load(tmp_path / "small.timl"), pickle.loads(pickle.dumps(small)):
        assert np.array_equal(other.predict(X, layer="a"), small.predict(X, layer="a"))
    assert np.array_equal(np.concatenate(fed(small.stream(), X[:4], 1), 1)[:, 3:], small.predict(X[:4]))


@pytest.mark.parametrize("maps", [None, {"z": "float32"}, {"a": "float32"}])
def test_an_equalised_network_trains_with_its_rounding(maps):
    net = lopsided(threads=1)
    options = {"weights": "int4", "tolerance": None, "maps": maps}
    before, after = (
        spread_error(net.quantize(X, epochs=n, **options).predict(X), net.predict(X)) for n in (0, 20)
    )
    assert after < before < 0.3


def test_a_hidden_map_gives_up_its_far_tail_but_an_output_does_not():
    x = np.random.default_rng(0).laplace(size=(64, 4, 64, 64))
    net = tl.Network([tl.Input((4, 64, 64)), tl.Conv(4, 1), tl.Conv(4, 1)])
    for name in "conv1", "conv2":
        net[name].weight, net[name].bias = np.eye(4)[:, :, None, None], np.zeros(4)
    small = net.quantize(x, tolerance=None)
    hidden, last = (255 * small[name].quantization.scale / np.ptp(x) for name in ("conv1", "conv2"))
    assert 0.5 < hidden < 0.9 and last == pytest.approx(1)


def test_a_rare_spike_in_a_large_map_is_not_clipped_away():
    x = normal(np.random.default_rng(0), 64, 1, 128, 128)
    x[:2, 0, 40, 40] = 100
    net = tl.Network([tl.Input((1, 128, 128)), tl.Conv(1, 1), tl.Conv(1, 1), tl.Pooling("global")])
    for name in "conv1", "conv2":
        net[name].weight, net[name].bias = np.ones((1, 1, 1, 1)), [0]
    assert net.quantize(x, tolerance=None).predict(x[:2]).min() > 95


def with_nearest_weights(net, levels):
    other = net.copy()
    for layer in other.layers:
        if type(layer) in (tl.Conv, tl.Linear):
            rows = layer.weight.reshape(len(layer.weight), -1)
            scales = abs(rows).max(1, keepdims=True) / levels
            layer.weight = (np.round(rows / scales) * scales).reshape(layer.weight.shape)
    return other


@pytest.mark.parametrize(("weights", "levels"), [("int8", 127), ("int4", 7)])
@pytest.mark.parametrize(
    "layer",
    [
        tl.Linear(5),
        tl.Conv(6, 3, stride=2, padding=1),
        tl.Conv(8, 3, groups=4, dilation=2),
        tl.Conv(4, (1, 5), groups=2, bias=False),
    ],
    ids=["linear", "conv", "depthwise", "grouped"],
)
def test_errors_cancel_on_inputs_that_are_alike(layer, weights, levels):
    rng = np.random.default_rng(0)
    x = 2 + normal(rng, 400, 4, 1, 1) + 0.1 * normal(rng, 400, 4, 7, 9)
    net = randomised([tl.Input((4, 7, 9)), layer])
    others = (
        net.quantize(x[:300], weights=weights, tolerance=None).copy(dtype="float32"),
        with_nearest_weights(net, levels),
    )
    ours, nearest = (spread_error(each.predict(x[300:]), net.predict(x[300:])) for each in others)
    assert ours < 0.5 * nearest


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (4, 2), (3, 1)])
def test_errors_cancel_in_a_conv_transpose(kernel, stride, monkeypatch):
    rng = np.random.default_rng(0)
    x = 1 + np.einsum("nchw,cd->ndhw", normal(rng, 200, 4, 8, 8), normal(rng, 4, 16))
    net = randomised([tl.Input((16, 8, 8)), tl.ConvTranspose(8, kernel, stride=stride)])
    ours = net.quantize(x, weights="int4", tolerance=None)
    monkeypatch.setattr("timlpy._quantize.survey.Survey.has", lambda *_: False)
    nearest = net.quantize(x, weights="int4", tolerance=None)
    assert spread_error(ours.predict(x), net.predict(x)) < 0.5 * spread_error(
        nearest.predict(x), net.predict(x)
    )


def test_dead_channels_leave_an_equalised_network():
    net = lopsided()
    net["z"].weight = net["z"].weight * (np.arange(16) % 2 == 0)[:, None]
    small = net.quantize(X)
    assert small["a"]._quantized.gains and "dead channels" in str(small.memory(target="portable"))
    assert np.array_equal(small.predict(X[:4]), checked_outputs(small, X[:4])["z"])


def test_a_later_layer_makes_up_for_4_bit_weights_before_it():
    x = normal(np.random.default_rng(0), 500, 8)
    net = randomised([tl.Input(8), tl.Linear(16), tl.Linear(4)])
    small = net.quantize(x, weights={"linear1": "int4"}, tolerance=None)
    unmended = tl.Network([*small.layers[:2], net.layers[2]])
    ours, theirs = (spread_error(each.predict(x), net.predict(x)) for each in (small, unmended))
    assert ours < 0.5 * theirs


def test_neither_threads_nor_bands_change_the_integers():
    def network(**options):
        layers = [
            tl.Input((2, 40, 40)),
            tl.Conv(16, 3, padding=1),
            tl.Nonlinear("relu"),
            tl.Conv(2, 3, stride=2),
        ]
        return randomised(layers, winograd=False, max_batch_size=2, **options)

    x, budget = normal(np.random.default_rng(0), 20, 2, 40, 40), smallest_budget(network, training=False)
    expected = network(threads=1).quantize(x, tolerance=None).predict(x)
    for options in {"threads": 2}, {"memory_budget": budget}:
        assert spread_error(network(**options).quantize(x, tolerance=None).predict(x), expected) < 0.002
