"""Recurrent layers with their states in and out, and streams, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from helpers.compare import assert_close, assert_small, tensor_errors
from helpers.draws import normal
from helpers.onnx_graphs import Graph, kinds, onnx, predictions, run, session_of

import timlpy as tl

pytestmark = pytest.mark.filterwarnings("ignore:.*here the batch comes first")

SWAP = (1, 0, 2)
PARTS = {"RNN": ("h",), "GRU": ("h",), "LSTM": ("h", "c")}


def with_inputs(graph, **shapes):
    graph.inputs += [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    return graph


def recurrent(g, op, x, *firsts, directions=1, features=3, **attributes):
    rows = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = [g.weights(directions, *shape) for shape in ((rows, features), (rows, 4), (2 * rows,))]
    return getattr(g, op)(x, *weights, "", *firsts, hidden_size=4, outputs=1 + len(PARTS[op]), **attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"), [("RNN", {}), ("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
)
@pytest.mark.parametrize("batch", [1, "batch"])
def test_states_in_and_out(op, attributes, direction, batch, tmp_path):
    count, rng = 1 + (direction == "bidirectional"), np.random.default_rng(0)
    options = {"directions": count, "direction": direction, **attributes}
    samples = 1 if batch == 1 else 3
    x = {"x": normal(rng, samples, 5, 3)} | {name: normal(rng, samples, count, 4) for name in PARTS[op]}

    g = with_inputs(Graph(batch, 5, 3), **dict.fromkeys(PARTS[op], (count, batch, 4)))
    names = recurrent(g, op, g.Transpose("x", perm=SWAP), *PARTS[op], **options)
    path = g.save(tmp_path, *names)
    theirs = run(
        path, {name: values if name == "x" else values.transpose(SWAP) for name, values in x.items()}
    )
    expected = [np.moveaxis(theirs[name], -2, 0) for name in names]
    net = tl.load(path)
    assert kinds(net).count(op) == count
    for actual, wanted in zip(map(net.predict(x).get, names), expected, strict=True):
        assert_close(actual.reshape(wanted.shape) if batch == 1 else actual, wanted)

    # ONNX Runtime lacks layout=1, so that has the same reference.
    g = with_inputs(Graph(batch, 5, 3), **dict.fromkeys(PARTS[op], (batch, count, 4)))
    names = recurrent(g, op, "x", *PARTS[op], layout=1, **options)
    for actual, wanted in zip(
        map(tl.load(g.save(tmp_path, *names)).predict(x).get, names), expected, strict=True
    ):
        assert_close(actual, wanted)


@pytest.mark.parametrize("firsts", [("constant", ""), ("", "constant"), ("", "computed")])
def test_a_first_state_that_is_no_input(firsts, tmp_path):
    g = Graph(2, 5, 3)
    x = g.Transpose("x", perm=SWAP)
    states = {
        "constant": g.weights(1, 1, 4).repeat(2, 1),
        "computed": g.MatMul(g.ReduceMean(x, axes=[0]), g.weights(3, 4)),
        "": "",
    }
    path = g.save(tmp_path, g.Squeeze(recurrent(g, "LSTM", x, *map(states.get, firsts))[2], [0]))
    x = normal(np.random.default_rng(0), 4, 5, 3)
    assert_small(tensor_errors(predictions(tl.load(path), x), run(path, x)))
    with pytest.raises(tl.FormatError, match="no state of its own to keep"):
        tl.load(path, stateful=True)


@pytest.mark.parametrize(("sequence", "reverse"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("kind", ["lstm", "gru", "reset before"])
def test_export_with_states_as_layers(kind, sequence, reverse, tmp_path):
    parts = ("output", "cell")[: 1 + (kind == "lstm")]
    options = {"sequence": sequence, "reverse": reverse, "inputs": ["x", *parts], "name": "rnn"}
    layer = (
        tl.LSTM(4, peephole=True, **options)
        if kind == "lstm"
        else tl.GRU(4, reset_after=kind == "gru", **options)
    )
    layers = [tl.Input((5, 3), name="x"), *(tl.Input((4,), name=part) for part in parts), layer, tl.Linear(2)]
    net = tl.Network([*layers, *(tl.FinalState(part, inputs="rnn") for part in parts)], seed=0)
    rng, path = np.random.default_rng(0), tmp_path / "net.onnx"
    x = {name: normal(rng, 3, *net[name]._shape) for name in net.inputs}
    net.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert_small(tensor_errors(run(path, x), net.predict(x)))
    assert_small(tensor_errors(tl.load(path).predict(x), net.predict(x)))


def calls(path, chunks):
    """ONNX Runtime's first output for each chunk, with the further outputs fed back to the further inputs."""
    session = session_of(path)
    first, *others = session.get_inputs()
    state = [np.zeros((len(chunks[0]), *each.shape[1:]), np.float32) for each in others]
    results = []
    for chunk in chunks:
        y, *state = session.run(
            None, {first.name: chunk, **{each.name: s for each, s in zip(others, state, strict=True)}}
        )
        results.append(y)
    return np.stack(results)


STREAMS = {
    "causal": lambda: [
        tl.Input((24, 3)),
        tl.Pad((4, 0)),
        tl.Conv(4, 3, dilation=2),
        tl.GRU(4, sequence=True),
        tl.RNN(4, activation="relu", sequence=True),
    ],
    "warm_up": lambda: [
        tl.Input((24, 3)),
        tl.Conv(4, 6),
        tl.LSTM(4, sequence=True),
        tl.Conv(2, 2),
        tl.GRU(3),
    ],
    "borders": lambda: [
        *(tl.Input((24, 3)), tl.Conv(4, 4), tl.Pad((2, 0), mode="edge"), tl.Conv(4, 3)),
        *(tl.Pad((1, 0), value=2), tl.Conv(4, 2), tl.Pooling(3, stride=1, padding=(2, 0, 0, 0))),
    ],
    "image": lambda: [
        tl.Input((2, 24, 5)),
        tl.Conv(3, 3),
        tl.Pad((2, 0, 0, 0), mode="edge"),
        tl.Conv(2, (3, 1)),
    ],
}


@pytest.mark.parametrize("steps", [1, 2, 8])
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_with_its_state_as_inputs_and_outputs(name, steps, tmp_path):
    stream, path = tl.Network(STREAMS[name](), seed=0).stream(steps), tmp_path / "stream.onnx"
    chunks = normal(np.random.default_rng(0), 12, 2, *stream.layers[0]._raw_shape)
    expected = np.stack([stream.predict(chunk) for chunk in chunks])
    stream.save(path)
    onnx.checker.check_model(path, full_check=True)
    # A maximum over no real step yet is -inf here, and the lowest finite number in ONNX Runtime.
    actual, start = calls(path, chunks), np.isneginf(expected)
    assert (actual[start] <= np.finfo(np.float32).min).all()
    assert_close(actual[~start], expected[~start])

    stream.save(path, state=False)
    np.testing.assert_allclose(calls(path, chunks[:1]), actual[:1], atol=1e-5)


def stateful_network():
    layers = [tl.LSTM(4, sequence=True, stateful=True), tl.GRU(3, stateful=True), tl.Linear(2)]
    return tl.Network([tl.Input((2, 3)), *layers], seed=0)


@pytest.mark.parametrize("options", [{}, {"state": True}])
def test_a_state_goes_out_and_comes_back_in(tmp_path, options):
    net, path = stateful_network(), tmp_path / "net.onnx"
    net.save(path, **options)
    assert tl.load(path).inputs == ("input1", "lstm1.output.in", "lstm1.cell.in", "gru1.output.in")
    back = tl.load(path, stateful=True)
    assert (back.inputs, back.outputs, kinds(back)) == (net.inputs, net.outputs, "LSTM GRU Linear")
    chunks = normal(np.random.default_rng(0), 6, 3, 2, 3)
    for network in net, back:
        assert_close(np.stack([network.predict(chunk) for chunk in chunks]), calls(path, chunks))


def test_a_file_with_a_state_gives_no_answer_without_it(tmp_path):
    stateful_network().save(tmp_path / "net.onnx")
    with pytest.raises((TypeError, ValueError), match=r"lstm1\.output\.in"):
        tl.load(tmp_path / "net.onnx").predict(np.ones((1, 2, 3)))


@pytest.mark.filterwarnings("error")
def test_without_its_state_each_call_starts_from_zeros(tmp_path):
    net, path = stateful_network(), tmp_path / "net.onnx"
    net.save(path, state=False)
    x = normal(np.random.default_rng(0), 3, 2, 3)
    first = net.predict(x)
    assert_close(calls(path, [x, x]), np.stack([first, first]))


def test_a_timl_file_keeps_what_it_saved_unless_asked(tmp_path):
    net, path, x = stateful_network(), tmp_path / "net.timl", np.ones((1, 2, 3))
    first = net.predict(x)
    net.save(path)
    second = net.predict(x)
    assert np.abs(first - second).max() > 1e-3
    assert_close(tl.load(path).predict(x), second)
    tl.load(path, stateful=False).save(path)
    for stateful, then in (None, first), (True, second):
        back = tl.load(path, stateful=stateful)
        assert_close(back.predict(x), first)
        assert_close(back.predict(x), then)


def test_a_state_that_cannot_be_kept_or_written(tmp_path):
    g = with_inputs(Graph(1, 5, 3), h=(1, 1, 4), c=(1, 1, 4))
    steps, output, cell = recurrent(g, "LSTM", g.Transpose("x", perm=SWAP), "h", "c")
    with pytest.raises(tl.FormatError, match="'c' starts a recurrent layer, but no output gives"):
        tl.load(g.save(tmp_path, steps, output, g.Tanh(cell)), stateful=True)
    with pytest.raises(tl.FormatError, match="'h' holds more than the state"):
        tl.load(g.save(tmp_path, g.Add(output, "h"), output, cell), stateful=True)
    assert tl.load(g.save(tmp_path, output, cell), stateful=True).outputs == (cell,)
    with pytest.raises(TypeError, match="stateful"):
        tl.load(g.save(tmp_path, steps), stateful="yes")
    with pytest.raises(ValueError, match=r"state=True goes with an \.onnx file"):
        stateful_network().save(tmp_path / "net.timl", state=True)
    with pytest.raises(ValueError, match="no layer keeps a state"):
        tl.Network([tl.Input((2, 3)), tl.GRU(2)]).save(tmp_path / "net.onnx", state=True)
    assert not list(tmp_path.glob("net.*"))


def speech(rng, count):
    """Bursts of a buzzing voice with a gliding pitch, in faint noise."""
    time = np.arange(count) / 16000
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(2 * np.pi * 3 * time)) / 16000
    voice = sum(np.sin(k * phase) * np.exp(-(((k - 5) / 3) ** 2)) for k in range(1, 20))
    return np.float32(0.1 * voice * (np.sin(2 * np.pi * 1.5 * time) > 0) + 0.003 * rng.normal(size=count))


@pytest.mark.parametrize("name", ["silero_vad_16k", "dtln_1"])
def test_a_deployed_model_over_many_calls(name, shared_data):
    path, rng = shared_data / "edge_models" / f"{name}.onnx", np.random.default_rng(0)
    if name == "dtln_1":
        chunks = np.float32(np.abs(np.fft.rfft(speech(rng, 60 * 512).reshape(60, 1, 1, 512))))
        (source, carrier), state, options = ("input_2", "input_3"), np.zeros((1, 2, 128, 2), np.float32), {}
    else:
        chunks = speech(rng, 60 * 2 * 576).reshape(2, 60, 576).transpose(SWAP)
        (source, carrier), state = ("input", "state"), np.zeros((2, 2, 128), np.float32)
        options = {"constants": {"sr": 16000}, "input_shape": {"input": (576,)}}
    fixed = {key: np.array(value) for key, value in options.get("constants", {}).items()}
    session, net, keeping = (
        session_of(path),
        tl.load(path, **options),
        tl.load(path, stateful=True, **options),
    )
    ours, results = state, []
    for chunk in chunks:
        expected, state = session.run(None, {source: chunk, carrier: state, **fixed})
        actual, ours = net.predict({source: chunk, carrier: ours}).values()
        results.append((expected, actual, keeping.predict(chunk)))
    expected, *others = map(np.stack, zip(*results, strict=True))
    assert np.ptp(expected) > 0.1
    for actual in others:
        assert_close(actual, expected)
    assert_close(ours, state if name == "dtln_1" else state.transpose(SWAP))


def along_the_first_axis(folder, *shape):
    """A GRU that has an axis of length 1 where its batch would be."""
    g = Graph(*shape)
    every, _ = recurrent(g, "GRU", g.Reshape("x", [-1, 1, 6]), features=6)
    return g.save(folder, g.Squeeze(every, [1, 2]))


@pytest.mark.parametrize("shape", [("batch", 6), ("batch", 1, 6), ("", 1, 2, 3)])
def test_an_op_along_an_open_batch_takes_each_sample_alone(shape, tmp_path):
    path, x = along_the_first_axis(tmp_path, *shape), normal(np.random.default_rng(0), 3, *shape[1:])
    with pytest.warns(UserWarning, match="each sample is a sequence of its own"):
        net = tl.load(path)
    for sample, actual in zip(x, net.predict(x), strict=True):
        assert_close(actual[None], *run(path, sample[None]).values())


@pytest.mark.parametrize("steps", [5, "time"])
def test_an_input_without_a_batch_is_one_sequence(steps, tmp_path):
    path, x = along_the_first_axis(tmp_path, steps, 6), normal(np.random.default_rng(0), 3, 5, 6)
    net = tl.load(path, input_shape=None if steps == 5 else (5, 6))
    for sample, actual in zip(x, net.predict(x), strict=True):
        assert_close(actual, *run(path, sample).values())
    if steps != 5:
        with pytest.raises(tl.FormatError, match="give it with input_shape="):
            tl.load(path)
