import copy
import errno
import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_close, assert_same_bits
from helpers.draws import normal, randomised
from helpers.network_checks import targets_can_move
from helpers.paths import assert_plan_holds, on_path
from helpers.random_networks import random_network
from helpers.refusals import refusal

import timlpy as tl
from timlpy._formats.timl import dumps

VERSION_1 = Path(__file__).parent / "version1.timl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.timl"


def reloaded(net, path, **options):
    net.save(path)
    return tl.load(path, **options)


def train(net, epochs=1):
    net.fit(X, Y, epochs=epochs, progress=False)
    return net


def assert_train_alike(one, other):
    assert_same_bits(train(one).state_dict(), train(other).state_dict())


def settings(net):
    return [(each.name, each.inputs, each.trainable, each._arguments()) for each in net.layers]


def halving(step):
    return 0.1 / 2**step


@pytest.mark.parametrize("seed", range(25))
def test_a_random_network_resumes_bit_for_bit(path, seed):
    cases = (random_network(f"saved {seed}{' again' * tries}", random_draws=True) for tries in range(9))
    case = next(each for each in cases if targets_can_move(each.build()))
    net, rng = case.build(), np.random.default_rng(seed)
    batches = [case.batch(rng, size) for size in case.batch_sizes(rng)]
    net.train_step(*batches[0])
    twin = reloaded(net, path)
    np.testing.assert_equal(settings(twin), settings(net))
    assert dumps(twin) == path.read_bytes()
    if callable(net.optimizer.lr):
        twin.optimizer.lr = net.optimizer.lr
    for x, y in batches[1:]:
        assert twin.train_step(x, y) == net.train_step(x, y)
    assert_same_bits(twin.state_dict(), net.state_dict())


@pytest.mark.parametrize("optimizer", [tl.SGD(0.1), tl.SGD(0.1, momentum=0.8, nesterov=True), tl.AdamW(0.01)])
def test_fit_resumes_with_the_same_shuffles_and_masks(path, optimizer):
    net = classifier(dropout=0.4, optimizer=optimizer)
    net["conv"].trainable = False
    train(net)["conv"].trainable = True  # so that its Adam steps count from later
    assert_train_alike(reloaded(train(net), path), net)


def test_options_and_classes_are_kept_and_can_be_overridden(path):
    options = {"max_batch_size": 5, "threads": 1, "memory_budget": 2**24, "class_weight": [1, 2, 3]}
    net = classifier(2**70, **options)
    net.classes = ["chat", "été", "\udcff<b>"]
    twin = reloaded(net, path)
    assert (twin.max_batch_size, twin.threads, twin.memory_budget, twin.seed) == (5, 1, 2**24, 2**70)
    assert (list(twin.class_weight), twin.classes) == ([1, 2, 3], net.classes)
    other = tl.load(path, max_batch_size=7, memory_budget=None)
    assert (other.max_batch_size, other.memory_budget, other.threads) == (7, None, 1)
    with pytest.raises(TypeError, match="colour"):
        tl.load(path, colour="red")
    with pytest.raises(ValueError, match="weights= and mean= go with"):
        tl.load(path, weights=path)


def test_a_new_optimizer_starts_without_state(path):
    net = train(classifier(optimizer=tl.Adam()))
    twin = reloaded(net, path, optimizer=tl.Adam(0.01))
    net.optimizer = tl.Adam(0.01)
    assert_train_alike(twin, net)


def test_optimiser_state_costs_no_memory_until_training(path):
    twin = reloaded(train(classifier(optimizer=tl.Adam())), path)
    path.unlink()
    twin.predict(X)
    twin.save(path)
    assert_plan_holds(twin, training=False)
    assert_plan_holds(train(twin), training=True)


def test_optimiser_state_loads_without_a_temporary_folder(path, monkeypatch):
    net = train(classifier(optimizer=tl.Adam()))
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "absent"))
    assert_train_alike(reloaded(net, path), net)


def test_training_asks_again_for_a_function_lr(path):
    net = train(classifier(optimizer=tl.SGD(halving, momentum=0.9)))
    twin = reloaded(reloaded(net, path), path)
    with pytest.raises(ValueError, match=r"net\.optimizer\.lr = "):
        train(twin)
    twin.optimizer.lr = halving
    assert_train_alike(twin, net)


@pytest.mark.parametrize("lr", [0.05, halving, functools.partial(halving)])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_pickle_and_deepcopy_train_on_independently(clone, lr):
    net = train(classifier(dropout=0.3, optimizer=tl.Adam(lr)))
    before = net.state_dict()
    twin = train(clone(net))
    assert_same_bits(net.state_dict(), before)
    assert_same_bits(train(net).state_dict(), twin.state_dict())


def test_a_lambda_lr_survives_deepcopy_but_not_pickle():
    net = train(classifier(optimizer=tl.Adam(lambda step: 0.01)))
    with pytest.raises(ValueError, match="not stored"):
        train(pickle.loads(pickle.dumps(net)))
    assert_train_alike(copy.deepcopy(net), net)


def test_float16_is_stored_as_halves_and_converts_both_ways(path):
    net = train(classifier())
    half = reloaded(net, path, dtype="float16")
    assert_same_bits(half.state_dict(), net.copy(dtype="float16").state_dict())
    twin = reloaded(half, path)
    assert (twin.dtype, np.load(path)["conv.weight"].dtype) == ("float16", np.float16)
    np.testing.assert_array_equal(twin.predict(X), half.predict(X))
    assert_same_bits(tl.load(path, dtype="float32").state_dict(), half.state_dict())
    net["head"].weight = np.full((3, 100), 1e6)
    with pytest.raises(ValueError, match=r"head\.weight.*float16"):
        reloaded(net, path, dtype="float16")


def test_a_stateful_lstm_carries_on(path):
    net = randomised([tl.Input((2, 3)), tl.LSTM(5, projection=4, stateful=True, name="lstm")])
    x = normal(np.random.default_rng(0), 3, 2, 3)
    net.predict(x)
    np.testing.assert_array_equal(reloaded(net, path).predict(x), net.predict(x))
    with pytest.warns(UserWarning, match="lstm starts afresh"):
        tl.load(path, max_batch_size=2)


def test_another_input_shape(path):
    net = randomised([tl.Input((2, 6, 6), mean=[1, 2]), tl.Conv(3, 3), tl.Pooling("global"), tl.Linear(2)])
    x = normal(np.random.default_rng(0), 2, 2, 9, 7)
    twin = reloaded(net, path, input_shape=(2, 9, 7))
    np.testing.assert_array_equal(twin.predict(x), net.copy(input_shape=(2, 9, 7)).predict(x))
    with pytest.raises(ValueError, match="conv1") as caught:
        tl.load(path, input_shape=(2, 2, 2))
    assert not isinstance(caught.value, tl.FormatError)


def test_numpy_reads_the_file_and_names_are_never_paths(path):
    mean = normal(np.random.default_rng(0), 2, 3, 4)
    layers = [tl.Input((2, 3, 4), mean=mean), tl.Conv(17, 2, name="conv"), tl.Linear(2, name="../a.b\0")]
    net = tl.Network(layers)
    assert_same_bits(reloaded(net, path).state_dict(), net.state_dict())
    with np.load(path, allow_pickle=False) as arrays:
        assert json.loads(arrays["network.json"])["version"] == 1
        np.testing.assert_array_equal(arrays["conv.weight"], net["conv"].weight)
        np.testing.assert_array_equal(arrays["arguments/input1.mean"], mean)
        np.testing.assert_array_equal(arrays["..%2Fa.b%00.bias"], net["../a.b\0"].bias)


def test_the_file_is_the_same_on_every_instruction_set():
    files = set()
    for isa in tl.cpu_info().available:
        with on_path(isa):
            net = classifier()
            net.predict(X)
            files.add(dumps(net))
    assert len(files) == 1


def test_saving_and_loading_go_piece_by_piece(path):
    net = tl.Network([tl.Input((2048,)), tl.Linear(4096)], max_batch_size=1)  # 32 MiB, outside Python's heap
    net.train_step(np.ones((1, 2048)), np.ones((1, 4096)))
    tracemalloc.start()
    try:
        twin = reloaded(net, path)
        loss = twin.train_step(np.ones((1, 2048)), np.ones((1, 4096)))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert loss == net.train_step(np.ones((1, 2048)), np.ones((1, 4096)))
    assert_same_bits(twin.state_dict(), net.state_dict())


def test_a_version_1_file_still_predicts_and_trains():
    net, arrays = tl.load(VERSION_1), np.load(VERSION_1)
    assert (net.classes, net.max_batch_size, net["features"].trainable) == (["no", "yes"], 4, False)
    x = np.arange(12.0).reshape(1, 2, 2, 3)

    def scores(weights):
        centred = (x[0] - arrays["arguments/input1.mean"]) * 0.25
        features = np.tanh(np.einsum("oi,irc->orc", arrays["features.weight"][:, :, 0, 0], centred)).ravel()
        exp = np.exp(weights["head.weight"] @ features + weights["head.bias"])
        return exp / exp.sum()

    assert_close(net.predict(x)[0], scores(arrays))
    gradient = scores(arrays) - [0, 1]  # Adam's fourth step, by hand
    mean = (0.9 * arrays["optimizer/0/head.bias"] + 0.1 * gradient) / (1 - 0.9**4)
    square = (0.999 * arrays["optimizer/1/head.bias"] + 0.001 * gradient**2) / (1 - 0.999**4)
    net.train_step(x, [1])
    assert_close(net["head"].bias - arrays["head.bias"], -0.05 * mean / (np.sqrt(square) + 1e-8))


def test_a_full_disk_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    classifier().save(path)
    old, net, before = path.read_bytes(), train(classifier(1)), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, len(old), len(dumps(net)) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            with pytest.raises(OSError, match=r"net\.timl") as caught:
                net.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert caught.value.errno == errno.EFBIG
        assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], old)


def test_a_kill_while_saving_leaves_the_old_file(path):
    classifier().save(path)
    old = path.read_bytes()
    script = """if True:
        import os, signal, sys, timlpy as tl
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        tl.Network([tl.Input((3,)), tl.Linear(2)]).save(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == old


def test_saving_keeps_a_link_and_the_old_files_permissions(path):
    classifier().save(path)
    path.chmod(0o600)
    link = path.with_name("latest.TIML")
    link.symlink_to(path)
    classifier(max_batch_size=3).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, tl.load(path).max_batch_size) == (True, 0o600, 3)


def test_paths_that_will_not_do(tmp_path):
    with pytest.raises(ValueError, match=r"\.timl, \.onnx"):
        classifier().save(tmp_path / "net.h5")
    with pytest.raises(FileNotFoundError, match="no folder"):
        classifier().save(tmp_path / "absent" / "net.timl")
    with pytest.raises(FileNotFoundError):
        tl.load(tmp_path / "absent.timl")
    with pytest.raises(TypeError, match="path"):
        tl.load(3)
    (tmp_path / "folder.timl").mkdir()
    refusal("a folder", path=tmp_path / "folder.timl")
    for name, match in [("a.caffemodel", "weights="), ("a.binaryproto", "mean="), ("a.pt", "can't tell")]:
        (tmp_path / name).write_bytes(b"data")
        refusal(match, path=tmp_path / name)


@pytest.mark.parametrize(
    "table", [{"bgr": True}, {"window": 20}, {"columns": ["a", "b"], "label": None, "window": 3}]
)
def test_how_the_data_was_read_is_kept(tmp_path, table):
    net = tl.Network([tl.Input(2), tl.Linear(1)])
    net._table = table
    net.save(tmp_path / "net.timl")
    assert tl.load(tmp_path / "net.timl")._table == table
