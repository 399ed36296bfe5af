"""Keras's models give Keras's results, and train on. `saved/make.py` says how the files were made."""

import io
import sys
import warnings
import zipfile

import numpy as np
import pytest
from helpers.keras_files import SAVED, layer, saved, write_h5, write_keras

import timlpy as tl
from timlpy.cli import main

NAMES = [each.name for each in SAVED.iterdir() if each.name.endswith((".h5", ".keras"))]
RNG = np.random.default_rng(0)
KERNELS, X = RNG.normal(size=(2, 3, 3)).astype(np.float32), RNG.normal(size=(4, 3)).astype(np.float32)
TWO_DENSE = [layer("Dense", name, units=3, use_bias=False) for name in "ab"]
TWO_KERNELS = {"a": {"kernel": KERNELS[0]}, "b": {"kernel": KERNELS[1]}}


def results(name):
    return np.load(io.BytesIO((SAVED / name).read_bytes()))


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= 1e-4 * max(1, np.abs(expected).max())


@pytest.mark.filterwarnings("ignore:.*(is unrolled|predictions are the same)")
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("with_")])
def test_results_are_those_of_keras(name, tmp_path):
    net, expected = tl.load(saved(name, tmp_path), threads=1), results(name.split(".")[0] + ".npz")
    assert len(expected) == 2 * (len(net.inputs) + len(net.outputs))
    for call in range(2):  # the second shows a state
        y = net.predict({key: expected[f"x{call}_{place}"] for place, key in enumerate(net.inputs)})
        for place, key in enumerate(net.outputs):
            assert_near(y[key] if isinstance(y, dict) else y, expected[f"y{call}_{place}"])


@pytest.mark.filterwarnings("ignore:.*(timlpy lacks its|predictions are the same)")
@pytest.mark.parametrize(
    ("name", "shape"),
    [("hand_keypoints.hdf5", (42,)), ("mini_xception.hdf5", (64, 64, 1)), ("mnist_same.h5", (28, 28, 1))],
)
def test_other_peoples_models(name, shape, shared_data):
    x = np.random.default_rng(0).random((3, *shape), np.float32)
    assert_near(tl.load(shared_data / "keras" / name).predict(x), results(name + ".npy"))


@pytest.mark.parametrize("name", ["classifier_keras2.h5", "classifier_keras3.keras"])
def test_a_model_trains_on_with_its_frozen_layers(name, tmp_path):
    net = tl.load(saved(name, tmp_path), optimizer=tl.Adam(0.02), seed=0)
    assert (list(net.inputs), list(net.outputs)) == (["image"], ["classes"])
    assert net["drop"].dropout_params.probability == 0.25
    assert net["norm"].batch_norm_params.momentum == pytest.approx(0.1)
    x, y = np.random.default_rng(0).normal(size=(12, 11, 10, 3)), np.arange(12) % 3
    before = net.state_dict()
    losses = [net.train_step(x, y) for _ in range(40)]
    assert losses[-1] < losses[0] / 2
    moved = {key.split(".")[0] for key, values in net.state_dict().items() if (values != before[key]).any()}
    assert {"norm", "classes/linear"} <= moved and "stem" not in moved


def test_nested_models_keep_their_names_their_freezing_and_their_ties(tmp_path):
    path = saved("nested_keras2.h5", tmp_path)
    net = tl.load(path)
    assert (list(net.inputs), list(net.outputs)) == (["left", "right"], ["first", "head"])
    assert net["twice"].trainable and not net["head"].trainable
    with pytest.raises(ValueError, match="would learn apart"):
        net.train_step(
            dict.fromkeys(net.inputs, np.ones((2, 4))), {"first": np.ones((2, 2)), "head": np.ones((2, 4))}
        )
    assert list(tl.load(path, outputs="twice").inputs) == ["left"]


def test_the_keys_of_dicts_name_the_ends(tmp_path):
    net = tl.load(saved("operators_keras3.keras", tmp_path))
    assert (list(net.inputs), list(net.outputs)) == (["other", "x"], ["angle", "speed"])


def test_a_model_becomes_quantised_c_that_takes_the_same_layout(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((32, 11, 10, 3)))
    files = [str(saved("classifier_keras3.keras", tmp_path)), str(tmp_path / "model.c")]
    assert not main(["convert", *files, "--quantize", str(tmp_path / "x.npy"), "--target", "cortex-m4"])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("Input 0"))
    assert "int8_t, 11x10x3" in line and "where Python has" not in line


def test_unrolled_layers_warn_and_refuse_to_keep_a_state(tmp_path):
    path = saved("hard_gates_keras2.keras", tmp_path)
    with pytest.warns(UserWarning, match="is unrolled"):
        tl.load(path)
    with pytest.raises(tl.FormatError, match="stateful=True does not go with the unrolled 'lstm"):
        tl.load(path, stateful=True)


def test_noise_that_training_would_lack_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'hiss': predictions are the same"):
        net = tl.load(write_h5(tmp_path, [3], [layer("GaussianNoise", "hiss", stddev=1)]))
    assert_near(net.predict(X), X)


def test_a_regulariser_that_training_would_lack_is_named(tmp_path):
    penalty = {"class_name": "L2", "config": {"l2": 0.01}}
    layers = [
        layer("Dense", name, units=3, use_bias=False, kernel_regularizer=penalty, trainable=name == "b")
        for name in "ab"
    ]
    with pytest.warns(UserWarning, match="h5: 'b': .* leaves out regularisers"):
        tl.load(write_h5(tmp_path, [3], layers, TWO_KERNELS))


@pytest.mark.parametrize(("version", "learns"), [("2.15.0", False), ("3.5.0", True)])
def test_only_keras_3_unfreezes_a_layer_of_a_frozen_base(version, learns, tmp_path):
    first = layer("Dense", "a", units=3, use_bias=False, trainable=False)
    base = layer("Sequential", "base", trainable=False, layers=[first, TWO_DENSE[1]])
    kernels = KERNELS if learns else KERNELS[::-1]  # Keras 2 lists the unfrozen one first
    weights = {"base": {"first": kernels[0], "second": kernels[1]}}
    net = tl.load(write_h5(tmp_path, [3], [base, layer("Activation", "end")], weights, version=version))
    assert_near(net.predict(X), X @ KERNELS[0] @ KERNELS[1])
    assert [each.trainable for each in net.layers[1:]] == [False, learns]


def test_the_second_process_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    path = write_h5(tmp_path, [3], TWO_DENSE, TWO_KERNELS)
    (tmp_path / "h5py.py").write_text("raise SystemExit('the wrong h5py')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path, None])
    assert_near(tl.load(path.name).predict(X), X @ KERNELS[0] @ KERNELS[1])
    monkeypatch.setattr(sys, "executable", None)
    with pytest.raises(OSError, match="needs a Python"):
        tl.load(path)


def test_an_open_length_is_given(tmp_path):
    path = write_h5(tmp_path, [None, 3], TWO_DENSE, TWO_KERNELS)
    with pytest.raises(tl.FormatError, match=r"left open, as \('\?', 3\); give it with input_shape="):
        tl.load(path)
    assert_near(tl.load(path, input_shape=(4, 3)).predict(X[None]), X[None] @ KERNELS[0] @ KERNELS[1])


@pytest.mark.parametrize("storage", [{"compression": "gzip", "shuffle": True}, {"dtype": ">f8"}])
def test_the_first_sequential_models_and_other_storage(storage, tmp_path):
    first = layer("Dense", "a", units=3, use_bias=False, batch_input_shape=[None, 3])
    model = {"class_name": "Sequential", "config": [first, TWO_DENSE[1]]}
    path = write_h5(tmp_path, None, None, TWO_KERNELS, version="2.0.8", model=model, **storage)
    net = tl.load(path.rename(tmp_path / "old.keras"))
    assert_near(net.predict({"a_input": X}), X @ KERNELS[0] @ KERNELS[1])


@pytest.mark.parametrize(
    "groups",
    [
        ["_layer_checkpoint_dependencies/dense_8", "_layer_checkpoint_dependencies/dense_10"],
        ["layers\\dense", "layers\\dense_1"],
    ],
)
def test_other_names_of_an_archives_groups(groups, tmp_path):
    path = write_keras(tmp_path, [3], TWO_DENSE, TWO_KERNELS, groups=groups, method=zipfile.ZIP_DEFLATED)
    assert_near(tl.load(path).predict(X), X @ KERNELS[0] @ KERNELS[1])


@pytest.mark.parametrize(("version", "expected"), [("2.2.4", [0, 2, 4, 4]), ("2.3.0-tf", [0, 1, 3, 4])])
def test_bilinear_upsampling_samples_as_its_version_did(version, expected, tmp_path):
    layers = [layer("UpSampling2D", "up", size=[1, 2], interpolation="bilinear")]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = tl.load(write_h5(tmp_path, [1, 2, 1], layers, version=version))
    assert net.predict(np.reshape([0.0, 4.0], (1, 1, 2, 1))).ravel().tolist() == expected
