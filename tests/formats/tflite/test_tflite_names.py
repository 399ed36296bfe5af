"""Inputs and outputs have the names of the file's signature."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.tflite_graphs import Graph, schema
from helpers.tflite_runtimes import open_litert

import timlpy as tl

pytest.importorskip("tflite")
pytestmark = pytest.mark.filterwarnings("error")


def signature(inputs, outputs, key="serving_default", subgraph=0):
    table = schema.SignatureDefT()
    table.signatureKey, table.subgraphIndex, table.inputs, table.outputs = key, subgraph, [], []
    for entries, named in ((table.inputs, inputs), (table.outputs, outputs)):
        for name, index in named.items():
            entries.append(schema.TensorMapT())
            entries[-1].name, entries[-1].tensorIndex = name, index
    return table


@pytest.fixture
def path(tmp_path):
    """As Keras's converter leaves it: the graph's order is neither the signature's nor the author's."""
    g = Graph(1, 4)
    g[g.x].name = "serving_default_current:0"
    volts = g.input((1, 4), name="serving_default_volts:0")
    hidden = g.dense(g.SUB(g.x, volts), 5, name="model/dense/BiasAdd")
    angle, load, speed = (g.dense(hidden, 2, name=f"StatefulPartitionedCall:{at}") for at in range(3))
    g.model.signatureDefs = [
        signature({"other": g.x, "another": volts}, {"result": load}, key="debug"),
        signature({"volts": volts, "current": g.x}, {"angle": angle, "load": load, "speed": speed}),
    ]
    return g.save(tmp_path, load, speed, angle)


def by_signature(path):
    rng = np.random.default_rng(0)
    x = {name: normal(rng, 1, 4) for name in ("current", "volts")}
    return x, open_litert(path).get_signature_runner("serving_default")(**x)


def test_the_names_hold_in_python_in_c_and_when_saved_again(path, tmp_path):
    net, (x, expected) = tl.load(path), by_signature(path)
    assert (net.inputs, net.outputs) == (("current", "volts"), ("load", "speed", "angle"))
    net.save(tmp_path / "again.tflite")
    for y in (net.predict(x), by_signature(tmp_path / "again.tflite")[1]):
        assert y.keys() == expected.keys()
        for name in expected:
            assert_close(y[name], expected[name])
    net.save(tmp_path / "motor.c")
    header = (tmp_path / "motor.h").read_text().lower()
    assert all(name in header for name in (*x, *expected)) and "partitioned" not in header


def test_the_options_take_the_signatures_names(path):
    x, expected = by_signature(path)
    options = {"constants": {"volts": x["volts"]}, "input_shape": {"current": (4,)}}
    y = tl.load(
        path, outputs=["speed", "StatefulPartitionedCall:0", "model/dense/BiasAdd"], **options
    ).predict(x["current"])
    assert list(y) == ["speed", "StatefulPartitionedCall:0", "model/dense/BiasAdd"]
    assert_close(y["speed"], expected["speed"])
    assert_close(y["StatefulPartitionedCall:0"], expected["angle"])


def test_a_signature_that_repeats_or_leaves_out_a_tensor(tmp_path):
    g = Graph(1, 4)
    first, second = g.dense(g.x, 2, name="a"), g.dense(g.x, 3, name="b")
    g.model.signatureDefs = [
        signature({"far": 0}, {"away": 1}, subgraph=1),
        signature({}, {"b": first, "twin": first, "nowhere": 99}, key="main"),
    ]
    net = tl.load(g.save(tmp_path, first, second, first))
    assert net.inputs == ("x",)
    assert {name: net[name].channel for name in net.outputs} == {"b": 2, "twin": 2, f"b_{second}": 3}
