"""Folders of sounds as DATA, and sound files in `predict`."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import timlpy as tl


@pytest.fixture
def tones(run):
    for name, hertz in ("low", 300), ("high", 1200), ("../noise", 3000):
        (folder := Path("tones", name)).mkdir(parents=True)
        for number in range(6):
            tone = 0.3 * np.sin(2 * np.pi * (hertz + 10 * number) * np.arange(1500) / 8000)
            soundfile.write(folder / f"{number}.wav", tone, 8000)


def save(shape, *body, **settings):
    layers = [tl.Input(shape, **settings), *body, tl.Reshape(-1), tl.Linear(2), tl.Softmax()]
    tl.Network(layers, seed=0, optimizer=tl.Adam(0.01)).save("new.timl")


def test_a_front_end_says_how_sounds_are_read(run, tones):
    save(1600, tl.MicroFrontend())
    run("train new.timl tones --epochs 8 --shift 0.02 --gain 6 --noise noise --holdout 0.3 -o a.timl")
    run("convert a.timl b.timl --quantize tones")
    assert json.loads(run("evaluate b.timl tones --json").out)["accuracy"] == 1
    lines = run("predict b.timl tones/low/0.wav tones/high").out.splitlines()
    assert [line.split()[1] for line in lines] == ["low"] + ["high"] * 6


@pytest.mark.parametrize(("shape", "option"), [(400, "--rate 8000"), ((400, 1), "--seconds 0.05")])
@pytest.mark.parametrize("suffix", ["timl", "onnx"])
def test_a_model_keeps_the_rate(shape, option, suffix, run, tones):
    save(shape, scale=1e-5)
    assert "pass --rate" in run("train new.timl tones", status=1).err
    run(f"train new.timl tones {option} -o a.{suffix}")
    run(f"predict a.{suffix} tones/low/0.wav -o out.npz")
    centre = soundfile.read("tones/low/0.wav", dtype="int16")[0][550:950]
    expected = tl.load(f"a.{suffix}").predict(centre.reshape(1, *np.atleast_1d(shape)))
    assert_allclose(next(iter(np.load("out.npz").values())), expected, rtol=1e-5)


def test_the_keyword_spotter_is_built_for_the_rate_the_length_and_the_classes(run, tones):
    run("train keyword_spotter tones --rate 4000 --seconds 0.2 --epochs 40 --seed 0 -o a.timl")
    net = tl.load("a.timl")
    assert (net.layers[0].input_params.shape, net.layers[-1].channel) == ((800,), 2)
    assert json.loads(run("evaluate a.timl tones --json").out)["accuracy"] == 1
    assert "takes --rate and --seconds" in run("memory keyword_spotter --scale 2", status=1).err


def test_a_stream_hears_each_whole_recording(run, tones):
    net = tl.Network([tl.Input(3200), tl.MicroFrontend()])
    net.stream(640).save("live.timl")
    run("predict live.timl tones/low -o out.npz")
    x = next(iter(tl.datasets.AudioFolder("tones", rate=16000, seconds=3000 / 16000)))
    heard = next(iter(np.load("out.npz").values())).reshape(6, 10, 40)[:, 1:]
    expected = net.predict(np.pad(x[0][x[1] == 1], ((0, 0), (0, 200))))
    assert_array_equal(np.unique(heard, axis=0), np.unique(expected, axis=0))
    assert "0.wav[640:1280]" in run("predict live.timl tones/low/0.wav").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train new.timl tones --rate 8000", "the model takes sound at 16000 Hz"),
        ("evaluate new.timl tones --seconds 1", "1600 samples, which at 16000 Hz are 0.1 seconds"),
        ("train new.timl tones --normalize", "--normalize is not for sound"),
        ("train new.timl tones --window 3", "holds sounds, but"),
        ("train lenet digits --shift 0.1", "go with a folder of sounds"),
        ("predict image.timl tones/low/0.wav", "found sound, but the model takes samples of shape (1, 4, 4)"),
    ],
)
def test_what_does_not_fit_is_named(line, words, run, tones):
    save((1, 4, 4))
    Path("new.timl").rename("image.timl")
    save(1600, tl.MicroFrontend())
    assert words in run(line, status=1).err


def test_a_sliding_stream_knows_its_rate_and_marks_its_warm_up(run, tones):
    save(1000, tl.Pad((0, 0)), tl.MelSpectrogram(4, 128, 100, rate=8000))
    made = run("convert new.timl live.timl --stream 300 --sliding").out
    assert "the first 3 outputs of softmax1 are warm-up" in made
    lines = run("predict live.timl tones/low/0.wav tones/high/0.wav").out.splitlines()
    assert [line.endswith("(warm-up)") for line in lines] == [True, True, True, False, False] * 2
    answers = map(json.loads, run("predict live.timl tones/low/0.wav --json").out.splitlines())
    assert [answer.get("warm_up", False) for answer in answers] == [True, True, True, False, False]
    assert "the first 3 outputs" in run("convert live.timl live.c").out


def test_convert_shows_how_much_of_the_window_a_call_repeats(run):
    save((40, 2), tl.Conv(3, 2, stride=2))  # 12 multiply-adds a step, and 120 in the Linear layer
    for steps, count in (4, 144), (5, 360):
        said = run(f"convert new.timl live.timl --stream {steps} --sliding").out
        assert f"a call takes {count} multiply-adds, where the whole window takes 360" in said
