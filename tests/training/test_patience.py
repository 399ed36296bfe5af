"""fit(patience=)."""

import pickle
import sys
import zipfile

import numpy as np
import pytest
from helpers import processes
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits

import timlpy as tl


class Scripted:
    """Validation data whose loss at each epoch is about the square of the next of these numbers."""

    def __init__(self, *misses):
        self.misses = iter(misses)

    def __iter__(self):
        yield X, np.full((len(X), 3), 100.0 * next(self.misses))


def regressor():
    layers = classifier(dropout=0.2).layers[:-1]
    return tl.Network(layers, max_batch_size=8, optimizer=tl.Adam(tl.Cosine(0.02, 30)), seed=1)


TARGETS = np.eye(3)[Y]


def run(net, misses, **settings):
    """The history, and the pickled network after each epoch."""
    each = []
    settings = {"epochs": len(misses), "callback": lambda net, _: each.append(pickle.dumps(net))} | settings
    return net.fit(X, TARGETS, validation=Scripted(*misses), **settings), each


@pytest.mark.parametrize(
    ("misses", "patience", "epochs", "best"),
    [
        ((5, 4, 6, 1), 1, 3, 2),
        ((5, 6, 3, 4, 4, 1), 2, 5, 3),
        ((5, 2, 3), 4, 3, 2),
        ((5, 4, 3), 1, 3, 3),
        ((np.nan, 4, np.nan, np.inf, 1), 2, 4, 2),
        ((np.nan, np.nan, 1), 2, 2, 2),
    ],
)
def test_it_stops_and_ends_with_the_best_epochs_weights(misses, patience, epochs, best, tmp_path):
    net, plain, path = regressor(), regressor(), tmp_path / "a.timl"
    history, _ = run(net, misses, patience=patience, checkpoint=path)
    plain.fit(X, TARGETS, epochs=best)
    assert len(history.loss) == epochs
    assert_same_bits(net.state_dict(), plain.state_dict())
    assert_same_bits(tl.load(path).state_dict(), plain.state_dict())
    assert not any(name.startswith("best/") for name in zipfile.ZipFile(path).namelist())
    assert net.allocated == net.memory(training=True).planned


def test_an_equal_loss_is_no_better():
    net = tl.Network([tl.Input(X.shape[1:]), tl.Linear(3), tl.Softmax()], optimizer=tl.SGD(0))
    assert len(net.fit(X, Y, epochs=9, validation=(X, Y), patience=2).loss) == 3


def test_a_callback_that_stops_the_run_leaves_the_best_weights():
    net, plain = regressor(), regressor()
    run(net, (1, 2, 3), patience=5, callback=lambda _, history: len(history.loss) == 2)
    plain.fit(X, TARGETS)
    assert_same_bits(net.state_dict(), plain.state_dict())


@pytest.mark.parametrize("misses", [(np.nan, 6, 3, 4, 4, 1, 1), (5, 3, 4)])
def test_it_resumes_bit_for_bit_from_any_epoch(misses, tmp_path):
    whole, path = regressor(), tmp_path / "a.timl"
    history, each = run(whole, misses, patience=2)
    for done in range(1, len(each) + 1):
        broken = regressor()
        with pytest.raises(ZeroDivisionError):
            fail = lambda _, history, done=done: 1 / (len(history.loss) - done)  # noqa: E731
            run(broken, misses, patience=2, checkpoint=path, callback=fail)
        assert_same_bits(tl.load(path).state_dict(), pickle.loads(each[done - 1]).state_dict())
        for net in tl.load(path), pickle.loads(each[done - 1]), broken:
            assert run(net, misses[done:], patience=2)[0].loss == history.loss[done:]
            assert pickle.dumps(net) == pickle.dumps(whole)


def test_a_run_that_has_ended_or_had_no_patience_leaves_nothing_to_the_next():
    ended = regressor()
    _, each = run(ended, (1, 2), patience=1)
    forgetful = pickle.loads(each[-1])
    forgetful.fit(X, TARGETS)
    for net in ended, forgetful:
        history, each = run(net, (9, 8), patience=1)
        assert len(history.loss) == 2
        assert_same_bits(net.state_dict(), pickle.loads(each[-1]).state_dict())


def test_a_layer_that_thaws_later_is_restored_too():
    net = regressor()
    net["conv"].trainable, before = False, net["conv"].weight
    run(net, (1, 2), patience=1, callback=lambda net, _: setattr(net["conv"], "trainable", True))
    assert np.array_equal(net["conv"].weight, before)


def test_a_new_head_on_an_int8_base_resumes():
    base = classifier().quantize(X).layers[:-2]
    net = tl.Network([*base, tl.Linear(3)], seed=0)
    _, each = run(net, (1, 2), patience=1)
    resumed = pickle.loads(each[-1])
    run(resumed, (3,), patience=1)
    assert_same_bits(resumed.state_dict(), pickle.loads(each[0]).state_dict())


def test_a_checkpoint_without_its_best_weights_is_refused(tmp_path):
    pickle.loads(run(regressor(), (1,), patience=1)[1][0]).save(tmp_path / "a.timl")
    with zipfile.ZipFile(tmp_path / "a.timl") as good, zipfile.ZipFile(tmp_path / "b.timl", "w") as bad:
        for name in set(good.namelist()) - {"best/head.bias.npy"}:
            bad.writestr(name, good.read(name))
    with pytest.raises(tl.FormatError, match=r"best/head\.bias"):
        tl.load(tmp_path / "b.timl")


def test_bad_settings():
    with pytest.raises(ValueError, match="needs validation="):
        classifier().fit(X, Y, patience=2)
    with pytest.raises(ValueError, match="patience must be at least 1"):
        classifier().fit(X, Y, patience=0, validation=(X, Y))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_best_weights_take_no_memory(tmp_path):
    script = """
        import re, sys
        import numpy as np, timlpy as tl
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        x, y = np.ones((2, 4096), np.float32), np.zeros((2, 4096), np.float32)
        net = tl.Network([tl.Input(4096), tl.Linear(4096)], max_batch_size=2, optimizer=tl.SGD(1e-3))
        net.fit(x, y, validation=(x, y), checkpoint=sys.argv[1])
        before = peak()
        net.fit(x, y, epochs=2, validation=(x, y), patience=1, checkpoint=sys.argv[1])
        print(peak() - before)"""
    assert float(processes.output_of(script, tmp_path / "a.timl")) < 8  # MiB, for 64 of weights
