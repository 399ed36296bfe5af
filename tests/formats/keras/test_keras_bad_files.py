"""What a Keras file may not do, and what is refused by name."""

import json
import signal
import subprocess
import sys
import warnings
import zipfile

import h5py
import numpy as np
import pytest
from helpers.keras_files import SAVED, layer, members_of, saved, sequential, write_h5, write_zip
from helpers.refusals import refusal

import timlpy as tl
from timlpy._formats.keras.file import hdf5

DENSE = [layer("Dense", "fc", units=2, use_bias=False)]
KERNEL = np.ones((3, 2), np.float32)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("with_lambda_keras2.h5", r"Lambda: it holds Python code, which is never run \(at 'twice'\)"),
        ("with_lambda_keras3.keras", r"Lambda: it holds Python code, which is never run \(at 'twice'\)"),
        ("with_custom_keras3.keras", r"custom Dense: .* never run \(at 'mine'\)"),
        ("with_masking_keras2.h5", r"Masking: masking is unsupported.* \(at 'mask'\)"),
        ("with_masking_keras3.keras", r"Masking: masking is unsupported.* \(at 'mask'\)"),
    ],
)
def test_layers_are_refused_by_name_with_a_cut_that_works(name, reason, tmp_path):
    path = saved(name, tmp_path)
    assert refusal(reason, path=path).endswith("pass outputs=['before']")
    assert tl.load(path, outputs=["before"])["before"].channel == 3


def functional(layers, nodes, end):
    start = layer("InputLayer", "x", batch_input_shape=[None, 4, 4, 2])
    entries = [
        each | {"inbound_nodes": calls} for each, calls in zip([start, *layers], [[], *nodes], strict=True)
    ]
    return layer(
        "Functional", "model", layers=entries, input_layers=[["x", 0, 0]], output_layers=[[end, 0, 0]]
    )


def test_settings_that_would_change_the_results_are_all_named(tmp_path):
    int8 = {"class_name": "QuantizedDTypePolicy", "config": {"mode": "int8"}}
    mine = {"module": "builtins", "class_name": "function", "config": "relu"}
    cases = {
        "threshold=1.0": (layer("ReLU", "a", threshold=1.0), {}),
        "interpolation='bicubic'": (layer("UpSampling2D", "b", size=2, interpolation="bicubic"), {}),
        "the setting from_the_future=3": (layer("Flatten", "c", from_the_future=3), {}),
        "training=True": (layer("Dropout", "d", rate=0.5), {"training": True}),
        "masking": (layer("Softmax", "e"), {"mask": ["x", 0, 0]}),
        "time_major=True": (layer("LSTM", "f", time_major=True), {}),
        "rms_scaling=True": (layer("LayerNormalization", "g", rms_scaling=True), {}),
        "the custom activation 'relu'": (layer("Activation", "h", activation=mine), {}),
        "the activation 'mine'": (layer("Activation", "i", activation="mine"), {}),
        "the dtype": (layer("Flatten", "j", dtype=int8), {}),
        "Dense: the file has 0 arrays": (layer("Dense", "k", units=2), {}),
        "axis=0": (layer("Softmax", "l", axis=0), {}),
    }
    layers = [each for each, _ in cases.values()]
    nodes = [[[["x", 0, 0, options]]] for _, options in cases.values()]
    every = [[[each["config"]["name"], 0, 0, {}] for each in layers]]
    model = functional([*layers, layer("Add", "end")], [*nodes, every], "end")
    message = refusal("can't import", path=write_h5(tmp_path, None, None, model=model))
    assert [reason for reason in cases if reason not in message] == []


def external_link(group, other):
    group["kernel"] = h5py.ExternalLink(other, "kernel")


def soft_link(group, other):
    group.file["outside"] = h5py.ExternalLink(other, "/")
    group["kernel"] = h5py.SoftLink("/outside/kernel")


def external_storage(group, other):
    group.create_dataset("kernel", (3, 2), "f4", external=[(other, 0, 24)])


def virtual(group, other):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "kernel", (3, 2))
    group.create_virtual_dataset("kernel", layout)


def plugin(group, _):
    group.create_dataset("kernel", (3, 2), "f4", compression=32001, allow_unknown_filter=True)


def bomb(group, _):
    group.create_dataset("kernel", (2**20, 2**20), "f4", chunks=(64, 64))


def text(group, _):
    group["kernel"] = "not numbers"


@pytest.mark.parametrize(
    ("store", "reason"),
    [
        (external_link, "kernel' is an external link"),
        (soft_link, "kernel' is a soft link"),
        (external_storage, "kernel' has external storage"),
        (virtual, "kernel' is a virtual dataset"),
        (plugin, "needs the HDF5 filter 32001"),
        (bomb, "would unpack to more than the limit"),
        (text, "0 arrays of numbers"),
    ],
)
def test_weights_must_be_numbers_in_the_file_itself(store, reason, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["kernel"] = KERNEL
    path = write_h5(tmp_path, [3], DENSE, {"fc": {"kernel": KERNEL}})
    with h5py.File(path, "r+") as file:
        del file["model_weights/fc/kernel"]
        store(file["model_weights/fc"], str(tmp_path / "other.h5"))
    refusal(reason, path=path)


def test_files_that_hold_no_model(tmp_path):
    path, members = tmp_path / "model.weights.h5", members_of("classifier_keras3.keras")
    path.write_bytes(members["model.weights.h5"])
    refusal("no model_config, which describes the layers.*model.save", path=path)
    path.write_bytes(members["model.weights.h5"][:3000])
    refusal("damaged or truncated", path=path)
    path.write_bytes(b"something else")
    refusal("neither a zip archive nor HDF5", path=path)
    path = tmp_path / "model.keras"
    refusal("without config.json", path=write_zip(path, {"a": "b"}))
    refusal(
        "'model.weights.h5' is missing",
        path=write_zip(path, {key: members[key] for key in members if "json" in key}),
    )
    refusal("would unpack", path=write_zip(path, {"config.json": bytes(2**26 + 1)}, zipfile.ZIP_DEFLATED))
    refusal("Keras 1.2.2; expected Keras 2 or 3", path=write_h5(tmp_path, [3], DENSE, version="1.2.2"))


def doubling(depth):
    """Each model calls the next twice."""
    model = layer("Flatten", "inner")
    for _ in range(depth):
        model = functional([model], [[[["x", 0, 0]], [["inner", 0, 0]]]], "inner")
        model["config"]["name"] = "inner"
    return model


def nested(depth):
    return layer("Sequential", "s", layers=[nested(depth - 1)]) if depth else layer("Flatten", "f")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (layer("MyModel", "m"), "of the class 'MyModel', whose code is never run"),
        (
            functional([layer("Flatten", name) for name in "ab"], [[[["b", 0, 0]]], [[["a", 0, 0]]]], "b"),
            "cycle",
        ),
        (functional([layer("Flatten", "a")], [[[["absent", 0, 0]]]], "a"), "'absent' is read, but nothing"),
        (functional([layer("Flatten", "a")], [[[["x", 0, 0]]]], "\x1b[2J"), "nothing gives it"),
        (sequential([3], [layer("Flatten", "f")] * 5000), "more layers than the limit"),
        (doubling(25), "than the limit"),
        (
            layer("Sequential", "s", layers=[{"class_name": "InputLayer", "name": "x", "config": 1}]),
            "is damaged",
        ),
        (nested(40), "nest deeper than the limit"),
        (sequential([3], [layer("RepeatVector", "r", n=2**30)]), "its constants come to"),
    ],
    ids=range(9),
)
def test_bad_graphs(model, reason, tmp_path):
    members = {"metadata.json": '{"keras_version": "2.15"}', "config.json": json.dumps(model)}
    members["model.weights.h5"] = members_of("classifier_keras3.keras")["model.weights.h5"]
    refusal(reason, path=write_zip(tmp_path / "model.keras", members))


def test_a_file_on_which_hdf5_never_ends(tmp_path):
    """In a global heap, free space of no size keeps some versions of the library at one place."""
    path = write_h5(tmp_path, [3], [layer("Flatten", "f")])
    data = bytearray(path.read_bytes())
    first_object = data.index(b"GCOL") + 16
    data[first_object : first_object + 16] = bytes(16)
    path.write_bytes(data)
    refusal("damaged", path=path)


def test_a_crash_of_the_hdf5_library_is_an_error(tmp_path, monkeypatch):
    worker = tmp_path / "worker.py"
    worker.write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.setattr(hdf5, "_WORKER", str(worker))
    refusal(f"crashed or hung on it .signal {signal.SIGKILL:d}", path=write_h5(tmp_path, [3], DENSE))


def test_a_missing_h5py_is_named_with_its_extra(tmp_path):
    code = "import sys, timlpy; sys.modules['h5py'] = None; timlpy.load(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, write_h5(tmp_path, [3], DENSE)], capture_output=True)
    assert b"pip install 'timlpy[keras]'" in done.stderr


def loads(path):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tl.load(path, threads=1)
    except tl.FormatError as error:
        assert str(error).isprintable() and str(error).startswith(str(path))
        return False
    return True


@pytest.mark.parametrize("seed", range(4))
def test_damaged_bytes(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "model.h5"
    data = np.frombuffer((SAVED / "classifier_keras2.h5").read_bytes(), np.uint8).copy()
    data[rng.choice(np.flatnonzero(data[8:2000]) + 8, 30)] = rng.integers(0, 256, 30)
    path.write_bytes(data.tobytes())
    assert not loads(path)


ODD = [
    None,
    True,
    0,
    1,
    -1,
    2,
    3,
    2**31 - 1,
    10**30,
    0.5,
    float("nan"),
    "",
    "same",
    "x",
    "\x1b",
    "channels_first",
]
ODD += [[], [0], [1, 2], [[1, 2]], [-1, -1], ["x", 0, 0], {}, {"class_name": "function", "config": 1}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if not str(key).endswith(("_initializer", "_regularizer", "_constraint")):
            yield value, key
            if isinstance(value[key], (dict, list)):
                yield from places(value[key])


FUZZED = ["classifier_keras3", "images_keras2", "sequences_keras3", "nested_keras2", "frames_keras3"]


@pytest.mark.parametrize("name", FUZZED)
def test_damaged_descriptions(name, tmp_path, monkeypatch):
    rng, members, work, listings = np.random.default_rng(0), members_of(f"{name}.keras"), hdf5._work, []

    def work_once(*arguments):  # the weights stay the same
        listings[:] = listings or [work(*arguments)]
        return listings[0]

    monkeypatch.setattr(hdf5, "_work", work_once)
    outcomes = set()
    for _ in range(40):
        model = json.loads(members["config.json"])
        found = list(places(model))
        holder, key = found[rng.integers(len(found))]
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = ODD[rng.integers(len(ODD))]
        outcomes.add(loads(write_zip(tmp_path / "model.keras", members | {"config.json": json.dumps(model)})))
    assert outcomes == {False, True}
