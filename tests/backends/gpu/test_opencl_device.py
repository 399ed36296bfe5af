"""A network's life on an OpenCL device: transfers, memory, limits, state and errors."""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, random_weights, randomised
from helpers.network_checks import check_inference
from helpers.paths import assert_plan_holds, smallest_budget
from numpy.testing import assert_array_equal

import timlpy as tl
from timlpy._backends.gpu.opencl import context, find_device
from timlpy._backends.gpu.opencl.kernel import OpenclKernel

pytestmark = pytest.mark.usefixtures("opencl")

X = normal(np.random.default_rng(0), 7, 4, 10, 10)
SEQUENCES = normal(np.random.default_rng(1), 5, 3, 6)
LABELS = np.arange(7)


def small(*more, **options):
    layers = [tl.Input((4, 10, 10)), tl.Conv(8, 3), tl.BatchNorm(), tl.Nonlinear("relu", name="maps")]
    return randomised([*layers, tl.Linear(70), tl.Softmax(), *more], max_batch_size=7, **options)


def scaled(**options):
    return randomised([tl.Input((4, 10, 10)), tl.Scale()], max_batch_size=7, **options)


def recurrent(**options):
    first = tl.LSTM(17, projection=9, sequence=True, stateful=True, name="first")
    layers = [tl.Input((3, 6)), first, tl.LSTM(7, cifg=True, stateful=True, name="second")]
    return randomised(layers, max_batch_size=5, **options)


def test_a_predict_is_one_upload_some_launches_and_one_download(calls, monkeypatch):
    side = tl.Pooling(2, inputs=["maps"])
    net, expected = small(side, device="opencl"), small(side).predict(X)
    net.predict(X)
    calls.clear()
    monkeypatch.setattr(context.Context, "_build", lambda *_: pytest.fail("a program was built twice"))
    for name, output in net.predict(X).items():
        assert_close(output, expected[name])
    first, *between, last = (name for name, *_ in calls)
    assert (first, last) == ("upload", "download")
    assert not {"upload", "download", "fold"} & set(between)
    small(side, device="opencl").predict(X)


def test_new_weights_reach_the_device():
    owner = small()
    sharer = owner.share(device="opencl")
    before = sharer.predict(X)
    owner.train_step(X, LABELS)
    assert np.abs(sharer.predict(X) - before).max() > 1e-3
    assert_close(sharer.predict(X), owner.predict(X))
    sharer.load_state_dict(random_weights(owner, np.random.default_rng(5)))
    assert_close(sharer.predict(X), owner.predict(X))
    assert_plan_holds(sharer, training=False)


def test_the_forecast_is_what_the_driver_is_asked_for(monkeypatch):
    import pyopencl as cl

    sizes = []

    class Noted(cl.Buffer):
        def __init__(self, context, flags, size):
            super().__init__(context, flags, size)
            sizes.append(size)

    monkeypatch.setattr(cl, "Buffer", Noted)
    net = small(device="opencl")
    planned = net.memory().planned
    assert (sizes, net.allocated) == ([], 0)
    for samples in (7, 1, 3):
        net.predict(X[:samples])
    net.evaluate(X, LABELS)
    assert sum(sizes) == planned == net.allocated
    assert small(device="opencl", dtype="float16").memory().parameters < 0.6 * net.memory().parameters


def test_batch_norm_works_in_place():
    def activations(*layers):
        return tl.Network([tl.Input((8, 30, 30)), *layers], device="opencl").memory().placements

    maps = [place.name for place in activations(tl.BatchNorm(name="norm")) if place.kind == "activations"]
    assert "norm" not in maps
    assert "norm" in [place.name for place in activations(tl.Norm(name="norm"))]


@pytest.mark.parametrize("share", [0, 0.4, 0.9])
def test_a_budget_holds(share):
    free = small(device="opencl")
    least = smallest_budget(lambda **options: small(device="opencl", **options), training=False)
    budget = int(least + share * (free.memory().planned - least))
    net = small(device="opencl", memory_budget=budget)
    assert_close(net.predict(X), free.predict(X))
    assert net.evaluate(X, LABELS).loss == pytest.approx(free.evaluate(X, LABELS).loss, rel=1e-5)
    assert net.allocated == net.memory().planned <= budget
    assert net.memory().trades
    with pytest.raises(tl.MemoryBudgetError):
        small(device="opencl", memory_budget=least - 1).predict(X)


@pytest.mark.parametrize("tight", [False, True], ids=["whole batch", "a sample at a time"])
def test_state_is_carried_as_on_the_cpu(tight):
    least = smallest_budget(lambda **options: recurrent(device="opencl", **options), training=False)
    there, here = recurrent(device="opencl", memory_budget=least if tight else None), recurrent()
    targets = np.ones((5, 7))
    for _ in range(3):
        assert_close(there.predict(SEQUENCES), here.predict(SEQUENCES))
        assert_close(there.predict(SEQUENCES, layer="first"), here.predict(SEQUENCES, layer="first"))
        assert_close(there.evaluate(SEQUENCES, targets).loss, here.evaluate(SEQUENCES, targets).loss)
    for name in ("first", "second"):
        assert_close(np.hstack(there[name].state), np.hstack(here[name].state))
    there.reset_state()
    assert_close(there.predict(SEQUENCES[:2]), recurrent().predict(SEQUENCES[:2]))


def test_a_small_device_is_not_asked_for_more_than_it_has(limit_device, calls):
    import pyopencl as cl

    limit_device(largest_group=12, local_memory=1024, alignment=4096)
    for seed in range(6):
        net = check_inference(seed, device="opencl")
        assert all(place.offset % 4096 == 0 for place in net.memory().placements)
    assert_close(recurrent(device="opencl").predict(SEQUENCES), recurrent().predict(SEQUENCES))
    for name, kernel, *sizes in calls:
        if name not in ("upload", "download"):
            handle = kernel.context.devices[0]
            assert np.prod(sizes[1]) <= 12
            assert kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle) <= 1024


def test_a_kernel_that_allows_fewer_items_than_its_device_gets_another_tile(monkeypatch, calls):
    monkeypatch.setattr(OpenclKernel, "largest_group", 8)
    assert_close(small(device="opencl").predict(X), small().predict(X))
    assert max(call[3][0] for call in calls if len(call) == 4) == 8


def test_weights_and_batches_larger_than_an_allocation_are_cut(limit_device, calls):
    largest = 2 * 16 * 512 * 4  # two panels of the Linear layer's five
    limit_device(largest_allocation=largest)
    net, x = small(device="opencl").copy(max_batch_size=70), np.tile(X, (10, 1, 1, 1))
    assert_close(net.predict(x), small().predict(x))
    assert max(target.size for name, target, *_ in calls if name == "upload") <= largest
    assert "at a time" in net.memory().trades[0]
    assert_plan_holds(net, training=False)


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"memory": 100_000}, "but .* has 97.7 KiB"), ({"largest_allocation": 20_480}, "linear1.weight needs")],
)
def test_too_little_device_memory(limit_device, limits, message):
    limit_device(**limits)
    net = small(device="opencl")
    assert net.memory().planned > 100_000
    with pytest.raises(MemoryError, match=message):
        net.predict(X)
    assert net.allocated == 0


@pytest.mark.parametrize(("make", "x", "name"), [(recurrent, SEQUENCES, "lstm_sequence"), (scaled, X, "add")])
def test_the_kernels_with_most_arguments_need_just_256_bytes(limit_device, make, x, name):
    assert_close(make(device="opencl").predict(x), make().predict(x))
    limit_device(_argument_bytes=255)
    with pytest.raises(RuntimeError, match=f"allows a kernel 255 bytes of arguments, but {name} takes 256"):
        make(device="opencl").predict(x)


def test_the_driver_running_out_of_memory_is_a_memory_error(opencl, monkeypatch):
    import pyopencl as cl

    net, real = small(device="opencl"), cl.Buffer
    with monkeypatch.context() as patch:
        patch.setattr(cl, "Buffer", lambda context, flags, size: real(context, flags, 0))  # an invalid size
        with pytest.raises(MemoryError, match="max_batch_size"):
            net.predict(X)
    assert_close(net.predict(X), small().predict(X))


def test_a_failed_build_shows_the_compilers_log(opencl, monkeypatch):
    monkeypatch.setattr(context.context_of(opencl), "_programs", {})
    monkeypatch.setattr(context, "program_text", lambda _: "kernel void broken(void) { no_such_name = 1; }")
    with pytest.raises(RuntimeError, match=r"(?s)could not build \w+\.cl.*no_such_name"):
        small(device="opencl").predict(X)


def test_a_gpu_is_preferred_and_a_number_picks(opencl, monkeypatch):
    kinds = ("cpu", "gpu", "gpu")
    listed = [dataclasses.replace(opencl, index=index, kind=kind) for index, kind in enumerate(kinds)]
    monkeypatch.setattr("timlpy._backends.gpu.opencl.devices.opencl_devices", lambda: listed)
    assert [find_device(text).index for text in ("opencl", "opencl:0", "opencl:2")] == [1, 0, 2]


@pytest.mark.parametrize("text", ["opencl:99", "opencl:-1", "opencl:", "opencl:gpu", "opencl:²"])
def test_no_such_device(text):
    with pytest.raises(ValueError, match=text):
        small(device=text)


def test_no_driver(tmp_path):
    script = "import timlpy as tl; print(tl.opencl_devices()); tl.models.lenet(device='opencl')"
    without = {key: value for key, value in os.environ.items() if not key.startswith("OCL_ICD")}
    environment = without | {"OCL_ICD_VENDORS": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "[]\n"
    assert "RuntimeError: device='opencl': no OpenCL device was found; install" in result.stderr


def test_no_pyopencl(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(ImportError, match=r"timlpy\[opencl\]"):
        small(device="opencl")


def test_training_is_refused():
    net = small(device="opencl")
    for train in (net.fit, net.train_step, net.gradients):
        with pytest.raises(ValueError, match=r"copy\(device='cpu'\)"):
            train(X, LABELS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_rather_than_a_hang():
    net = small(device="opencl")
    net.predict(X)

    def predict():
        with pytest.raises(RuntimeError, match="spawn"):
            net.predict(X)

    child = multiprocessing.get_context("fork").Process(target=predict, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_networks_in_threads_keep_apart():
    nets = [small(device="opencl", seed=seed) for seed in range(3)]
    expected = [net.predict(X) for net in nets]
    with ThreadPoolExecutor(4) as pool:
        for index, output in enumerate(pool.map(lambda net: net.predict(X), nets * 8)):
            assert_array_equal(output, expected[index % 3])


def test_profile_uses_the_devices_clock(opencl):
    profile = small(device="opencl").profile(X)
    rows = {row["name"]: row for row in profile.layers}
    assert opencl.name in str(profile)
    assert rows["conv1"]["gflops"] * rows["conv1"]["seconds"] * 1e9 == pytest.approx(2 * 7 * 64 * 8 * 36)


def test_a_large_batch_reaches_a_discrete_device_through_pinned_memory(limit_device, calls):
    limit_device(is_discrete=True)
    net = tl.Network([tl.Input((3, 400, 400)), tl.Pooling(8, method="mean")], max_batch_size=11, threads=3)
    there, x = (
        net.copy(device="opencl"),
        np.random.default_rng(0).integers(0, 256, (11, 3, 400, 400), np.uint8),
    )
    for samples in (x, x[::-1].astype(np.float32), x[:7, :, ::-1].astype(np.float64)):
        assert_close(there.predict(samples), net.predict(samples))
    assert len({call[2].ctypes.data for call in calls if call[0] == "upload"}) == 1
    assert_plan_holds(there, training=False)
    tighter = there.copy(memory_budget=there.allocated - 1)
    assert_close(tighter.predict(x), net.predict(x))
    assert tighter.allocated == there.allocated - 4 * x.size
