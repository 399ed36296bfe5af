"""What is OpenGL ES's own: its limits, its context and its errors."""

import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.compare import TOLERANCE, assert_close
from helpers.draws import normal, randomised
from helpers.gpu import LEAST_GLES, assert_as_on_the_cpu, only_gles
from helpers.gpu_networks import LABELS, SEQUENCES, X, recurrent, small
from helpers.paths import assert_plan_holds
from helpers.reference import Trace
from numpy.testing import assert_array_equal

import timlpy as tl
from timlpy._backends.gpu.gles import context, driver, egl

pytestmark = [only_gles, pytest.mark.usefixtures("gpu")]

LLVMPIPE_TURNS = 60_000


def in_a_new_process(script, **environment):
    command = [sys.executable, "-c", f"import timlpy as tl\n{script}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=100)


def test_the_device_is_described(gles):
    assert gles.platform.startswith("OpenGL ES 3.")
    assert all(getattr(gles, name) >= least for name, least in LEAST_GLES.items())
    assert gles.name in str(small(device="gles").memory())


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_no_shader_asks_for_more_than_every_device_has(limit_device, calls, dtype):
    limit_device(**LEAST_GLES)
    assert_as_on_the_cpu(small(), X, "gles", dtype=dtype)
    used = {call[2] for call in calls if call[0] not in ("upload", "download")}
    variants = [variant for variant, program in context.the_context()._programs.items() if program in used]
    assert max(len(variant.blocks) for variant in variants) == 4
    assert max(variant.items for variant in variants) == 128
    assert max(variant.board_floats for variant in variants) <= 4096


def test_too_many_work_groups_are_dispatched_in_parts(limit_device, calls):
    limit_device(_most_groups=2)
    net = randomised([tl.Input((12, 20, 20)), tl.Conv(24, 3, groups=3), tl.Softmax()], max_batch_size=2)
    assert_as_on_the_cpu(net, normal(np.random.default_rng(0), 2, 12, 20, 20), "gles")
    launched = [call[4] for call in calls if call[0] not in ("upload", "download")]
    assert min(map(len, launched)) > 1
    assert max(max(each.groups) for dispatches in launched for each in dispatches) == 2


def test_a_shader_with_too_many_allocations_is_refused(limit_device):
    limit_device(_storage_blocks=1)
    with pytest.raises(RuntimeError, match="would read 2 of the network's allocations"):
        small(device="gles").predict(X)


LONG = {
    "mean": ((2, 300, 300), [tl.Pooling(300, method="mean")], "pool_together"),
    "max": ((70_001, 1), [tl.Pooling(70_000, stride=1)], "pool_together"),
    "depthwise": ((2, 260, 261), [tl.Conv(2, 260, groups=2)], "depthwise_together"),
    "linear": ((1_100_000,), [tl.Linear(2)], "conv_narrow"),
    "convolution": ((9_000, 3, 3), [tl.Conv(32, 3, padding=1)], None),
    "short lstm": ((100, 3), [tl.LSTM(4)], "lstm_sequence"),
    "long gru": ((1_000, 3), [tl.GRU(4)], "gru_cell"),
}


@pytest.mark.parametrize("name", LONG)
def test_long_sums_are_right_where_loops_are_cut_short(gles, limit_device, calls, name):
    shape, layers, kernel = LONG[name]
    limit_device(_most_turns=LLVMPIPE_TURNS, largest_group=gles.largest_group)
    x = normal(np.random.default_rng(0), 1, *shape) + 1
    x.flat[-2] = 9
    net = randomised([tl.Input(shape), *layers], max_batch_size=1)
    expected = Trace(net, x).output if name == "linear" else net.predict(x)  # the CPU's own sum drifts there
    assert_close(net.copy(device="gles").predict(x), expected)
    assert kernel is None or kernel in [name for name, *_ in calls]


def test_a_long_norm_gets_a_larger_crew_and_else_an_error(gles, limit_device):
    net = tl.Network([tl.Input((1, 1700, 1700)), tl.GroupNorm(1, name="norm")], max_batch_size=1)
    x = normal(np.random.default_rng(0), 1, 1, 1700, 1700)
    limit_device(_most_turns=LLVMPIPE_TURNS // 2, largest_group=128)
    with pytest.raises(RuntimeError, match=r"norm: its sums need about 67,734 turns .* allows 30,000"):
        net.copy(device="gles").predict(x)
    limit_device(largest_group=min(gles.largest_group, 512))
    assert_as_on_the_cpu(net, x, "gles")


def test_halves_are_rounded_as_numpy_rounds_them():
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[:-2] + halves[1:-1]) / 2, np.float32(65_520))
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e30, np.nan]])
    x = np.concatenate([sizes, -sizes], dtype=np.float32)[None, 1:]
    net = tl.Network([tl.Input(x.shape[1:]), tl.Nonlinear("abs")], device="gles", dtype="float16")
    with np.errstate(over="ignore"):
        assert_array_equal(net.predict(x), np.abs(x.astype(np.float16)))


@pytest.mark.parametrize("window", [0, 1024])
def test_the_forecast_is_what_the_driver_is_asked_for_and_all_is_freed(limit_device, monkeypatch, window):
    limit_device(_window_bytes=window)
    names, sizes, start = [], [], driver.GlesBuffer.__init__

    def noted(self, context, nbytes):
        start(self, context, nbytes)
        names.append(self.name)
        sizes.append(nbytes)

    monkeypatch.setattr(driver.GlesBuffer, "__init__", noted)
    net, opened = small(device="gles"), context.the_context()
    planned = net.memory().planned
    assert (sizes, net.allocated) == ([], 0)
    assert_close(net.predict(X), small().predict(X))
    net.evaluate(X, LABELS)
    assert sum(sizes) == planned == net.allocated
    assert opened.run(lambda: all(map(opened.gl.glIsBuffer, names)))
    del net
    gc.collect()
    assert not opened.run(lambda: any(map(opened.gl.glIsBuffer, names)))


def test_another_librarys_context_stays_current():
    calls, gl = egl.pyopengl("EGL"), egl.pyopengl("GLES3")

    def current():
        return ctypes.cast(calls.eglGetCurrentContext(), ctypes.c_void_p).value

    def beside_another():
        egl.open_context()
        theirs, buffer = current(), gl.glGenBuffers(1)
        gl.glBindBuffer(gl.GL_COPY_WRITE_BUFFER, buffer)
        assert_close(small(device="gles").predict(X), small().predict(X))
        gc.collect()
        assert current() == theirs
        assert gl.glGetIntegerv(gl.GL_COPY_WRITE_BUFFER_BINDING) == buffer
        calls.eglReleaseThread()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(beside_another).result()
    small(device="gles").predict(X)
    assert current() is None


def test_memory_is_freed_at_once_beside_another_librarys_context():
    def beside_another():
        egl.open_context()
        net = small(device="gles")
        net.predict(X)
        del net
        gc.collect()
        egl.pyopengl("EGL").eglReleaseThread()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(beside_another).result()
    assert not context.the_context()._unused_buffers


def test_the_driver_running_out_of_memory_is_a_memory_error(monkeypatch):
    net, opened = small(device="gles"), context.the_context()
    with monkeypatch.context() as patch:
        patch.setattr(opened.bare, "glGetError", lambda: opened.gl.GL_OUT_OF_MEMORY)
        with pytest.raises(MemoryError, match="max_batch_size"):
            net.predict(X)
    assert_close(net.predict(X), small().predict(X))
    assert_plan_holds(net, training=False)


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_first_call_loses_no_folded_batch_norm(monkeypatch):
    net = small(device="gles")
    with monkeypatch.context() as patch:
        patch.setattr(driver.GlesDriver, "_launch", interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.predict(X)
    assert_close(net.predict(X), small().predict(X))


def test_an_interrupted_call_leaves_no_job_for_the_next(monkeypatch):
    net = recurrent(device="gles")
    net.predict(SEQUENCES)
    net.reset_state()
    with monkeypatch.context() as patch:
        patch.setattr(driver.GlesDriver, "_flush", interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.predict(SEQUENCES)
    assert_close(net.predict(SEQUENCES), recurrent().predict(SEQUENCES))


def test_a_failed_build_shows_the_compilers_log_and_loses_nothing(monkeypatch):
    net, text = small(device="gles"), context.shader_text
    with monkeypatch.context() as patch:
        patch.setattr(context.the_context(), "_programs", {})
        patch.setattr(context, "shader_text", lambda variant: text(variant).replace("in_border =", "typo ="))
        with pytest.raises(RuntimeError, match=r"(?s)could not build input.*in_border"):
            net.predict(X)
    assert_close(net.predict(X), small().predict(X))


@pytest.mark.parametrize("text", ["gles:0", "gles:", "GLES"])
def test_no_such_device(text):
    with pytest.raises(ValueError, match=text):
        small(device=text)


def test_no_driver(tmp_path):
    result = in_a_new_process("tl.gles_device()", __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "RuntimeError: device='gles': EGL found no device with OpenGL ES; install" in result.stderr


def test_no_compute_shaders(gles):
    if "Mesa" not in gles.platform:
        pytest.skip("only Mesa can be told to report an older version")
    result = in_a_new_process("tl.models.lenet(device='gles')", MESA_GLES_VERSION_OVERRIDE="3.0")
    assert "RuntimeError: device='gles': compute shaders need OpenGL ES 3.1, but " in result.stderr


def test_no_pyopengl():
    result = in_a_new_process("import sys; sys.modules['OpenGL'] = None; tl.models.lenet(device='gles')")
    assert "ImportError" in result.stderr
    assert "timlpy[gles]" in result.stderr


def test_another_library_may_change_pyopengls_flags():
    script = (
        "import OpenGL\n"
        "OpenGL.ERROR_ON_COPY, OpenGL.SIZE_1_ARRAY_UNPACK, OpenGL.ERROR_CHECKING = True, False, False\n"
        "import numpy as np\n"
        "print(tl.Network([tl.Input((1,)), tl.Nonlinear('abs')], device='gles').predict(-np.ones((1, 1))))"
    )
    result = in_a_new_process(script)
    assert result.stdout == "[[1.]]\n"
    assert "Traceback" not in result.stderr


def test_pinned_memory_brings_no_warning_from_pyopengl():
    script = (
        "from timlpy._backends.gpu.gles import GlesDriver\n"
        "pinned = GlesDriver(tl.gles_device()).pin(64)\n"
        "pinned[:] = 1\n"
        "print(pinned.sum())"
    )
    result = in_a_new_process(script)
    assert result.stdout == "64\n"
    assert "OpenGL" not in result.stderr


def test_a_platform_without_egl_is_named():
    result = in_a_new_process("tl.gles_device()", PYOPENGL_PLATFORM="osmesa")
    assert "unset PYOPENGL_PLATFORM, which is 'osmesa'" in result.stderr


def test_no_egl_library():
    hide = (
        "import ctypes; start = ctypes.CDLL.__init__\n"
        "ctypes.CDLL.__init__ = lambda self, name, *more, **options: "
        "start(self, name and str(name).replace('EGL', 'absent'), *more, **options)\n"
    )
    assert "RuntimeError: device='gles': no EGL library" in in_a_new_process(hide + "tl.gles_device()").stderr
