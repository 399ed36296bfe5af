"""Published models give TFLite Micro's results, before and after a trip through a file of ours."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.paths import assert_plan_holds
from helpers.tflite_exports import versions
from helpers.tflite_runtimes import open_micro, run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")

TINY = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "str_ww_ref_model"]
INTEGER = [*TINY, "micro_speech_quantized", "person_detect", "trained_lstm_int8"]
MOBILENET = "mobilenet_v2_quantized_1x3x224x224"


@pytest.fixture
def file(shared_data):
    return lambda name: shared_data / "tflite" / f"{name}.tflite"


def varied(net, count):
    """Noise of every size around several levels, then the two extremes."""
    rng, shape = np.random.default_rng(0), net.layers[0]._shape
    zero_point = net.layers[0].quantization[1]
    levels, spreads = rng.choice([zero_point, zero_point, 0, -60], count), np.geomspace(2, 150, count)
    noise = [rng.normal(level, spread, shape) for level, spread in zip(levels, spreads, strict=True)]
    return np.clip([*noise, np.full(shape, -128), np.full(shape, 127)], -128, 127).astype(np.int8)


@pytest.mark.parametrize("name", INTEGER)
def test_int8_models_have_the_bits_of_tflite_micro(name, file, tmp_path):
    net = tl.load(file(name), max_batch_size=5)
    x = varied(net, 500 if name in ("ad01_int8", "trained_lstm_int8") else 10)
    y = net.predict(x, quantized=True)
    assert net.dtype == "int8" and len(np.unique(y)) > 4
    assert steps_apart(y, *run_micro(file(name), x)) == 0
    assert_plan_holds(net, training=False)
    net.save(tmp_path / "again.tflite")
    assert steps_apart(y[-4:], *run_micro(tmp_path / "again.tflite", x[-4:])) == 0


@pytest.mark.parametrize("name", ["kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "vww_96_float"])
def test_operators_keep_the_versions_that_their_converter_gave_them(name, file, tmp_path):
    tl.load(file(name)).save(tmp_path / "again.tflite")
    ours, theirs = versions(tmp_path / "again.tflite"), versions(file(name))
    assert len(ours) >= 5 and ours.items() <= theirs.items()


def test_a_channels_first_model_keeps_its_layout(file):
    net = tl.load(file(MOBILENET), max_batch_size=1)
    assert (net.inputs, net.outputs, net.layers[0]._shape) == (("input.5",), ("Xq.1",), (3, 224, 224))
    x = varied(net, 3)[1:3]
    assert steps_apart(net.predict(x, quantized=True), *run_micro(file(MOBILENET), x)) == 0


def test_float_ends_around_integers(file):
    net = tl.load(file("mcunet_vww"), max_batch_size=2)
    x = (varied(net, 6) + np.random.default_rng(1).random((80, 80, 3))).astype(np.float32) / 100
    np.testing.assert_array_equal(net.predict(x), *run_micro(file("mcunet_vww"), x))


@pytest.mark.parametrize(
    ("name", "largest"), [("pretrainedResnet", 255), ("vww_96_float", 1), ("trained_lstm", 1)]
)
def test_float_models(name, largest, file, tmp_path):
    net = tl.load(file(name), max_batch_size=4)
    rng = np.random.default_rng(0)
    x = rng.random((4, *net.layers[0]._shape), np.float32) * np.float32(largest)
    (expected,) = run_micro(file(name), x)
    assert_close(net.predict(x), expected)
    net.save(tmp_path / "again.tflite")
    assert_close(*run_micro(tmp_path / "again.tflite", x), expected)
    net.optimizer, labels = tl.Adam(1e-4), expected.argmin(axis=1)
    losses = [net.train_step(x, labels) for _ in range(4)]
    assert losses[-1] < losses[0]


def test_a_hybrid_model_is_as_near_to_litert_as_its_rounding_allows(file):
    """LiteRT rounds each map to 8 bits on the way into a convolution, in two ways. We do not round."""
    path = file("kws_ref_model_float32")
    net, x = tl.load(path), np.random.default_rng(0).normal(0, 3, (12, 49, 10, 1)).astype(np.float32)
    assert net.dtype == "float32"
    (reference,), (default,) = run_litert(path, x, "BUILTIN_REF"), run_litert(path, x, "AUTO")
    assert abs(net.predict(x) - default).max() < abs(reference - default).max() / 2


def test_person_detect_tells_its_photos_apart(file):
    image = pytest.importorskip("PIL.Image")
    photos = [
        np.array(image.open(file("").with_name(f"{name}.bmp")))[..., None] for name in ("no_person", "person")
    ]
    scores = tl.load(file("person_detect")).predict(np.array(photos).view(np.int8), quantized=True)
    assert scores.argmax(axis=1).tolist() == [0, 1]


def test_a_stateful_lstm_goes_on_as_in_tflite_micro(file):
    path = file("trained_lstm_int8")
    net = tl.load(path, stateful=True)
    x = varied(net, 6)
    ours = np.concatenate([net.predict(sample[None], quantized=True) for sample in x])
    assert steps_apart(ours, *run_micro(path, x, reset=False)) == 0 < steps_apart(ours, *run_micro(path, x))


@pytest.mark.parametrize("name", [*TINY, "micro_speech_quantized", "person_detect", MOBILENET])
def test_each_operator_is_at_most_one_pass(name, file):
    import tflite

    model = tflite.Model.GetRootAs(file(name).read_bytes())
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(graph.Operators(at).OpcodeIndex()) for at in range(graph.OperatorsLength())]
    kinds = [tflite.opcode2name(code.BuiltinCode()) for code in codes]
    computing = [kind for kind in kinds if kind not in ("RESHAPE", "TRANSPOSE", "PAD")]
    session = tl.load(file(name), max_batch_size=1)._session
    ops = [step.kind for step in session.plan(session.request(losses=())).layouts["one"].steps]
    assert ops.pop(0) == "screen"  # of float samples, for NaN
    assert len(ops) <= len(computing) + 3, ops  # with the input, and the output as floats and as integers


def test_a_cut_and_another_input_shape(file):
    path = file("pretrainedResnet_quant")
    whole = tl.load(path)
    cut = next(layer.name for layer in whole.layers if isinstance(layer, tl.Nonlinear))
    x = varied(whole, 2)
    expected = whole.predict(x, layer=cut, quantized=True).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(tl.load(path, outputs=[cut]).predict(x, quantized=True), expected)
    smaller = tl.load(path, outputs=cut, input_shape=(9, 12, 3)).predict(x[:, :9, :12], quantized=True)
    np.testing.assert_array_equal(smaller[:, :-1, :-1], expected[:, :8, :11])


def test_the_ends_keep_their_names_and_numbers(file):
    net, micro = tl.load(file("kws_ref_model")), open_micro(file("kws_ref_model"))
    for name, details in (("input_1", micro.get_input_details(0)), ("Identity", micro.get_output_details(0))):
        numbers = details["quantization_parameters"]
        assert net[name].quantization == (numbers["scales"][0], numbers["zero_points"][0])
        assert net[name]._shape == tuple(details["shape"][1:])
