"""Ctrl-C, a kill, a full disk and a lack of memory lose nothing; and nothing leaks or dangles."""

import errno
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from helpers import processes
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits
from helpers.paths import assert_plan_holds

import timlpy as tl
from timlpy._formats.timl import dumps
from timlpy._support import blocks


def learner(**options):
    return classifier(dropout=0.3, optimizer=tl.Adam(0.01), **options)


def trained(epochs, **options):
    net = learner(**options)
    net.fit(X, Y, epochs=epochs)
    return net


@pytest.fixture
def interruptible():
    """Python's own Ctrl-C handler, which a process started in the background lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.parametrize("call", ["fit", "train_step"])
def test_ctrl_c_at_any_moment_stops_between_steps(interruptible, call):
    net, calm = learner(), learner()
    x, y = X[:8], Y[:8]
    for delay in np.linspace(0.001, 0.01, 25):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                net.fit(x, y, epochs=10**6, shuffle=False) if call == "fit" else net.train_step(x, y)
        timer.join()
    assert net._progress.step > 25
    for _ in range(net._progress.step):
        calm.train_step(x, y)
    assert_same_bits(net.state_dict(), calm.state_dict())
    other_thread = threading.Thread(target=net.train_step, args=(x, y), daemon=True)
    other_thread.start()
    other_thread.join(processes.PATIENCE)
    calm.train_step(x, y)
    assert_same_bits(net.state_dict(), calm.state_dict())


def test_no_python_finalizer_runs_where_it_would_swallow_ctrl_c(tmp_path):
    """An exception in a finalizer is only printed. So resuming and dropping a network may run none."""
    trained(1).save(tmp_path / "run.timl")
    net, called = tl.load(tmp_path / "run.timl"), set()
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and called.add(frame.f_code))
    try:
        net.fit(X, Y)
        del net
    finally:
        sys.setprofile(None)
    assert "fit" in {code.co_name for code in called}
    assert [code for code in called if "weakref" in code.co_filename or code.co_name == "__del__"] == []


def test_ctrl_c_cannot_leave_half_a_state_dict(interruptible, monkeypatch):
    net, given = classifier(), classifier(seed=1).state_dict()
    first = net["conv"]._parameters["weight"]
    write = first.write
    monkeypatch.setattr(first, "write", lambda values: (write(values), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        net.load_state_dict(given)
    assert_same_bits(net.state_dict(), given)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_a_loss_that_is_not_finite_changes_no_weight_statistic_or_counter(value):
    net, x = trained(1), X.astype(np.float64)
    x[7, 1, 3, 3] = value
    before = dumps(net)
    for call in net.train_step, net.fit, net.gradients:
        with pytest.raises(FloatingPointError, match="step 3"):
            call(x[:8], Y[:8])
        assert dumps(net) == before


@pytest.mark.parametrize("delay", [0, 0.013, 0.031, 0.072])
def test_training_goes_on_bit_for_bit_after_a_kill(tmp_path, delay):
    path = tmp_path / "run.timl"
    script = """
        import sys, timlpy as tl
        from helpers.classifier import X, Y, classifier
        net = classifier(dropout=0.3, optimizer=tl.Adam(0.01), threads=2)
        tell = lambda net, history: len(history.loss) == 1 and print(flush=True)
        net.fit(X, Y, epochs=10**6, checkpoint=sys.argv[1], callback=tell)"""
    start = processes.command(script, path)
    with subprocess.Popen(start, env=processes.environment(), stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(delay)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    resumed = tl.load(path)
    resumed.fit(X, Y, epochs=2)
    assert dumps(resumed) == dumps(trained(resumed._progress.epoch, threads=2))


def test_a_full_disk_loses_neither_the_checkpoint_nor_the_network(tmp_path):
    resource = pytest.importorskip("resource")
    net, path, limits = learner(), tmp_path / "run.timl", resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(net, history):
        if len(history.loss) == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    try:
        with pytest.raises(OSError, match=r"run\.timl") as caught:
            net.fit(X, Y, epochs=5, checkpoint=path, callback=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, os.listdir(tmp_path)) == (errno.EFBIG, [path.name])
    resumed = tl.load(path)
    resumed.fit(X, Y)
    assert dumps(resumed) == dumps(net) == dumps(trained(3))


def test_a_checkpoint_holds_the_rate_that_the_callback_set(tmp_path):
    def halve(net, history):
        net.optimizer.lr /= 2

    net = learner()
    net.fit(X, Y, epochs=2, checkpoint=tmp_path / "run.timl", callback=halve)
    assert (tmp_path / "run.timl").read_bytes() == dumps(net)


def test_a_checkpoint_that_cannot_be_written_is_refused_before_the_first_step(tmp_path):
    net = learner()
    with pytest.raises(FileNotFoundError):
        net.fit(X, Y, checkpoint=tmp_path / "absent" / "run.timl")
    assert dumps(net) == dumps(learner())


@pytest.mark.parametrize("training", [False, True])
def test_a_plan_larger_than_the_machine_is_refused_with_its_figure(training):
    net = tl.Network([tl.Input((2**20,)), tl.Linear(2**20)], max_batch_size=1)
    x = np.zeros((1, 2**20), np.float32)
    with pytest.raises(MemoryError, match=f"{net.memory(training=training).planned:,}"):
        net.train_step(x, x) if training else net.predict(x)
    assert net.allocated == 0


def test_a_network_that_has_no_room_to_train_still_predicts(monkeypatch):
    net = classifier()
    expected = net.predict(X)
    room = net.memory().planned - net.memory().parameters
    monkeypatch.setattr(blocks, "available_memory", lambda: (room, "the cgroup"))
    with pytest.raises(MemoryError, match="the cgroup"):
        net.train_step(X[:8], Y[:8])
    np.testing.assert_array_equal(net.predict(X), expected)
    assert_plan_holds(net, training=False)


def test_a_new_optimizer_that_breaks_the_budget_does_not_stop_predictions():
    layers = [tl.Input((300,)), tl.Linear(300)]
    budget = tl.Network(layers, optimizer=tl.SGD(0.1)).memory(training=True).planned
    net, x = tl.Network(layers, optimizer=tl.SGD(0.1), memory_budget=budget), np.ones((4, 300))
    net.train_step(x, x)
    net.optimizer = tl.Adam()
    with pytest.raises(tl.MemoryBudgetError):
        net.train_step(x, x)
    assert np.isfinite(net.predict(x)).all()
    assert_plan_holds(net, training=False)


def test_replanning_frees_before_it_allocates(monkeypatch):
    layers = [tl.Input((3, 16, 16)), tl.Conv(16, 3), tl.BatchNorm(), tl.Linear(64)]
    alive, totals, make = weakref.WeakValueDictionary(), [], blocks.Block.__init__

    def count(block, nbytes):
        make(block, nbytes)
        alive[len(totals)] = block.array
        totals.append(sum(array.nbytes for array in alive.values()))

    monkeypatch.setattr(blocks.Block, "__init__", count)
    net, x, y = tl.Network(layers, optimizer=tl.Adam()), np.ones((4, 3, 16, 16)), np.ones((4, 64))
    net.predict(x)
    net.train_step(x, y)
    largest = net.allocated
    net.optimizer = tl.AdamW()
    net.train_step(x, y)
    net["conv1"].trainable = False
    net.predict(x)
    assert_plan_holds(net, training=True)
    assert max(totals) == max(largest, net.allocated)


def test_a_dropped_network_is_freed_at_once():
    gc.disable()
    try:
        net = trained(1)
        net.predict(X), net.memory()
        parts = [weakref.ref(part) for part in (net._session.engine(), net["conv"]._parameters["weight"])]
        del net
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


def test_resident_memory_stays_flat():
    """benchmarks/sections/robustness.py runs the same for longer."""
    script = """
        import gc, timlpy as tl
        from timlpy._support.resident import PeakGrowth
        from helpers.classifier import X, Y, classifier
        net = classifier(dropout=0.3, threads=1)
        def step():
            net.train_step(X[:8], Y[:8]), net.predict(X[:2])
        def build():
            tl.Network([tl.Input(X.shape[1:]), tl.Linear(500), tl.Softmax()], threads=1).train_step(X, Y)
        for work, times in (step, 6000), (build, 100):
            for _ in range(times // 5):
                work()
            growth = PeakGrowth()
            for _ in range(times):
                work()
            print(growth.read())"""
    after_steps, after_networks = map(int, processes.output_of(script).split())
    assert after_steps < 256 << 10
    assert after_networks < 2 << 20  # each network takes over 300 KiB


def test_layers_structs_and_reports_outlive_their_network():
    net = trained(1)
    layer, struct, report = net["conv"], net["conv"].conv_params, net.memory(training=True)
    profile, weight = net.profile(X[:8]), net["conv"].weight
    expected = repr(layer), repr(struct), str(report), str(profile), layer.forward_memory
    del net
    gc.collect()
    trained(1, seed=1)  # reuses whatever was freed
    assert (repr(layer), repr(struct), str(report), str(profile), layer.forward_memory) == expected
    np.testing.assert_array_equal(layer.weight, weight)
    layer.weight, layer.trainable = 2 * weight, False
    np.testing.assert_array_equal(tl.Network([tl.Input(X.shape[1:]), layer])["conv"].weight, 2 * weight)
