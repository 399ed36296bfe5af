"""What `quantize` takes, and how near its results stay to the float network's."""

import json

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.integer_checks import assert_gives, checked_outputs
from helpers.layer_cases import LSTM_ACTIVATIONS, NORM_REGIONS
from helpers.processes import output_of
from helpers.streams import fed
from helpers.tolerance import assert_within

import timlpy as tl

MIB = 1 << 20


def numbers(net):
    return {layer.name: layer.quantization for layer in net.layers}


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def reused(x):
    buffer = x[:1].copy()
    for buffer[0] in x:
        yield buffer


FORMS = {
    "floats": lambda x, y: x.astype(">f8"),
    "by name": lambda x, y: {"input1": x},
    "list of samples": lambda x, y: list(x),
    "nested lists": lambda x, y: x.tolist(),
    "pair": lambda x, y: (x, y),
    "list of batches": lambda x, y: [x[:7], x[7:]],
    "generator": lambda x, y: (x[start : start + 50] for start in range(0, len(x), 50)),
    "one reused sample": lambda x, y: reused(x),
    "pairs": lambda x, y: ((x[:100], y[:100]), (x[100:], y[100:])),
    "triples": lambda x, y: [[x, y, y]],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_samples_gives_the_same_network(form, digits):
    assert numbers(digits.net.quantize(FORMS[form](digits.x, digits.y))) == numbers(digits.small)


def test_an_image_folder(digits, tmp_path):
    image = pytest.importorskip("PIL.Image")
    for index, (sample, label) in enumerate(zip(digits.x[:40], digits.y, strict=False)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        image.fromarray(sample[0]).save(tmp_path / str(label) / f"{index}.png")
    folder = tl.datasets.ImageFolder(tmp_path, (1, 8, 8), batch_size=9)
    small = digits.net.quantize(folder)
    assert np.allclose(
        list(numbers(small).values()), list(numbers(digits.net.quantize(digits.x[:40])).values())
    )
    assert small.compare(digits.net, folder).samples == 40


def test_several_inputs_from_a_stream():
    rng = np.random.default_rng(0)
    x = {"a": normal(rng, 100, 6), "b": 30 * normal(rng, 100, 6)}
    layers = [tl.Input(6, name="a"), tl.Input(6, name="b"), tl.Multiply(["a", "b"]), tl.Linear(4)]
    net = randomised(layers)
    small = net.quantize(({name: each[rows] for name, each in x.items()}, None) for rows in np.s_[:60, 60:])
    assert numbers(small) == numbers(net.quantize(x))
    assert small["b"].quantization.scale > 20 * small["a"].quantization.scale
    assert error(small.predict(x), net.predict(x)) < 0.05


def assert_as_accurate(small, digits):
    x, y = digits.test
    logits = (each.predict(x, layer="linear1") for each in (small, digits.net))
    assert error(*logits) < 0.015
    assert small.evaluate(x, y).accuracy > digits.net.evaluate(x, y).accuracy - 0.01 > 0.9


def test_a_float32_or_float16_source(digits):
    assert_as_accurate(digits.small, digits)
    assert_as_accurate(digits.net.copy(dtype="float16").quantize(digits.x), digits)


def test_an_opencl_source_gives_a_network_on_the_cpu(digits, opencl):
    small = digits.net.copy(device="opencl").quantize(digits.x)
    assert small.device == "cpu"
    assert_as_accurate(small, digits)


def test_a_float16_source_with_a_float_layer():
    x = normal(np.random.default_rng(0), 50, 6, 4)
    net = randomised([tl.Input((6, 4)), tl.GRU(5), tl.Linear(3)], dtype="float16")
    assert error(net.quantize(x).predict(x), net.predict(x)) < 0.03


NEAR = {
    **{f"lstm {name}": [tl.LSTM(12, activation=name, sequence=True)] for name in LSTM_ACTIVATIONS},
    "lstm with all": [
        tl.LSTM(12, peephole=True, cifg=True, projection=7, cell_clip=0.8, projection_clip=0.5)
    ],
    "lstm with peepholes": [tl.LSTM(12, peephole=True, reverse=True), tl.FinalState("cell")],
    **{region: [tl.Reshape((4, 3, 5)), tl.Norm(3, alpha=1, region=region)] for region in NORM_REGIONS},
    "folds": [tl.Conv(8, 3, bias=False), tl.BatchNorm(), tl.Scale(), tl.Nonlinear("relu6")],
    "batch norm alone": [tl.BatchNorm(), tl.Nonlinear("prelu")],
    "sum of three": [tl.Scale(name="a"), tl.Nonlinear("tanh", name="b"), tl.Add(["x", "a", "b"])],
    "concat": [tl.Linear(3, name="a"), tl.Nonlinear("sigmoid", name="b"), tl.Concat(["x", "a", "b"])],
    "pad": [tl.Nonlinear("sigmoid"), tl.Pad(2, value=-3), tl.Resize(scale=1.5, method="linear")],
    "means": [
        tl.Nonlinear("relu"),
        tl.Pooling(3, method="mean", padding=1),
        tl.Pooling("global", method="mean"),
    ],
    "softmax": [tl.Softmax()],
}


@pytest.mark.parametrize("name", NEAR)
def test_the_integers_stand_for_the_float_results(name):
    """Eight bits over four standard deviations each way leave 1% of noise, and each layer adds its own."""
    x = normal(np.random.default_rng(0), 100, 12, 5)
    net = randomised([tl.Input((12, 5), name="x"), *NEAR[name]])
    assert error(net.quantize(x).predict(x), net.predict(x)) < 0.04


@pytest.mark.parametrize("size", [200, 1e4, -1e4, 3e38])
@pytest.mark.parametrize("where", [np.s_[7:10], np.s_[7:10, 0, 3, 3]], ids=["samples", "pixels"])
def test_one_glitch_in_a_hundred_is_named_and_costs_nothing(where, size, digits):
    x = digits.x.astype(np.float32)
    x[where] = size
    with pytest.warns(
        UserWarning, match="set aside 3 of 300 samples as glitches: samples 7, 8, 9."
    ) as caught:
        small = digits.net.quantize(x)
    assert [each.filename for each in caught] == [__file__]
    assert numbers(small) == numbers(digits.net.quantize(np.delete(x, [7, 8, 9], 0)))
    assert_as_accurate(small, digits)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [200, 1e4, -1e4])
@pytest.mark.parametrize("where", [np.s_[:6], np.s_[::4, 0, 3, 3]], ids=["samples", "pixels"])
def test_more_of_them_are_no_glitches(where, size, digits):
    x = digits.x.astype(np.float32)
    x[where] = size
    small = digits.net.quantize(x)
    assert_within(small, digits.net, x)
    assert small.evaluate(*digits.test).accuracy > digits.net.evaluate(*digits.test).accuracy - 0.02


@pytest.mark.parametrize("form", [np.asarray, np.eye(11).__getitem__, np.array([*"abcdefghijk"]).take])
def test_most_of_a_labelled_class_is_no_glitch(form, digits):
    x, y = digits.x.astype(np.float32), digits.y.copy()
    x[:3] *= 100
    y[:2] = 10
    y = form(y)
    with pytest.warns(UserWarning, match="1 of 300 samples as a glitch: sample 2."):
        small = digits.net.quantize([(x[:100], y[:100]), (x[100:], y[100:])])
    assert error(*(each.predict(x[:2], layer="linear1") for each in (small, digits.net))) < 0.05


def test_glitches_deep_inside_cost_nothing():
    x = np.random.default_rng(0).uniform(0.5, 1, (300, 8))
    net = randomised(
        [tl.Input(8), tl.Nonlinear("reciprocal"), tl.Linear(16), tl.Nonlinear("relu"), tl.Linear(4)]
    )
    spoilt = x.copy()
    spoilt[:3, 2] = 1e-2, 1e-6, 0
    with pytest.warns(UserWarning, match="samples 0, 1, 2."):
        clean, robust = (error(net.quantize(each).predict(x), net.predict(x)) for each in (x, spoilt))
    assert robust < 1.2 * clean < 0.03


def test_only_a_heavy_tail_gets_room_beyond_the_samples():
    rng = np.random.default_rng(0)
    light, heavy = normal(rng, 500, 8), rng.standard_t(2.5, (500, 8))
    rare = light * np.where(np.arange(500) < 15, 30, 1)[:, None]
    net = tl.Network([tl.Input(8)])
    room = [255 * net.quantize(x).layers[0].quantization.scale / np.ptp(x) for x in (light, rare, heavy)]
    assert room[:2] == pytest.approx([1, 1]) and 1.5 < room[2] <= 4


@pytest.mark.parametrize("function", ["hard_swish", "hard_sigmoid", "sigmoid", "tanh", "silu", "gelu", "elu"])
def test_values_where_a_function_is_flat_take_no_range(function):
    x = normal(np.random.default_rng(0), 200, 8)
    net = randomised([tl.Input(8), tl.Linear(8), tl.Nonlinear(function), tl.Linear(3)])
    net["linear1"].bias = [-400, *[0] * 7]
    small = net.quantize(x, tolerance=None)
    assert error(small.predict(x), net.predict(x)) < 0.04
    assert small.compare(net, x).layers[1]["error"] < 0.02


def test_a_tenth_of_the_samples_are_no_outliers():
    x = normal(np.random.default_rng(0), 300, 8)
    x[::10] *= 10
    net = randomised([tl.Input(8), tl.Linear(4)])
    assert error(net.quantize(x).predict(x[::10]), net.predict(x[::10])) < 0.02


@pytest.mark.parametrize("bias", [-100, 0, 1e-30, 1e-6, 5], ids=["dead", "zero", "tiny", "small", "constant"])
def test_a_map_that_never_changes(bias, isa):
    x = normal(np.random.default_rng(0), 20, 8)
    net = randomised([tl.Input(8), tl.Linear(6, name="flat"), tl.Nonlinear("relu"), tl.Linear(4)])
    net["flat"].weight, net["flat"].bias = np.zeros((6, 8)), np.full(6, bias)
    net["linear1"].weight = 20 * net["linear1"].weight
    small = net.quantize(x)
    assert error(small.predict(x), net.predict(x)) < 0.01
    assert_gives(small, x, checked_outputs(small, x))


def test_an_input_of_unlike_channels_stays_float():
    mean, deviation = np.array([0, 101_000, 20]), np.array([0.01, 500, 5])
    unit = normal(np.random.default_rng(0), 200, 10, 3)
    x, layers = mean + deviation * unit, [tl.Pad(1), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Linear(4)]
    net = randomised([tl.Input((10, 3), mean=mean, scale=1 / deviation), *layers])
    small = net.quantize(x)
    assert small.memory().float_layers == ("input1",)
    assert error(small.predict(x), net.predict(x)) < 0.03
    alike = randomised([tl.Input((10, 3), mean=[1, 2, 3], scale=[1, 0.8, 1.2]), *layers])
    assert alike.quantize(unit + 2).memory().float_layers == ()


def with_a_long_memory(steps, **options):
    net = randomised([tl.Input((steps, 5)), tl.LSTM(24, sequence=True, **options), tl.Linear(3)])
    net["lstm1"].bias = net["lstm1"].bias + np.repeat([0, 3, 0, 0], 24)
    return net


@pytest.mark.parametrize("kind", ["stateful", "stream"])
def test_a_stream_of_batches_carries_the_state(kind):
    x, whole = normal(np.random.default_rng(0), 16, 60, 5) + 0.5, with_a_long_memory(60)
    net = whole.stream() if kind == "stream" else with_a_long_memory(1, stateful=True)
    steps = np.split(x, 60, axis=1)
    small = net.quantize(steps)
    assert error(np.concatenate(fed(small, x, 1), 1), whole.predict(x)) < 0.04
    assert small.compare(net, steps).layers[-1]["error"] < 0.04
    assert net.quantize(np.concatenate(steps)).compare(net, steps).layers[-1]["error"] > 0.1


def test_calibration_neither_reads_nor_changes_the_state():
    x, net = normal(np.random.default_rng(0), 70, 4, 5), with_a_long_memory(4, stateful=True)
    net.predict(x[:3])
    state = net["lstm1"].state
    assert numbers(net.quantize(x)) == numbers(with_a_long_memory(4).quantize(x))
    with pytest.raises(ValueError, match="sample 8 holds nan"):
        net.quantize([x[:8], x[:8] * np.nan])
    assert np.array_equal(net["lstm1"].state, state)


def test_it_stays_within_the_budget_and_the_new_weights():
    script = """
        import json, numpy as np, timlpy as tl
        from timlpy._support.resident import PeakGrowth

        tl.Network([tl.Input(3), tl.Linear(2)]).quantize(np.ones((1, 3)))
        layers = [tl.Input((3, 96, 96)), tl.Conv(32, 1), tl.Pooling(12), tl.Linear(6000)]
        batch, peak = np.random.default_rng(0).random((50, 3, 96, 96), np.float32), PeakGrowth()
        net = tl.Network(layers, memory_budget="56 MiB", threads=2, seed=0)
        small = net.quantize((batch for _ in range(2)), tolerance=0.5)  # the outputs hardly vary
        print(json.dumps([peak.read(), net.allocated, small.allocated, small.memory_budget]))
    """
    growth, ours, theirs, budget = json.loads(output_of(script))
    assert ours <= budget == 56 * MIB
    assert 11 * MIB < theirs < 13 * MIB
    assert growth < budget + theirs + MIB


@pytest.mark.parametrize("name", ["mobilenet_v1", "resnet18"])
def test_int8_plans_at_most_three_tenths_of_the_memory(name):
    net = getattr(tl.models, name)(max_batch_size=1, threads=2)
    small = net.quantize(
        np.random.default_rng(0).integers(0, 256, (1, 3, 224, 224), np.uint8), tolerance=None
    )
    for batch in 1, 16:
        pair = [each.copy(max_batch_size=batch) for each in (small, net)]
        for isa in "avx512", "avx2", "neon":
            ours, theirs = (each.memory(isa=isa).planned for each in pair)
            assert ours <= 0.3 * theirs, (batch, isa)


@pytest.mark.parametrize(
    ("x", "kind", "message"),
    [
        (None, TypeError, "input1: x must be an array of real numbers"),
        ("data.csv", TypeError, "input1: x must be an array of real numbers"),
        (np.ones((0, 1, 8, 8)), ValueError, "at least one sample"),
        (iter([]), ValueError, "quantize: x gave no batches"),
        (np.ones((1, 8, 8)), ValueError, r"for one sample, pass x\[None\]"),
        ([np.ones((2, 1, 8, 8)), np.ones((2, 1, 8, 7))], ValueError, r"found \(2, 1, 8, 7\)"),
        ([np.ones((2, 1, 8, 8)), np.full((1, 1, 8, 8), np.inf)], ValueError, "input1: sample 2 holds inf"),
        ({"other": np.ones((2, 1, 8, 8))}, ValueError, "nothing for 'input1'"),
    ],
)
def test_bad_samples(x, kind, message, digits):
    with pytest.raises(kind, match=message):
        digits.net.quantize(x)


def test_a_network_that_cannot_be_quantized(digits):
    with pytest.raises(ValueError, match="int8 already"):
        digits.small.quantize(digits.x)
    with pytest.raises(ValueError, match="nonlinear1: its output is not finite"):
        tl.Network([tl.Input(3), tl.Nonlinear("log")]).quantize(-np.ones((20, 3)))
    with pytest.raises(ValueError, match=r"use net.quantize\(x\)"):
        digits.net.copy(dtype="int8")
