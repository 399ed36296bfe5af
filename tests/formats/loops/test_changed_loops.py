"""A converter's WHILE, changed so that it is hostile, or no longer a layer."""

import pathlib

import numpy as np
import pytest
from helpers.tflite_graphs import flatbuffers, schema

import timlpy as tl

STORED = pathlib.Path(__file__).with_name("files")


class File:
    def __init__(self, name):
        self.model = schema.ModelT.InitFromPackedBuf((STORED / f"{name}.tflite").read_bytes())
        self.main = self.model.subgraphs[0]
        self.loop = self.first(self.main, "WHILE")
        self.body = self.model.subgraphs[self.loop.builtinOptions.bodySubgraphIndex]
        self.condition = self.model.subgraphs[self.loop.builtinOptions.condSubgraphIndex]

    def first(self, graph, kind):
        codes, wanted = self.model.operatorCodes, getattr(schema.BuiltinOperator, kind)
        return next(each for each in graph.operators if codes[each.opcodeIndex].builtinCode == wanted)

    def store(self, graph, index, values):
        self.model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        graph.tensors[index].buffer = len(self.model.buffers) - 1

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"


def endless(file):
    file.store(file.condition, file.first(file.condition, "LESS").inputs[1], np.int32(2**31 - 1))


def its_own_body(file):
    file.body.operators[0] = inner = schema.OperatorT(**vars(file.loop))
    inner.inputs, inner.outputs = file.body.inputs, file.body.outputs


def the_model_as_its_body(file):
    file.loop.builtinOptions.bodySubgraphIndex = 0


def no_such_body(file):
    file.loop.builtinOptions.bodySubgraphIndex = 99


def a_huge_state(file):
    file.body.tensors[file.body.inputs[3]].shape = [1, 2**31 - 1]


def a_state_that_was_not_reset(file):
    start = file.model.subgraphs[file.first(file.main, "CALL_ONCE").builtinOptions.initSubgraphIndex]
    file.store(start, file.first(start, "ASSIGN_VARIABLE").inputs[1], np.ones(4, np.float32))


def states_that_change_places(file):
    one, other = (each for each in file.main.operators if not len(each.outputs) and len(each.inputs) == 2)
    one.inputs, other.inputs = [one.inputs[0], other.inputs[1]], [other.inputs[0], one.inputs[1]]


def a_weight_that_is_nan(file):
    index = file.first(file.body, "FULLY_CONNECTED").inputs[1]
    file.store(file.body, index, np.full(file.body.tensors[index].shape, np.nan, np.float32))


CHANGES = {
    endless: ("gru_both_ways", "WHILE: it does not make one turn for each"),
    its_own_body: ("lstm", "WHILE: its body has the op WHILE"),
    the_model_as_its_body: ("lstm", "WHILE: a body of 1 inputs"),
    no_such_body: ("lstm", "damaged"),
    a_huge_state: ("lstm_stateful", "the limit for a model"),
    a_state_that_was_not_reset: ("lstm_stateful", "READ_VARIABLE: .* whose states were reset"),
    states_that_change_places: ("lstm_stateful", "READ_VARIABLE: "),
    a_weight_that_is_nan: ("lstm", "WHILE: .* gives other numbers, or NaN"),
}


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.__name__)
def test_it_is_refused(change, tmp_path):
    name, message = CHANGES[change]
    file = File(name)
    tl.load(file.save(tmp_path))
    change(file)
    with pytest.raises(tl.FormatError, match=message):
        tl.load(file.save(tmp_path))


def test_a_variable_may_start_from_halves(tmp_path):
    file, x = File("lstm_stateful"), np.ones((1, 5, 3))
    start = file.model.subgraphs[file.first(file.main, "CALL_ONCE").builtinOptions.initSubgraphIndex]
    zeros, halves = file.first(start, "ASSIGN_VARIABLE").inputs[1], len(start.tensors)
    start.tensors.append(schema.TensorT([1, 4], schema.TensorType.FLOAT16))
    file.store(start, halves, np.zeros(4, np.float16))
    start.tensors[zeros].buffer = 0
    file.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.DEQUANTIZE))
    start.operators.insert(0, schema.OperatorT(len(file.model.operatorCodes) - 1, [halves], [zeros]))
    expected = tl.load(STORED / "lstm_stateful.tflite").predict(x)
    assert np.array_equal(tl.load(file.save(tmp_path)).predict(x), expected)


def test_a_kept_state_can_be_turned_off():
    net, x = tl.load(STORED / "lstm_stateful.tflite", stateful=False), np.ones((1, 5, 3))
    assert np.array_equal(net.predict(x), net.predict(x))
