"""Python threads, forks, process pools, other OpenMP users, and the default thread count."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits
from helpers.processes import PATIENCE, output_of

import timlpy as tl
from timlpy._backends.cpu import processor


def test_calls_from_several_threads_take_turns():
    net, alone = (classifier(dropout=0.3, threads=2) for _ in range(2))
    x, y = X[:8], Y[:8]
    outputs, losses = {alone.predict(X).tobytes()}, []
    for _ in range(60):
        losses.append(alone.train_step(x, y))
        outputs.add(alone.predict(X).tobytes())
    with ThreadPoolExecutor(4) as pool:
        jobs = [(pool.submit(net.train_step, x, y), pool.submit(net.predict, X)) for _ in range(60)]
        assert sorted(step.result(PATIENCE) for step, _ in jobs) == sorted(losses)
        assert {output.result(PATIENCE).tobytes() for _, output in jobs} <= outputs
    assert_same_bits(net.state_dict(), alone.state_dict())


def test_sharers_never_see_half_an_update():
    def build():
        layers = [tl.Input((128,)), *(tl.Linear(128) for _ in range(6))]
        return tl.Network(layers, max_batch_size=16, threads=1, seed=0, optimizer=tl.SGD(0.5))

    x = np.random.default_rng(0).standard_normal((16, 128), np.float32)
    owner, alone, done = build(), build(), threading.Event()
    viewer = alone.share()
    whole = {viewer.predict(x).tobytes()}
    for _ in range(150):
        alone.train_step(x, x)
        whole.add(viewer.predict(x).tobytes())

    def watch(sharer):
        seen = set()
        while not done.is_set():
            seen.add(sharer.predict(x).tobytes())
        return seen

    with ThreadPoolExecutor(2) as pool:
        watchers = [pool.submit(watch, owner.share()) for _ in range(2)]
        try:
            for _ in range(150):
                owner.train_step(x, x)
        finally:
            done.set()
        seen = set().union(*(watcher.result(PATIENCE) for watcher in watchers))
    assert len(seen) > 2
    assert seen <= whole


def test_sharers_predict_in_parallel(monkeypatch):
    owner, both_inside = classifier(), threading.Barrier(2)
    run = type(owner._predictor).run
    monkeypatch.setattr(type(owner._predictor), "run", lambda *a: (both_inside.wait(PATIENCE), run(*a))[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda net: net.predict(X), [owner, owner.share()])
    np.testing.assert_array_equal(first, second)


def test_process_pools_train_as_the_parent_does(tmp_path):
    (tmp_path / "job.py").write_text(
        "from helpers.classifier import X, Y\n"
        "def train(net):\n"
        "    net.fit(X, Y)\n"
        "    return net.predict(X).tobytes()\n"
    )
    script = """
        import multiprocessing, os, sys
        sys.path.append(sys.argv[1])
        import joblib
        from job import train
        from helpers.classifier import classifier
        net = classifier(dropout=0.3, threads=2)
        train(net)  # OpenMP's threads now exist
        reading, writing = os.pipe()
        if os.fork() == 0:
            os.write(writing, train(net))
            os._exit(0)
        os.close(writing)
        answers = [os.read(reading, 4096)]
        for method in "fork", "spawn":
            with multiprocessing.get_context(method).Pool(1) as pool:
                answers.append(pool.apply(train, [net]))
        answers += joblib.Parallel(2)(joblib.delayed(train)(net) for _ in range(2))
        print(answers.count(train(net)))"""
    pytest.importorskip("joblib")
    assert output_of(script, tmp_path) == "5"


OTHERS = {
    "torch": "import torch; assert torch.conv2d(torch.ones(8, 8, 9, 9), torch.ones(8, 8, 3, 3)).max() == 72",
    "sklearn": "from sklearn.cluster import KMeans; KMeans(2).fit([[n % 2] for n in range(600)])",
}


@pytest.mark.parametrize("first", [True, False], ids=["first", "afterwards"])
@pytest.mark.parametrize("other", OTHERS)
def test_another_openmp_library_in_the_process(other, first):
    pytest.importorskip(other)
    ours = "from helpers.classifier import *; net = classifier(threads=2); net.fit(X, Y)"
    again = "net.fit(X, Y); print(net.predict(X).tobytes().hex())"
    lines = [OTHERS[other]] * first + [ours, OTHERS[other], again]
    net = classifier(threads=2)
    net.fit(X, Y, epochs=2)
    # On a busy machine, the other library's spinning would take minutes.
    assert output_of("\n".join(lines), OMP_WAIT_POLICY="passive") == net.predict(X).tobytes().hex()


THREADS = "import timlpy as tl; print(tl.cpu_info().threads, tl.Network([tl.Input((1,))]).threads)"


def test_the_default_thread_count_respects_the_environment():
    assert output_of(THREADS, OMP_NUM_THREADS="1") == "1 1"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no CPU affinity")
def test_the_default_thread_count_respects_affinity():
    cpus = min(len(os.sched_getaffinity(0)), processor.cgroup_cpus())
    narrowed = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert output_of(f"{THREADS}; {narrowed}; {THREADS}").split() == [str(cpus), str(cpus), "1", "1"]


def test_threadpoolctl_limits_a_default_count_even_after_the_build(monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(processor, "cgroup_cpus", lambda: 8)
    with threadpoolctl.threadpool_limits(3, "openmp"):
        limited, free, named = classifier(), classifier(), classifier(threads=2)
        assert (tl.cpu_info().threads, limited.threads) == (3, 3)
        free.fit(X, Y)
    with threadpoolctl.threadpool_limits(1, "openmp"):
        assert (limited._session.threads_now(), named._session.threads_now()) == (1, 2)
        limited.fit(X, Y)
    assert_same_bits(limited.state_dict(), free.state_dict())


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "500000 100000\n"}, 3),
        ("4:cpu,cpuacct:/docker/1", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("4:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, None),
        ("4:cpuset:/", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, None),
        ("", {}, None),
    ],
)
def test_cgroup_quotas(tmp_path, monkeypatch, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quota = processor.cgroup_cpus(str(tmp_path))
    monkeypatch.setattr(processor, "cgroup_cpus", lambda: quota)
    monkeypatch.setattr(processor, "thread_limit", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert tl.cpu_info().threads == (expected or 64)
