"""Loading and saving hold no second copy of the weights, and stay within a budget that the weights exceed."""

import gc
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import keras_files
from helpers.caffe_files import blob, dense, input_layer, nested, varint, write_caffe
from helpers.compare import assert_same_bits
from helpers.draws import normal, randomised
from helpers.onnx_graphs import Graph, onnx
from helpers.processes import output_of

import timlpy as tl

MIB = 2**20
ROWS, COLUMNS = 2048, 4096
WEIGHTS = 4 * ROWS * COLUMNS
SLACK = 14 * MIB  # under half of one more copy

MEASURE = """
    import json, os, sys
    import timlpy as tl
    import timlpy._formats.caffe, timlpy._formats.keras, timlpy._formats.onnx, timlpy._formats.tflite
    from timlpy._support.resident import PeakGrowth

    def growth(call):
        peak = PeakGrowth()
        return call(), peak.read()

    files, folder = json.loads(sys.argv[1]), sys.argv[2]
    for budget in ("1 MiB", None):
        net, grown = growth(lambda: tl.load(**files, memory_budget=budget))
        figures = {"load": grown - net.allocated, "allocated": net.allocated}
        for suffix in (".timl", ".onnx", ".tflite"):
            figures[suffix] = growth(lambda: net.save(os.path.join(folder, "saved" + suffix)))[1]
        print(json.dumps(figures))
"""


def matrix(rows=ROWS, columns=COLUMNS):
    return np.random.default_rng(0).random((rows, columns), np.float32)


def saved(folder, g):
    return {"path": g.save(folder)}


def timl(folder):
    tl.Network([tl.Input((COLUMNS,)), tl.Linear(ROWS)]).save(folder / "net.timl")
    return {"path": folder / "net.timl"}


def caffe(folder):
    blobs = [
        nested(7, nested(1, varint(ROWS), varint(COLUMNS))) + nested(5, matrix().tobytes()),
        blob(np.ones(ROWS)),
    ]
    weights = nested(100, nested(1, b"fc"), *(nested(7, each) for each in blobs))
    return write_caffe(folder, input_layer(1, COLUMNS) + dense("fc", "data", ROWS), weights)


def transposed_over_steps(folder):
    g = Graph("N", 3, COLUMNS)
    g.MatMul("x", matrix(COLUMNS, ROWS))
    return saved(folder, g)


def scaled_after_channels_last(folder):
    g = Graph("N", 64, 8, 8)
    g.Gemm(g.Flatten(g.Transpose("x", perm=[0, 2, 3, 1])), matrix(COLUMNS, ROWS), alpha=0.5)
    return saved(folder, g)


def computed(folder):
    g = Graph("N", COLUMNS)
    half = ROWS // 2
    g.Gemm("x", g.Concat(g.Neg(matrix(half)), matrix(half), axis=0), transB=1)
    return saved(folder, g)


def many_external_convolutions(folder):
    g, x = Graph("N", 256, 1, 1), "x"
    for _ in range(WEIGHTS // (4 * 256 * 256)):
        x = g.Conv(x, matrix(256, 256)[:, :, None, None])
    onnx.save(g.model(), folder / "model.onnx", save_as_external_data=True, location="data")
    return {"path": folder / "model.onnx"}


def lstm(folder):
    g = Graph("N", 2, 1024)
    x = g.Transpose("x", perm=[1, 0, 2])
    g.Transpose(g.Squeeze(g.LSTM(x, *[matrix(4096, 1024)[None]] * 2, hidden_size=1024), [1]), perm=[1, 0, 2])
    return saved(folder, g)


def halves(folder):
    tl.Network([tl.Input((COLUMNS,)), tl.Linear(ROWS)], dtype="float16").save(folder / "net.onnx")
    return {"path": folder / "net.onnx"}


def tflite(folder):
    tl.Network([tl.Input((256, 4, 4)), tl.Conv(ROWS, 4)]).save(folder / "net.tflite")
    return {"path": folder / "net.tflite"}


def tflite_hybrid(folder):
    from helpers.tflite_graphs import Graph

    g = Graph(1, COLUMNS)
    g.FULLY_CONNECTED(
        g.x, g.constant((100 * matrix()).astype(np.int8), numbers=(np.ones(ROWS), 0)), None, shape=(1, ROWS)
    )
    return {"path": g.save(folder)}


def keras_dense(folder):
    layers = [keras_files.layer("Dense", "fc", units=ROWS, use_bias=False)]
    weights = {"fc": {"kernel": matrix(COLUMNS, ROWS)}}
    return {"path": keras_files.write_keras(folder, [COLUMNS], layers, weights)}


def keras_compressed_gru(folder):
    layers = [keras_files.layer("GRU", "gru", units=512, use_bias=False)]
    features = -(-ROWS * COLUMNS // 1536) - 512
    weights = {"gru": {"kernel": matrix(features, 1536), "recurrent_kernel": matrix(512, 1536)}}
    return {"path": keras_files.write_h5(folder, [2, features], layers, weights, compression="lzf")}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, pages that were read are given back late")
@pytest.mark.parametrize(
    "write",
    [
        timl,
        caffe,
        transposed_over_steps,
        scaled_after_channels_last,
        many_external_convolutions,
        computed,
        lstm,
        halves,
        tflite,
        tflite_hybrid,
        keras_dense,
        keras_compressed_gru,
    ],
)
def test_resident_memory(write, tmp_path):
    files = json.dumps(write(tmp_path), default=str)
    within_budget, whole = map(json.loads, output_of(MEASURE, files, tmp_path).splitlines())
    assert within_budget.pop("allocated") == 0
    assert WEIGHTS <= whole.pop("allocated") < WEIGHTS + MIB
    assert max(*within_budget.values(), *whole.values()) < SLACK, (within_budget, whole)


MEASURE_SAFETENSORS = """
    import json, sys
    import safetensors, timlpy._formats.onnx
    from timlpy._support.resident import PeakGrowth
    from timlpy.cli._model import open_model
    from timlpy.cli._parser import build_parser

    arguments = build_parser().parse_args(["memory", *sys.argv[1:]])
    peak = PeakGrowth()
    net = open_model(arguments)
    grown, allocated = peak.read(), net.allocated
    net.save(sys.argv[1] + ".timl")
    print(json.dumps([grown - allocated, allocated]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, pages that were read are given back late")
@pytest.mark.parametrize("has_budget", [False, True])
@pytest.mark.parametrize(("style", "dtype"), [("timl", "float32"), ("timl", "float64"), ("torch", "float32")])
def test_safetensors_take_no_memory_beside_the_weights(style, dtype, has_budget, tmp_path):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    g = Graph("N", 64, 8, 8)  # whose import reorders the matrix's columns
    g.Gemm(g.Flatten(g.Transpose("x", perm=[0, 2, 3, 1])), matrix(), transB=1)
    path, weights = g.save(tmp_path), tmp_path / "w.safetensors"
    net = tl.load(path)
    net.load_state_dict({key: -values for key, values in net.state_dict().items()}, style="timl")
    save_file({key: each.astype(dtype) for key, each in net.state_dict(style=style).items()}, weights)
    budget = ["--budget", "1MiB"] if has_budget else []
    beside, allocated = json.loads(output_of(MEASURE_SAFETENSORS, path, "--weights", weights, *budget))
    assert beside < SLACK
    assert allocated == (0 if has_budget else net.allocated)
    assert_same_bits(tl.load(f"{path}.timl", memory_budget=None).state_dict(), net.state_dict())


def small_network():
    layers = [tl.Input((2, 4, 5), mean=[1, 2]), tl.Conv(20, 3), tl.BatchNorm(), tl.Reshape((4, 30))]
    return randomised([*layers, tl.Linear(33), tl.LSTM(5, cifg=True, peephole=True), tl.Linear(3)])


def small_files(kind, folder):
    if kind == "caffe":
        weights = {"fc": [normal(np.random.default_rng(0), 33, 40), np.arange(33)]}
        return write_caffe(folder, input_layer(1, 2, 4, 5) + dense("fc", "data", 33), weights)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*TFLite Micro lacks")
        small_network().save(folder / f"net.{kind}")
    return {"path": folder / f"net.{kind}"}


@pytest.mark.parametrize("has_disk", [True, False])
@pytest.mark.parametrize("kind", ["timl", "onnx", "tflite", "caffe"])
def test_weights_past_the_budget_outlive_their_file(kind, has_disk, tmp_path, monkeypatch):
    if not has_disk:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    files, x = small_files(kind, tmp_path), normal(np.random.default_rng(1), 2, 2, 4, 5)
    x = x.transpose(0, 2, 3, 1) if kind == "tflite" else x
    whole, net = tl.load(**files), tl.load(**files, memory_budget=1000)
    expected = tl.load(**files).predict(x)
    for path in files.values():
        with open(path, "r+b") as file:
            file.write(bytes(os.path.getsize(path)))
        path.unlink()
    for call in (net.memory, lambda: net.predict(x)):
        with pytest.raises(tl.MemoryBudgetError):
            call()
    half = net.copy(dtype="float16")
    for suffix in ("timl", "onnx"):
        for ours, reference in ((net, whole), (half, whole.copy(dtype="float16"))):
            ours.save(tmp_path / f"again.{suffix}")
            again = tl.load(tmp_path / f"again.{suffix}", memory_budget=None, dtype=ours.dtype)
            np.testing.assert_array_equal(again.predict(x), reference.predict(x))
    assert net.allocated == half.allocated == 0
    np.testing.assert_array_equal(whole.predict(x), expected)
    assert_same_bits(net.copy(memory_budget=None).state_dict(), whole.state_dict())
    assert_same_bits(half.copy(dtype="float32").state_dict(), whole.copy(dtype="float16").state_dict())


@pytest.mark.parametrize("suffix", ["timl", "onnx", "tflite"])
def test_waiting_weights_that_float16_cannot_hold_are_refused_at_once(suffix, tmp_path):
    net, path = tl.Network([tl.Input((40,)), tl.Linear(40, name="head")]), tmp_path / f"net.{suffix}"
    net["head"].weight = np.full((40, 40), 1e6)
    net.save(path)
    for make in (
        lambda: tl.load(path, dtype="float16"),
        lambda: tl.load(path, dtype="float16", memory_budget=100),
        lambda: tl.load(path, memory_budget=100).copy(dtype="float16"),
    ):
        with pytest.raises(ValueError, match=r"head\.weight.*float16"):
            make()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("suffix", ["timl", "onnx"])
def test_weights_that_were_never_drawn_are_saved_without_their_memory(suffix, dtype, tmp_path):
    layers = [tl.Input((3, 40)), tl.Conv(600, 3, groups=2), tl.Linear(500), tl.LSTM(20), tl.Linear(3)]
    net = tl.Network(layers, memory_budget="64 KiB", dtype=dtype)
    net.save(tmp_path / f"net.{suffix}")
    assert net.allocated < net.memory_budget
    assert_same_bits(tl.load(tmp_path / f"net.{suffix}").state_dict(), net.state_dict())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["timl", "onnx", "tflite", "caffe"])
def test_loading_lets_go_of_the_file(kind, tmp_path):
    files = small_files(kind, tmp_path)
    gc.disable()
    try:
        net = tl.load(**files)
        assert net.allocated and str(tmp_path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
