"""The quicker ways of the vector kernels, at the values and shapes where they could go wrong."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.integer_checks import assert_gives, checked_outputs
from helpers.paths import on_path

import timlpy as tl

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]}


def check_on_every_isa(net, x, threads=1):
    expected = checked_outputs(net, x)
    for isa in tl.cpu_info().available:
        with on_path(isa):
            assert_gives(net.copy(threads=threads), x, expected)


def test_the_sums_beside_every_step(tmp_path):
    """The processor itself says what runs here, as a build may emulate an instruction set."""
    macros = subprocess.check_output(["cc", "-march=native", "-dM", "-E", "-"], input="", text=True)
    marks = {"generic": "__STDC__", "avx2": "__AVX2__", "avx512": "__AVX512BW__", "neon": "__aarch64__"}
    folders = [f"-I{CSRC / folder}" for folder in (".", "simd", "targets/desktop")]
    for isa in (isa for isa, mark in marks.items() if mark in macros):
        chosen = [f"-DTIML_ISA={isa}", f'-DTIML_SIMD_HEADER="{isa}.h"', *FLAGS.get(isa, ())]
        program = tmp_path / isa
        subprocess.run(["cc", "-O1", *folders, *chosen, HERE / "near_each_step.c", "-o", program], check=True)
        right, wrong = map(int, subprocess.check_output([program]).split())
        assert right > 10**6
        assert wrong == 0, isa


@pytest.mark.parametrize(
    ("scale", "range_of_sum"), [(1, 1), (0.5, 1), (0.37, 1), (1e-4, 1), (3.3, 0.3), (1, 0.1), (0.9, 0.01)]
)
def test_every_pair_that_add_can_get(scale, range_of_sum):
    """Equal scales make many halves, and inputs that cancel make large factors."""
    ends = [tl.Input(256, name="a"), tl.Input(256, name="b")]
    net = tl.Network([*ends, tl.Add(inputs=["a", "b"])], max_batch_size=256, threads=1)
    values = np.linspace(-0.7, 1, 256)[None]
    other = values if range_of_sum == 1 else -(1 - range_of_sum) * values
    small = net.quantize({"a": values, "b": scale * other}, tolerance=None, maps="int8")
    a, b = np.meshgrid(values, scale * other)
    check_on_every_isa(small, {"a": a, "b": b})


@pytest.mark.parametrize("formats", [{"weights": "int4"}, {"maps": "int16"}])
def test_one_sample_with_very_many_of_the_largest_terms(formats):
    net = tl.Network([tl.Input(140_000), tl.Linear(2)], max_batch_size=1, threads=1)
    net.load_state_dict({key: np.full_like(value, -1) for key, value in net.state_dict().items()})
    x = np.multiply.outer([1, 0, 0.6], np.ones(140_000))
    check_on_every_isa(net.quantize(x, tolerance=None, **formats), x)


@pytest.mark.parametrize("method", ["max", "mean"])
def test_pooling_of_many_channels(method):
    x = normal(np.random.default_rng(0), 2, 150, 7, 6)
    ends = [
        tl.Pooling(3, stride=2, padding=1, method=method),
        tl.Pooling("global", method=method, inputs="x"),
    ]
    net = tl.Network([tl.Input(x.shape[1:], name="x"), *ends], max_batch_size=2, threads=1)
    check_on_every_isa(net.quantize(x, tolerance=None), 1.2 * x)


WINDOWS = [
    {"kernel": 3, "padding": 1},
    {"kernel": 3, "stride": 2, "padding": 1},
    {"kernel": 3, "dilation": 2, "padding": 5},
    {"kernel": (2, 5), "stride": (1, 3), "padding": (0, 2)},
]


@pytest.mark.parametrize("maps", ["int8", "int16"])
@pytest.mark.parametrize("channels", [3, 8, 15, 16, 24, 32, 40, 63, 64, 72, 112])
def test_depthwise_blocks_of_every_width(channels, maps):
    shape = channels, 19, 16 + channels % 5
    x = normal(np.random.default_rng(channels), 2, *shape)
    ends = [tl.Conv(channels, **window, groups=channels, inputs="x") for window in WINDOWS]
    ends.append(tl.Conv(2 * channels, 3, groups=channels, inputs="x"))
    net = randomised([tl.Input(shape, name="x"), *ends], max_batch_size=2, threads=1)
    check_on_every_isa(net.quantize(x, tolerance=None, maps=maps), 1.2 * x, threads=1 + channels % 3)
