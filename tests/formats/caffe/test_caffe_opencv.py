"""OpenCV 4 reads Caffe's files too, and is a second witness to what they mean."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.caffe_cases import CASES
from helpers.caffe_files import write_caffe
from helpers.compare import assert_close

import timlpy as tl

pytest.importorskip("google.protobuf")
cv2 = pytest.importorskip("cv2")
pytestmark = [
    pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="OpenCV 5 reads no Caffe files"),
    pytest.mark.filterwarnings("ignore:.*training hints"),
]


def by_opencv(x, path, weights=""):
    net = cv2.dnn.readNetFromCaffe(str(path), str(weights))
    net.setInput(x)
    return net.forward()


# OpenCV lacks some of the other cases' layers, and passes over fields such as a Deconvolution's dilation.
SHARED_CASES = [
    *("Deconvolution", "Deconvolution with groups, _h and _w", "Slice in equal parts", "Slice at points"),
    *("Crop", "Crop of channels too", "Interp zooms", "Interp to a size", "Exp", "Exp with a base", "Log"),
    *("Power of 3", "Power of -0.75", "AbsVal", "BNLL", "MAX", "ShuffleChannel", "Scale by a second bottom"),
]


@pytest.mark.parametrize("name", SHARED_CASES)
def test_a_layer_matches_opencv(tmp_path, name):
    x, weights, _ = CASES[name].draw()
    files = write_caffe(tmp_path, CASES[name].text, weights)
    assert_close(tl.load(**files).predict(x), by_opencv(x, **files))


def test_waifu2x_matches_opencv(shared_data, tmp_path):
    stem = shared_data / "edge_models" / "waifu2x_upconv7"
    files = {"path": f"{stem}.prototxt", "weights": f"{stem}.caffemodel"}
    x = np.random.default_rng(0).random((1, 3, 142, 142), np.float32)
    # OpenCV obeys no phases, so it gets the text without the last two layers, which only train.
    deploy = tmp_path / "deploy.prototxt"
    deploy.write_text(re.split(r'layer \{\s*name: "target"', Path(files["path"]).read_text())[0])
    found, expected = tl.load(**files).predict(x), by_opencv(x, deploy, files["weights"])
    assert found.shape == expected.shape == (1, 3, 260, 260)
    assert abs(found - expected).max() <= 1e-4 * abs(expected).max()
