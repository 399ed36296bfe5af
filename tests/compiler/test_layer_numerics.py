"""Every layer against the float64 reference, on every instruction set, with 1, 2 and 3 threads."""

import pytest
from helpers.layer_cases import ALL_CASES
from helpers.layer_checks import LayerCase, check_on_every_path, check_outputs
from helpers.paths import on_path
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import timlpy as tl


@pytest.mark.parametrize("name", ALL_CASES)
def test_outputs_gradients_and_update(name):
    check_on_every_path(ALL_CASES[name])


@pytest.mark.parametrize("name", ALL_CASES)
def test_float16_outputs(name):
    for isa in tl.cpu_info().available:
        with on_path(isa):
            check_outputs(ALL_CASES[name], dtype="float16", threads=2)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=40)
@given(
    channels=pairs(1, 23),
    groups=st.integers(1, 3),
    size=pairs(1, 13),
    kernel=pairs(1, 5),
    stride=pairs(1, 3),
    dilation=pairs(1, 3),
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    batch=st.integers(1, 5),
)
def test_any_convolution(channels, groups, size, kernel, stride, dilation, padding, batch):
    assume(all(dilation[i] * (kernel[i] - 1) < size[i] + padding[i] + padding[i + 2] for i in (0, 1)))
    conv = tl.Conv(
        groups * channels[1], kernel, stride=stride, dilation=dilation, padding=padding, groups=groups
    )
    check_on_every_path(LayerCase((groups * channels[0], *size), [conv], batch))


@settings(max_examples=25)
@given(
    channels=st.integers(1, 35),
    size=pairs(1, 11),
    kernel=pairs(1, 5),
    stride=pairs(1, 4),
    padding=pairs(0, 2),
    method=st.sampled_from(["max", "mean"]),
    switches=st.fixed_dictionaries({"ceil": st.booleans(), "count_padding": st.booleans()}),
)
def test_any_pooling(channels, size, kernel, stride, padding, method, switches):
    assume(all(2 * padding[i] <= kernel[i] <= size[i] + 2 * padding[i] for i in (0, 1)))
    pooling = tl.Pooling(kernel, method=method, stride=stride, padding=padding, **switches)
    check_on_every_path(LayerCase((channels, *size), [pooling], batch=2))
