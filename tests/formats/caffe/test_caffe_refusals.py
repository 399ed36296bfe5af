import contextlib
import os
import re

import numpy as np
import pytest
from helpers.caffe_cases import CASES
from helpers.caffe_files import blob, caffemodel, dense, input_layer, layer, nested, varint, write_caffe
from helpers.data_files import damaged
from helpers.refusals import refusal
from hypothesis import given, settings
from hypothesis import strategies as st

import timlpy as tl
from timlpy._formats import limits

pytest.importorskip("google.protobuf")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DATA = input_layer(2, 3, 4, 4)
SMALL = DATA + dense("fc", "data", 2)
WEIGHTS = {"fc": [np.ones((2, 48)), np.ones(2)]}
BILINEAR = 'num_output: 3 weight_filler { type: "bilinear" }'


def stored(*blobs):
    return nested(100, nested(1, b"fc"), *(nested(7, each) for each in blobs))


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    text = "quantised: true\n" + DATA + layer("Normalize", "up", "data", "odd_param { a: [1, 2] b { c: X } }")
    text += layer(
        "Convolution", "conv", "up", "convolution_param { kernel_size: 1 hole: 2 } blobs { data: 1 }"
    )
    text += layer("Pooling", "pool", "conv", "pooling_param { pool: STOCHASTIC kernel_size: 2 }")
    text += layer("ReLU", "fine", "pool") + layer("PriorBox", "prior", "fine data")
    message = refusal("quantised", **write_caffe(tmp_path, text))
    for part in ["up (Normalize)", "convolution_param.hole, blobs", "STOCHASTIC", "prior (PriorBox)"]:
        assert part in message
    assert "fine" not in message


@pytest.mark.parametrize(
    ("kind", "bottoms", "settings", "match"),
    [
        ("Convolution", "data", "convolution_param { num_output: 2 }", "0 values of kernel_size"),
        (
            "Convolution",
            "data",
            "convolution_param { num_output: 2 kernel_size: 5 }",
            "larger than its input",
        ),
        ("Convolution", "data", "convolution_param { kernel_size: 1 }", "channel"),
        ("Convolution", "data", "convolution_param { kernel_size: 1 stride: 0 }", "stride"),
        ("Convolution", "data", "convolution_param { kernel_size: 1 pad: 1 pad_h: 1 }", "both pad and"),
        ("Convolution", "data", "convolution_param { kernel_size: 1 axis: 2 }", "axis 2"),
        ("Convolution", "data", "convolution_param { num_output: 2 kernel_size: 1 group: 2 }", "group"),
        ("Convolution", "data data", "convolution_param { kernel_size: 1 }", "2 bottoms"),
        ("Pooling", "data", "pooling_param { kernel_size: 1 stride: 2 }", "last window lies outside"),
        ("LRN", "data", "lrn_param { local_size: 4 }", "odd"),
        ("Power", "data", "power_param { power: nan }", "power is nan"),
        ("Exp", "data", "exp_param { base: 0 }", "base is 0"),
        ("Log", "data", "log_param { base: 1 }", "base is 1"),
        ("Deconvolution", "data", "convolution_param { num_output: 2 kernel_size: 1 pad: 2 }", "nothing"),
        ("Deconvolution", "data", "convolution_param { num_output: 2 kernel_size: 1 group: 2 }", "group"),
        ("Deconvolution", "data", f"convolution_param {{ {BILINEAR} kernel_size: [2, 4] }}", "square"),
        ("Deconvolution", "data", f"convolution_param {{ {BILINEAR} kernel_size: 60000 }}", "at most"),
        ("Slice", "data", 'top: "b"', "2 tops do not divide the 3"),
        ("Slice", "data", 'top: "b" slice_param { slice_point: 3 }', "rise from 1 to 2"),
        ("Slice", "data", "slice_param { slice_point: 1 }", "one more top"),
        ("Slice", "data", 'top: "b" slice_param { axis: 0 }', "mixes samples"),
        ("Crop", "data data", "crop_param { offset: 1 }", "leaves its input"),
        ("Crop", "data data", "crop_param { offset: [0, 0, 0] }", "3 offsets"),
        ("Crop", "data data", "crop_param { axis: 0 offset: [1, 0, 0, 0] }", "along the batch"),
        ("Upsample", "data data", "upsample_param { scale: 2 }", "SegNet's unpooling"),
        ("Pooling", "data", 'top: "mask" pooling_param { kernel_size: 2 }', "mask for unpooling"),
        ("Upsample", "data", "", "no scale"),
        ("Upsample", "data", "upsample_param { scale: 1.5 }", "whole number"),
        ("Interp", "data", "", "in one way"),
        ("Interp", "data data", "interp_param { zoom_factor: 2 }", "in one way"),
        ("Interp", "data", "interp_param { height: 2 }", "at least 1"),
        ("Interp", "data", "interp_param { zoom_factor: 2 pad_beg: 1 }", "only crop"),
        ("Interp", "data", "interp_param { zoom_factor: 2 pad_end: -4 }", "leave nothing"),
        ("Power", "data", "power_param { scale: 1e300 }", "float32"),
        ("Clip", "data", "clip_param { min: 1 max: -1 }", "low"),
        ("Clip", "data", "clip_param { min: 1 }", "both min and max"),
        ("Scale", "data", "scale_param { num_axes: -1 }", "one value a channel"),
        ("Scale", "data data", "", "axis: 0"),
        ("Eltwise", "data data", "eltwise_param { coeff: 1 }", "1 coefficients"),
        ("Concat", "data data", "concat_param { axis: 0 }", "mixes samples"),
        ("Softmax", "data", "softmax_param { axis: 4 }", "outside"),
        ("Reshape", "data", "reshape_param { shape { dim: [-1, 16] } }", "mixes the samples"),
        ("Reshape", "data", "reshape_param { shape { dim: [0, 3, 2, 2, 4] } }", "5 axes"),
        ("Reshape", "data", "reshape_param { shape { dim: [0, 5, -1] } }", "can't take the shape"),
        ("Permute", "data", "permute_param { order: 1 }", "0 first"),
        ("SoftmaxWithLoss", "data label", "loss_param { ignore_label: 255 }", "ignore_label"),
        ("MultinomialLogisticLoss", "data label", "", "after a Softmax"),
        ("ReLU", "absent", "", "no earlier layer writes its bottom 'absent'"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(tmp_path, kind, bottoms, settings, match):
    refusal(f"culprit.*{match}", **write_caffe(tmp_path, DATA + layer(kind, "culprit", bottoms, settings)))


BAD_TEXTS = {
    "is empty": "",
    "no input": "# nothing\n",
    "ends inside 'layer'": SMALL[:-5],
    "line 2, near 'two'": SMALL.replace("num_output: 2", "num_output: two"),
    "line 3": SMALL + "}",
    "binary data or UTF-16": SMALL.encode("utf-16"),
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
    "solver file": 'net: "net.prototxt" base_lr: 0.01',
    "V0 syntax": 'layers { layer { name: "a" type: "conv" } }',
    "mixes": SMALL + "layers { type: RELU }",
    "near '18'": 'input: "data" input_dim: [1, 1, 1, 1] layers { type: 18 bottom: "data" top: "a" }',
    r"a \(BN\).*b \(MVN\)": 'layers { name: "a" type: BN top: "a" } layers { name: "b" type: MVN top: "b" }',
    "a cycle": DATA + layer("Eltwise", "a", "data b") + layer("ReLU", "b", "a"),
    "already writes": SMALL + layer("ReLU", "relu", tops="fc"),
    "1 to 3 dimensions": input_layer(1, 2, 3, 4, 5),
    "too large": input_layer(*[2**31 - 1] * 4),
    r"\\x1b\[2J": DATA + layer("Odd", "\\033[2J"),
    "nest deeper": "a { " * 5000 + "}" * 5000,
    "4,096 characters": 'input: "' + "\\1" * 10_000 + '"',
    "words and signs": "a:1 " * (limits.MAX_TEXT_TOKENS // 3 + 1),
    "the limit for a Caffe .prototxt": " " * (limits.MAX_TEXT_BYTES + 1),
}


@pytest.mark.parametrize("match", BAD_TEXTS)
def test_bad_text(tmp_path, match):
    refusal(match, **write_caffe(tmp_path, BAD_TEXTS[match]))


BAD_WEIGHTS = {
    "found weights for conv": caffemodel({"conv": [[1.0]]}),
    "found no weights": nested(1, b"net"),
    r"\(48, 2\), expected \(2, 48\)": caffemodel({"fc": [np.ones((48, 2)), np.ones(2)]}),
    "found 1 blobs, expected 2": caffemodel({"fc": WEIGHTS["fc"][:1]}),
    "past the end": caffemodel(WEIGHTS)[:-3],
    "holds 0 values": stored(nested(7, nested(1, varint(2**40), varint(2**40))), blob([1, 2])),
    r"the shape \(-1,\)": stored(nested(7, nested(1, varint(-1))), blob([1, 2])),
    "a blob of 2,000,": stored(nested(5, bytes(2_000_000)), blob([1, 2])),
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "V0 form": nested(2, nested(1, nested(1, b"fc"))),
    "limit of 200,000 fields": nested(100) * (limits.MAX_WEIGHT_RECORDS + 1),
    "not a .caffemodel": SMALL.encode(),
}


@pytest.mark.parametrize("match", BAD_WEIGHTS)
def test_bad_weights(tmp_path, match):
    refusal(match, **write_caffe(tmp_path, SMALL, BAD_WEIGHTS[match]))


def test_a_large_truncated_file_is_refused_unread(tmp_path):
    files = write_caffe(tmp_path, SMALL, varint(100 * 8 + 2) + varint(2**30))
    os.truncate(files["weights"], 2**29)
    refusal("truncated", most_bytes=4 << 20, **files)


def test_a_weight_file_is_no_mean(tmp_path):
    files = write_caffe(tmp_path, SMALL, WEIGHTS)
    refusal("mean image|one image", path=files["path"], mean=files["weights"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def loads_or_refuses(**arguments):
    with contextlib.suppress(tl.FormatError):
        assert tl.load(**arguments).layers


WORDS = '0 1 -1 2 3 5 1e39 nan -0.5 65536 4294967295 true { } [ ] : " # dim axis top bottom layer'.split()  # noqa: SIM905
WORDS += sorted({word for case in CASES.values() for word in re.findall(r'"\w+"|\w+', case.text)})


@settings(max_examples=400)
@given(st.sampled_from(sorted(CASES)), st.data())
def test_fuzzed_text_loads_or_is_refused(folder, name, data):
    words = re.findall(r'"\w+"|[\w.-]+|\S', CASES[name].text)
    values = [index for index, word in enumerate(words) if re.match(r'[-\d"]', word)]
    for index in data.draw(st.lists(st.sampled_from(values) | st.integers(0, len(words) - 1), max_size=3)):
        words[index] = data.draw(st.sampled_from(WORDS[:9]) | st.sampled_from(WORDS))
    loads_or_refuses(**write_caffe(folder, " ".join(words)))


@settings(max_examples=150)
@given(damaged(SMALL.encode()))
def test_damaged_text_loads_or_is_refused(folder, text):
    loads_or_refuses(**write_caffe(folder, text))


@settings(max_examples=200)
@given(st.sampled_from(["packed", "legacy", "double", "unpacked"]), st.data())
def test_damaged_weights_and_means_load_or_are_refused(folder, form, data):
    weights = caffemodel({"bn": [[1.0, 2.0], [3.0, 4.0], [1.0]]}, form)
    files = write_caffe(
        folder, input_layer(1, 2, 1, 2) + layer("BatchNorm", "bn"), data.draw(damaged(weights))
    )
    loads_or_refuses(**files)
    (folder / "mean.binaryproto").write_bytes(data.draw(damaged(blob(np.ones((1, 2, 1, 2)), form))))
    loads_or_refuses(path=files["path"], mean=folder / "mean.binaryproto")
