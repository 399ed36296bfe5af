"""Random networks as C, in an arena of exactly the forecast's size, against float64 and Python's own bits."""

import re

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, tensor_errors, update_errors
from helpers.draws import normal, randomised
from helpers.exported_checks import MOST_STACK, check_integers, exported, predictions
from helpers.integer_checks import FORMATS, random_formats
from helpers.network_checks import UPDATE_TOLERANCE, described, inference_draw, noisy_draw
from helpers.random_networks import seeds
from helpers.reference import by_name
from helpers.tall_networks import tall_network

import timlpy as tl

# The DSP target also compiles as plain C, so its layout is sanitized too.
BUILDS = [("cortex-m3", "m3"), ("cortex-m4", "m4"), ("cortex-m55", "m55"), ("cortex-m4", "sanitized")]
BUILDS += [("portable", "clang"), ("neon", "aarch64"), ("avx2", "host")]
BUILDS += [("cortex-m0plus", "m0"), ("rv32imc", "rv32")]


def builds(count):
    """Most seeds for the sanitized portable file, and one for each other build."""
    others = [(seed, *BUILDS[seed % len(BUILDS)]) for seed in seeds(len(BUILDS))]
    cases = [(seed, "portable", "sanitized") for seed in seeds(count)] + others
    return pytest.mark.parametrize(("seed", "target", "machine"), cases)


@builds(8)
def test_float_inference(seed, target, machine, tmp_path):
    case, x, maps = inference_draw(seed, "float32", True)
    with described(case):
        net = case.build()
        for name, actual in predictions(
            exported(net, tmp_path, machine, seed, target=target), net, x
        ).items():
            assert_close(actual, maps[name], what=name)


@builds(8)
def test_int8_inference(seed, target, machine, tmp_path):
    case, x, _ = inference_draw(seed + 1, "float32", bool(seed % 4))
    with described(case):
        small = case.build().quantize(x, tolerance=None)
        check_integers(small, x, exported(small, tmp_path, machine, seed, target=target))


@builds(8)
@pytest.mark.parametrize("turn", [2, 3, 5])
def test_16_bit_maps_and_4_bit_weights(seed, target, machine, turn, tmp_path):
    case, x, _ = inference_draw(seed + 10 * turn, "float32", bool(seed % 4))
    with described(case):
        net = case.build()
        small = net.quantize(x, tolerance=None, **random_formats(net, 7 * seed + turn))
        check_integers(small, x, exported(small, tmp_path, machine, seed, target=target))


@pytest.mark.parametrize(("target", "machine"), [("portable", "sanitized"), *BUILDS])
@pytest.mark.parametrize("formats", FORMATS)
def test_every_integer_product(target, machine, formats, tmp_path):
    """Long sums, ragged blocks, each kind of group, and the layers that are made of several products."""
    layers = [
        tl.Input((3, 20, 15), padding=1, mean=[1, 2, 3]),
        tl.Conv(35, 3, stride=2),
        tl.Conv(35, 3, groups=35, padding=1),
        tl.Nonlinear("hard_swish"),
        tl.Conv(10, 3, padding=1),
        tl.GroupNorm(2),
        tl.ConvTranspose(6, (3, 2), stride=(2, 3), groups=2, padding=(1, 0)),
        tl.Conv(6, 17, groups=6, padding=1),
        tl.Conv(12, 1, groups=6),
        tl.Reshape((4, -1)),
        tl.LayerNorm(),
        tl.GRU(9, sequence=True, reset_after=False),
        tl.LSTM(5, sequence=True),
        tl.RNN(7, sequence=True),
        tl.GRU(6),
        tl.Linear(7),
        tl.Softmax(log=True),
    ]
    x = normal(np.random.default_rng(0), 2, 3, 20, 15)
    small = randomised(layers, max_batch_size=2).quantize(x, tolerance=None, **FORMATS[formats])
    check_integers(small, x, exported(small, tmp_path, machine, len(formats), target=target))


@builds(6)
def test_any_mix_of_int8_and_float_layers(seed, target, machine, tmp_path):
    case, x, _ = inference_draw(seed + 20, "float32", bool(seed % 2))
    with described(case):
        net, rng = case.build(), np.random.default_rng(seed)
        maps = {layer.name: "float32" for layer in net.layers if rng.random() < 0.35}
        small = net.quantize(x, tolerance=None, maps=maps)
        check_integers(small, x, exported(small, tmp_path, machine, seed, target=target))


@pytest.mark.parametrize("maps", [None, {"z": "float32"}, {"a": "float32"}], ids=str)
def test_equalised_channels(maps, tmp_path):
    layers = [tl.Input(5), tl.Linear(16, name="a"), tl.Linear(3, name="z")]
    net, x = tl.Network(layers, seed=0), np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    sizes = np.r_[100, [1] * 15]
    net["a"].weight, net["z"].weight = net["a"].weight * sizes[:, None], net["z"].weight / sizes
    small = net.quantize(x, tolerance=None, maps=maps)
    assert abs(small.predict(x) - net.predict(x)).max() < 0.05
    check_integers(small, x[:3], exported(small, tmp_path, "host", 0, target="portable"))


RESCALING_BUILDS = [("portable", "sanitized"), ("cortex-m4", "m4"), ("cortex-m55", "m55")]


@pytest.mark.parametrize(("target", "machine"), RESCALING_BUILDS)
def test_a_negative_16_bit_slope(target, machine, tmp_path):
    net = tl.Network([tl.Input((30, 7)), tl.Nonlinear("leaky_relu", alpha=-0.5)], max_batch_size=2)
    x = normal(np.random.default_rng(0), 2, 30, 7)
    small = net.quantize(x, maps="int16")
    check_integers(small, x, exported(small, tmp_path, machine, 0, target=target))
    assert re.search(r"\.negates = (1|true)", (tmp_path / "model.c").read_text())


@pytest.mark.parametrize(("target", "machine"), RESCALING_BUILDS)
def test_a_16_bit_product_with_a_constant(target, machine, tmp_path):
    pytest.importorskip("tflite")
    from helpers.tflite_graphs import Graph

    g = Graph(1, 30, 7, integer="int16")
    g.op("MUL", g.x, g.values(7), shape=(1, 30, 7), numbers=(7e-4, 0))
    small = tl.load(g.save(tmp_path))
    check_integers(small, np.zeros((2, 30, 7)), exported(small, tmp_path, machine, 0, target=target))
    assert re.search(r"\.as_multiply = (1|true)", (tmp_path / "model.c").read_text())


@builds(4)
def test_bands(seed, target, machine, tmp_path):
    net, x = tall_network(seed)
    if seed % 3:
        small = net.quantize(x, tolerance=None, **random_formats(net, seed))
        check_integers(small, x, exported(small, tmp_path, machine, 1, target=target))
        return
    expected = by_name(net.predict(x), net.outputs)
    assert_small(
        tensor_errors(predictions(exported(net, tmp_path, machine, 1, target=target), net, x), expected)
    )


@builds(6)
def test_training_follows_python(seed, target, machine, tmp_path):
    case, rng = noisy_draw(seed, bool(seed % 4)), np.random.default_rng(seed)
    with described(case):
        net, taught = case.build(), case.build()
        program, expected = exported(net, tmp_path, machine, seed, target=target, training=True), []
        for size in case.batch_sizes(rng):
            x, y = case.batch(rng, size)
            y = as_labels(net, y)
            program.train(x, y, net.optimizer._lr_at(len(expected)))
            expected.append(net.train_step(x, y))
        *losses, learned, stack = program.learned().stack().results()
        assert stack <= MOST_STACK
        assert_close(losses, expected, what="losses")
        taught.load_learned(learned)
        errors = update_errors(taught.state_dict(), net.state_dict(), case.weights, len(losses))
        assert_small(errors, UPDATE_TOLERANCE, "updates")
        assert taught.train_step(x, y) == pytest.approx(net.train_step(x, y), rel=1e-4)


@pytest.mark.parametrize("seed", seeds(4))
def test_a_head_learns_on_an_int8_base_in_the_least_ram(seed, tmp_path):
    (base, x), batch = tall_network(seed), (1, 3)[seed % 2]
    small = base.quantize(np.round(abs(x)), tolerance=None)
    layers = [*small.layers, tl.Linear(2, inputs=small.outputs[-1], name="head")]
    weights = dict.fromkeys(small.outputs[:-1], 0) | {"head": 1}
    net = tl.Network(layers, max_batch_size=batch, loss="mse", loss_weight=weights, optimizer=tl.SGD(1e-4))
    x, y = (
        np.arange(x[:batch].size, dtype=np.uint8).reshape(x[:batch].shape) % 3,
        np.ones((batch, *net["head"]._shape)),
    )
    options = {"target": "portable", "training": True, "input_dtype": "uint8"}
    program = exported(net, tmp_path, "sanitized", 1, **options)
    losses = program.train(x, y, 1e-4).train(x, y, 1e-4).results()
    assert_close(losses, [net.train_step(x, {"head": y}) for _ in losses])


def as_labels(net, y):
    """C takes class numbers where Python also takes one-hot rows. They come in the order of the outputs."""
    targets = {}
    for loss in net._session.losses:
        given = y[loss.output.name] if isinstance(y, dict) else y
        is_one_hot = loss.function == "cross_entropy" and given.dtype.kind == "f"
        targets[loss.output.name] = given.argmax(1 if given.ndim == 4 else -1) if is_one_hot else given
    return targets


@pytest.mark.parametrize(("machine", "dtype"), [("host", "float32"), ("plain", "int8"), ("m4", "int8")])
def test_large_constants_are_strings(machine, dtype, tmp_path):
    """One fills whole strings, one does not, and the first biases fill less than one."""
    net = randomised([tl.Input(1144), tl.Linear(896), tl.Linear(37)])
    x = normal(np.random.default_rng(0), 2, 1144)
    small = net.quantize(x, tolerance=None) if dtype == "int8" else net
    program = exported(small, tmp_path, machine, 0, target="portable")
    text = (tmp_path / "model.c").read_text()
    assert text.count(" whole[") == 2 < text.count(".text = ")
    if dtype == "int8":
        check_integers(small, x, program)
    else:
        assert_close(predictions(program, net, x)[net.outputs[0]], net.predict(x))
