"""Layers as objects: their fields, names, copies, reprs and signatures."""

import copy
import gc
import inspect
import json
import pickle

import numpy as np
import pytest

import timlpy as tl
from timlpy._support import limits


def every_kind():
    return [
        tl.Input((3, 12, 12), crop=(10, 8), mirror=True, mean=[1, 2, 3], scale=0.5, padding=1),
        tl.Conv(6, (3, 1), stride=(1, 2), padding=(2, 0, 1, 1), dilation=2, groups=3, bias=False),
        tl.Pooling(3, method="mean", stride=2, padding=1, ceil=True, count_padding=False),
        tl.Nonlinear("prelu", alpha=0.125),
        tl.Norm(3, alpha=0.5, beta=0.25, k=2, region="in_map_2d", scaled=False),
        tl.BatchNorm(eps=0.001, momentum=0.25),
        tl.Scale(bias=False),
        tl.Dropout(0.25),
        tl.Add(inputs=["scale1", "dropout1"]),
        tl.Multiply(inputs=["add1", "add1", "scale1"]),
        tl.Concat(inputs=["add1", "multiply1"], axis=2),
        tl.Transpose((0, 2, 3, 1)),
        tl.Reshape((-1, 6)),
        tl.LSTM(5, peephole=True, cifg=True, projection=4, cell_clip=3, projection_clip=2, activation="relu"),
        tl.Linear(7),
        tl.Softmax(log=True),
        tl.ConvTranspose(
            4, (3, 2), stride=2, padding=(1, 0, 0, 1), output_padding=1, groups=2, inputs="add1"
        ),
        tl.Resize(scale=(1.5, 2), coordinates="half_pixel", rounding="ceil"),
        tl.Slice(1, 5, 2, axis=2),
        tl.Pad((1, 2), value=0.5, axis=3),
        tl.LayerNorm(eps=0.25),
        tl.GroupNorm(2, eps=0.5),
        tl.Clip(-1, 0.5),
        tl.Maximum(inputs=["clip1", "pad1"]),
        tl.GRU(4, sequence=True, reverse=True, reset_after=False, inputs=["reshape1", "lstm1"]),
        tl.FinalState(),
        tl.RNN(3, activation="relu", sequence=True, reverse=True, inputs="reshape1"),
        tl.ArgMax(axis=3, inputs="maximum1"),
        tl.Reshape(-1, inputs="resize1"),
        tl.MicroFrontend(hop=100),
        tl.Spectrogram(7, 2, fft=16, window="hamming", power=1, preemphasis=0.5, inputs="reshape1"),
        tl.MelSpectrogram(3, 4, 1, rate=100, low=5, high=40, floor=0.5, window=[1, 2, 2, 1]),
        tl.MFCC(2, 4, 3, bands=3, rate=50, power=1.5),
    ]


each_kind = pytest.mark.parametrize(
    "index", range(len(every_kind())), ids=[layer._kind for layer in every_kind()]
)


def params_of(layer):
    return getattr(layer, f"{layer._kind}_params")


def memory_of(layer):
    return layer.forward_memory, layer.backward_memory, layer.params_memory


def test_every_kind_is_there():
    assert {type(layer).__name__ for layer in every_kind()} == set(tl.layers.__all__) - {"Layer"}


def test_input_estimate_is_timl_formula():
    net = tl.Network([tl.Input((3, 256, 256), crop=227)], max_batch_size=10)
    (layer,) = net.layers
    assert memory_of(layer) == (6_183_480, 0, 786_432)
    assert (layer.row, layer.col, layer.channel, layer.max_batch_size) == (227, 227, 3, 10)
    params = layer.input_params
    assert (params.row, params.col, params.channel, params.shared) == (256, 256, 3, False)

    (sharer,) = net.share().layers
    assert memory_of(sharer) == (6_183_480, 0, 0)
    assert sharer.input_params.shared is True


def test_sizes_do_not_wrap_at_32_bits_and_nothing_is_allocated():
    net = tl.Network([tl.Input((3, 4096, 4096)), tl.Linear(100_000)], max_batch_size=64)
    assert net.layers[0].forward_memory == 12_884_901_888
    assert net.layers[1].params_memory == 4 * 100_000 * (3 * 4096 * 4096 + 1)
    assert net.allocated == 0


@pytest.mark.parametrize(("dtype", "element"), [("float32", 4), ("float16", 2)])
def test_estimates_count_the_maps_and_the_stored_arrays(dtype, element):
    layers = every_kind() if dtype == "float32" else every_kind()[:-4]  # the front ends refuse float16
    net = tl.Network(layers, max_batch_size=5, dtype=dtype)
    arrays = net.state_dict()
    for layer in net.layers[1:]:
        sizes = {key: array.size for key, array in arrays.items() if key.startswith(f"{layer.name}.")}
        learned = sum(size for key, size in sizes.items() if "running" not in key)
        maps = element * 5 * layer.row * layer.col * layer.channel
        assert memory_of(layer) == (maps, maps + element * learned, element * sum(sizes.values()))
        layer.trainable = False
        assert memory_of(layer) == (maps, maps, element * sum(sizes.values()))


@pytest.mark.parametrize("field", ["row", "col", "channel", "max_batch_size", "forward_memory", "weight"])
def test_sizes_are_unknown_outside_a_network(field):
    layer = tl.Conv(4, 3)
    tl.Network([tl.Input((1, 5, 5)), layer])  # takes a copy
    with pytest.raises(ValueError, match=f"Conv: {field} is known only in a network"):
        getattr(layer, field)


@each_kind
def test_params_hold_every_setting_and_outlive_the_network(index):
    layer = tl.Network(every_kind()).layers[index]
    params, settings = params_of(layer), every_kind()[index]._arguments()
    assert set(settings) == set(inspect.signature(type(layer)).parameters) - {"name", "inputs"}
    del layer
    gc.collect()
    for key, value in settings.items():
        assert np.all(np.equal(getattr(params, key), value)) or (key, value) == ("size", None), key
        with pytest.raises(AttributeError, match="read-only"):
            setattr(params, key, value)
    assert pickle.loads(pickle.dumps(params)) == params


def test_a_network_resolves_same_global_and_the_axis():
    layers = [tl.Input((2, 6, 7)), tl.Conv(2, 4, stride=2, padding="same"), tl.Pooling("global")]
    _, conv, pooling, concat = tl.Network([*layers, tl.Concat(["pooling1"] * 2, axis=-1)]).layers
    assert (layers[1].conv_params.padding, conv.conv_params.padding) == ("same", (1, 1, 1, 2))
    assert (layers[2].pooling_params.kernel, pooling.pooling_params.kernel) == ("global", (3, 4))
    assert concat.concat_params.axis == 3


def test_a_network_resolves_a_scale_and_a_slice():
    _, resize, part = tl.Network(
        [tl.Input((2, 6, 7)), tl.Resize(scale=1.5), tl.Slice(-4, None, axis=-1)]
    ).layers
    assert (resize.resize_params.size, resize.resize_params.scale) == ((9, 10), (1.5, 1.5))
    assert [getattr(part.slice_params, key) for key in ("start", "stop", "step", "axis")] == [6, 10, 1, 3]


def test_from_radius_gives_the_whole_unscaled_window():
    params = tl.Norm.from_radius(2, alpha=0.5, beta=0.25, k=3).norm_params
    assert (params.size, params.alpha, params.beta, params.k, params.scaled) == (5, 0.5, 0.25, 3, False)


@each_kind
def test_a_layer_is_rebuilt_from_its_arguments_or_its_repr(index):
    layer = tl.Network(every_kind()).layers[index]
    arguments = json.loads(json.dumps(layer._arguments(), default=np.ndarray.tolist))
    for rebuilt in (
        type(layer)(**arguments, name=layer.name, inputs=layer.inputs),
        eval(repr(layer), vars(tl)),
    ):
        assert rebuilt.name == layer.name
        assert params_of(rebuilt) == params_of(every_kind()[index])


def test_reprs_leave_out_defaults():
    assert repr(tl.Conv(20, 5)) == "Conv(20, kernel=5)"
    assert repr(tl.Add(["a", "b"], name="c")) == "Add(inputs=['a', 'b'], name='c')"
    assert repr(tl.Input((1, 4, 4), mean=np.ones((1, 4, 4)))) == "Input((1, 4, 4), mean=<1x4x4 array>)"


@each_kind
def test_signature_and_constructor_agree(index):
    layer = every_kind()[index]
    cls = type(layer)
    signature = inspect.signature(cls)
    given = {**layer._arguments(), "inputs": layer.inputs}
    required = {key: given[key] for key, slot in signature.parameters.items() if slot.default is slot.empty}
    required |= {"size": 2} if cls is tl.Resize else {}
    assert repr(cls(**required)).count("=") <= len(required)  # so the real defaults are the signature's
    assert cls.__doc__
    assert all(getattr(cls, name).__doc__ for name in dir(cls) if not name.startswith("_"))


def test_default_names_take_the_lowest_free_ordinal():
    relu = tl.Nonlinear("relu")
    layers = [tl.Input(4), tl.Linear(4), relu, tl.Linear(4, name="linear1"), relu, tl.Linear(4)]
    net = tl.Network(layers)
    names = ["input1", "linear2", "nonlinear1", "linear1", "nonlinear2", "linear3"]
    assert [layer.name for layer in net.layers] == names
    assert [layer.inputs for layer in net.layers] == [(), *((name,) for name in names[:-1])]
    assert (relu.name, relu.inputs) == (None, None)


def test_defaulted_inputs_stay_the_one_before_in_a_new_list():
    first, hidden, head = tl.Network([tl.Input(4), tl.Linear(4), tl.Linear(2)]).layers
    assert tl.Network([first, hidden, tl.Dropout(), head])["linear2"].inputs == ("dropout1",)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_of_live_layers_keep_names_weights_and_flags(clone):
    net = tl.Network(every_kind(), seed=1)
    net["conv1"].trainable = False
    clones = [clone(layer) for layer in net.layers]
    expected = net.state_dict()
    net["linear1"].bias = np.zeros(7)

    other = tl.Network(clones, seed=2)
    assert [repr(layer) for layer in other.layers] == [repr(layer) for layer in net.layers]
    assert [layer.name for layer in other.layers if not layer.trainable] == ["conv1"]
    np.testing.assert_equal(other.state_dict(), expected)


def test_settings_cannot_change_in_a_network():
    layer = tl.Network([tl.Input((1, 5, 5)), tl.Conv(4, 3)])["conv1"]
    for field in ("name", "inputs", "row", "channel", "forward_memory", "conv_params", "kernel"):
        with pytest.raises(AttributeError):
            setattr(layer, field, "other")
    with pytest.raises(TypeError, match="conv1: a layer's settings cannot change"):
        layer.__init__(8, 1)
    assert repr(layer) == "Conv(4, kernel=3, name='conv1')"


def test_input_keeps_its_own_mean():
    mean = np.arange(3, dtype=np.float32)
    layer = tl.Input((3, 2, 2), mean=mean)
    mean[:] = 9
    assert layer.input_params.mean.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="WRITEABLE"):
        layer.input_params.mean.flags.writeable = True


class Pointwise(tl.Conv):
    def __init__(self, channel):
        super().__init__(channel, 1)
        self.note = "mine"


def test_a_subclass_keeps_its_type_and_attributes():
    layer = tl.Network([tl.Input((3, 4, 4)), Pointwise(8)])["conv1"]
    for found in (layer, pickle.loads(pickle.dumps(layer))):
        assert (type(found), found.note, found.weight.shape) == (Pointwise, "mine", (8, 3, 1, 1))


def test_the_layer_limit():
    def chain(count):
        return [tl.Input(1), *[tl.Softmax()] * (count - 1)]

    assert tl.Network(chain(5000)).layers[-1].name == "softmax4999"
    with pytest.raises(ValueError, match="limit of 50,000 layers"):
        tl.Network(chain(limits.MAX_LAYERS + 1))
