"""Output and weight shapes, against PyTorch, NumPy and worked examples."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def last_layer(shape, *layers):
    return tl.Network([tl.Input(shape), *layers]).layers[-1]


def shape_or_none(shape, layer):
    try:
        return last_layer(shape, layer)._shape
    except ValueError:
        return None


def torch_shape_or_none(shape, module):
    torch = pytest.importorskip("torch")
    try:
        return tuple(module(torch.zeros(1, *shape)).shape[1:])
    except RuntimeError:
        return None


@pytest.fixture(scope="module")
def nn():
    return pytest.importorskip("torch").nn


@settings(max_examples=200)
@given(pairs(1, 12), pairs(1, 5), pairs(1, 4), pairs(0, 4), pairs(1, 3), st.sampled_from([1, 2, 6]))
def test_conv_matches_pytorch(nn, size, kernel, stride, padding, dilation, groups):
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    layer, module = tl.Conv(12, kernel, **options), nn.Conv2d(6, 12, kernel, **options)
    expected = torch_shape_or_none((6, *size), module)
    assert shape_or_none((6, *size), layer) == expected
    if expected:
        assert last_layer((6, *size), layer).weight.shape == module.weight.shape


@settings(max_examples=100)
@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 4), st.integers(0, 4), st.integers(1, 3))
def test_conv_on_a_sequence_matches_conv1d(nn, steps, kernel, stride, padding, dilation):
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    layer, module = tl.Conv(4, kernel, **options), nn.Conv1d(3, 4, kernel, **options)
    expected = torch_shape_or_none((3, steps), module)
    assert shape_or_none((steps, 3), layer) == (expected and expected[::-1])
    if expected:
        assert last_layer((steps, 3), layer).weight.shape == module.weight.shape


@settings(max_examples=100)
@given(
    pairs(1, 6), pairs(1, 4), pairs(1, 3), pairs(0, 4), pairs(0, 2), pairs(1, 3), st.sampled_from([1, 2, 6])
)
def test_conv_transpose_matches_pytorch(nn, size, kernel, stride, padding, extra, dilation, groups):
    extra = tuple(each % max(pair) for each, *pair in zip(extra, stride, dilation, strict=True))
    options = {
        "stride": stride,
        "padding": padding,
        "output_padding": extra,
        "dilation": dilation,
        "groups": groups,
    }
    layer, module = tl.ConvTranspose(12, kernel, **options), nn.ConvTranspose2d(6, 12, kernel, **options)
    expected = torch_shape_or_none((6, *size), module)
    assert shape_or_none((6, *size), layer) == (expected if expected and all(expected) else None)
    if expected and all(expected):
        assert last_layer((6, *size), layer).weight.shape == module.weight.shape


indices = st.none() | st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1])


@settings(max_examples=150)
@given(st.integers(1, 7), indices, indices, indices.filter(lambda step: step != 0))
def test_slice_follows_python(size, start, stop, step):
    layer, expected = tl.Slice(start, stop, step), list(range(size)[start:stop:step])
    assert shape_or_none((size,), layer) == ((len(expected),) if expected else None)
    if expected:
        assert tl.Network([tl.Input(size), layer]).predict([range(size)])[0].tolist() == expected


def test_gru_weights_are_named_and_shaped_as_in_pytorch(nn):
    ours = tl.Network([tl.Input((9, 4)), tl.GRU(5)]).state_dict()
    theirs = {
        f"gru1.{key.removesuffix('_l0')}": each.shape for key, each in nn.GRU(4, 5).state_dict().items()
    }
    assert {key: array.shape for key, array in ours.items()} == theirs


@settings(max_examples=300)
@given(pairs(1, 12), pairs(1, 6), st.none() | pairs(1, 5), pairs(0, 3), st.booleans())
def test_pooling_matches_pytorch(nn, size, kernel, stride, padding, ceil):
    padding = tuple(min(side, width // 2) for side, width in zip(padding, kernel, strict=True))
    layer = tl.Pooling(kernel, stride=stride, padding=padding, ceil=ceil)
    module = nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil)
    assert shape_or_none((2, *size), layer) == torch_shape_or_none((2, *size), module)


@settings(max_examples=200)
@given(st.integers(1, 12), st.integers(1, 6), st.integers(1, 7), pairs(0, 5), st.booleans())
def test_every_pooling_window_touches_the_input(steps, kernel, stride, padding, ceil):
    before, after = (side % kernel for side in padding)
    layer = tl.Pooling(kernel, stride=stride, padding=(before, 0, after, 0), ceil=ceil)
    shape = shape_or_none((steps, 1), layer)
    if shape is None:
        assert kernel > before + steps + after
    else:
        assert (shape[0] - 1) * stride - before < steps


@given(st.integers(1, 20), st.integers(1, 6), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_same_padding_follows_tensorflow(size, kernel, stride, dilation, ceil):
    conv = last_layer((1, size, 1), tl.Conv(1, kernel, stride=stride, dilation=dilation, padding="same"))
    pooling = last_layer((1, size, 1), tl.Pooling(kernel, stride=stride, padding="same", ceil=ceil))
    assert conv.row == pooling.row == math.ceil(size / stride)
    total = max((conv.row - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    assert conv.conv_params.padding[::2] == (total // 2, total - total // 2)


@pytest.mark.parametrize(
    ("shape", "layer", "expected"),
    [
        ((1, 64, 64), tl.Pooling(3, stride=2, padding=1, ceil=True), (1, 33, 33)),
        ((1, 5, 5), tl.Pooling(2, stride=2, padding=1, ceil=True), (1, 3, 3)),
        ((4, 5, 6), tl.Pooling("global"), (4, 1, 1)),
        ((5, 6), tl.Pooling("global"), (1, 6)),
        ((9, 2), tl.Conv(3, 4, padding=(3, 0, 0, 0)), (9, 3)),
        ((4, 5, 6), tl.Linear(3), (3,)),
        ((5, 6), tl.Linear(3), (5, 3)),
        ((5, 6), tl.LSTM(7), (7,)),
        ((5, 6), tl.LSTM(7, projection=2, sequence=True), (5, 2)),
        ((5, 6), tl.GRU(7), (7,)),
        ((5, 6), tl.ConvTranspose(3, 4, stride=2, padding=1), (10, 3)),
        ((4, 5, 7), tl.Resize(scale=1.5), (4, 7, 10)),
        ((5, 6), tl.Resize(8), (8, 6)),
        ((4, 5, 6), tl.Pad((1, 2)), (4, 7, 10)),
        ((4, 5, 6), tl.Pad((1, 2, 3, 4)), (4, 9, 12)),
        ((4, 5, 6), tl.Pad((1, 2), axis=1), (7, 5, 6)),
        ((5, 6), tl.Pad((1, 2)), (8, 6)),
    ],
    ids=repr,
)
def test_worked_examples(shape, layer, expected):
    assert last_layer(shape, layer)._shape == expected


@pytest.mark.parametrize(
    ("shape", "fields"), [((4, 5, 6), (5, 6, 4)), ((5, 6), (5, 1, 6)), ((6,), (1, 1, 6))]
)
def test_row_col_and_channel(shape, fields):
    layer = last_layer(shape)
    assert (layer.row, layer.col, layer.channel) == fields


def test_lstm_weight_shapes():
    lstm = tl.LSTM(5, cifg=True, peephole=True, projection=3)
    shapes = [(key, array.shape) for key, array in tl.Network([tl.Input((9, 4)), lstm]).state_dict().items()]
    assert shapes == [
        ("lstm1.weight_ih", (15, 4)),
        ("lstm1.weight_hh", (15, 3)),
        ("lstm1.bias", (15,)),
        ("lstm1.weight_peephole", (2, 5)),
        ("lstm1.weight_projection", (3, 5)),
        ("lstm1.bias_projection", (3,)),
    ]


shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)


def joined_shape(join, *inputs):
    """The shape that `join` gives from branches of the given shapes, or None if it refuses them."""
    layers = [tl.Input(1)]
    for shape in inputs:
        layers += [tl.Linear(math.prod(shape), inputs="input1"), tl.Reshape(shape)]
    try:
        return tl.Network([*layers, join([f"reshape{n + 1}" for n in range(len(inputs))])]).layers[-1]._shape
    except ValueError:
        return None


@settings(max_examples=200)
@given(shapes, st.data(), st.sampled_from([-3, -2, -1, 1, 2, 3]))
def test_concat_matches_numpy(first, data, axis):
    second = data.draw(shapes | st.tuples(*(st.sampled_from([size, size, 4]) for size in first)))
    try:
        expected = np.concatenate([np.empty((0, *first)), np.empty((0, *second))], axis).shape[1:]
    except ValueError:
        expected = None
    if axis == -len(first) - 1:  # the batch
        expected = None
    assert joined_shape(lambda names: tl.Concat(names, axis), first, second) == expected


@pytest.mark.parametrize(("shape", "expected"), [((2, 3, 4), (4, 3, 4)), ((3, 4), (3, 8)), ((4,), (8,))])
def test_concat_joins_channels_by_default(shape, expected):
    assert joined_shape(tl.Concat, shape, shape) == expected


@pytest.mark.parametrize("join", [tl.Add, tl.Multiply, tl.Maximum])
@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([(2, 3, 4), (2, 1, 1), (2,), (2, 3, 4)], (2, 3, 4)),
        ([(2,), (2, 1, 1)], (2, 1, 1)),
        ([(1, 2), (5, 2), (2,)], (5, 2)),
        ([(2, 3, 4), (2, 3, 1)], (2, 3, 4)),
        ([(2, 3, 4), (1, 1, 1)], (2, 3, 4)),
        ([(2, 5, 1), (5, 2)], None),
        ([(2, 1, 1), (2, 3, 4), (2, 4, 3)], None),
    ],
)
def test_broadcasting(join, inputs, expected):
    assert joined_shape(join, *inputs) == joined_shape(join, *inputs[::-1]) == expected


@given(shapes, st.lists(st.sampled_from([-1, 1, 2, 3, 6]), min_size=1, max_size=3), st.data())
def test_reshape_and_transpose_match_numpy(shape, target, data):
    order = data.draw(st.permutations(range(len(shape))))
    transpose = tl.Transpose((0, *(axis + 1 for axis in order)))
    assert last_layer(shape, transpose)._shape == np.empty(shape).transpose(order).shape
    try:
        expected = np.empty(shape).reshape(target).shape
    except ValueError:
        with pytest.raises(ValueError, match=r"(?i)reshape"):
            last_layer(shape, tl.Reshape(target))
    else:
        assert last_layer(shape, tl.Reshape(target))._shape == expected
