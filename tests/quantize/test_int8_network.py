"""What an int8 network does, and what it refuses."""

import copy

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits
from helpers.draws import normal, randomised
from helpers.paths import assert_plan_holds
from helpers.streams import fed

import timlpy as tl


def test_quantized_values_are_those_that_the_real_ones_stand_for(digits):
    small, raw = digits.small, (digits.x - 128.0).astype(np.int8)
    assert (small.dtype, digits.net["conv1"].quantization) == ("int8", None)
    assert small["softmax1"].quantization == (1 / 256, -128)
    for name in None, "nonlinear1":
        scale, zero_point = small[name or "softmax1"].quantization
        integers = small.predict(raw, layer=name, quantized=True)
        assert integers.dtype == np.int8
        assert np.array_equal(
            scale * (integers.astype(np.float32) - zero_point), small.predict(digits.x, layer=name)
        )
    with pytest.raises(TypeError, match="input1: with quantized=True, expected int8 samples, found uint8"):
        small.predict(digits.x, quantized=True)
    with pytest.raises(ValueError, match="quantized=True is for an int8 network"):
        digits.net.predict(raw, quantized=True)


def test_evaluate_scores_the_int8_logits(digits):
    (x, y), small = digits.test, digits.small
    logits, result = small.predict(x, layer="linear1").astype(np.float64), small.evaluate(x, y)
    assert result.accuracy == np.mean(logits.argmax(1) == y)
    assert_close(result.loss, np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(y)), y]))


def test_compare_gives_each_layers_error(digits):
    x, small, net = digits.test[0][:50] * 2, digits.small, digits.net
    comparison = small.compare(net, x)
    rows = {row["name"]: row for row in comparison.layers}
    assert (comparison.samples, rows["conv1"]["error"], rows["batch_norm1"]["error"]) == (50, None, None)
    for name in "nonlinear1", "linear1":
        ours, theirs = small.predict(x, layer=name), net.predict(x, layer=name)
        scale, zero_point = rows[name]["quantization"]
        assert_close(rows[name]["error"], np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        assert (
            0
            < rows[name]["clipped"]
            == pytest.approx(np.mean(abs(theirs / scale + zero_point) > 128.25), rel=0.1)
        )
    assert "with the next" in str(comparison)


def test_compare_finds_where_accuracy_went():
    x = normal(np.random.default_rng(0), 100, 8)
    net = randomised(
        [tl.Input(8), tl.Linear(8), tl.Scale(name="spread"), tl.Linear(8, name="gather"), tl.Linear(3)]
    )
    net["spread"].bias, net["gather"].bias = np.full(8, 1000), -1000 * net["gather"].weight.sum(1)
    comparison = net.quantize(x, tolerance=None).compare(net, x)
    errors = {row["name"]: row["error"] for row in comparison.layers}
    assert errors["spread"] < 0.05 and errors["gather"] > 0.5  # the harm shows a layer after its cause
    assert comparison.at_fault == "linear1"  # which has taken over the Scale
    assert "The layer most at fault is linear1: when it alone is int8, " in str(comparison)


def test_compare_finds_the_fault_in_another_tools_graph():
    x = normal(np.random.default_rng(0), 100, 8)
    net = randomised([tl.Input(8), tl.Linear(8, name="a"), tl.Linear(8, name="b"), tl.Linear(3, name="c")])
    net["b"].bias, net["c"].bias = np.full(8, 1000), -1000 * net["c"].weight.sum(1)
    other = tl.Network([*net.layers[:2], tl.Dropout(), *net.layers[2:]])
    assert net.quantize(x, tolerance=None).compare(other, x).at_fault == "b"


def test_compare_refuses_what_would_mislead(digits):
    small, net, x = digits.small, digits.net, digits.x[:3]
    for call, message in [
        (lambda: net.compare(small, x), "call it on the int8 network"),
        (lambda: small.compare(net, x * np.nan), "sample 0 holds nan; compare needs finite"),
        (
            lambda: small.compare(tl.Network([tl.Input((1, 8, 8)), tl.Linear(3)]), x),
            "linear1 has another shape",
        ),
        (lambda: small.compare(tl.Network([tl.Input((1, 9, 9), crop=8)]), x), "input1 has another shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_profile_and_measured_memory(digits):
    small = digits.small.copy()
    assert {"conv1", "linear1"} <= set(str(small.profile(digits.x[:8])).split())
    report = small.memory(measure=True)
    assert report.planned == small.allocated
    assert 0 <= report.measured < report.planned + (2 << 20)


def test_shares_and_copies(digits):
    small, x = digits.small, digits.x
    shared = small.share()
    assert shared.memory().planned < small.memory().planned - 5760
    for other in shared, small.copy(max_batch_size=3), copy.deepcopy(small), tl.Network(small.layers):
        assert np.array_equal(other.predict(x), small.predict(x))
        assert_plan_holds(other, training=False)


def test_the_state_dict_has_real_values_within_about_a_step(digits):
    small = digits.small.copy()
    state, original = small.state_dict(), digits.net["linear1"].weight
    assert list(state) == ["conv1.weight", "conv1.bias", "linear1.weight", "linear1.bias"]
    steps = (state["linear1.weight"] - original) / (abs(original).max(1, keepdims=True) / 127)
    assert steps.std() < 0.7 and abs(steps).max() < 4  # each also makes up for others' errors
    small.load_state_dict(state)
    with pytest.raises(ValueError, match=r"linear1\.bias differs, but an int8 layer's weights cannot change"):
        small.load_state_dict(state | {"linear1.bias": state["linear1.bias"] + 1})
    assert_same_bits(small.state_dict(), state)


def test_a_float_copy_trains(digits):
    net = digits.small.copy(dtype="float32")
    assert not any(layer.quantization for layer in net.layers)
    assert_close(*(each.predict(digits.x, layer="linear1") for each in (net, digits.net)), 0.01)
    losses = net.fit(digits.x, digits.y, epochs=3, progress=False).loss
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda small, x, y: small.fit(x, y), "int8 is for inference"),
        (lambda small, x, y: small.train_step(x, y), "int8 is for inference"),
        (lambda small, x, y: small.gradients(x, y), "int8 is for inference"),
        (lambda small, x, y: small.memory(training=True), "int8 is for inference"),
        (lambda small, x, y: setattr(small["conv1"], "trainable", True), "conv1: an int8 layer cannot train"),
        (
            lambda small, x, y: setattr(small["conv1"], "bias", np.ones(16)),
            "conv1: an int8 layer's weights cannot",
        ),
        (lambda small, x, y: small.share(dtype="float32"), "shared weights keep their dtype"),
    ],
)
def test_refusals(call, message, digits):
    with pytest.raises(ValueError, match=message):
        call(digits.small, digits.x[:4], digits.y[:4])


def test_onnx_is_refused_and_leaves_no_file(digits, tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(ValueError, match="input1 is int8, and ONNX is written only in float"):
        digits.small.save(tmp_path / "small.onnx")
    assert not list(tmp_path.iterdir())


def test_a_gpu_is_refused(digits, gpu):
    with pytest.raises(ValueError, match=r"input1: this layer is int8.*device='cpu'"):
        digits.small.copy(device=gpu)


def test_an_lstms_state_is_in_real_values_and_can_be_put_back(isa, tmp_path):
    x = normal(np.random.default_rng(0), 3, 12, 5)
    net = randomised([tl.Input((12, 5)), tl.LSTM(9, sequence=True, peephole=True, projection=4)])
    small = net.quantize(x)
    stream, in_float, whole = small.stream(6), net.stream(6), small.predict(x)
    for each in stream, in_float:
        each.predict(x[:, :6])
    output, cell = state = stream["lstm1"].state
    assert np.array_equal(output, whole[:, 5])
    assert_close(cell, in_float["lstm1"].state[1], 0.05)
    stream.save(tmp_path / "stream.timl")
    fed(stream, x, 6)
    stream["lstm1"].state = state
    for each in stream, tl.load(tmp_path / "stream.timl"):
        assert np.array_equal(each.predict(x[:, 6:]), whole[:, 6:])


def test_a_float_head_learns_as_it_would_on_the_bases_outputs(digits, isa, tmp_path):
    x, y, small = digits.x, digits.y % 3, digits.small
    tuned = tl.Network([*small.layers[:-2], tl.Linear(3, name="head"), tl.Softmax()], seed=0)
    alone = tl.Network([tl.Input((16, 6, 6)), tl.Linear(3, name="head"), tl.Softmax()], seed=0)
    alone["head"].weight, alone["head"].bias = tuned["head"].weight, tuned["head"].bias
    features = small.predict(x, layer="nonlinear1")
    for net, samples in (tuned, x), (alone, features):
        net.fit(samples, y, epochs=3, shuffle=False, progress=False)
    assert_plan_holds(tuned, training=True)
    assert_close(tuned["head"].weight, alone["head"].weight)
    assert np.array_equal(tuned.predict(x, layer="nonlinear1"), features)
    assert tuned.evaluate(x, y).accuracy > 0.85

    tuned.save(tmp_path / "tuned.timl")
    loaded = tl.load(tmp_path / "tuned.timl")
    assert loaded.train_step(x[:9], y[:9]) == tuned.train_step(x[:9], y[:9])
    again = tuned.quantize(x)
    assert again["nonlinear1"].quantization == small["nonlinear1"].quantization
    assert_close(*(each.predict(x, layer="head") for each in (again, tuned)), 0.02)


def test_no_gradient_passes_an_int8_layer(digits):
    layers = [tl.Input((1, 8, 8)), tl.Scale(name="gain"), *digits.small.layers[1:]]
    with pytest.raises(ValueError, match="conv1: no gradient passes an int8 layer; freeze gain"):
        tl.Network(layers).train_step(digits.x[:4], digits.y[:4])


@pytest.mark.parametrize("wide", ["conv1", "conv2"])
def test_a_widened_layer_is_frozen_under_a_new_head_and_trains_in_a_float_copy(wide):
    x, y = np.random.default_rng(0).normal(size=(8, 2, 6, 6)), np.arange(8) % 2
    net = tl.Network([tl.Input((2, 6, 6)), tl.Conv(4, 3), tl.Conv(4, 3)], seed=0)
    small = net.quantize(x, maps={wide: "float32"})
    headed = tl.Network([*small.layers, tl.Linear(2), tl.Softmax()], seed=0)
    assert headed.gradients(x, y).keys() == {"linear1.weight", "linear1.bias"}
    floats = small.copy(dtype="float32")
    assert floats["conv1"].trainable and floats["conv2"].trainable and not small[wide].trainable
    assert np.array_equal(floats[wide].weight, net[wide].weight)
