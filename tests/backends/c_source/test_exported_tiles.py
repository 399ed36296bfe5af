"""The microcontrollers' integer tiles, on windows of every sort and on layers that they must pass over."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.exported_checks import check_integers, exported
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
