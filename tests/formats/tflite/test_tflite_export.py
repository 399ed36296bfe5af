"""Exported networks give our results in LiteRT and in TFLite Micro, and come back as they were."""

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.layer_cases import ALL_CASES
from helpers.random_networks import random_network, seeds
from helpers.tflite_exports import imported, operators, results, samples, saved, versions, wholly_int8
from helpers.tflite_runtimes import open_litert, run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")


def check_floats(net, folder, x=None):
    path, runs_on_micro = saved(net, folder)
    x, expected = results(net, path, x or samples(net))
    runs = {
        "LiteRT": run_litert(path, x),
        "XNNPACK": run_litert(path, x, "AUTO"),
        "import": imported(path, x),
    }
    if runs_on_micro:
        runs["TFLite Micro"] = run_micro(path, x, len(expected))
    for what, outputs in runs.items():
        for theirs, ours in zip(outputs, expected, strict=True):
            assert_close(theirs, ours, what=what)
    return runs_on_micro


def check_integers(net, folder, x=None):
    """Returns whether TFLite Micro was the judge, which it is if it has every operator and all is int8."""
    small = wholly_int8(net, x or samples(net, 30))
    path, runs_on_micro = saved(small, folder)
    rng = np.random.default_rng(4)
    x = {
        name: rng.normal(small[name]._quantized.inputs[0].zero_point, 50, (4, *small[name]._raw_shape))
        .clip(-128, 127)
        .astype(np.int8)
        for name in net.inputs
    }
    x, expected = results(small, path, x, quantized=True)
    is_exact = runs_on_micro and all(layer.quantization for layer in small.layers)
    for kernels in ("BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"):
        assert [(y.shape, y.dtype) for y in run_litert(path, x, kernels)] == [
            (y.shape, y.dtype) for y in expected
        ]
    runs = {"import": imported(path, x, quantized=True)}
    if runs_on_micro:
        runs["TFLite Micro"] = run_micro(path, x, len(expected))
    for what, outputs in runs.items() if is_exact else ():
        assert [steps_apart(*pair) for pair in zip(outputs, expected, strict=True)] == [0] * len(expected), (
            what
        )
    return is_exact


def check_both(net, folder):
    """Returns whether TFLite Micro judged the integers. The refusals that remain are tested below."""
    try:
        check_floats(net, folder)
        return check_integers(net, folder)
    except tl.FormatError as error:
        assert "int8 LSTM has no" in str(error) or "would keep no state" in str(error)
        return False


@pytest.mark.parametrize(
    "name", [name for at, name in enumerate(ALL_CASES) if seeds(0) or not at % 4 or "-states-" in name]
)
def test_layers(name, tmp_path):
    case = ALL_CASES[name]
    check_both(randomised([tl.Input(case.shape, name="x"), *case.layers], threads=1), tmp_path)


def test_random_networks(tmp_path):
    judged = 0
    for seed in seeds(48):
        drawn = random_network(
            seed, deployed=seed % 2 == 0, several_ends=seed % 4 == 0, side_outputs=True, random_draws=True
        )
        try:
            judged += check_both(drawn.build(threads=1, max_batch_size=4), tmp_path)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{drawn}") from error
    assert judged >= 12


@pytest.mark.parametrize(
    "function", ["silu", "hard_sigmoid", "gelu_tanh", "mish", "softplus", "exp", "log", "sqrt", "reciprocal"]
)
def test_functions_that_are_spelled_out_keep_every_integer(function, tmp_path):
    x = np.linspace(0 if function in ("log", "sqrt") else -5, 6, 256, dtype=np.float32)[np.newaxis]
    small = tl.Network([tl.Input((256,)), tl.Nonlinear(function)]).quantize(
        x[:, 1:].repeat(2, axis=1)[:, 254:] + 0.3
    )
    path, runs_on_micro = saved(small, tmp_path)
    every = np.arange(-128, 128, dtype=np.int8)[np.newaxis]
    assert runs_on_micro and steps_apart(small.predict(every, quantized=True), *run_micro(path, every)) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"scale": 1 / 255},
        {"mean": [120, 110, 100], "scale": [0.02, 0.03, 0.01], "crop": (5, 4), "padding": (1, 0)},
        {"mean": np.arange(126).reshape(3, 6, 7), "scale": 0.01, "crop": 6, "padding": 2},
    ],
)
def test_an_int8_export_takes_a_cameras_bytes(settings, tmp_path):
    net = randomised([tl.Input((3, 6, 7), name="photo", **settings), tl.Conv(4, 3, name="maps")])
    photos = np.random.default_rng(0).integers(0, 256, (20, 3, 6, 7), np.uint8)
    check_floats(net, tmp_path, {"photo": photos.astype(np.float32)})
    small = net.quantize(photos)
    path, _ = saved(small, tmp_path)
    (first,), (last,) = open_litert(path).get_input_details(), open_litert(path).get_output_details()
    assert (first["quantization"], list(first["shape"])) == ((1, -128), [1, 6, 7, 3])
    assert last["quantization"] == small["maps"].quantization
    (y,), (scale, zero_point) = (
        run_micro(path, (photos ^ 128).view(np.int8).transpose(0, 2, 3, 1)),
        last["quantization"],
    )
    np.testing.assert_array_equal(
        (y.astype(np.float32) - zero_point) * np.float32(scale), small.predict(photos).transpose(0, 2, 3, 1)
    )


def test_a_classifier_is_as_lean_as_a_converters(tmp_path):
    layers = [
        tl.Input((3, 9, 9)),
        tl.Conv(8, 3, padding="same", bias=False),
        tl.BatchNorm(),
        tl.Nonlinear("relu", name="a"),
    ]
    layers += [
        tl.Conv(8, 3, padding=1, groups=8),
        tl.Dropout(name="b"),
        tl.Add(["a", "b"]),
        tl.Nonlinear("relu6"),
    ]
    net = randomised([*layers, tl.Pooling(3), tl.Linear(2), tl.Softmax()])
    net.classes = ["ash", "elm \N{DECIDUOUS TREE}"]
    for each in (net, net.quantize(samples(net, 20))):
        path, _ = saved(each, tmp_path)
        for _ in range(2):  # the second time, from the import
            assert (
                operators(path) == "CONV_2D DEPTHWISE_CONV_2D ADD MAX_POOL_2D RESHAPE FULLY_CONNECTED SOFTMAX"
            )
            assert list(open_litert(path).get_input_details()[0]["shape"]) == [1, 9, 9, 3]
            back = tl.load(path)
            assert list(back.classes) == list(net.classes)
            back.save(path)
    assert open_litert(path).get_signature_list() == {
        "serving_default": {"inputs": ["input1"], "outputs": ["softmax1"]}
    }


@pytest.mark.parametrize(
    "layers",
    [
        [tl.Input((3, 32, 32), padding=4, crop=32), tl.Reshape((-1,)), tl.Linear(10)],
        [tl.Input((3, 4, 5), padding=(0, 2, 2, 0), crop=(4, 5)), tl.Transpose((0, 2, 1, 3))],
        [tl.Input((2, 1, 8)), tl.Pooling(2, ceil=True)],
        [tl.Input((2, 1, 5)), tl.Pooling(2, method="mean", ceil=True)],
        [tl.Input((2, 5, 2)), tl.Pooling(4, stride=3, method="mean", count_padding=False, ceil=True)],
        [tl.Input((2, 3)), tl.Pooling(3, stride=9, ceil=True)],
    ],
    ids=str,
)
def test_a_border_that_is_cropped_and_windows_larger_than_their_input(layers, tmp_path):
    net = randomised(layers)
    assert check_floats(net, tmp_path) and check_integers(net, tmp_path)


@pytest.mark.parametrize(
    ("layer", "kind", "of_floats", "of_integers"),
    [
        (tl.Conv(4, 3), "CONV_2D", 1, 3),
        (tl.Conv(4, 3, groups=2), "CONV_2D", 6, 6),
        (tl.Conv(4, 3, groups=4), "DEPTHWISE_CONV_2D", 1, 3),
        (tl.Conv(4, 3, groups=4, dilation=2), "DEPTHWISE_CONV_2D", 2, 3),
        (tl.ConvTranspose(2, 2), "TRANSPOSE_CONV", 3, 3),
        (tl.Linear(3), "FULLY_CONNECTED", 1, 4),
        (tl.Resize(scale=2, method="linear"), "RESIZE_BILINEAR", 3, 3),
        (tl.Resize(scale=2, method="linear", coordinates="asymmetric"), "RESIZE_BILINEAR", 1, 2),
        (
            tl.Resize(size=11, coordinates="align_corners", rounding="round_prefer_ceil"),
            "RESIZE_NEAREST_NEIGHBOR",
            3,
            3,
        ),
        (tl.Pad(1, mode="reflect"), "MIRROR_PAD", 1, 2),
        (tl.Nonlinear("leaky_relu"), "LEAKY_RELU", 1, 1),
    ],
    ids=str,
)
def test_operators_have_the_versions_of_tensorflows_converter(layer, kind, of_floats, of_integers, tmp_path):
    net = randomised([tl.Input((4, 6, 6)), layer])
    assert versions(saved(net, tmp_path)[0])[kind] == of_floats
    assert versions(saved(wholly_int8(net, samples(net, 20)), tmp_path)[0])[kind] == of_integers


def test_a_map_with_two_readers_takes_in_neither(tmp_path):
    layers = [
        tl.Input((2, 4, 4)),
        tl.Conv(4, 1),
        tl.Dropout(name="fork"),
        tl.Nonlinear("relu"),
        tl.BatchNorm(inputs="fork"),
    ]
    layers += [
        tl.Conv(4, 1, inputs="fork"),
        tl.Transpose((0, 2, 1, 3)),
        tl.Scale(),
        tl.Dropout(inputs="input1"),
    ]
    net = randomised(layers)
    assert check_floats(net, tmp_path) and check_integers(net, tmp_path)


def test_litert_overwrites_no_map_that_is_still_needed(tmp_path):
    layers = [tl.Input((5, 4)), tl.Conv(4, 1), tl.Nonlinear("elu", alpha=0.3, name="fork"), tl.Softmax()]
    check_floats(randomised([*layers, tl.Linear(2), tl.Linear(3, inputs="fork")]), tmp_path)


def test_a_projection_that_would_overrun_litert_is_spelled_out(tmp_path):
    assert check_floats(randomised([tl.Input((2, 32)), tl.LSTM(29, cifg=True, projection=150)]), tmp_path)
    assert "LSTM" not in operators(tmp_path / "net.tflite")


def test_a_stateful_lstm_keeps_its_state(tmp_path):
    net = randomised([tl.Input((2, 3)), tl.LSTM(4, stateful=True)])
    x = normal(np.random.default_rng(0), 5, 2, 3)
    path, _ = saved(net, tmp_path)
    assert_close(np.concatenate([net.predict(each[None]) for each in x]), *run_micro(path, x, reset=False))


def test_float16_weights_are_stored_so(tmp_path):
    whole = randomised(
        [tl.Input((8, 5, 5)), tl.Conv(64, 3), tl.BatchNorm(), tl.Reshape((9, 64)), tl.LSTM(32), tl.Linear(3)]
    )
    half, x = whole.copy(dtype="float16"), samples(whole)["input1"]
    whole.save(tmp_path / "whole.tflite")
    with pytest.warns(UserWarning, match="TFLite Micro lacks float16 weights"):
        half.save(path := tmp_path / "half.tflite")
    assert path.stat().st_size < 0.6 * (tmp_path / "whole.tflite").stat().st_size
    assert_close(*run_litert(path, x.transpose(0, 2, 3, 1)), half.copy(dtype="float32").predict(x))


@pytest.mark.parametrize(
    ("layer", "lacks"),
    [
        (tl.Norm(name="it"), "LOCAL_RESPONSE_NORMALIZATION"),
        (tl.Nonlinear("gelu", name="it"), "GELU"),
        (tl.Nonlinear("power", alpha=3, name="it"), "POW"),
        (tl.LSTM(3, peephole=True, name="it"), "an LSTM's peephole"),
        (tl.LSTM(3, cifg=True, name="it"), "an LSTM's cifg"),
        (tl.LSTM(3, projection=2, name="it"), "an LSTM's projection"),
    ],
)
def test_what_only_tflite_micro_lacks_gets_a_warning(layer, lacks, tmp_path):
    net, path = randomised([tl.Input((5, 6)), layer]), tmp_path / "net.tflite"
    with pytest.warns(UserWarning, match=rf"TFLite Micro lacks {lacks} \(it\)") as caught:
        net.save(path)
    assert caught[0].filename == __file__
    x = samples(net, 40)["input1"]
    assert_close(*run_litert(path, x), net.predict(x))
    small = net.quantize(x)
    saved(small, tmp_path)
    (scale, zero_point) = small["input1"].quantization
    x = np.clip(np.round(x / scale) + zero_point, -128, 127).astype(np.int8)
    assert steps_apart(*run_litert(path, x), small.predict(x, quantized=True)) <= (
        4 if isinstance(layer, tl.LSTM) else 1
    )


def test_what_tflite_cannot_express_is_refused_by_name(tmp_path):
    path = tmp_path / "net.tflite"
    path.write_bytes(b"before")
    layers = [
        tl.Input((300, 2)),
        tl.GRU(2, sequence=True, name="long"),
        tl.Pooling(100),
        tl.GRU(2, stateful=True, name="kept"),
    ]
    with pytest.raises(tl.FormatError, match=r"long: .* at most 256 steps.*; kept: .*keep no state"):
        tl.Network(layers).save(path)
    net = tl.Network(
        [
            tl.Input((8, 2)),
            tl.Conv(2, 3, name="taps"),
            tl.LSTM(2, activation="relu", sequence=True, name="odd"),
        ]
    )
    with pytest.raises(tl.FormatError, match="odd: TFLite's int8 LSTM has no activation 'relu'"):
        net.quantize(samples(net)).save(path)
    with pytest.raises(tl.FormatError, match=r"odd.*waits for the stream's first steps"):
        net.stream().save(path)
    assert path.read_bytes() == b"before" and len(list(tmp_path.iterdir())) == 1
