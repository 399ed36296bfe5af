"""Fixtures for the GPU tests. They use a GPU where there is one, and otherwise PoCL and llvmpipe."""

import dataclasses

import pytest

import timlpy as tl

from .compare import TOLERANCE, assert_small, tensor_errors
from .paths import assert_plan_holds

LEAST_GLES = {
    "largest_group": 128,
    "local_memory": 16 << 10,
    "largest_allocation": 1 << 27,
    "_storage_blocks": 4,
    "_most_groups": 65_535,
}


def by_name(outputs):
    return outputs if isinstance(outputs, dict) else {"output": outputs}


def assert_as_on_the_cpu(net, x, device, **options):
    """Returns the copy on the device, which has these options."""
    there = net.copy(device=device, **options)
    errors = tensor_errors(by_name(there.predict(x)), by_name(net.predict(x)))
    assert_small(errors, TOLERANCE[options.get("dtype", "float32")])
    assert_plan_holds(there, training=False)
    return there


def described(gpu):
    return tl.Network([tl.Input((1,))], device=gpu)._session.backend.device


@pytest.fixture
def opencl(monkeypatch):
    """The device, which allows only 256 bytes of arguments. Before each run its arena is filled with NaN."""
    pytest.importorskip("pyopencl")
    if not tl.opencl_devices():
        pytest.skip("no OpenCL driver is installed")
    from timlpy._backends.gpu.opencl import devices

    describe = devices._describe
    monkeypatch.setattr(
        devices, "_describe", lambda *which: dataclasses.replace(describe(*which), _argument_bytes=256)
    )
    monkeypatch.setenv("TIMLPY_POISON", "1")
    return devices.find_device("opencl")


@pytest.fixture
def gles(monkeypatch):
    """The device as it is. In software, networks get only what OpenGL ES 3.1 guarantees. NaN is as above."""
    pytest.importorskip("OpenGL")
    try:
        device = tl.gles_device()
    except RuntimeError as error:
        pytest.skip(f"no OpenGL ES 3.1 driver is installed ({error})")
    if device.kind == "cpu":
        least = dataclasses.replace(device, **LEAST_GLES)
        monkeypatch.setattr("timlpy._backends.gpu.gles.device._describe", lambda: least)
    monkeypatch.setenv("TIMLPY_POISON", "1")
    return device


@pytest.fixture(params=["opencl", "gles"])
def gpu(request):
    """Each driver's value of `device`."""
    request.getfixturevalue(request.param)
    return request.param


only_opencl = pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
only_gles = pytest.mark.parametrize("gpu", ["gles"], indirect=True)


@pytest.fixture
def limit_device(gpu, monkeypatch):
    """`limit_device(local_memory=1024)` makes the device report other limits than it has."""

    def limit(**limits):
        lesser = dataclasses.replace(described(gpu), **limits)
        if gpu == "gles":
            monkeypatch.setattr("timlpy._backends.gpu.gles.device._describe", lambda: lesser)
        else:
            monkeypatch.setattr("timlpy._backends.gpu.opencl.devices.opencl_devices", lambda: [lesser])

    return limit


@pytest.fixture
def calls(gpu, monkeypatch):
    """What the driver is asked to do: "upload", "download" or a kernel's name, each with its arguments."""
    from timlpy._backends.gpu.gles import GlesDriver
    from timlpy._backends.gpu.opencl import OpenclDriver

    seen, driver = [], GlesDriver if gpu == "gles" else OpenclDriver
    upload, download, dispatch = driver.upload, driver.download, driver.dispatch

    def noted(name, transfer):
        def copy(self, allocation, offset, array):
            seen.append((name, allocation, array))
            transfer(self, allocation, offset, array)

        return copy

    def noted_dispatch(self, launches):
        seen.extend((each.kernel if gpu == "gles" else each[0].function_name, *each) for each in launches)
        dispatch(self, launches)

    monkeypatch.setattr(driver, "upload", noted("upload", upload))
    monkeypatch.setattr(driver, "download", noted("download", download))
    monkeypatch.setattr(driver, "dispatch", noted_dispatch)
    return seen
