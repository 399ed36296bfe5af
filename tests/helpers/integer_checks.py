"""Hold random integer networks against the integer reference."""

import functools

import numpy as np

from .compare import assert_same_bits
from .integer_reference import assert_maps_are_right, every_map
from .network_checks import ATTEMPTS, described, samples_to_predict
from .paths import assert_plan_holds
from .random_networks import each_array, random_network


def is_all_int8(net):
    return all(layer.quantization for layer in net.layers)


def outputs_of(net, x, **options):
    """By name, from a fresh state."""
    net.reset_state()
    outputs = net.predict(x, **options)
    return outputs if isinstance(outputs, dict) else {net.outputs[0]: outputs}


def checked_outputs(net, x):
    """The outputs by name, once every layer is known to be right."""
    maps = every_map(net, x)
    assert_maps_are_right(net, x, maps)
    return {name: maps[name] for name in net.outputs}


def assert_gives(net, x, expected):
    """For all the samples, and for one, which has a program of its own."""
    assert_same_bits(outputs_of(net, x), expected)
    assert_same_bits(outputs_of(net, each_array(lambda a: a[:1], x)), each_array(lambda a: a[:1], expected))
    assert_plan_holds(net, training=False)


FORMATS = {
    "int8": {},
    "int16": {"maps": "int16"},
    "int4": {"weights": "int4"},
    "int16 with int4": {"maps": "int16", "weights": "int4"},
}


def random_formats(net, seed, maps=("int8", "int16")):
    """Options for `quantize`: each of FORMATS in turn, and then twice a mix of weights and these `maps`."""
    if seed % 7 < 5:
        return [{}, *FORMATS.values()][seed % 7]
    rng = np.random.default_rng(seed)
    chosen = (layer for layer in net.layers if layer._traits.integer and layer._kind != "final_state")
    matrices = (layer for layer in net.layers if layer._traits.mixes_channels)
    named = {}
    for layer in chosen:  # float neighbours could be fused, and then round otherwise than they do alone
        follows_a_float = "float32" in map(named.get, layer.inputs)
        named[layer.name] = str(rng.choice(maps[:2] if follows_a_float else maps))
    weights = {layer.name: str(rng.choice(["int8", "int4"])) for layer in matrices}
    return {
        "maps": named,
        "weights": {name: each for name, each in weights.items() if named[name] != "float32"},
    }


@functools.cache
def integer_draw(seed, *, mixed=False):
    """A random network, its integer form, and samples, which go beyond those that it was calibrated on.

    With `mixed` it has a float layer, and otherwise none.
    """
    for attempt in range(ATTEMPTS):
        options = {"random_draws": True, "side_outputs": seed % 3 < 2, "deployed": seed % 3 > 0}
        case = random_network(
            f"int8 {seed} {attempt}", several_ends=seed % 3 == 2, rnns=seed % 2 == 1, **options
        )
        rng = np.random.default_rng(seed)
        net = case.build(threads=1)
        formats = (
            random_formats(net, 7 * seed + 5, ("int8", "int16", "float32"))
            if mixed
            else random_formats(net, seed)
        )
        small = net.quantize(case.samples(rng, 8), tolerance=None, **formats)
        if is_all_int8(small) != mixed:
            return case, small, each_array(lambda x: 1.3 * x, samples_to_predict(case, rng))
    raise AssertionError(f"no such network for seed {seed}")


@functools.cache
def expected_outputs(seed):
    case, small, x = integer_draw(seed)
    with described(case):
        return checked_outputs(small, x)


def check_integers(seed, **options):
    """A random integer network's bits with any options."""
    case, small, x = integer_draw(seed)
    expected = expected_outputs(seed)
    with described(case):
        assert_gives(net := small.copy(**options), x, expected)
    return net
