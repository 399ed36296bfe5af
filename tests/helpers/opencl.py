"""Fixtures for the OpenCL tests, which use the device that "opencl" picks: a GPU, or else PoCL."""

import dataclasses

import pytest

import timlpy as tl

from .compare import TOLERANCE, assert_small, tensor_errors
from .paths import assert_plan_holds


def by_name(outputs):
    return outputs if isinstance(outputs, dict) else {"output": outputs}


def assert_as_on_the_cpu(net, x, **options):
    """Returns the copy on the device, which has these options."""
    there = net.copy(device="opencl", **options)
    errors = tensor_errors(by_name(there.predict(x)), by_name(net.predict(x)))
    assert_small(errors, TOLERANCE[options.get("dtype", "float32")])
    assert_plan_holds(there, training=False)
    return there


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
def limit_device(opencl, monkeypatch):
    """`limit_device(local_memory=1024)` makes the device report lower limits than it has."""

    def limit(**limits):
        lesser = dataclasses.replace(opencl, **limits)
        monkeypatch.setattr("timlpy._backends.gpu.opencl.devices.opencl_devices", lambda: [lesser])

    return limit


@pytest.fixture
def calls(opencl, monkeypatch):
    """What the driver is asked to do: "upload", "download" or a kernel's name, each with its arguments."""
    import pyopencl as cl

    seen, copy, launch = [], cl.enqueue_copy, cl.enqueue_nd_range_kernel

    def noted_copy(queue, target, source, **options):
        seen.append(("upload" if isinstance(target, cl.Buffer) else "download", target, source))
        return copy(queue, target, source, **options)

    def noted_launch(queue, kernel, *sizes):
        seen.append((kernel.function_name, kernel, *sizes))
        return launch(queue, kernel, *sizes)

    monkeypatch.setattr(cl, "enqueue_copy", noted_copy)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", noted_launch)
    return seen
