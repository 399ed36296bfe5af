"""Layers that a .caffemodel lacks, that a .prototxt holds still, and that share their weights."""

import copy
import pickle

import numpy as np
import pytest
from helpers.caffe_files import dense, input_layer, layer, write_caffe
from helpers.compare import assert_close
from helpers.draws import normal

import timlpy as tl

pytest.importorskip("google.protobuf")
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*has no weights for")

RNG = np.random.default_rng(0)
X, Y, W, HEAD = normal(RNG, 8, 4), normal(RNG, 8, 3), normal(RNG, 4, 4), normal(RNG, 3, 4)
B = np.float32([1, -1, 2, 0])
FEATURES = X.astype(np.float64) @ W.T + B
BODY = input_layer(8, 4) + dense("fc", "data", 4)
LACKING = r"head: the weights file had nothing for 'head\.weight'"


@pytest.fixture
def load(tmp_path):
    return lambda text, **more: tl.load(**write_caffe(tmp_path, text, {"fc": [W, B], **more}), seed=0)


@pytest.fixture
def net(load):
    with pytest.warns(UserWarning, match="no weights for these layers.*: head$"):
        return load(BODY + dense("head", "fc", 3))


def through_a_file(net, folder):
    net.save(folder / "net.timl")
    return tl.load(folder / "net.timl")


USES = {
    "predict": lambda net, folder: net.predict(X),
    "one sample": lambda net, folder: net.predict(X[:1]),
    "its layer": lambda net, folder: net.predict(X, layer="head"),
    "evaluate": lambda net, folder: net.evaluate(X, Y),
    "quantize": lambda net, folder: net.quantize(X),
    **{
        kind: lambda net, folder, kind=kind: net.save(folder / f"out.{kind}")
        for kind in ("onnx", "tflite", "c")
    },
}
TWINS = {
    "copy": lambda net, folder: net.copy(seed=1),
    "float16": lambda net, folder: net.copy(dtype="float16"),
    "share": lambda net, folder: net.share(),
    "layers": lambda net, folder: tl.Network(net.layers),
    "deepcopy": lambda net, folder: copy.deepcopy(net),
    "pickle": lambda net, folder: pickle.loads(pickle.dumps(net)),
    "file": through_a_file,
}


@pytest.mark.parametrize("use", USES)
def test_a_layer_without_weights_gives_no_results_until_it_has_trained(net, use, tmp_path):
    with pytest.raises(ValueError, match=LACKING):
        USES[use](net, tmp_path)
    assert not list(tmp_path.glob("out.*"))
    net.train_step(X, Y)
    USES[use](net, tmp_path)


@pytest.mark.parametrize("twin", TWINS)
def test_other_networks_remember_it(net, twin, tmp_path):
    with pytest.raises(ValueError, match=LACKING):
        TWINS[twin](net, tmp_path).predict(X)
    net["head"].weight = HEAD
    np.testing.assert_allclose(TWINS[twin](net, tmp_path).predict(X), FEATURES @ HEAD.T, atol=0.02)


def test_fine_tuning_reaches_a_sharer_but_no_copy(net):
    sharer, other, targets = net.share(), net.copy(), FEATURES @ HEAD.T
    net["fc"].trainable = False
    history = net.fit(X, targets, epochs=20, validation=(X, targets))
    assert history.validation_loss[-1] < history.validation_loss[0] / 5
    assert_close(sharer.predict(X), FEATURES @ net["head"].weight.T + net["head"].bias)
    with pytest.raises(ValueError, match=LACKING):
        other.predict(X)


def test_what_needs_no_results_from_the_layer_works(net):
    assert net.memory(training=True).planned > net.memory().planned
    assert_close(net.predict(X, layer="fc"), FEATURES)
    assert_close(tl.Network(net.layers[:-1]).predict(X), FEATURES)
    assert net.gradients(X, Y)["head.weight"].any()
    net["head"].bias = np.ones(3)
    with pytest.raises(ValueError, match=LACKING):
        net.predict(X)
    net.load_state_dict(net.state_dict() | {"head.weight": HEAD})
    assert_close(net.predict(X), FEATURES @ HEAD.T + 1)


@pytest.mark.parametrize(("setting", "value"), [("trainable", False), ("lr_scale", 0)])
def test_steps_that_leave_the_layer_alone_do_not_count(net, setting, value):
    setattr(net["head"], setting, value)
    net.train_step(X, Y)
    with pytest.raises(ValueError, match=LACKING):
        net.predict(X)


def test_half_of_a_batch_norm_may_be_lacking(load):
    text = BODY + layer("BatchNorm", "bn", "fc") + layer("Scale", "out", "bn")
    with pytest.raises(ValueError, match=r"nothing for 'out\.running_mean', 'out\.running_var',"):
        load(text, out=[np.ones(4)]).predict(X)
    with pytest.raises(ValueError, match=r"nothing for 'out\.weight',"):
        load(text, bn=[B, np.ones(4), [1]]).predict(X)


def test_a_constant_that_never_learns_needs_no_weights(load):
    half = layer("Scale", "half", "fc", "param { lr_mult: 0 } scale_param { filler { value: 0.5 } }")
    assert_close(load(BODY + half).predict(X), FEATURES / 2)


@pytest.mark.parametrize("uses_stored", ["true", "false"])
def test_layers_with_a_rate_of_0_stay_as_they_are(load, uses_stored):
    still = "param { lr_mult: 0 } "
    statistics = f"batch_norm_param {{ use_global_stats: {uses_stored} }}"
    text = input_layer(8, 4) + dense("fc", "data", 4, 2 * still)
    text += layer("BatchNorm", "bn", "fc", 3 * still + statistics) + layer("Scale", "scale", "bn", still)
    text += layer("BatchNorm", "free", "scale", 3 * still) + dense("head", "free", 3)
    net = load(text + layer("EuclideanLoss", "loss", "head label"))
    before = net.state_dict()
    net.train_step(X, Y)
    changed = {key for key, values in net.state_dict().items() if not np.array_equal(values, before[key])}
    moving = {"bn.running_mean", "bn.running_var"} if uses_stored == "false" else set()
    assert changed == moving | {key for key in before if not key.startswith(("fc.", "bn."))}


def test_shared_params_are_given_to_each_layer_and_never_learn_apart(load, tmp_path):
    named = 'param { name: "w" } param { name: "b" }'
    text = input_layer(8, 4) + dense("fc", "data", 4, named) + dense("again", "fc", 4, named)
    net = through_a_file(load(text + dense("head", "again", 3), head=[HEAD, np.zeros(3)]), tmp_path)
    assert_close(net.predict(X), (FEATURES @ W.T + B) @ HEAD.T)
    with pytest.raises(ValueError, match=r"uses 'w', 'b' more than once.*freeze 'fc', 'again'$"):
        net.fit(X, Y)
    net["fc"].trainable = net["again"].trainable = False
    net.fit(X, Y)
    assert np.array_equal(net["again"].weight, W) and not np.array_equal(net["head"].weight, HEAD)
