import contextlib
import functools
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers.data_files import damaged
from helpers.refusals import refusal
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl
from timlpy._formats import limits
from timlpy._formats.timl import dumps

VERSION_1 = Path(__file__).parent / "version1.timl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.timl"


def members():
    with zipfile.ZipFile(VERSION_1) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, changes, method=zipfile.ZIP_STORED):
    """The version-1 file with other members; None drops one."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in (members() | changes).items():
            if data is not None:
                archive.writestr(name, data)
    return path


def described(keys, value):
    """The version-1 file's description, with `value` at the end of a path of keys."""
    root = json.loads(members()["network.json"])
    functools.reduce(lambda holder, key: holder[key], keys[:-1], root)[keys[-1]] = value
    return {"network.json": json.dumps(root)}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("keys", "value", "match"),
    [
        (["version"], 4, "version 4.*upgrade timlpy"),
        (["format"], "other", "format 'other'"),
        (["step"], -1, "-1 for 'step'"),
        (["options", "max_batch_size"], "many", "max_batch_size"),
        (["options", "layers"], [], "unknown option"),
        (["optimizer", "type"], "Optimizer", "expected one of Adam, AdamW, SGD"),
        (["first_steps", "absent.weight"], 0, "no weight of the network"),
        (["layers", 1, "type"], "np", "expected one of Add, ArgMax"),
        (["layers", 1, "inputs"], ["head"], "does not come before"),
        (["layers", 1, "state"], True, "features, which is not a stateful layer"),
        (["layers", 3, "arguments", "channel"], 2**24, r"head.weight.*\(16777216, 18\)"),
        (["layers"], [0] * 20_001, "the limit for a .timl file is 20,000"),
        (["layers", 1, "arrays"], ["mean"], "only the Input's"),
        (["classes"], 7, "classes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_description(path, keys, value, match):
    refusal(match, path=rewrite(path, described(keys, value)))


@pytest.mark.parametrize(
    ("name", "data", "match"),
    [
        ("network.json", None, "without network.json"),
        ("network.json", b"{", "network.json"),
        ("network.json", b"\xff", "network.json"),
        ("network.json", b"[" * 100_000, "nest deeper"),
        ("network.json", b" " * (limits.MAX_DESCRIPTION_BYTES + 1), "the limit is"),
        ("head.bias.npy", None, "found nothing"),
        ("head.bias.npy", npy(np.zeros(3, np.float32)), r"shape \(3,\)"),
        ("head.bias.npy", npy(np.array([print, print])), "object"),
        ("head.weight.npy", npy(np.zeros((2, 18), np.float32, order="F")), "C order"),
        ("arguments/input1.mean.npy", npy(np.zeros((2, 2, 3), np.uint8)), "expected float32"),
        ("optimizer/1/head.bias.npy", None, "missing"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_member(path, name, data, match):
    refusal(match, path=rewrite(path, {name: data}))


def test_a_compressed_file_loads_and_a_bomb_does_not(path):
    assert dumps(tl.load(rewrite(path, {}, zipfile.ZIP_DEFLATED))) == dumps(tl.load(VERSION_1))
    refusal("would unpack", path=rewrite(path, {"head.weight.npy": bytes(65 << 20)}, zipfile.ZIP_DEFLATED))


def test_a_changed_byte_or_a_cut_never_gives_another_network(path):
    data, expected = VERSION_1.read_bytes(), dumps(tl.load(VERSION_1))
    for at in range(0, len(data), 13):
        path.write_bytes(data[:at])
        with pytest.raises(tl.FormatError):
            tl.load(path)
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with contextlib.suppress(tl.FormatError):
            assert dumps(tl.load(path)) == expected


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "net.timl"


def key_paths(holder, keys=()):
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield (*keys, key)
        yield from key_paths(holder[key], (*keys, key))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.data(), JSON_VALUES)
def test_a_fuzzed_description_loads_or_is_refused(fuzzed, data, value):
    keys = data.draw(st.sampled_from(list(key_paths(json.loads(members()["network.json"])))))
    with contextlib.suppress(tl.FormatError):
        assert tl.load(rewrite(fuzzed, described(keys, value))).layers


@settings(max_examples=200)
@given(st.data())
def test_a_fuzzed_member_loads_or_is_refused(fuzzed, data):
    name, content = data.draw(st.sampled_from(sorted(members().items())))
    with contextlib.suppress(tl.FormatError):
        assert tl.load(rewrite(fuzzed, {name: data.draw(damaged(content))})).layers
