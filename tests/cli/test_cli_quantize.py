"""`timlpy convert --quantize`."""

import re
from pathlib import Path

import numpy as np
import pytest

import timlpy as tl


def model(*layers):
    net = tl.Network(layers, max_batch_size=16, seed=0)
    net.save("float.timl")
    return net


def assert_calibrated_on(x, net):
    small = tl.load("small.timl")
    assert small.dtype == "int8"
    assert np.array_equal(small.predict(x), net.quantize(x).predict(x))


def test_a_standard_set_calibrates_and_the_error_is_printed(run):
    net = model(
        tl.Input((1, 8, 8), scale=1 / 16), tl.Conv(4, 3), tl.Linear(10), tl.Softmax(log=True, name="y")
    )
    out = run("convert float.timl small.timl --quantize digits").out
    assert "calibrated on 500 of" in out and "comes from y" in out and "still in float" not in out
    x = tl.datasets.digits()[0][0]
    error = np.linalg.norm(tl.load("small.timl").predict(x) - net.predict(x)) / np.linalg.norm(net.predict(x))
    printed = float(re.search(r"y differs from the float model's by (.*)%", out)[1]) / 100
    assert printed == pytest.approx(error, rel=0.2) and 0 < error < 0.02


def test_it_says_what_it_widened_and_takes_the_options(run):
    np.save("x.npy", np.random.default_rng(0).normal(size=(200, 4)))
    net = tl.Network([tl.Input(4), tl.Linear(6), tl.Linear(2, name="y")], seed=0)
    net["y"].weight = net["y"].weight * [[1000], [1]]
    net.save("float.timl")

    def converted(options):
        out = run(f"convert float.timl small.timl --quantize x.npy {options}").out
        return out, tuple(dict(tl.load("small.timl").memory().widened))

    out, widened = converted("")
    assert "Widened to int16: y (in int8, channel 1 of y is off by" in out and widened == ("y",)
    assert "Widened to int16: y (in int8" in run("memory small.timl").out
    assert converted("--tolerance none")[1] == ()
    assert converted("--tolerance 0.001")[1] == ("input1", "linear1", "y")
    assert converted("--maps input1=float32")[1] == ("input1", "y")
    assert converted("--maps int16")[1] == ("input1", "linear1", "y")
    assert "with 4-bit weights: 'linear1', 'y'\n" in converted("--weights int4 --tolerance none")[0]
    assert "with 4-bit weights: 'y'\n" in converted("--weights y=int4 --flash 4KiB --tolerance none")[0]
    assert "flash is 10 bytes" in run("convert float.timl no.timl --quantize x.npy --flash 10", status=1).err
    assert (
        "or int8 or int4" in run("convert float.timl no.timl --quantize x.npy --weights int3", status=2).err
    )
    assert (
        "y: maps keeps it int8"
        in run("convert float.timl no.timl --quantize x.npy --maps int8", status=1).err
    )


def test_a_glitch_has_its_number_in_the_file(run):
    x = np.random.default_rng(0).normal(size=(400, 4))
    x[123] *= 1000
    np.save("x.npy", x)
    model(tl.Input(4), tl.Linear(2))
    assert "as a glitch: sample 123." in run("convert float.timl small.timl --quantize x.npy").err


def test_so_has_a_sample_that_is_not_finite(run):
    np.save("x.npy", np.where(np.arange(100)[:, None] == 5, np.nan, np.ones((100, 4))))
    model(tl.Input(4), tl.Linear(2))
    assert "sample 5 holds nan" in run("convert float.timl small.timl --quantize x.npy", status=1).err


def test_a_log_is_cut_into_windows_without_its_label(run):
    rows = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    Path("log.csv").write_text("a,kind,b\n" + "".join(f"{a},900,{b}\n" for a, b in rows))
    net = model(tl.Input((5, 2)), tl.LSTM(4))
    assert (
        "on 40 of 40" in run("convert float.timl small.timl --quantize log.csv --label kind --window 5").out
    )
    assert_calibrated_on(rows.reshape(40, 5, 2), net)


def test_samples_come_from_all_of_the_training_part(run):
    x = np.linspace(0, 10, 4000, dtype=np.float32).reshape(2000, 2)
    np.savez("data.npz", x_train=x, y_train=np.zeros(2000), x_test=100 * x)
    model(tl.Input(2), tl.Linear(3))
    run("convert float.timl small.timl --quantize data.npz")
    assert 255 * tl.load("small.timl").layers[0].quantization.scale == pytest.approx(10, rel=0.02)


def test_a_class_too_rare_for_the_sample_is_added(run):
    x, y = np.random.default_rng(0).normal(size=(20_000, 2)), np.arange(20_000) % 2
    x[:3], y[:3] = [[40, 30], [30, 40], [35, 35]], 2
    np.savez("data.npz", x=x, y=y)
    net = model(tl.Input(2), tl.Linear(3, name="logits"), tl.Softmax())
    assert "on 503 of 20,000" in run("convert float.timl small.timl --quantize data.npz").out
    ours, theirs = (each.predict(x[:3], layer="logits") for each in (tl.load("small.timl"), net))
    assert abs(ours - theirs).max() < 0.05 * abs(theirs).max()  # clipping would take nine tenths


def test_several_inputs_are_read_by_name(run):
    x = dict(zip("ab", np.random.default_rng(0).random((2, 30, 3), np.float32), strict=True))
    np.savez("data.npz", **x)
    net = model(tl.Input(3, name="a"), tl.Input(3, name="b"), tl.Concat(["a", "b"]), tl.Linear(2))
    run("convert float.timl small.timl --quantize data.npz")
    assert_calibrated_on(x, net)
    assert "expected a .npz file" in run("convert float.timl other.timl --quantize digits", status=1).err


def test_a_plain_folder_of_images_will_do(run):
    image = pytest.importorskip("PIL.Image")
    pixels = (np.random.default_rng(0).random((5, 6, 6, 3)) * [255, 90, 20]).astype(np.uint8)
    Path("photos").mkdir()
    for index, each in enumerate(pixels):
        image.fromarray(each).save(f"photos/{index}.png")
    net = model(tl.Input((3, 6, 6)), tl.Conv(2, 3))
    run("convert float.timl small.timl --quantize photos --bgr")
    assert_calibrated_on(pixels[..., ::-1].transpose(0, 3, 1, 2), net)


def test_a_stream_is_made_of_the_int8_model(run):
    np.save("x.npy", np.random.default_rng(0).random((20, 8, 2), np.float32))
    model(tl.Input((8, 2)), tl.Conv(3, 3))
    run("convert float.timl small.timl --quantize x.npy --stream 2")
    small = tl.load("small.timl")
    assert small.dtype == "int8" and small.predict(np.ones((1, 2, 2))).shape == (1, 2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("small.timl --window 5", "go with --quantize"),
        ("small.timl --tolerance none", "go with --quantize"),
        ("small.timl --maps float32", "go with --quantize"),
        ("small.timl --quantize nothing.csv", "neither a file"),
        ("small.timl --quantize empty", "no images"),
        ("small.timl --quantize empty --window 5", "are for tables"),
        ("small.onnx --quantize digits", "ONNX is written only in float, so --quantize goes with"),
    ],
)
def test_a_mistake_is_named_and_saves_nothing(run, options, message):
    model(tl.Input((1, 8, 8)), tl.Linear(2))
    Path("empty").mkdir()
    assert message in run(f"convert float.timl {options}", status=1).err
    assert not list(Path().glob("small*"))
