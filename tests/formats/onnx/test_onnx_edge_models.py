"""Models from real edge projects, against ONNX Runtime."""

import numpy as np
import pytest
from helpers.onnx_graphs import onnx, predictions, run

import timlpy as tl

MODELS = {  # by name: a sample's shape where the file leaves it open, and the largest pixel
    "espcn_x3": (None, 1),
    "fastestdet": (None, 1),
    "nicla_trash": (None, 1),
    "openseeface_lm0": (None, 1),
    "pan_skin_hair": (None, 1),
    "ppocr_angle_cls": ((3, 48, 192), 1),
    "ppocr_en_rec": ((3, 32, 320), 1),
    "ppocr_v3_det": ((3, 320, 320), 1),
    "ultraface_masked_640": (None, 1),
    "yunet_n_320": (None, 255),
}
SIGMOID_NOISE = 2**-22  # near zero, ONNX Runtime's sigmoid is a difference of numbers near one half


def assert_matches(net, path, x):
    actual, expected = predictions(net, x), run(path, x)
    assert list(actual) == list(expected)
    largest = {name: np.abs(values).max() for name, values in expected.items()}
    for name, values in expected.items():
        assert actual[name].shape == values.shape
        error = np.abs(actual[name] - values).max()
        assert error <= 1e-4 * max(largest.values()), name
        assert error <= 1e-4 * largest[name] + SIGMOID_NOISE, name


def printed(rng, shape):
    """Rows of dark marks on a light page, in which a text detector finds something."""
    channel, rows, cols = shape
    marks = (rng.random((rows // 2, cols // 2)) < 0.4).repeat(2, 0).repeat(2, 1)
    marks &= (np.arange(rows) % 40 // 14 == 1)[:, None]
    return np.float32(0.9 - 0.8 * marks + 0.1 * rng.random((1, channel, rows, cols)))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_images_matches(name, shared_data):
    path, (shape, brightest) = shared_data / "edge_models" / f"{name}.onnx", MODELS[name]
    net = tl.load(path, input_shape=shape, max_batch_size=1)
    assert_matches(net, path, brightest * printed(np.random.default_rng(0), net.layers[0]._raw_shape))


def test_a_classifier_loads_with_its_arg_max_or_cut_before_it(shared_data, tmp_path):
    path = shared_data / "edge_models" / "hand_keypoint_mlp.onnx"
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info("Add__18:0"))
    onnx.save(model, tmp_path / "cut.onnx")
    x = np.random.default_rng(0).uniform(-1, 1, (5, 42)).astype(np.float32)
    (classes,) = run(path, x).values()
    assert tl.load(path).predict(x).ravel().tolist() == classes.ravel().tolist()
    assert_matches(tl.load(path, outputs=["Add__18:0"]), tmp_path / "cut.onnx", x)
