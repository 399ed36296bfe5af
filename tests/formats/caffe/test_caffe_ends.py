"""Several inputs, and outputs that the caller chooses."""

import numpy as np
import pytest
from helpers.caffe_files import dense, input_layer, layer, write_caffe
from helpers.compare import assert_close
from helpers.draws import normal

import timlpy as tl

pytest.importorskip("google.protobuf")
pytestmark = pytest.mark.filterwarnings("error")

X = normal(np.random.default_rng(0), 2, 3, 4, 4)
TRUNK = input_layer(2, 3, 4, 4) + layer("TanH", "trunk") + layer("ReLU", "relu", "trunk", tops="trunk")
DETECTOR = (
    TRUNK
    + layer("Flatten", "boxes", "trunk")
    + layer("Sigmoid", "scores", "trunk")
    + layer("PriorBox", "priors", "trunk data", "prior_box_param { min_size: 30 }")
    + layer("Concat", "all_priors", "priors priors")
    + layer("DetectionOutput", "found", "boxes scores all_priors")
)
PAIR = 'input: ["a", "b"] input_shape { dim: [2, 3] } input_shape { dim: [1, 5] }\n' + layer(
    "Concat", "both", "a b"
)


@pytest.fixture
def load(tmp_path):
    return lambda text, weights=None, **options: tl.load(**write_caffe(tmp_path, text, weights), **options)


def test_a_refusal_names_the_outputs_that_load(load):
    with pytest.raises(tl.FormatError, match=r"PriorBox.*DetectionOutput.*outputs=\['boxes', 'scores'\]$"):
        load(DETECTOR)
    outputs = load(DETECTOR, outputs=["boxes", "scores"]).predict(X)
    assert_close(outputs["boxes"], np.tanh(X).clip(0).reshape(2, -1))
    assert_close(outputs["scores"], 1 / (1 + np.exp(-np.tanh(X).clip(0))))


def test_a_blob_that_a_refused_layer_overwrites_is_not_advised(load):
    text = TRUNK + layer("Sigmoid", "next", "trunk") + layer("MVN", "norm", "next", tops="next")
    with pytest.raises(tl.FormatError, match=r"outputs=\['trunk'\]$"):
        load(text)
    with pytest.raises(tl.FormatError, match=r"not supported$"):
        load(input_layer(1, 2) + layer("MVN", "norm"))


def test_a_name_means_the_blob_after_work_in_place_and_may_feed_another_output(load):
    outputs = load(DETECTOR + layer("ReLU", "broken", "absent"), outputs=["scores", "trunk"]).predict(X)
    assert set(outputs) == {"scores", "trunk"}
    assert_close(outputs["trunk"], np.tanh(X).clip(0))


def test_a_batch_norm_that_is_an_output_stays_apart_from_its_scale(load):
    text = input_layer(1, 1) + layer("BatchNorm", "bn", settings="batch_norm_param { eps: 1 }")
    weights = {"bn": [[1], [3], [1]], "scaled": [[10]]}
    outputs = load(text + layer("Scale", "scaled", "bn"), weights, outputs=["bn", "scaled"]).predict([[5]])
    assert (outputs["bn"].item(), outputs["scaled"].item()) == (2, 20)


@pytest.mark.parametrize(
    ("name", "match"), [("score", "such as 'scores'"), ("relu", "a layer.*'trunk'"), ("data", "an input")]
)
def test_a_wrong_output_is_explained(load, name, match):
    with pytest.raises(ValueError, match=f"net.prototxt.*{match}"):
        load(DETECTOR, outputs=[name])


def test_chosen_losses_train_together_with_their_weights(load):
    text = input_layer(2, 3, 4, 4) + dense("fc", "data", 2) + layer("Sigmoid", "box", "fc")
    text += layer("SoftmaxWithLoss", "kind", "fc label")
    text += layer("EuclideanLoss", "place", "box target", "loss_weight: 0.5")
    net = load(text, outputs=["kind", "place"])
    y, outputs = {"kind": np.array([0, 1]), "place": np.zeros((2, 2))}, net.predict(X)
    expected = -np.log(outputs["kind"].diagonal()).mean() + 0.5 * (outputs["place"] ** 2).mean()
    assert net.train_step(X, y) == pytest.approx(expected, rel=1e-5)


def test_several_inputs(load):
    net = load(PAIR)
    assert (list(net.inputs), net.max_batch_size) == (["a", "b"], 2)
    assert net.predict({"a": [[1, 2, 3]], "b": [[4, 5, 6, 7, 8]]}).tolist() == [[*range(1, 9)]]
    with pytest.warns(UserWarning, match="first input, 'a', alone"):
        net = load(PAIR, input_shape={"b": (1,)}, mean=1)
    assert net.predict({"a": [[1, 2, 3]], "b": [[4]]}).tolist() == [[0, 1, 2, 4]]


@pytest.mark.parametrize(("shape", "match"), [((3,), "a dict by name"), ({"c": (3,)}, "'c'.*'a', 'b'")])
def test_shapes_of_several_inputs_go_by_name(load, shape, match):
    with pytest.raises(ValueError, match=match):
        load(PAIR, input_shape=shape)


def test_a_data_layers_later_top_is_an_input_without_the_transform(load):
    text = layer("Data", "source", "", "transform_param { scale: 2 } data_param { batch_size: 3 }", "a b")
    text += layer("Concat", "both", "a b")
    with pytest.raises(tl.FormatError, match=r"top 'b'.*input_shape="):
        load(text, input_shape={"a": (1,)})
    net = load(text, input_shape={"a": (1,), "b": (1,)})
    assert net.predict({"a": [[1]], "b": [[1]]}).tolist() == [[2, 1]]
