"""The microcontrollers' integer tiles, on windows of every sort and on layers that they must pass over."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.exported_checks import check_integers, exported, predictions
from helpers.integer_checks import FORMATS
from helpers.random_networks import seeds

import timlpy as tl

BUILDS = [("cortex-m4", "m4"), ("cortex-m0plus", "m0"), ("cortex-m4", "sanitized"), ("portable", "sanitized")]
BUILDS += [("cortex-m55", "m55")]


def random_conv(rng, inputs, axes, is_depthwise):
    """With the options of a window that fits nine pixels."""
    if is_depthwise and rng.random() < 0.5:
        kernel, dilation = (3,) * axes, (1,) * axes
    else:
        kernel, dilation = rng.choice([1, 1, 2, 3, 3, 4, 5], axes), rng.choice([1, 1, 1, 2], axes)
    groups = inputs if is_depthwise else rng.choice([1, 1, 1, 2 - inputs % 2])
    channels = groups * rng.choice([1, 1, 1, 2] if is_depthwise else [1, 4, 5, 8, 11])
    sizes = {"stride": rng.choice([1, 1, 1, 2, 2, 3], axes), "dilation": dilation}
    sizes["padding"] = [rng.choice([0, size // 2, size // 2, size]) for size in kernel]
    options = {key: tuple(map(int, values)) for key, values in sizes.items()}
    return tl.Conv(int(channels), tuple(map(int, kernel)), groups=int(groups), **options)


def branches(seed):
    """Each has a layer that sets its channels, a convolution that may overwrite that, and an activation."""
    rng, axes = np.random.default_rng(seed), 1 + bool(seed % 3)
    shape = (3, *rng.integers(9, 13, 2)) if axes == 2 else (rng.integers(9, 30), 3)
    layers = [tl.Input(tuple(map(int, shape)), name="x")]
    for index in range(16):
        channels = int(rng.choice([1, 2, 3, 4, 7, 8, 12, 22]))
        layers += [tl.Conv(channels, 1, inputs="x"), random_conv(rng, channels, axes, bool(index % 2))]
        if function := rng.choice([None, "relu", "relu", "relu6"]):
            layers.append(tl.Nonlinear(str(function)))
    net = randomised(layers, seed)
    return net, normal(rng, 4, *shape)


@pytest.mark.parametrize("seed", seeds(20))
def test_random_windows(seed, tmp_path):
    (net, x), (target, machine) = branches(seed), BUILDS[seed % len(BUILDS)]
    small = net.quantize(x, tolerance=None, **[*FORMATS.values(), {}, {}, {}][seed % 7])
    check_integers(small, x, exported(small, tmp_path, machine, seed // 2, target=target))


@pytest.mark.parametrize("maps", ["int8", "int16"])
@pytest.mark.parametrize(("target", "machine"), BUILDS)
def test_large_sums_and_factors(target, machine, maps, tmp_path):
    layers = [tl.Input((80, 4, 5), name="x")]
    layers.append(tl.Conv(6, 3, padding=1, name="long"))
    steep = {"steep": (6, 3, 1), "steep_3x3": (80, 3, 80), "steep_4x4": (80, 4, 80)}
    for name, (channels, kernel, groups) in steep.items():
        layers.append(tl.Conv(channels, kernel, padding=1, groups=groups, inputs="x", name=name))
        layers.append(tl.Nonlinear("relu6"))
    net, x = randomised(layers), normal(np.random.default_rng(0), 4, 80, 4, 5)
    net["long"].weight = np.sign(net["long"].weight)
    for name in steep:
        weight = net[name].weight
        net[name].weight = weight * np.resize([1, 1, 300, 1e4, 1], len(weight))[:, None, None, None]
    small = net.quantize(x, tolerance=None, maps=maps)
    check_integers(small, x, exported(small, tmp_path, machine, 0, target=target))


@pytest.mark.parametrize("formats", FORMATS)
@pytest.mark.parametrize(("target", "machine"), BUILDS[:3])
def test_long_linear_layers_and_maxima(target, machine, formats, tmp_path):
    """Sums in several parts, last blocks of every size, and pooling by words."""
    layers = [tl.Input((7, 19, 19)), tl.Conv(14, 1), tl.Pooling(3, stride=2, padding=1, name="pooled")]
    for outputs in 2, 12, 13, 41:
        layers += [tl.Linear(outputs, inputs="pooled")] + [tl.Nonlinear("relu")] * (outputs == 13)
    layers += [tl.Conv(8, 1, inputs="pooled"), tl.Pooling(2), tl.Conv(20, 5, groups=2)]
    x = normal(np.random.default_rng(0), 4, 7, 19, 19)
    small = randomised(layers).quantize(x, tolerance=None, **FORMATS[formats])
    check_integers(small, x, exported(small, tmp_path, machine, 0, target=target))


@pytest.mark.parametrize("machine", ["m4", "sanitized"])
def test_linear_layers_skip_zeros(machine, tmp_path):
    layers = [tl.Input(9)]
    for name, channels in ("a", 45), ("b", 70), ("dark", 33):
        layers += [tl.Linear(channels, name=name), tl.Nonlinear("relu")]
    net = randomised([*layers, tl.Linear(37)], max_batch_size=6)
    x = normal(np.random.default_rng(0), 40, 9)
    net["dark"].bias = net["dark"].bias - np.quantile(net.predict(x, layer="dark"), 0.98)
    small = net.quantize(x, tolerance=None)
    program = exported(small, tmp_path, machine, 2, target="cortex-m4")
    assert "sparse_matvec" in (tmp_path / "model.c").read_text()
    check_integers(small, x, program)


def store(small, name, weights=None, biases=None, factors=None):
    """Gives a layer integers and scales that `quantize` never would, as other tools' files may."""
    layer = small[name]
    unit = layer.quantization[0] / small[layer.inputs[0]].quantization[0]
    scales = None if factors is None else unit * factors
    for key, values in {"weight": weights, "bias": biases, "weight_scale": scales}.items():
        if values is not None:
            old = layer._parameters[key].read()
            layer._parameters[key].write(np.broadcast_to(values, old.shape).astype(old.dtype))


def check_saturated_inputs(small, program):
    kind = np.iinfo(small["x"].precision[1])
    rng, shape = np.random.default_rng(0), small["x"]._shape
    ends = [np.full(shape, kind.min), np.full(shape, kind.max), rng.choice([kind.min, kind.max], shape)]
    raw = np.stack([*ends, rng.integers(kind.min, kind.max, shape)]).astype(kind.dtype)
    expected = small.predict(raw, quantized=True)
    actual = predictions(program, small, {"x": raw})
    assert [name for name in actual if not np.array_equal(actual[name], expected[name])] == []


def extremes(rng, shape):
    """Weights, biases and factors on both sides of what a regular layer may have."""
    count = shape[0]
    signs, tiny = rng.choice([1, -1], count), 2.0 ** -rng.uniform(22, 33, count)
    few, small = rng.integers(-1, 2, shape) * (rng.random(shape) < 0.1), rng.integers(-9, 9, count)
    return [
        (rng.choice([-128, 127], shape), small, 2e-4),
        (-128, small, 1e-4),
        (0, np.resize([2**31 - 1, -(2**31)], count), 1e-12),
        (None, signs * (2**30 - 2**23), tiny),
        (None, signs * (2**30 + small), tiny),
        (few, small, rng.choice([0.5 - 1e-7, 0.25 - 1e-7, 0.125], count)),
        (few, small, rng.choice([0.5, 1, 3, 1e-12], count)),
    ]


@pytest.mark.parametrize("maps", ["int8", "int16"])
@pytest.mark.parametrize(("target", "machine"), [*BUILDS[:2], BUILDS[-1]])
def test_numbers_at_their_limits(target, machine, maps, tmp_path):
    rng, layers = np.random.default_rng(0), [tl.Input((7, 4, 5), name="x")]
    for case in range(7):
        layers.append(tl.Conv(6, 3, padding=1, inputs="x", name=f"conv{case}"))
        layers.append(tl.Conv(7, 3, padding=1, groups=7, inputs="x", name=f"depthwise{case}"))
        layers.append(tl.Linear(13, inputs="x", name=f"linear{case}"))
    small = randomised(layers, max_batch_size=4).quantize(normal(rng, 4, 7, 4, 5), tolerance=None, maps=maps)
    for name in small.outputs:
        store(small, name, *extremes(rng, small[name]._parameters["weight"].shape)[int(name[-1])])
    check_saturated_inputs(small, exported(small, tmp_path, machine, 0, target=target))


@pytest.mark.parametrize("formats", FORMATS)
@pytest.mark.parametrize(("target", "machine"), BUILDS[:4])
def test_few_outputs_long_sums_and_the_lowest_weight_keep_a_tile(target, machine, formats, tmp_path):
    rng, layers = np.random.default_rng(0), [tl.Input((70, 3, 5), name="x")]
    for outputs in 1, 2, 3:
        layers += [tl.Conv(outputs, 3, padding=1, inputs="x")] + [tl.Nonlinear("relu")] * (outputs == 2)
    layers += [tl.Conv(35, 2, groups=35, inputs="x"), tl.Conv(7, 1, inputs="x", name="lowest")]
    layers += [tl.Conv(5, 3, padding=1, inputs="x", name="long")]
    net = randomised(layers, max_batch_size=4)
    small = net.quantize(normal(rng, 4, 70, 3, 5), tolerance=None, **FORMATS[formats])
    if formats == "int8":
        store(small, "lowest", rng.choice([-128, 127], (7, 70, 1, 1)) // np.resize([1, 2], (70, 1, 1)))
        store(small, "long", np.resize([127, -127, 127], (5, 1, 1, 1)), factors=1e-5)
    program = exported(small, tmp_path, machine, 2, target=target)
    assert "#define TIML_HAS_IRREGULAR_LAYERS 0" in (tmp_path / "model.c").read_text()
    check_saturated_inputs(small, program)
