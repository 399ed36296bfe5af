"""Weights: their layouts, first values, assignment and copying, and the memory that holds them."""

import math
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import timlpy as tl
from timlpy._numbers.packing import Packing
from timlpy._support.blocks import Block, available_memory, require_memory


def convnet(size=9, **options):
    layers = [tl.Conv(34, 3, groups=2), tl.Conv(68, 2, groups=34), tl.BatchNorm(), tl.Nonlinear("prelu")]
    return tl.Network([tl.Input((4, size, size)), *layers, tl.Pooling("global"), tl.Linear(500)], **options)


def dense(**options):
    return tl.Network([tl.Input(3), tl.Linear(2)], **options)


def counting(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def packed(packing, values):
    storage = np.zeros(packing.size, np.float32)
    packing.pack(values, storage)
    return storage


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
def test_panels_are_laid_out_as_the_kernels_read_them(groups, rows, inner, kernel_rows, kernel_cols):
    values = counting(groups * rows, inner, kernel_rows, kernel_cols)
    expected = np.zeros((groups, math.ceil(rows / 16), kernel_rows, kernel_cols, inner, 16))
    for (out, channel, row, col), value in np.ndenumerate(values):
        expected[out // rows, out % rows // 16, row, col, channel, out % rows % 16] = value
    assert np.array_equal(packed(Packing.panels(*values.shape, groups=groups), values), expected.ravel())


def test_depthwise_and_plain_layouts():
    values = counting(5, 1, 2, 3)
    assert np.array_equal(packed(Packing.depthwise(5, 1, 2, 3), values), values.transpose(1, 2, 3, 0).ravel())
    assert np.array_equal(packed(Packing.plain(5, 1, 2, 3), values), values.ravel())
    kinds = [convnet()[name]._parameters["weight"].packing.kind for name in ("conv1", "conv2", "batch_norm1")]
    assert kinds == ["panels", "depthwise", "plain"]


@given(
    st.sampled_from(
        [Packing.panels(111, 2, 3, groups=3), Packing.depthwise(111, 1, 3), Packing.plain(111, 2)]
    ),
    st.lists(st.integers(0, 111), min_size=2, max_size=2).map(sorted),
)
def test_any_range_of_rows_packs_and_unpacks_alone(packing, bounds):
    start, stop = bounds
    values = counting(*packing.shape)
    storage = packed(packing, values)
    assert np.array_equal(packing.unpack(storage, start, stop), values[start:stop])
    values[start:stop] *= -1
    packing.pack(values[start:stop], storage, start)
    assert np.array_equal(storage, packed(packing, values))


@pytest.mark.parametrize(
    ("key", "fan_in"),
    [("conv1.weight", 18), ("conv2.weight", 4), ("linear1.weight", 68), ("linear1.bias", 68)],
)
def test_first_weights_are_uniform_within_pytorch_bound(key, fan_in):
    values = convnet(seed=0).state_dict()[key].ravel() * math.sqrt(fan_in)
    assert 0.97 < np.abs(values).max() <= 1 + 1e-6
    assert stats.kstest(values, stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.pearsonr(values[:-1], values[1:]).pvalue > 0.001


def test_other_first_values_are_pytorch_defaults():
    arrays = convnet().state_dict()
    for key, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
        assert arrays[f"batch_norm1.{key}"].tolist() == [value] * 68
    assert arrays["nonlinear1.weight"].tolist() == [0.25] * 68
    for array in tl.Network([tl.Input((2, 7)), tl.LSTM(100)], seed=0).state_dict().values():
        assert 0.095 < np.abs(array).max() <= np.float32(0.1)


def test_first_weights_depend_on_the_seed_alone():
    expected = convnet(seed=5).state_dict()
    np.testing.assert_equal(convnet(size=20, max_batch_size=3, seed=5).state_dict(), expected)
    assert not np.any(convnet(seed=6)["conv1"].weight == expected["conv1.weight"])


def test_unused_lanes_start_as_zeros():
    for layer in convnet(seed=0).layers:
        for parameter in layer._parameters.values():
            size = parameter.packing.size
            assert np.array_equal(parameter.storage[:size], packed(parameter.packing, parameter.read()))
            assert not parameter.storage[size:].any()


@pytest.mark.parametrize("features", [1, 30, 20_000])  # the last draws many subnormal halves
def test_halves_are_the_rounded_floats(features):
    layers = [tl.Input(features), tl.Linear(40)]
    expected = tl.Network(layers, seed=1)["linear1"].weight.astype(np.float16)
    halves = tl.Network(layers, seed=1, dtype="float16")
    widened_early = halves.copy(dtype="float32")
    assert np.array_equal(halves["linear1"].weight, expected)
    assert np.array_equal(widened_early["linear1"].weight, expected)
    assert np.array_equal(halves.copy(dtype="float32")["linear1"].weight, expected)


def test_reused_layers_keep_their_weights_without_allocating():
    old = tl.Network([tl.Input(8), tl.Linear(8)], seed=0)
    new = tl.Network([old.layers[0], tl.Linear(8), old.layers[1]], seed=0)
    assert old.allocated == new.allocated == 0
    assert np.array_equal(new["linear1"].weight, old["linear1"].weight)
    assert not np.any(new["linear2"].weight == new["linear1"].weight)


def test_copies_own_their_weights_and_sharers_do_not():
    net = dense()
    net["linear1"].weight = counting(2, 3)
    copied, sharer = net.copy(), net.share()
    net["linear1"].weight = -counting(2, 3)
    del net
    assert np.array_equal(copied["linear1"].weight, counting(2, 3))
    assert np.array_equal(sharer["linear1"].weight, -counting(2, 3))
    with pytest.raises(ValueError, match="dtype"):
        sharer.share(dtype="float16")


def test_weights_that_no_longer_fit_are_an_error():
    with pytest.raises(ValueError, match=r"linear1: its weight has shape \(2, 3\), .* needs \(2, 4\)"):
        tl.Network([tl.Input(4), dense()["linear1"]])


@pytest.mark.parametrize(
    "values",
    [counting(3, 2).T, counting(2, 3).astype(">f8"), counting(2, 6)[::-1, ::2], [[1, 2, 3], [4, 5, 6]]],
)
def test_any_real_array_can_be_assigned(values):
    layer = dense()["linear1"]
    layer.weight = values
    assert np.array_equal(layer.weight, values)
    assert layer.weight.dtype == np.float32
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0, 0] = 0


def test_a_pytorch_parameter_can_be_assigned():
    module = pytest.importorskip("torch").nn.Linear(3, 2)
    layer = dense()["linear1"]
    layer.weight = module.weight
    assert layer.weight.tolist() == module.weight.tolist()


@pytest.mark.parametrize(
    ("dtype", "values", "error", "message"),
    [
        ("float32", counting(3, 2), ValueError, r"linear1.weight: expected shape \(2, 3\), found \(3, 2\)"),
        ("float32", counting(2, 3) * 1j, TypeError, "linear1: weight must be an array of real numbers"),
        ("float32", None, TypeError, "must be an array of real numbers"),
        ("float32", [[1, 2, 3], [4]], ValueError, "must be an array of real numbers"),
        ("float32", [[1, 2, 3], [4, math.nan, 1e300]], ValueError, "found 1e.300, but float32 holds at most"),
        ("float16", [[1, 2, 3], [4, 5, 70_000]], ValueError, "found 70000, but float16 holds at most 65504"),
    ],
)
def test_a_bad_assignment_changes_nothing(dtype, values, error, message):
    layer = dense(dtype=dtype)["linear1"]
    before = layer.weight
    with pytest.raises(error, match=message):
        layer.weight = values
    assert np.array_equal(layer.weight, before)


def test_conversion_to_float16_refuses_to_overflow():
    net = dense()
    net["linear1"].weight = counting(2, 3) * 1e5
    with pytest.raises(ValueError, match=r"linear1\.weight: found .* float16 holds at most"):
        net.copy(dtype="float16")


def test_weights_assigned_outside_a_network_wait_for_one():
    layer, values = tl.Linear(2, bias=False), counting(2, 3)
    layer.weight = values
    values[:] = 0
    assert np.array_equal(tl.Network([tl.Input(3), layer])["linear1"].weight, counting(2, 3))
    with pytest.raises(ValueError, match=r"linear1\.weight: expected shape \(2, 4\), found \(2, 3\)"):
        tl.Network([tl.Input(4), layer])
    assert layer.bias is None
    with pytest.raises(ValueError, match="has no 'bias'; it stores weight"):
        layer.bias = [0, 0]
    assert not hasattr(tl.Pooling(2), "weight")


def test_drawing_assigning_and_copying_need_no_whole_layer_temporary():
    net = tl.Network([tl.Input(2000), tl.Linear(2000)])
    values = np.ones((2000, 2000)).T
    tracemalloc.start()
    try:
        net["linear1"].weight = values
        halves = net.copy(dtype="float16")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 << 20  # the layer has 15 MiB, mapped outside tracemalloc's view
    assert np.all(halves["linear1"].weight == 1)


def test_drawing_weights_does_not_import_numpy_random():
    script = """import sys, numpy
had = "numpy.random" in sys.modules
import timlpy as tl
tl.Network([tl.Input(3), tl.Linear(2)]).state_dict()
sys.exit(("numpy.random" in sys.modules) != had)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_threads_racing_for_a_first_use_get_one_block():
    parameter = tl.Network([tl.Input(1000), tl.Linear(1000)])["linear1"]._parameters["weight"]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: parameter.block, range(8)))) == 1


def test_input_constants_have_channels_last():
    mean = counting(2, 3, 4)
    constants = tl.Network([tl.Input((2, 3, 4), mean=mean, scale=[5, 6])]).layers[0]._constants
    assert np.array_equal(constants["mean"].read(), mean.transpose(1, 2, 0))
    assert constants["scale"].read().tolist() == [5, 6]


def test_lstm_state_is_assignable_and_checked():
    net = tl.Network([tl.Input((1, 2)), tl.LSTM(4, projection=3, stateful=True)], max_batch_size=2)
    layer, pair = net["lstm1"], (counting(2, 3), -counting(2, 4))
    assert [part.shape for part in layer.state] == [(0, 3), (0, 4)]
    layer.state = pair
    for bad, message in [
        (pair[::-1], "expected a state of shapes"),
        ((counting(3, 3), counting(3, 4)), "3 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer.state = bad
    np.testing.assert_equal(layer.state, pair)
    net.reset_state()
    assert len(layer.state[0]) == 0
    with pytest.raises(ValueError, match="stateful=True"):
        tl.Network([tl.Input((1, 2)), tl.LSTM(4)])["lstm1"].state = pair


@pytest.mark.parametrize("nbytes", [64, 5000, 70_000, 3 << 20])
def test_blocks_are_zeroed_and_aligned(nbytes):
    array = Block(nbytes).array
    assert (array.size, array.ctypes.data % 64, array.any()) == (nbytes, 0, False)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_to_its_own_copy():
    array = Block(1 << 20).array
    child = os.fork()
    if child == 0:
        array[:] = 1
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert not array.any()


def test_more_than_the_machine_has_is_a_memory_error():
    require_memory(1, "the plan")
    with pytest.raises(MemoryError, match=r"the plan needs 1,125,899,906,842,624 bytes .* free"):
        require_memory(2**50, "the plan")
    with pytest.raises(MemoryError):
        tl.Network([tl.Input(2**24), tl.Linear(2**24)]).state_dict()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/a", "sys/fs/cgroup/a/memory.max": "max"}, (1_024_000, "the system")),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/b/memory.max": "9000",
                "sys/fs/cgroup/a/memory.max": "5000",
                "sys/fs/cgroup/a/memory.current": "3000",
                "sys/fs/cgroup/a/memory.stat": "anon 2300\nactive_file 200\ninactive_file 500",
            },
            (2700, "this process's cgroup"),
        ),
        (
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/x\n4:memory:/outside/the/container",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "8000",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
            },
            (6000, "this process's cgroup"),
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/limited/container",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000",
                "sys/fs/cgroup/memory/memory.stat": "hierarchical_memory_limit 7000\ntotal_active_file 500",
            },
            (4500, "this process's cgroup"),
        ),
    ],
    ids=["unlimited", "v2", "v1", "v1 under a hidden parent"],
)
def test_available_memory_respects_cgroups(tmp_path, files, expected):
    for name, text in {"proc/meminfo": "MemTotal: 9999 kB\nMemAvailable: 1000 kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(str(tmp_path)) == expected
