"""The front ends in exported C."""

import numpy as np
import pytest
from helpers.exported import MACHINES, Program, check
from helpers.front_ends import CASES, assert_near_float, counts, expected, front_end

import timlpy as tl

BUILDS = [
    ("log-mel", "cortex-m4", "m4"),
    ("log-mel", "cortex-m0plus", "m0"),
    ("three axes", "cortex-m55", "m55"),
    ("emphasised", "rv32imc", "rv32"),
    ("magnitudes", "neon", "aarch64"),
    ("long fft", "avx2", "quick"),
    ("own tables", "portable", "sanitized"),
    ("gaps", "cortex-m3", "m3"),
    ("shortest", "portable", "plain"),
    ("high floor", "cortex-m4", "fast"),
]
each_build = pytest.mark.parametrize(("name", "target", "machine"), BUILDS)


def outputs(program, x):
    return np.array([each[0] for each in program.predict(x).results()])


@each_build
def test_floats_are_near_float64(name, target, machine, tmp_path):
    net = front_end(name)
    x = counts(net)
    assert_near_float(net, outputs(Program(net, tmp_path, machine, target=target), x), expected(net, x))


@each_build
def test_integers_have_pythons_bits(name, target, machine, tmp_path):
    net = front_end(name)
    x = counts(net)
    small = net.quantize(x, maps="int8" if name == "emphasised" else "int16", tolerance=None)
    found = outputs(Program(small, tmp_path, machine, target=target), x)
    np.testing.assert_array_equal(found, small.predict(x, quantized=True))


def test_a_quantized_stream_has_pythons_bits(tmp_path):
    net = front_end("log-mel", tl.Conv(4, 3))
    stream = net.quantize(counts(net)).stream(320)
    calls = counts(net, [500])[0, :1600].reshape(5, 320)
    wanted = [stream.predict(each[None], quantized=True)[0] for each in calls]
    np.testing.assert_array_equal(outputs(Program(stream, tmp_path, "m4", target="cortex-m4"), calls), wanted)


def test_several_front_ends_share_a_file(tmp_path):
    other = tl.Spectrogram(16, 400, inputs="input1", name="float")
    net = front_end("log-mel", tl.MFCC(4, 100, 300, bands=8, rate=8000, inputs="input1"), other)
    x = counts(net, [10, 1000])
    small = net.quantize(x, maps={"float": "float32"})
    (found,) = Program(small, tmp_path, "host", target="portable").predict(x[1:]).results()
    for ours, theirs in zip(found, small.predict(x[1:], quantized=True).values(), strict=True):
        np.testing.assert_allclose(ours, theirs[0], rtol=1e-4)


@pytest.mark.parametrize("name", ["magnitudes", "three axes"])
def test_a_core_without_an_fpu_needs_no_float(name, tmp_path):
    net = front_end(name)
    net.quantize(counts(net), tolerance=None).save(tmp_path / "model.c", target="cortex-m0plus")
    compiler = MACHINES["m0"].require().compiler[0]
    flags = ["-O2", "-mthumb", "-mcpu=cortex-m0plus", "--specs=picolibc.specs", "-ffunction-sections"]
    only_the_run = ["-nostdlib", "-r", "-Wl,--gc-sections,-e,model_run"]
    check([compiler, *flags, *only_the_run, "model.c", "-o", "model.o"], tmp_path)
    relocations = check([compiler.replace("gcc", "objdump"), "-r", "model.o"], tmp_path)
    assert "R_ARM" in relocations
    assert not any(
        name in relocations for name in ("__aeabi_f", "__aeabi_d", "2f\n", "2d\n", "logf", "sqrtf")
    )


def test_only_the_tables_that_it_needs_take_flash():
    def flash(layer):
        return tl.Network([tl.Input(512), layer]).memory(target="cortex-m4").read_only

    window_and_twiddles = 4 * 480 + 24 * 63
    assert flash(tl.Spectrogram(480, 160)) == window_and_twiddles
    assert flash(CASES["log-mel"][1]) - window_and_twiddles < 4 * 257 * 40 / 16
