"""Versions 2 and 3 of .timl, which hold integer layers.

version_2.timl is never saved again. version_2.npz has samples, and the integers that it gives for them.
"""

import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.integer_checks import checked_outputs, integer_draw
from helpers.random_networks import seeds
from helpers.refusals import refusal

import timlpy as tl

SAVED = Path(__file__).with_name("version_2.timl")


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(SAVED.with_suffix(".npz")))


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("network.json")), members


def written(path, description, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {"network.json": json.dumps(description), **members}.items():
            archive.writestr(name, data)
    return path


def filled(data, value):
    np.save(file := io.BytesIO(), np.full_like(np.load(io.BytesIO(data)), value))
    return file.getvalue()


def test_a_saved_file_keeps_its_bits(recorded, isa):
    small = tl.load(SAVED)
    assert (small.dtype, small.classes) == ("int8", ["a", "b", "c"])
    assert np.array_equal(small.predict(recorded["x"], quantized=True), recorded["y"])
    checked_outputs(small, recorded["x"] + 128.0)


def test_only_a_network_with_int8_layers_needs_version_2(tmp_path):
    for dtype, version in ("int8", 2), ("float32", 1):
        tl.load(SAVED, dtype=dtype).save(tmp_path / "again.timl")
        assert members_of(tmp_path / "again.timl")[0]["version"] == version


@pytest.mark.parametrize(
    ("layer", "options", "version"),
    [
        (tl.Conv(4, 3), {}, 2),
        (tl.Conv(4, 3), {"maps": {"z": "float32"}}, 2),
        (tl.GRU(4), {"maps": {"z": "float32"}}, 2),
        (tl.Softmax(), {}, 2),
        (tl.Conv(4, 3), {"maps": {"z": "int16"}}, 3),
        (tl.Conv(4, 3), {"weights": "int4"}, 3),
        (tl.GRU(4), {}, 3),
        (tl.ConvTranspose(4, 2), {}, 3),
        (tl.LayerNorm(), {}, 3),
        (tl.GroupNorm(2), {}, 3),
        (tl.Softmax(log=True), {}, 3),
    ],
    ids=str,
)
def test_only_a_later_format_or_layer_needs_version_3(layer, options, version, tmp_path):
    layer.name = "z"
    x = normal(np.random.default_rng(0), 8, 5, 4)
    small = randomised([tl.Input((5, 4)), layer]).quantize(x, tolerance=None, **options)
    small.save(tmp_path / "small.timl")
    assert members_of(tmp_path / "small.timl")[0]["version"] == version
    assert np.array_equal(tl.load(tmp_path / "small.timl").predict(x), small.predict(x))


def test_gains_need_version_3_only_where_a_reader_must_undo_them(tmp_path):
    net = randomised([tl.Input(3), tl.Linear(16, name="a"), tl.Linear(6, name="z")])
    sizes = np.r_[100, [1] * 15]
    net["a"].weight, net["z"].weight = net["a"].weight * sizes[:, None], net["z"].weight / sizes
    small = net.quantize(normal(np.random.default_rng(0), 40, 3))
    for each, version in (small, 2), (tl.Network(small.layers[:2]), 3):
        each.save(tmp_path / "small.timl")
        description = members_of(tmp_path / "small.timl")[0]
        assert description["layers"][1]["gains"] and description["version"] == version


def test_4_bit_weights_lie_two_to_a_byte(tmp_path):
    net = tl.Network([tl.Input(5), tl.Linear(2, name="z")])
    net["z"].weight = [[7, -1, 2, 0, -7], [1, 7, -2, 3, 4]]
    small = net.quantize(np.zeros((1, 5)), tolerance=None, weights="int4")
    small.save(tmp_path / "small.timl")
    stored = np.load(tmp_path / "small.timl")["z.weight"]
    assert stored.dtype == np.uint8 and stored.tolist() == [[0xF7, 0x02, 0x09], [0x71, 0x3E, 0x04]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_loads_as_a_float_network(dtype, recorded):
    net, x = tl.load(SAVED, dtype=dtype), recorded["x"] + 128.0
    assert (net.dtype, {layer.quantization for layer in net.layers}) == (dtype, {None})
    assert_close(net.predict(x), tl.load(SAVED).predict(x), 0.05)


def test_weights_past_the_budget_wait_on_disk(recorded):
    small = tl.load(SAVED, memory_budget=100)
    assert small.allocated == 0
    assert np.array_equal(
        small.copy(memory_budget=None).predict(recorded["x"], quantized=True), recorded["y"]
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("conv1", {"output": [0, 0]}, "conv1: a scale must be"),
        ("conv1", {"output": [1e39, 0]}, "conv1: a scale must be"),
        ("conv1", {"output": [1, 128]}, "conv1: a zero point must be"),
        ("conv1", {"maps": "int4"}, "conv1: the format of its maps must be .* not 'int4'"),
        ("conv1", {"weights": "int2"}, "conv1: the format of its weights must be .* not 'int2'"),
        ("conv1", {"biases": "int64"}, "conv1: the format of its biases must be 'int32'"),
        ("conv1", {"weights": "int4"}, "conv1.weight.npy': found int8 .* expected uint8"),
        ("pooling1", {"weights": "int4"}, "pooling1: .* no matrix to keep as int4"),
        ("conv1", {"gains": []}, "conv1: its gains must be"),
        ("conv1", {"gains": [3]}, "conv1: its gains must be"),
        ("conv1", {"gains": ["zz"]}, "conv1: its gains must be"),
        ("conv1", {"gains": ["08"]}, "conv1: .* its gains do not fit its channels"),
        ("conv1", {"inputs": []}, "conv1: .* the quantization of 0 inputs"),
        ("conv1", {"folded": True}, "conv1: this cannot be an int8 layer"),
        ("pooling1", {"output": [1, 0]}, "pooling1: .* must have one quantization"),
        ("lstm1", {"inner": {}}, "lstm1: .* lacks the quantization of its cell"),
        ("lstm1", {"inner": {"cell": [0.3, 0], "hidden": [1, 0]}}, "lstm1: .* a power of two"),
        ("softmax1", {"output": [1, 0]}, "softmax1: .* the scale 1/256"),
    ],
)
def test_wrong_numbers_are_refused_by_name(name, change, message, tmp_path):
    description, members = members_of(SAVED)
    next(layer for layer in description["layers"] if layer["name"] == name)["quantized"] |= change
    refusal(message, path=written(tmp_path / "wrong.timl", description, members))


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_wrong_scales_of_weights_are_refused(value, tmp_path):
    description, members = members_of(SAVED)
    members["conv1.weight_scale.npy"] = filled(members["conv1.weight_scale.npy"], value)
    refusal(
        "conv1.weight_scale.*expected finite scales",
        path=written(tmp_path / "wrong.timl", description, members),
    )


SCALES = [2e-38, 1e-20, 2**-27, 2, 1e20, 3e38]
JUNK = [
    *(*SCALES, 0, -1, 127, -128, 128, 1e39, 2**70, float("nan"), None, True, "a", [], {}),
    *([3e38, 127], [2e-38, -128], [None], [[1, 0]], [[1, 0], [1, 0]], [[1, 0], None]),
    *({name: [1, 5]} for name in ("addend", "cell", "hidden", "first 2")),
]


def slots(tree):
    """Every (container, key) in it."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from slots(tree[key])


def damage(rng, description, members):
    layers = [layer for layer in description["layers"] if "quantized" in layer]
    layer, how = rng.choice(layers), rng.randrange(8)
    if how == 0:
        del layer["quantized"]
    elif how == 1:
        rng.choice(description["layers"])["quantized"] = layer["quantized"]
    elif how == 2 and (names := [name for name in members if name.endswith(("_scale.npy", "bias.npy"))]):
        name = rng.choice(names)
        members[name] = filled(
            members[name], rng.choice([0, *SCALES] if "_scale" in name else [2**31 - 1, -(2**31)])
        )
    elif how in (3, 4):  # in every place, so that the layers still agree
        old, new = layer["quantized"]["output"][0], rng.choice(SCALES)
        for tree, key in slots([each["quantized"] for each in layers]):
            tree[key] = new if (key, tree[key]) == (0, old) else tree[key]
    else:
        tree, key = rng.choice([(layer, "quantized"), *slots(layer["quantized"])])
        tree[key] = rng.choice(JUNK)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", seeds(24))
def test_a_file_with_any_numbers_is_refused_or_runs(seed, tmp_path):
    (_, small, x), rng, path = integer_draw(seed), random.Random(seed), tmp_path / "small.timl"
    small.save(path)
    ran = 0
    for _ in range(20):
        description, members = members_of(path)
        damage(rng, description, members)
        try:
            loaded = tl.load(written(tmp_path / "damaged.timl", description, members))
        except tl.FormatError:
            continue
        loaded.predict(x)
        loaded.state_dict()
        ran += 1
    assert 0 < ran < 20
