"""The moves that cost nothing, or one pass. Their numbers are checked with the layer cases."""

import pytest
from helpers.layer_cases.routes import CLIPPED, shuffle
from helpers.plans import planned_ops

import timlpy as tl


def kinds(layers, shape=(16, 8, 8)):
    """The ops of `layers`, between two convolutions."""
    net = tl.Network(
        [tl.Input(shape), tl.Conv(16, 1, name="x"), *layers, tl.Conv(1, 1)], winograd=False, threads=1
    )
    return [op.kind for op, _ in planned_ops(net)]


def extra_passes(layers, products=0):
    return len(kinds(layers)) - len(kinds([])) - products


@pytest.mark.parametrize("groups", [2, 4])
def test_a_channel_shuffle_is_one_pass(groups):
    assert extra_passes(shuffle(groups, 16, 8, 8)) == 1


def test_moves_that_cancel_are_free():
    swap = tl.Transpose((0, 1, 3, 2))
    assert extra_passes([swap]) == 1
    assert extra_passes([swap, tl.Reshape(-1), tl.Reshape((16, 8, 8)), swap]) == 0


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_concat_of_convolutions_is_free_even_when_nested(axis):
    convs = [tl.Conv(5, 3, name=name, inputs="x") for name in "abc"]
    assert (
        extra_passes([*convs, tl.Concat(["a", "b"], axis, name="ab"), tl.Concat(["c", "ab"], axis)], 3) == 0
    )


@pytest.mark.parametrize(
    ("layers", "passes"),
    [
        ([tl.Slice(3, 12)], 0),
        ([tl.Slice(3, 12), tl.Slice(1, None, 2, axis=2), tl.Slice(1, 5, axis=3)], 0),
        ([tl.Slice(0, None, 2)], 1),
        ([tl.Slice(None, None, -1, axis=2)], 1),
        ([tl.Pad((0, 1, 2, 3))], 0),
        ([tl.Pad(1, mode="reflect")], 1),
    ],
    ids=repr,
)
def test_slices_and_pads(layers, passes):
    assert extra_passes(layers) == passes


@pytest.mark.parametrize("name", [name for name in CLIPPED if name != "relu"])
def test_a_clip_is_free_wherever_a_relu_is(name):
    assert kinds([*CLIPPED[name], tl.Clip(-0.3, 0.8)]) == kinds([*CLIPPED[name], tl.Nonlinear("relu")])
    assert kinds([*CLIPPED[name], tl.Clip(-0.3, 0.8)]).count("activation") == 0
