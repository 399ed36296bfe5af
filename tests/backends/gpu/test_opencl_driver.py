"""What is OpenCL's own: its devices, limits and errors."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.gpu import only_opencl
from helpers.gpu_networks import LABELS, SEQUENCES, X, recurrent, scaled, small
from helpers.network_checks import check_inference

from timlpy._backends.gpu.opencl import context, find_device
from timlpy._backends.gpu.opencl.kernel import OpenclKernel

pytestmark = [only_opencl, pytest.mark.usefixtures("gpu")]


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
