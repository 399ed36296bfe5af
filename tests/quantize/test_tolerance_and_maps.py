"""The options of `quantize`, and networks in which some maps were widened."""

import io
import json
import pickle

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.integer_checks import checked_outputs, outputs_of
from helpers.network_checks import described
from helpers.paths import assert_plan_holds, smallest_budget
from helpers.processes import output_of
from helpers.random_networks import random_network, seeds
from helpers.streams import fed
from helpers.tolerance import assert_within, figures, floats, widened

import timlpy as tl

X = normal(np.random.default_rng(0), 200, 12, 3)


def network(**options):
    layers = [tl.Input((12, 3)), tl.Conv(8, 3), tl.BatchNorm(), tl.Nonlinear("relu"), tl.Pooling(2)]
    return randomised([*layers, tl.Conv(8, 1), tl.Nonlinear("tanh"), tl.Linear(4)], **options)


def with_a_bad_map(**options):
    """conv2 has an offset that dwarfs its changes, and conv3 takes it off again."""
    layers = [tl.Input((12, 3)), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Conv(8, 1), tl.Conv(8, 1)]
    net = randomised([*layers, tl.Nonlinear("relu"), tl.Linear(4)], **options)
    net["conv2"].bias = np.full(8, 300)
    net["conv3"].bias = -300 * net["conv3"].weight.sum((1, 2))
    return net


def test_a_tighter_tolerance_widens_more_and_is_met():
    net, counts = network(), []
    for tolerance in 0.2, 0.02, 1e-4:
        small = net.quantize(X, tolerance=tolerance)
        assert_within(small, net, X, tolerance)
        counts.append(len(widened(small)))
    assert counts[0] == 0 < counts[1] < counts[2] == len(net.layers)


def test_only_a_bad_map_and_its_reader_are_widened():
    net = with_a_bad_map()
    small = net.quantize(X)
    assert widened(small) == ["conv2", "conv3", "nonlinear2"] and floats(small) == []
    assert [name for name, _ in small.memory().widened] == widened(small)
    assert widened(net.quantize(X, tolerance=None)) == []
    for name in "conv2", "conv3":
        assert figures(net.quantize(X, maps={name: "float32"}, tolerance=None), net, X)["whole"] > 0.2


def test_the_fault_is_found_among_many_layers_and_samples():
    x = normal(np.random.default_rng(0), 3000, 200)
    layers = [each for _ in range(40) for each in (tl.Linear(200), tl.Nonlinear("relu"))]
    net = tl.Network([tl.Input(200), *layers, tl.Linear(4)], seed=0)
    for index in range(1, 41):
        net[f"linear{index}"].weight = np.eye(200)
        net[f"linear{index}"].bias = np.zeros(200)
    net["linear27"].bias, net["linear28"].bias = np.full(200, 1000), np.full(200, -1000)
    assert widened(net.quantize(x)) == ["linear27", "nonlinear27", "linear28", "nonlinear28"]


def test_16_bit_maps_give_up_their_headroom_before_any_stays_float():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4))
    net = tl.Network([tl.Input(4), tl.Linear(4)])
    net["linear1"].weight, net["linear1"].bias = np.diag([20_000, 1, 1, 1]), np.zeros(4)
    assert figures(net.quantize(x, maps="int16", tolerance=None), net, x)["channel"] > 0.2
    small = net.quantize(x)
    assert floats(small) == [] and widened(small) == ["linear1"]
    assert_within(small, net, x)


def test_a_search_on_few_of_the_samples_still_meets_the_tolerance_on_all(monkeypatch):
    monkeypatch.setattr("timlpy._quantize.trials.Trials.enough", lambda trials, _: trials.pieces[:1])
    x, net = normal(np.random.default_rng(0), 3000, 12, 3), network()
    x[:1000] = 0  # on which any choice passes
    assert_within(net.quantize(x, tolerance=0.02), net, x, 0.02)


def test_named_maps_stay_and_the_tolerance_chooses_the_rest():
    small = with_a_bad_map().quantize(X, maps={"input1": "float32", "linear1": "int8"})
    assert widened(small) == ["input1", "conv2", "conv3", "nonlinear2"]
    assert small.memory().to_dict()["widened"]["input1"] == "maps names it"
    assert [small[name].precision for name in ("input1", "conv1", "nonlinear1", "conv2")] == [
        (None, "float32"),
        ("int8", "int8"),
        (None, "int8"),
        ("int8", "int16"),
    ]
    assert network(dtype="float16")["conv1"].precision == ("float16", "float16")


def test_names_can_part_layers_that_would_be_fused():
    net = network()
    small = net.quantize(X, maps={"conv1": "int8", "batch_norm1": "float32", "nonlinear1": "int8"})
    assert widened(small) == ["batch_norm1"]
    assert_within(small, net, X, 0.05)


def test_a_tolerance_that_nothing_meets_names_the_layer_and_the_figure():
    net = with_a_bad_map()
    message = r"conv[23]: maps keeps it int8, so nothing meets the tolerance of 0.2: at best, .* off by \d+"
    for maps in "int8", {"conv1": "int8", "conv3": "int8"}:
        with pytest.raises(ValueError, match=message):
            net.quantize(X, maps=maps)
    with pytest.raises(
        ValueError, match=r"linear1: nothing meets the tolerance of 1e-06: at best, .*linear1"
    ):
        network(dtype="float16").quantize(X, tolerance=1e-6)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"tolerance": -1}, ValueError, "tolerance"),
        ({"tolerance": float("nan")}, ValueError, "tolerance"),
        ({"tolerance": "tight"}, TypeError, "tolerance"),
        ({"maps": "int4"}, ValueError, "maps must be .*'int8'"),
        ({"maps": ["lstm1"]}, (TypeError, ValueError), "maps must be"),
        ({"maps": {"lstm9": "int8"}}, ValueError, "'lstm9', but there is no such layer"),
        ({"maps": {"lstm1": "float64"}}, ValueError, "lstm1: its format in maps"),
        ({"maps": {"lstm1": "float32", "last": "int8"}}, ValueError, "last: maps must give it the format of"),
    ],
)
def test_bad_options(options, kind, message):
    layers = [
        tl.Input((12, 3)),
        tl.GRU(3, sequence=True),
        tl.LSTM(3, sequence=True),
        tl.FinalState(name="last"),
    ]
    with pytest.raises(kind, match=message):
        tl.Network(layers).quantize(X, **options)


@pytest.mark.parametrize("value", [0, 0.5])
def test_an_input_that_never_changes_is_named(value):
    layers = [tl.Input((12, 3), name="x"), tl.Input(5, name="h"), tl.LSTM(5, inputs=["x", "h"])]
    net, x = randomised(layers), {"x": X, "h": np.full((len(X), 5), value)}
    with pytest.raises(ValueError, match="h: it is the same in every sample"):
        net.quantize(x)
    assert widened(net.quantize(x, tolerance=None)) == []
    assert widened(net.quantize(x, maps={"h": "float32"})) == ["h"]


def test_an_output_that_is_not_finite_in_float_is_named():
    x = abs(X)
    x[40:45] = -1
    with pytest.raises(ValueError, match="nonlinear1: its output is not finite on sample 40"):
        randomised([tl.Input((12, 3)), tl.Nonlinear("sqrt"), tl.Linear(2)]).quantize(x)


@pytest.mark.parametrize("maps", [None, "float32"])
def test_a_widened_network_is_whole(maps, tmp_path):
    net = with_a_bad_map()
    small = net.quantize(X, maps=maps)
    expected, reasons = small.predict(X), small.memory().widened
    assert_plan_holds(small, training=False)
    net["conv2"].weight = 0 * net["conv2"].weight  # it has weights of its own
    small.save(tmp_path / "small.timl")
    others = tl.load(tmp_path / "small.timl"), pickle.loads(pickle.dumps(small)), small.copy(), small.share()
    for other in small, *others:
        assert (other.dtype, other.memory().widened) == ("int8", reasons)
        assert np.array_equal(other.predict(X), expected)
    for other in small.stream(), small.share(input_shape=(20, 3)):
        assert (other.dtype, other.memory().widened) == ("int8", reasons)
    assert_close(np.concatenate(fed(small.stream(), X[:4], 1), 1)[:, 2:], expected[:4], 0.02)
    assert maps is None or np.array_equal(small.predict(X, quantized=True), expected)
    assert small.memory(measure=True).measured is not None
    assert small.compare(with_a_bad_map().quantize(X, tolerance=None), X).layers[-1]["error"] > 0.2
    assert small.copy(dtype="float32").memory().widened == ()
    assert small.compare(with_a_bad_map(), X).layers[-1]["error"] < 0.1
    with pytest.raises(ValueError, match=r"use net\.quantize"):
        small.copy(dtype="float32").copy(dtype="int8")


def test_the_raw_quantization_is_what_the_integers_take(digits):
    layers = [tl.Input((1, 8, 8), mean=5, scale=0.2), tl.Linear(10)]
    net, x = randomised(layers), digits.x / 3
    small = net.quantize(x)
    scale, zero_point = small.layers[0].raw_quantization
    assert (scale, zero_point) != small.layers[0].quantization and net.layers[0].raw_quantization is None
    integers = small.predict((np.floor(x / scale + 0.5) + zero_point).astype(np.int8), quantized=True)
    scale, zero_point = small.layers[-1].quantization
    assert_close(scale * (integers.astype(float) - zero_point), small.predict(x), 0.02)


@pytest.mark.parametrize("seed", seeds(40))
def test_any_mix_of_formats_runs_right(seed):
    rng = np.random.default_rng(seed)
    case = random_network(f"mixed {seed}", deployed=seed % 3 > 0, several_ends=seed % 3 == 2)
    net, x = case.build(threads=1), case.samples(rng, 8)
    with described(case):
        plain = net.quantize(x, tolerance=None)
        names = [each.name for each in plain.layers if each.quantization and type(each) is not tl.FinalState]
        maps = {name: str(rng.choice(["int8", "float32"])) for name in names if rng.random() < 0.6}
        small = net.quantize(x, maps=maps, tolerance=None).copy(max_batch_size=8)
        assert {name: small[name].precision[1] for name in maps} == maps
        expected = checked_outputs(small, x)
        for name, values in outputs_of(small, x).items():
            assert_close(values, expected[name], what=name)


@pytest.mark.parametrize("seed", seeds(24))
def test_a_random_network_meets_the_tolerance(seed):
    case = random_network(f"checked {seed}", deployed=seed % 3 > 0, several_ends=seed % 3 == 2)
    net, x = case.build(threads=1), case.samples(np.random.default_rng(seed), 60)
    with described(case):
        assert_within(net.quantize(x, tolerance=0.03), net, x, 0.03)


def test_a_budget_changes_no_choice_and_the_result_has_one_that_it_fits():
    def budgeted(**options):
        return with_a_bad_map().copy(threads=1, **options)

    with pytest.warns(UserWarning, match="the result needs .* bytes, so that is its memory_budget"):
        small = budgeted(memory_budget=smallest_budget(budgeted, training=False)).quantize(X)
    assert_within(small, budgeted(), X)
    assert small.allocated <= small.memory_budget
    assert budgeted(memory_budget=1 << 20).quantize(X).memory_budget == 1 << 20
    assert widened(small) == widened(budgeted().quantize(X))


def test_the_search_holds_neither_a_stream_nor_its_outputs_in_memory():
    script = """
        import json, numpy as np, timlpy as tl
        from timlpy._support.resident import PeakGrowth

        def quantized(count):
            layers = [tl.Input((2, 128, 128)), tl.Conv(2, 1), tl.Conv(2, 1)]
            net = tl.Network(layers, seed=0, max_batch_size=4, threads=1)
            net["conv2"].weight = np.diag([1000, 1])[:, :, None, None]
            rng = np.random.default_rng(0)
            return net.quantize(rng.random((4, 2, 128, 128), np.float32) for _ in range(count))

        quantized(1)
        peak = PeakGrowth()
        widened = list(dict(quantized(100).memory().widened))  # 50 MiB of samples, and as much of outputs
        print(json.dumps([peak.read(), widened]))
    """
    growth, widened = json.loads(output_of(script))
    assert widened == ["conv2"] and growth < 8 << 20


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_shows_the_progress(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    with_a_bad_map().quantize(X)
    assert ("200/200" in screen.getvalue() and "widening" in screen.getvalue()) == is_terminal
    assert bool(screen.getvalue()) == is_terminal
