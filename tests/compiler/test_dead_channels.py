"""Leaving dead channels out changes no result, and nothing else that users see."""

import re

import numpy as np
import pytest
from helpers.dead_channels import narrow, network_with_dead_channels, whole
from helpers.exported import Program
from helpers.integer_checks import random_formats
from helpers.random_networks import seeds

import timlpy as tl
from timlpy._compiler.narrow.liveness import Liveness
from timlpy._compiler.narrow.narrowing import narrowed


def left_out(report):
    found = re.search(r"Left out: ([\d,]+) dead channel", str(report))
    return int(found[1].replace(",", "")) if found else 0


def channels(net):
    return {layer.name: layer.channel for layer in narrowed(net._session.request()).layers}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.nanmax(abs(theirs), initial=1))


def integer_network(seed):
    net, x = network_with_dead_channels(seed)
    typical = np.random.default_rng(seed).normal(size=(64, *x.shape[1:]))  # enough to equalise maps
    return net.quantize(typical, tolerance=None, **random_formats(net, seed)), 3 * x


def half_dead(**options):
    """Its first layer has 24 zero filters of 32, and the second reads none of the next 4."""
    layers = [tl.Conv(32, 3, name="first"), tl.Nonlinear("relu", name="map"), tl.Conv(32, 3, name="second")]
    layers = [tl.Input((3, 12, 12)), *layers, tl.Nonlinear("relu"), tl.Linear(4, name="head")]
    net = tl.Network(layers, seed=0, max_batch_size=4, threads=1, **options)
    net["first"].weight = net["first"].weight * (np.arange(32) >= 24)[:, None, None, None]
    net["second"].weight = net["second"].weight * (np.arange(32) // 4 != 6)[:, None, None]
    return net, np.random.default_rng(0).normal(size=(4, 3, 12, 12)).astype(np.float32)


@pytest.mark.parametrize("seed", seeds(30))
def test_float_networks_differ_only_by_rounding_and_show_the_same_nans(seed):
    net, x = network_with_dead_channels(seed)
    x[0, seed % 3, 2, 1] = np.nan
    small = narrow(net)
    assert_close(small.predict(x), whole(net).predict(x))
    assert small.allocated == small.memory().planned
    assert small._session.narrowed.layers


@pytest.mark.parametrize("seed", seeds(35))
def test_integer_networks_keep_every_bit(seed):
    net, x = integer_network(seed)
    small = narrow(net)
    np.testing.assert_array_equal(small.predict(x), whole(net).predict(x))
    assert small.allocated == small.memory().planned
    assert small._session.narrowed.layers


def test_a_new_head_reads_the_true_values_of_an_equalised_map():
    net, x = half_dead()
    net["first"].weight = net["first"].weight * np.r_[np.ones(31), 100][:, None, None, None]
    base = net.quantize(np.random.default_rng(1).normal(size=(64, 3, 12, 12)), tolerance=None)
    assert base["map"]._quantized.gains
    joined = tl.Network([*base.layers[:3], tl.Conv(4, 3)], seed=0)
    assert_close(narrow(joined).predict(x), whole(joined).predict(x))


def assert_intervals_hold(net, x):
    names = [layer.name for layer in net.layers if layer.quantization]
    maps = Liveness(net.layers, net.outputs, ()).maps
    for name, real in zip(names, net._predictor.every(names)((x,)), strict=True):
        (scale, zero_point), (low, high, _) = net[name].quantization, maps[name].intervals
        stored = np.moveaxis(np.round(real / scale) + zero_point, 1 + maps[name].axis, -1)
        assert ((low <= stored) & (stored <= high)).all(), name


@pytest.mark.parametrize("seed", seeds(21))
def test_every_integer_lies_in_its_interval(seed):
    assert_intervals_hold(*integer_network(seed))


@pytest.mark.parametrize("inner", [{}, {"factor": [1.0, 0]}])
def test_intervals_round_as_either_kind_of_16_bit_scale(inner):
    rng, scale = np.random.default_rng(0), tl.Scale()
    first, numbers = tl.Input(200), {"output": [1.0, 0], "inputs": [[1.0, 0]], "maps": "int16"}
    first._quantize(numbers)
    scale._quantize(numbers | {"inner": inner})
    scale._assign("weight", np.zeros(200, np.int32))
    scale._assign("bias", rng.integers(-(10**6), 10**6, 200))
    scale._assign("weight_scale", rng.uniform(0.01, 0.03, 200))
    assert_intervals_hold(tl.Network([first, scale], dtype="int8"), np.zeros((1, 200), np.float32))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_exported_integers_keep_every_bit(seed, tmp_path):
    net, x = integer_network(seed)
    scale, zero_point = net.layers[0].raw_quantization
    element = net.layers[0]._quantized.element
    stored = element.saturate(np.round(x / scale) + zero_point)
    results = Program(net, tmp_path).predict(stored).results()
    np.testing.assert_array_equal(np.concatenate(results), whole(net).predict(stored, quantized=True))
    report = net.memory(target="portable")
    assert left_out(report) > 0
    assert f"sizeof(flash) == {report.read_only}," in (tmp_path / "model.c").read_text()


def test_exported_floats_differ_only_by_rounding(tmp_path):
    net, x = network_with_dead_channels(4)
    assert_close(np.concatenate(Program(net, tmp_path).predict(x).results()), whole(net).predict(x))
    assert (
        net.memory(target="portable", ram=(least := net.memory(target="portable").minimum)).working == least
    )


def test_a_device_trains_a_whole_head_on_a_narrowed_base(tmp_path):
    net, x = half_dead(optimizer=tl.SGD(0.1))
    assert left_out(net.memory(target="portable", training=True)) == 0
    net["first"].trainable = net["second"].trainable = False
    assert left_out(net.memory(target="portable", training=True)) == 27
    y = np.ones((4, 4), np.float32)
    _, learned = Program(net, tmp_path, training=True).train(x, y, 0.1).learned().results()
    device = net.copy()
    device.load_learned(learned)
    net.train_step(x, y)
    assert_close(device["head"].weight, net["head"].weight)


def test_a_constant_joins_the_bias_unless_padding_meets_it():
    for padding, bias, kept in (0, 1, 2), (1, 1, 4), (1, -1, 2):
        layers = [
            tl.Conv(4, 1, name="first"),
            tl.Nonlinear("relu"),
            tl.Conv(2, 3, padding=padding, bias=False),
        ]
        net = tl.Network([tl.Input((1, 4, 4)), *layers], seed=0)
        net["first"].weight, net["first"].bias = np.reshape([1, 0, 0, 0], (4, 1, 1, 1)), np.full(4, bias)
        assert channels(net)["first"] == kept  # with a zero filter, which turns an infinity into NaN


def test_a_large_negative_bias_kills_only_where_the_input_has_limits():
    for function, kept in ("relu6", 1), ("relu", 4):
        layers = [tl.Nonlinear(function), tl.Linear(4, name="hidden"), tl.Nonlinear("relu"), tl.Linear(2)]
        net = tl.Network([tl.Input(3), *layers], seed=0)
        net["hidden"].weight, net["hidden"].bias = np.ones((4, 3)), [-17, -18, -19, -1e6]
        assert channels(net)["hidden"] == kept


def test_tiny_weights_count_on_an_input_which_may_be_huge():
    net = tl.Network([tl.Input(2), tl.Linear(4, name="hidden"), tl.Linear(2)], seed=0)
    net["hidden"].weight = np.full((4, 2), 1e-33)
    assert channels(net)["hidden"] == 4


@pytest.mark.parametrize("fault", ["weight", "bias", "infinite sample", "root"])
def test_a_nan_in_a_dead_channel_shows(fault):
    functions = [tl.Nonlinear("sqrt" if fault == "root" else "relu6")]
    net = tl.Network([tl.Input(2), tl.Linear(4, name="hidden"), *functions, tl.Linear(1, name="head")])
    weight, bias, x = np.outer([1.0, 1, 0, 0], [1, 1]), np.array([1.0, 1, 1, 1]), np.ones((2, 2))
    weight[1, 0] = np.nan if fault == "weight" else 1
    bias[1] = {"bias": np.nan, "root": -9}.get(fault, 1)
    x[:, 0] = np.inf if fault == "infinite sample" else 1
    net["hidden"].weight, net["hidden"].bias, net["head"].weight = weight, bias, [[1, 0, 0, 0]]
    assert np.isnan(whole(net).predict(x)).all()
    assert np.isnan(narrow(net).predict(x)).all()


def test_the_desktop_narrows_unseen(tmp_path):
    net, x = half_dead()
    small = net.quantize(x, tolerance=None)
    before, report = small.state_dict(), small.memory()
    np.testing.assert_array_equal(small.predict(x), whole(small).predict(x))
    assert (left_out(report), small.allocated) == (28, report.planned)
    assert [row["shape"] for row in report.layers] == [layer._shape for layer in net.layers]
    np.testing.assert_array_equal(small.predict(x, layer="map"), whole(small).predict(x, layer="map"))
    small.save(tmp_path / "small.timl")
    np.testing.assert_equal(tl.load(tmp_path / "small.timl").state_dict(), before)


def test_changed_weights_take_effect():
    net, x = half_dead()
    shared = net.share()
    for each in net, shared:
        each.predict(x)
        assert left_out(each.memory()) == 27
    net["first"].weight = np.random.default_rng(1).normal(size=(32, 3, 3, 3))
    for each in net, shared:
        np.testing.assert_array_equal(each.predict(x), whole(net).predict(x))
        assert (left_out(each.memory()), each.allocated) == (0, each.memory().planned)


def test_training_after_a_prediction_has_every_channel():
    (net, x), y = half_dead(), np.ones((4, 4), np.float32)
    other = whole(net)
    net.predict(x)
    for each in net, other:
        each.train_step(x, y)
    np.testing.assert_equal(net.state_dict(), other.state_dict())
    assert net.allocated == net.memory(training=True).planned


def test_a_budget_without_room_for_the_copies_keeps_every_channel():
    net, x = half_dead()
    report = net.memory()
    for budget, count in (report.planned, 27), (report.minimum, 0):
        limited = net.copy(memory_budget=budget)
        forecast = limited.memory()
        assert_close(limited.predict(x), net.predict(x))
        assert left_out(forecast) == count
        assert limited.allocated == forecast.planned <= budget


def test_a_forecast_gives_no_memory_to_weights():
    net = tl.Network(
        [tl.Input((3, 6, 6)), tl.Conv(4, 3), tl.BatchNorm(), tl.Nonlinear("prelu"), tl.Linear(2)]
    )
    net.memory(target="portable")
    assert net.allocated == 0


def test_measuring_runs_the_narrower_layers():
    net, _ = half_dead()
    net = tl.Network(net.layers[:4], threads=1, max_batch_size=1).copy(input_shape=(3, 400, 400))
    report = net.memory(measure=True)
    assert report.planned < 0.7 * whole(net).memory().planned
    assert report.measured == pytest.approx(report.planned, rel=0.15)


def test_a_network_with_nothing_dead_keeps_its_request():
    request = tl.Network(
        [tl.Input((3, 6, 6)), tl.Conv(4, 3), tl.Nonlinear("relu"), tl.Linear(2)]
    )._session.request()
    assert narrowed(request) is request


@pytest.mark.parametrize(("name", "most"), [("int8", 29_066), ("float", 30_500)])
def test_wake_words(shared_data, name, most):
    net = tl.load(shared_data / "tflite" / f"vww_96_{name}.tflite", threads=1, max_batch_size=4)
    x = np.random.default_rng(0).random((4, 96, 96, 3), np.float32)
    np.testing.assert_allclose(net.predict(x), whole(net).predict(x), atol=1e-6 * (name == "float"), rtol=0)
    layers = net._session.plan(net._session.request()).request.layers
    assert sum(layer._parameters["weight"].count for layer in layers if layer._parameters) <= most
