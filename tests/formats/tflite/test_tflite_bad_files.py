"""What can't be imported is named in one error, and no damage gives anything but a FormatError."""

import struct
import sys
import warnings

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.random_networks import seeds
from helpers.refusals import refusal
from helpers.tflite_graphs import TANH, Graph, Index

import timlpy as tl

pytest.importorskip("tflite")

from timlpy._formats.tflite.nodes import CONVERTERS, FOLDERS


def test_one_error_lists_every_problem_and_where_to_cut(tmp_path):
    g = Graph(1, 6, 6, 2)
    x = g.COS(g.conv(g.x, 3, name="maps"), name="wave")
    x = g.conv(g.RELU(x), 3, fusedActivationFunction=TANH, name="late")
    g.TFLite_Detection_PostProcess(g.BATCH_MATMUL(x, x, name="product"), name="boxes")
    path = g.save(tmp_path)
    message = refusal("can't import", path=path)
    for part in (
        "COS: unsupported op (at 'wave')",
        "activation TANH",
        "'late'",
        "as in attention",
        "box decoding (at 'boxes')",
    ):
        assert part in message
    assert message.endswith("pass outputs=['maps']")
    assert tl.load(path, outputs=["maps"]).outputs == ("maps",)


@pytest.mark.parametrize(
    ("kind", "device"), [("ethos-u", "an Ethos-U"), ("edgetpu-custom-op", "an Edge TPU")]
)
def test_a_compiled_model_points_to_the_file_from_before(kind, device, tmp_path):
    """As Vela leaves it: commands, a scratch tensor that nothing defines, and conversions on the CPU."""
    g = Graph(1, 4, dtype="float32", integer=True)
    scratch = g.tensor([64], "uint8", name="scratch")
    y = g.op(kind, np.zeros(8, np.uint8), scratch, scratch, g.QUANTIZE(g.x), shape=(1, 3))
    g.DEQUANTIZE(y, dtype="float32")
    message = refusal(f"compiled for {device}", path=g.save(tmp_path))
    assert message.endswith("load the file that it was compiled from")


def test_an_unknown_operator_may_have_a_scratch_tensor(tmp_path):
    g = Graph(1, 4)
    g.Mystery(g.x, g.tensor([64], "uint8"))
    refusal("custom Mystery: unsupported op", path=g.save(tmp_path))


def sound(**fields):
    g = Graph(1, 4, **fields)
    g.dense(g.x, 3, name="y")
    return g


def changed(g, index, **fields):
    vars(g[index]).update(fields)
    return g


def with_inputs(g, *inputs):
    g.graph.operators[-1].inputs = list(inputs)
    return g


def with_op(kind, *inputs, **options):
    g = sound()
    g.op(kind, *inputs, **options)
    return g


FAULTS = {
    "is read before anything defines it": lambda: with_inputs(sound(), 3, 1, 2),
    "refers to tensor 9 of 4": lambda: with_inputs(sound(), 9, 1, 2),
    "input 1 is missing": lambda: with_inputs(sound(), 0),
    "refers to buffer 7": lambda: changed(sound(), 1, buffer=7),
    "holds 48 bytes; its shape": lambda: changed(sound(), 1, shape=[2**30, 2**30]),
    "none negative": lambda: changed(sound(), 1, shape=[-3, -4]),
    "up to 8 sizes": lambda: changed(sound(), 0, shape=[1] * 9),
    "does not fit": lambda: changed(sound(), 0, shape=[1, 5]),
    "type STRING": lambda: changed(sound(), 0, type=5),
    "the zero point 5, for INT16": lambda: sound(dtype="int16", numbers=(0.1, 5)),
    "a map of type INT32": lambda: sound(dtype="int32"),
    "the scale nan": lambda: sound(integer=True, numbers=(np.nan, 0)),
    "the zero point 300": lambda: sound(integer=True, numbers=(1, 300)),
    "its constants come to": lambda: with_op("FILL", [2**20, 2**20], 1.0),
    "more operands than the limit": lambda: with_op("TILE", Index(0), [1, 2**30]),
    "list more tensors than the limit": lambda: with_op("ADD_N", *[Index(0)] * 50_000),
    "as in an embedding": lambda: with_op("GATHER", Index(1), Index(0)),
    r"custom \\x1b\[2J: unsupported": lambda: with_op("\x1b[2J", Index(3)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(fault, tmp_path):
    refusal(fault, path=FAULTS[fault]().save(tmp_path))


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "empty"),
        (b"TFL", "not a TFLite"),
        (b"\x08\x07\x12\x07pytorch", "not a TFLite"),
        (b"\xff\xff\xff\x7fTFL3", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_other_files(content, fault, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(content)
    refusal(fault, path=path)


def test_too_many_operators_and_one_long_name(tmp_path):
    g = sound()
    g[3].name = "n" * 5_000_000
    assert len(tl.load(g.save(tmp_path)).outputs[0]) == 1024
    g.graph.operators *= 5001
    refusal("5,001 operators; the limit is 5,000", path=g.save(tmp_path))


def test_an_operator_may_leave_out_its_deprecated_code(tmp_path):
    g = sound()
    g.model.operatorCodes[0].deprecatedBuiltinCode = 0  # which alone would be ADD
    assert isinstance(tl.load(g.save(tmp_path))["y"], tl.Linear)


def test_arguments_that_do_not_fit(tmp_path):
    path = sound().save(tmp_path)
    for arguments, fault in (
        ({"outputs": ["z"]}, "outputs names 'z'.*own 'y'"),
        ({"input_shape": {"z": (4,)}}, "input_shape names 'z'; the model's inputs are 'x'"),
        ({"input_shape": (2, 2)}, r"expected 1 sizes, as in \(4,\)"),
        ({"constants": {"x": [1, 2]}}, r"the shape \(2,\); expected \(1, 4\)"),
    ):
        with pytest.raises(tl.FormatError, match=fault):
            tl.load(path, **arguments)


def test_a_missing_package_names_its_extra(tmp_path, monkeypatch):
    path = sound().save(tmp_path)
    monkeypatch.setitem(sys.modules, "tflite", None)
    monkeypatch.delitem(sys.modules, "timlpy._formats.tflite")
    with pytest.raises(ImportError, match=r"timlpy\[tflite\]"):
        tl.load(path)


def runs_or_is_refused(path):
    """Returns whether it ran."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            net = tl.load(path, threads=1, max_batch_size=1, memory_budget="8 MiB")
            net.memory(training=False)
        except tl.FormatError as error:
            assert str(error).startswith(str(path)) and str(error).isprintable()
            return False
        except tl.MemoryBudgetError:
            return False
        net.predict({name: np.ones((1, *net[name]._shape), np.float32) for name in net.inputs})
    return True


@pytest.fixture(scope="module", params=["float32", "int8", "stream"])
def content(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "net.tflite"
    if request.param == "stream":
        randomised([tl.Input((9, 2)), tl.Conv(2, 3), tl.Conv(2, 2)]).stream().save(path)
        return path.read_bytes()
    layers = [
        tl.Input((2, 5, 4), mean=1),
        tl.Conv(2, 2, padding=1, name="a"),
        tl.Nonlinear("prelu"),
        tl.Conv(2, 1, groups=2, name="b"),
    ]
    layers += [
        tl.Add(["a", "b"]),
        tl.Pooling(2),
        tl.Resize(scale=2, method="linear"),
        tl.Slice(1, 3, axis=2),
        tl.Reshape((8, 2)),
    ]
    net = randomised([*layers, tl.LSTM(2), tl.Linear(2), tl.Softmax()])
    net = net.quantize(normal(np.random.default_rng(0), 9, 2, 5, 4)) if request.param == "int8" else net
    net.save(path)
    return path.read_bytes()


def test_a_file_that_is_cut_short(content, tmp_path):
    for size in range(1, len(content) - 16, 41):  # the last bytes are padding
        (path := tmp_path / "model.tflite").write_bytes(content[:size])
        with pytest.raises(tl.FormatError):
            tl.load(path)


def test_damaged_bytes(content, tmp_path):
    words = [
        0,
        1,
        2,
        3,
        7,
        127,
        256,
        2**16,
        2**31 - 1,
        2**31,
        2**32 - 1,
        2**32 - 2,
        0x7F800000,
        0x7FC00000,
        0x7F000000,
    ]
    outcomes = []
    for seed in seeds(200):
        rng, data = np.random.default_rng(seed), bytearray(content)
        for place in rng.integers(len(data) - 4, size=rng.integers(1, 5)):
            if rng.random() < 0.5:
                struct.pack_into("<I", data, place - place % 4, rng.choice(words))
            else:
                data[place] ^= 1 << int(rng.integers(8))
        (path := tmp_path / f"{seed}.tflite").write_bytes(data)
        outcomes.append(runs_or_is_refused(path))
        path.unlink()
    assert 0.1 < np.mean(outcomes) < 0.9


def test_operators_with_any_operands(tmp_path):
    kinds, outcomes = sorted({kind.removeprefix("custom ") for kind in (*CONVERTERS, *FOLDERS)}), []
    for seed in seeds(8 * len(kinds)):
        rng = np.random.default_rng(seed)

        def shape(least=0, rng=rng):
            return rng.choice([1, 2, 2, 4], rng.integers(least, 5)).tolist()

        g = Graph(int(rng.choice([1, 1, 2])), *shape()[:3], integer=seed % 3 == 0, seed=seed)
        makers = [
            lambda g=g: g.x,
            lambda g=g: g.values(*shape()),
            lambda g=g: g.values(*g[g.x].shape[-1:], *[0] * (g.rng.random() < 0.2)),
            lambda rng=rng: rng.choice([-2, -1, 0, 0, 1, 1, 2, 2, 3, 2**31 - 1], shape()[:2]).astype(
                np.int32
            ),
            lambda: None,
        ]
        picks = [0 if rng.random() < 0.7 else rng.integers(4), *rng.integers(5, size=rng.integers(4))]
        g.op(
            kinds[seed % len(kinds)],
            *(makers[pick]() for pick in picks),
            shapes=[[1]] * int(rng.choice([1, 1, 1, 2])),
        )
        for key, value in vars(options := g.graph.operators[-1].builtinOptions or g).items():
            if options is not g and isinstance(value, (int, float)):
                setattr(options, key, type(value)(rng.choice([0, 0, 1, 1, 1, 2, 3])))
        g.ADD(g.graph.operators[-1].outputs[0], g.x) if rng.random() < 0.3 else None
        (folder := tmp_path / str(seed)).mkdir()
        outcomes.append(runs_or_is_refused(g.save(folder)))
    assert 0.1 < np.mean(outcomes) < 0.9
