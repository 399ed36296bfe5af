"""MicroFrontend gives the integers of TFLite Micro's front ends, wherever it runs."""

import pickle
import re

import numpy as np
import pytest
from helpers.draws import randomised
from helpers.exported import MACHINES, Program, check
from helpers.speech import hard_sounds, micro_speech_bytes, wake_word_features
from helpers.streams import fed
from numpy.testing import assert_array_equal

import timlpy as tl

SAMPLES = 3840
SOUNDS = hard_sounds(SAMPLES)


def frontend(shape=SAMPLES, hop=320, **options):
    return tl.Network([tl.Input(shape), tl.MicroFrontend(hop=hop)], **options)


def classifier(shape=SAMPLES, **options):
    body = [tl.MicroFrontend(hop=160), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Conv(3, 2)]
    return randomised([tl.Input(shape), *body], **options)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_hop_of_160_is_micro_wake_words(isa, threads):
    sounds = hard_sounds(16000)
    features = frontend(16000, 160, threads=threads).predict(sounds)
    assert_array_equal(features, [wake_word_features(sound) for sound in sounds])


def test_a_hop_of_320_is_micro_speechs(shared_data):
    sounds = hard_sounds(16000)
    integers = np.round(frontend(16000).predict(sounds) * 25.6)
    as_bytes = np.clip((integers * 256 + 333) // 666 - 128, -128, 127)  # as its last operators have it
    assert_array_equal(as_bytes, [micro_speech_bytes(shared_data, sound) for sound in sounds])


def test_channels_are_apart_and_floats_are_rounded_to_counts():
    three = np.stack([SOUNDS[0], SOUNDS[3], SOUNDS[7]])
    inexact = three + np.where(three == -32768, -1e6, 0.3)
    assert_array_equal(
        frontend((SAMPLES, 3)).predict(inexact.T[None])[0], np.hstack(frontend().predict(three))
    )


@pytest.mark.parametrize(("shape", "quantised"), [(SAMPLES, True), ((SAMPLES, 1), False)])
@pytest.mark.parametrize(("hop", "steps"), [(160, 160), (160, 480), (320, 640), (480, 480), (640, 640)])
def test_a_stream_carries_the_noise_and_leaves_its_warm_up_out(shape, hop, steps, quantised):
    net, x = frontend(shape, hop), SOUNDS.reshape(len(SOUNDS), *np.atleast_1d(shape))
    expected = net.predict(x)
    stream = (net.quantize(x) if quantised else net).stream(steps)
    for _ in range(2):
        assert_array_equal(np.hstack(fed(stream, x, steps))[:, stream.delay :], expected)
        stream.reset_state()


@pytest.mark.parametrize("shape", [1920, (1920, 1)])
def test_the_noise_starts_anew_in_each_sliding_window(shape):
    net, x = frontend(shape), SOUNDS.reshape(len(SOUNDS), SAMPLES, *np.atleast_1d(shape)[1:])
    assert_array_equal(fed(net.stream(640, window=True), x, 640)[-1], net.predict(x[:, -1920:]))


def test_a_stream_goes_on_from_a_file_or_a_pickle(tmp_path):
    stream, (first, second) = frontend(hop=160).stream(1920), np.split(SOUNDS, 2, axis=1)
    stream.predict(first)
    stream.save(tmp_path / "stream.timl")
    copies = tl.load(tmp_path / "stream.timl"), pickle.loads(pickle.dumps(stream))
    for each in copies:
        assert_array_equal(each.predict(second), frontend(hop=160).predict(SOUNDS)[:, 10:])


def test_quantising_keeps_all_16_bits(tmp_path):
    net = classifier()
    small = net.quantize(SOUNDS // 64, tolerance=None, maps="int8")
    assert small.layers[0].raw_quantization == (1, 0)
    assert [layer.precision[1] for layer in small.layers[:3]] == ["int16", "int16", "int8"]
    features = net.predict(SOUNDS, layer="micro_frontend1")
    assert_array_equal(small.predict(SOUNDS, layer="micro_frontend1"), features)
    small.save(tmp_path / "small.timl")
    assert_array_equal(tl.load(tmp_path / "small.timl").predict(SOUNDS), small.predict(SOUNDS))
    with pytest.raises(ValueError, match="micro_frontend1: maps asks for int8, but a front end"):
        net.quantize(SOUNDS, maps={"micro_frontend1": "int8"})


def test_the_layers_after_it_learn():
    layers = [tl.Input(SAMPLES), tl.MicroFrontend(), tl.Reshape(-1), tl.Linear(len(SOUNDS)), tl.Softmax()]
    net = tl.Network(layers, seed=0, optimizer=tl.Adam(0.001))
    losses = net.fit(SOUNDS, np.arange(len(SOUNDS)), epochs=30, progress=False).loss
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("shape", [SAMPLES, (SAMPLES, 1)])
def test_bands_give_the_same_bits(shape, tmp_path):
    x = SOUNDS[:2].reshape(2, *np.atleast_1d(shape))
    body = [tl.MicroFrontend(hop=32), tl.Conv(64, 3), tl.Nonlinear("relu"), tl.Conv(1, 3)]
    small = randomised([tl.Input(shape), *body]).quantize(x, tolerance=None)
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        small.memory(target="portable", ram=1)
    assert refusal.value.minimum < 2 * SAMPLES + 2 * 40 * small["micro_frontend1"].row
    rows = Program(small, tmp_path, "sanitized", ram=refusal.value.minimum).predict(x).results()
    assert_array_equal([row[0] for row in rows], small.predict(x, quantized=True))


@pytest.mark.parametrize(
    ("target", "machine", "hop"),
    [
        ("cortex-m0plus", "m0", 160),
        ("cortex-m4", "m4", 320),
        ("cortex-m55", "m55", 160),
        ("rv32imc", "rv32", 320),
        ("portable", "sanitized", 320),
        ("portable", "plain", 160),
        ("neon", "aarch64", 160),
    ],
)
def test_an_exported_stream_has_the_same_bits(target, machine, hop, tmp_path):
    net = frontend(hop=hop).quantize(SOUNDS)
    stream = net.stream(1280)
    program = Program(stream, tmp_path, machine, target=target)
    for sound in SOUNDS:
        program.reset()
        program.predict(sound.reshape(-1, 1280))
    features = np.reshape([row[0] for row in program.results()], (len(SOUNDS), -1, 40))
    assert_array_equal(features[:, stream.delay :], net.predict(SOUNDS, quantized=True))


def test_a_quantised_file_uses_no_float(tmp_path):
    classifier().quantize(SOUNDS, tolerance=None).stream(320).save(tmp_path / "a.c", target="cortex-m0plus")
    only_the_run = ["-ffunction-sections", "-nostartfiles", "-Wl,--gc-sections,-e,a_run"]
    check([*MACHINES["m0"].require().compiler, *only_the_run, "a.c", "-o", "a.elf"], tmp_path)
    symbols = check(["arm-none-eabi-nm", "a.elf"], tmp_path)
    assert "micro_split" in symbols and not re.search(r"__aeabi_([fd]|u?[il]2[fd])", symbols)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: frontend(479), "a frame has 480 samples"),
        (lambda: frontend((1, 500, 1)), "expected a vector of samples"),
        (lambda: frontend(dtype="float16").predict(SOUNDS), "float16 would round its 16-bit counts"),
        (
            lambda: tl.Network([tl.Input(480), tl.Scale(), tl.MicroFrontend()]).memory(training=True),
            "no gradient passes",
        ),
    ],
)
def test_what_it_cannot_do_is_named(use, words):
    with pytest.raises(ValueError, match=f"micro_frontend1: {words}"):
        use()


def test_a_nan_is_not_taken_for_silence():
    with pytest.raises(ValueError, match="input1: sample 0 of x holds nan"):
        frontend().predict(np.full((1, SAMPLES), np.nan))


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_other_formats_refuse_it(suffix, tmp_path):
    with pytest.raises(ValueError, match=r"micro_frontend1: .*save only the layers after it"):
        frontend().save(tmp_path / f"net.{suffix}")
