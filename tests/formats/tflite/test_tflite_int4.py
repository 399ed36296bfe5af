"""4-bit weights stay so, through a converter's file and through ours."""

import numpy as np
import pytest
from helpers.draws import randomised
from helpers.tflite_exports import formats, imported, results, samples, saved, tensor_types, versions
from helpers.tflite_graphs import Graph, flatbuffers, schema
from helpers.tflite_runtimes import run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")


@pytest.mark.parametrize(("maps", "run"), [("int8", run_micro), ("int16", run_litert)])
def test_int4_tensors_of_odd_sizes_load_as_4_bits(maps, run, tmp_path):
    g = Graph(1, 5, 5, 3, integer=maps)
    g.weight_bits = 4
    y = g.conv(g.x, 5)
    if maps == "int8":  # in 16 bits only LiteRT has int4, and only its CONV_2D rounds as TFLite Micro would
        g.dense(g.reshape(g.conv(y, 5, groups="depthwise"), 1, 125), 7)
    path, x = g.save(tmp_path), g.integers(20, 5, 5, 3)
    net = tl.load(path, threads=1)
    assert set(formats(net)) == {(maps, "int4")}
    assert steps_apart(net.predict(x, quantized=True), *run(path, x)) == 0
    net.save(again := tmp_path / "again.tflite")
    assert list(tensor_types(again).values()).count("INT4") == (3 if maps == "int8" else 0)
    assert steps_apart(net.predict(x, quantized=True), *run_micro(again, x)) == 0


def narrow(maps="int8"):
    layers = [
        tl.Input((3, 5, 5)),
        tl.Conv(5, 3, name="conv"),
        tl.Conv(5, 3, groups=5, padding=1, name="depthwise"),
        tl.ConvTranspose(3, 3, stride=2, name="up"),
        tl.Linear(15, name="dense"),
        tl.Reshape((3, 5)),
        tl.LSTM(7, name="lstm"),
    ]
    net = randomised(layers, threads=1)
    return net.quantize(samples(net, 30), maps=maps, weights="int4", tolerance=None)


@pytest.mark.parametrize(("maps", "packed"), [("int8", ["conv.weight", "depthwise.weight"]), ("int16", [])])
def test_weights_are_packed_where_tflite_micro_can_unpack_them(maps, packed, tmp_path):
    net = narrow(maps)
    path, runs_on_micro = saved(net, tmp_path)
    assert runs_on_micro and [name for name, kind in tensor_types(path).items() if kind == "INT4"] == packed
    assert (versions(path)["CONV_2D"], versions(path)["DEPTHWISE_CONV_2D"]) == ((7, 7) if packed else (4, 5))
    x = np.random.default_rng(0).integers(
        np.iinfo(maps).min // 2, np.iinfo(maps).max // 2, (9, 3, 5, 5), maps
    )
    x, (expected,) = results(net, path, {net.inputs[0]: x}, quantized=True)
    assert steps_apart(expected, *run_micro(path, x)) == 0
    assert steps_apart(expected, *imported(path, x, quantized=True)) == 0
    assert formats(tl.load(path)) == [(maps, "int4")] * 5


def test_weights_of_several_pieces_are_packed_across_them(tmp_path):
    net = randomised([tl.Input((3001, 1, 1)), tl.Conv(201, 1, name="conv")], threads=1)
    net = net.quantize(samples(net, 4), weights="int4", tolerance=None)
    assert len(list(net["conv"]._parameters["weight"].packing.pieces())) > 1
    path, _ = saved(net, tmp_path)
    assert path.stat().st_size < 0.55 * 3001 * 201
    back = next(each for each in tl.load(path).state_dict().values() if each.size == 3001 * 201)
    np.testing.assert_array_equal(back.ravel(), net.state_dict()["conv.weight"].ravel())


def test_weights_that_have_outgrown_our_metadata_load_as_int8(tmp_path):
    path, _ = saved(narrow(), tmp_path)
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (tensor,) = (each for each in model.subgraphs[0].tensors if each.name == b"dense.weight")
    model.buffers[tensor.buffer].data = np.full(np.prod(tensor.shape), 100, np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    assert [weights for _, weights in formats(tl.load(path))] == ["int4", "int4", "int4", "int8", "int4"]
