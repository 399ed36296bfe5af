"""Impossible layers and junk arguments give clear errors, and never a crash."""

import inspect
import math
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl

BIG = 2**31 - 1
REQUIRED = {
    tl.Input: [(4, 6, 6)],
    tl.Conv: [4, 3],
    tl.Pooling: [2],
    tl.Nonlinear: ["elu"],
    tl.Norm: [],
    tl.Linear: [3],
    tl.Dropout: [],
    tl.Softmax: [],
    tl.ArgMax: [],
    tl.BatchNorm: [],
    tl.Scale: [],
    tl.LSTM: [3],
    tl.Add: [["input1"] * 2],
    tl.Multiply: [["input1"] * 2],
    tl.Concat: [["input1"] * 2],
    tl.Reshape: [-1],
    tl.Transpose: [(0, 2, 1)],
    tl.ConvTranspose: [4, 3],
    tl.Resize: [5],
    tl.Slice: [0, 3],
    tl.Pad: [1],
    tl.GRU: [3],
    tl.RNN: [3],
    tl.FinalState: [],
    tl.LayerNorm: [],
    tl.GroupNorm: [2],
    tl.Clip: [],
    tl.MicroFrontend: [],
    tl.Spectrogram: [4, 2],
    tl.MelSpectrogram: [3, 4, 2],
    tl.MFCC: [2, 4, 2],
    tl.Maximum: [["input1"] * 2],
}
each_class = pytest.mark.parametrize("cls", REQUIRED)


def test_every_class_is_listed():
    assert {cls.__name__ for cls in REQUIRED} == set(tl.layers.__all__) - {"Layer"}


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tl.Conv(0, 3), ValueError, "Conv: channel must be at least 1, not 0"),
        (lambda: tl.Conv(8, 3.0, name="stem"), TypeError, "stem: kernel must be an integer, not 3.0"),
        (lambda: tl.Conv(True, 3), TypeError, "channel must be an integer, not True"),
        (lambda: tl.Conv(2**31, 3), ValueError, "channel must be at most 2147483647"),
        (lambda: tl.Conv(10**5000, 3), ValueError, "channel must be at most 2147483647"),
        (lambda: tl.Conv(8, 3, padding=(1, 2, 3)), ValueError, "padding must be 1 or 2 or 4 integers"),
        (lambda: tl.Conv(8, 3, padding="full"), ValueError, "must be 'same', not 'full'"),
        (lambda: tl.Conv(8, 3, groups=3), ValueError, "channel must be a multiple of groups=3, not 8"),
        (lambda: tl.Conv(8, 3, bias="no"), TypeError, "bias must be True or False"),
        (lambda: tl.Conv(8, 3, inputs=["a", "b"]), ValueError, "inputs must be one name"),
        (lambda: tl.Conv(8, 3, inputs=[tl.Softmax()]), TypeError, "inputs must be a layer name"),
        (lambda: tl.Pooling(2, padding=2), ValueError, "padding must be smaller than the 2x2 kernel"),
        (lambda: tl.Pooling("global", padding=1), ValueError, "padding must be 0 with kernel='global'"),
        (lambda: tl.Pooling("global", stride=2), ValueError, "stride must be None with kernel='global'"),
        (lambda: tl.Pooling(2, method="avg"), ValueError, "method must be one of 'max', 'mean', not 'avg'"),
        (lambda: tl.Nonlinear("relu", alpha=0.1), ValueError, "alpha must be None for relu"),
        (lambda: tl.Norm(4), ValueError, "size must be odd, not 4: frameworks centre"),
        (lambda: tl.Norm.from_radius(-1, alpha=1, beta=1, k=1), ValueError, "radius must be at least 0"),
        (lambda: tl.Dropout(1.5), ValueError, "probability must be at most 1, not 1.5"),
        (lambda: tl.Dropout(math.nan), ValueError, "probability must be finite"),
        (lambda: tl.LSTM(4, cell_clip=-1), ValueError, "cell_clip must be at least 0"),
        (lambda: tl.Add(["a"]), ValueError, "inputs must be a list of 2 or more names"),
        (lambda: tl.Concat(["a", "b"], axis=0), ValueError, "0 is the batch"),
        (lambda: tl.Reshape((-1, -1)), ValueError, "at most one -1"),
        (lambda: tl.Transpose((1, 0, 2)), ValueError, "axes must be 0, the batch, and then 1 to 2"),
        (lambda: tl.Input((1, 3, 8, 8)), ValueError, "shape must be 1 or 2 or 3 integers"),
        (lambda: tl.Input((3, 8, 8), crop=9), ValueError, "the 9x9 crop is larger than its 8x8 image"),
        (lambda: tl.Input((8, 8), mirror=True), ValueError, "to crop or mirror"),
        (lambda: tl.Input((3, 8, 8), mean=[1, 2]), ValueError, "one for each of the 3 channels"),
        (lambda: tl.Input((3, 8, 8), scale=np.ones((3, 8, 8))), ValueError, "found shape (3, 8, 8)"),
        (lambda: tl.Input((2,), mean=[1, 1e300]), ValueError, "mean must be finite"),
        (lambda: tl.Input((8, 8), padding=1), ValueError, "to crop or mirror or pad"),
        (lambda: tl.Input((3, 8, 8), padding=1, crop=11), ValueError, "larger than its 10x10 image"),
        (
            lambda: tl.ConvTranspose(4, 3, output_padding=1),
            ValueError,
            "smaller than the stride or the dilation",
        ),
        (lambda: tl.Resize(), ValueError, "give either size or scale; found neither"),
        (lambda: tl.Resize(4, scale=2), ValueError, "give either size or scale; found both"),
        (lambda: tl.Resize(scale=0), ValueError, "scale must be above 0"),
        (lambda: tl.Resize(4, method="cubic"), ValueError, "'nearest', 'linear', not 'cubic'"),
        (
            lambda: tl.Resize(4, method="linear", rounding="ceil"),
            ValueError,
            "None unless method is 'nearest'",
        ),
        (lambda: tl.Slice(0, 4, 0), ValueError, "step must be other than 0"),
        (lambda: tl.Slice(0, 4, axis=0), ValueError, "0 is the batch"),
        (lambda: tl.Pad(-1), ValueError, "padding must be at least 0"),
        (lambda: tl.Pad(1, mode="edge", value=2), ValueError, "value must be 0 unless mode is 'constant'"),
        (lambda: tl.GRU(4, inputs=["a", "b", "c"]), ValueError, "inputs must be"),
        (lambda: tl.Clip(2, 1), ValueError, "high must be at least low, 2, not 1"),
        (lambda: tl.Nonlinear("power"), ValueError, "alpha must be the exponent"),
        (lambda: tl.Softmax(name=""), ValueError, "name must be 1 to 4096 characters long"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        (
            (1, 8, 8),
            [tl.Pooling(2), tl.Conv(4, 5)],
            "conv1: the 5x5 kernel is larger than its 4x4 input (from pooling1); "
            "add padding or use a smaller kernel",
        ),
        ((4, 2), [tl.Conv(4, 3, dilation=2)], "3-step kernel, dilated to 5-step, is larger than its 4-step"),
        ((9, 2), [tl.Conv(4, (3, 3))], "conv1: kernel must be an integer, or have 1 for columns"),
        (
            (3, 8, 8),
            [tl.Conv(4, 3, groups=2)],
            "conv1: groups=2 does not divide the channels of a 3x8x8 image",
        ),
        (
            (8,),
            [tl.Pooling(2)],
            "pooling1: expected an image or a sequence, found a vector of 8 (from input1)",
        ),
        ((1, 8, 8), [tl.LSTM(4)], "lstm1: expected a (steps, features) sequence, found a 1x8x8 image"),
        ((8, 8), [tl.Norm(region="in_map_2d")], "norm1: region='in_map_2d' needs an image"),
        ((8, 8), [tl.Reshape((3, -1))], "reshape1: cannot reshape the 64 values"),
        ((8, 8), [tl.Transpose((0, 1, 2, 3))], "expected 3 axes"),
        (
            (8,),
            [tl.Linear(4), tl.Add(["input1", "linear1"])],
            "add1: cannot add a vector of 8 (from input1) and",
        ),
        ((8,), [tl.Concat(["input1"] * 2, axis=2)], "concat1: axis 2 is not one of a sample's"),
        ((8,), [tl.Linear(4, inputs="stem")], "linear1: its input 'stem' names no layer"),
        ((8,), [tl.Linear(4, inputs="linear1")], "its input 'linear1' does not come before it"),
        (
            (8,),
            [tl.Linear(4, name="a"), tl.Softmax(name="a")],
            "a: layers[1] and layers[2] both have this name",
        ),
        ((8,), [tl.Resize(4)], "resize1: expected an image or a sequence"),
        ((8, 3), [tl.Resize(scale=0.1)], "resize1: scale=0.1 leaves nothing of"),
        ((8, 3), [tl.Resize(scale=1e30)], "resize1: the layer is too large"),
        ((8,), [tl.Slice(5, 2)], "slice1: [5:2] takes nothing from axis 1"),
        ((8,), [tl.Slice(0, 2, axis=-2)], "slice1: axis -2 is not one of a sample's"),
        ((3, 4, 4), [tl.Pad(4, mode="reflect")], "pad1: a reflection must be shorter than its axis"),
        ((4, 4), [tl.Pad((1, 1, 1, 1))], "pad1: padding must be an integer or (before, after)"),
        ((3, 2, 2), [tl.ConvTranspose(4, 2, padding=2)], "cuts away all that it makes of"),
        ((3, 2, 2), [tl.GroupNorm(2)], "groups=2 does not divide the channels"),
        ((4, 3), [tl.GRU(5), tl.FinalState("cell")], "the final cell is that of an LSTM, which gru1 is not"),
        ((4, 3), [tl.FinalState()], "an LSTM, a GRU or an RNN, which input1 is not"),
        ((4, 3), [tl.Input(4), tl.GRU(5, inputs=["input1", "input2"])], "its first output, a vector of 5"),
        (
            (4, 3),
            [tl.Input(5), tl.LSTM(5, stateful=True, inputs=["input1", "input2"])],
            "takes only one input",
        ),
        ((4, 3), [tl.Input(4), tl.Maximum(["input1", "input2"])], "maximum1: cannot take the maximum of"),
        ((BIG, BIG, BIG), [], "input1: the layer is too large"),
        ((2, 2**15, 2**15), [tl.Linear(1)], "linear1: the layer is too large"),
        ((BIG,), [tl.Linear(BIG)], "linear1: the layer is too large"),
        ((BIG,), [tl.Concat(["input1"] * 2)], "concat1: the layer is too large"),
        ((1, 2, 2), [tl.Conv(1, BIG, dilation=BIG, padding="same")], "conv1: the layer is too large"),
    ],
)
def test_impossible_networks(shape, layers, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tl.Network([tl.Input(shape), *layers])


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        ([], ValueError, "found no layers"),
        ([tl.Linear(3)], ValueError, "the first layer must be an Input"),
        (tl.Input(3), TypeError, "layers must be a list of layers"),
        ([tl.Input(3), tl.Softmax], TypeError, "write Softmax(...)"),
    ],
)
def test_bad_lists(layers, error, message):
    with pytest.raises(error, match=re.escape(message)):
        tl.Network(layers)


@each_class
def test_a_layer_whose_constructor_never_ran_is_harmless(cls):
    layer = cls.__new__(cls)
    assert "without settings" in repr(layer)
    assert layer.quantization is None
    for field in set(dir(cls)) - {"name", "inputs", "trainable", "lr_scale", "quantization", "from_radius"}:
        if not field.startswith("_"):
            with pytest.raises(TypeError, match="__init__ has not run"):
                getattr(layer, field)
    with pytest.raises(TypeError, match="__init__ has not run"):
        tl.Network([layer] if cls is tl.Input else [tl.Input(3), layer])
    with pytest.raises(TypeError, match="__init__ has not run"):
        pickle.dumps(layer)


@each_class
def test_methods_refuse_a_foreign_self(cls):
    for name in dir(cls):
        member = getattr(cls, name)
        if inspect.ismethoddescriptor(member) and member.__objclass__ is not object:
            with pytest.raises(TypeError):
                member(42)


sizes = st.integers(-1, 7) | st.sampled_from([2**15, 2**30, BIG])
junk = st.one_of(
    sizes,
    st.lists(sizes, max_size=5),
    st.integers(),
    st.floats(),
    st.booleans(),
    st.text(max_size=3),
    st.lists(st.floats() | st.none() | st.just("input1") | st.lists(sizes, max_size=2), max_size=4),
    st.sampled_from([None, "same", "global", "mean", "prelu", "in_map_1d", b"3", 1j, {}, {2}, int, 2**64]),
    st.sampled_from(["power", "linear", "align_corners", "ceil", "reflect", "edge", "cell"]),
    st.sampled_from([np.int8(3), np.uint64(2**63), np.float16(0.5), np.True_, np.str_("max"), range(10**30)]),
    st.sampled_from([np.array(2), np.array([2, 3]), np.ones((2, 2)), np.array([]), np.array(["a", "b"])]),
)


@each_class
@settings(max_examples=150)
@given(data=st.data())
def test_junk_gives_a_named_error_or_a_sound_layer(cls, data):
    signature = inspect.signature(cls)
    keywords = {"rate": 8000} if "rate" in signature.parameters else {}
    arguments = signature.bind(*REQUIRED[cls], **keywords).arguments
    arguments |= data.draw(st.dictionaries(st.sampled_from(list(signature.parameters)), junk, max_size=3))
    shape = data.draw(st.lists(st.sampled_from([1, 4, 6, 2**15, BIG]), min_size=1, max_size=3))
    try:
        layer = cls(**arguments)
        layer = tl.Network([layer] if cls is tl.Input else [tl.Input(shape), layer]).layers[-1]
    except (TypeError, ValueError) as error:
        name = arguments.get("name")
        owners = (cls.__name__, cls._kind, "input1", name if isinstance(name, str) and name else "Network")
        assert str(error).startswith(owners)
        return
    assert all(1 <= size <= BIG for size in layer._shape)
    assert layer.forward_memory == 4 * 32 * math.prod(layer._shape)
    if cls is not tl.Input:
        assert layer.params_memory == 4 * sum(parameter.count for parameter in layer._parameters.values())
    assert repr(layer).startswith(cls.__name__)
