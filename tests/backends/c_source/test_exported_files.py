"""The two files as a firmware project meets them, and what `save` and `memory` refuse."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.exported import MACHINES, WARNINGS, Program, check

import timlpy as tl

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def classifier(shape=(2, 6, 6), classes=3, **options):
    layers = [
        tl.Conv(4, 3, padding=1),
        tl.BatchNorm(),
        tl.Nonlinear("relu"),
        tl.Linear(classes),
        tl.Softmax(),
    ]
    return tl.Network(
        [tl.Input(shape, mean=100, scale=1 / 64), *layers], **{"seed": 0, "max_batch_size": 4} | options
    )


def first_outputs(program, x):
    return np.stack([outputs[0] for outputs in program.predict(x).results()])


def test_the_same_network_gives_the_same_files(tmp_path):
    texts = []
    for folder, threads in ("first", 1), ("second", 3):
        (tmp_path / folder).mkdir()
        classifier(threads=threads, memory_budget=threads).save(tmp_path / folder / "net.c", training=True)
        texts.append([(tmp_path / folder / name).read_bytes() for name in ("net.c", "net.h")])
    assert texts[0] == texts[1]
    assert sorted(path.name for path in (tmp_path / "first").iterdir()) == ["net.c", "net.h"]


def test_two_models_link_into_a_cpp_program_with_no_static_ram(tmp_path):
    MACHINES["clang"].require()
    net = classifier()
    net.save(tmp_path / "timl.c", training=True)  # its functions are named like some of the kernels
    net.quantize(normal(RNG, 4, 2, 6, 6)).save(tmp_path / "Small.c")
    for compiler in ("cc", "clang"):
        check([compiler, "-c", "-Os", "-pedantic", "-fPIC", *WARNINGS, "timl.c", "Small.c"], tmp_path)
        for line in check(["size", "timl.o", "Small.o"], tmp_path).splitlines()[1:]:
            assert line.split()[1:3] == ["0", "0"]
    used = set(check(["nm", "--undefined-only", "--just-symbols", "timl.o", "Small.o"], tmp_path).split())
    assert used <= {"memcmp", "memcpy", "memmove", "memset", "expf", "logf", "powf", "sqrtf", "bcmp"}
    (tmp_path / "main.cpp").write_text(
        """#include "timl.h"
        #include "Small.h"
        alignas(TIML_ARENA_ALIGNMENT) char first[TIML_ARENA_BYTES], second[SMALL_ARENA_BYTES];
        int main() {
            timl_init(first), small_init(second), timl_run(first), small_run(second);
            return timl_input(first, 1) || small_output(second, -1) || !(SMALL_OUTPUT0_SCALE == 1.0f / 256);
        }"""
    )
    check(["c++", "-Wall", "-Wextra", "-Werror", "main.cpp", "timl.o", "Small.o", "-o", "main"], tmp_path)
    check(["./main"], tmp_path)


def test_long_names_make_no_long_lines(tmp_path):
    net, stem = tl.Network([tl.Input(3, name="x" * 200), tl.Linear(2, name="y" * 200)]), "m" * 60
    net.classes = ["a" * 200, "*/ " * 70]
    net.save(tmp_path / f"{stem}.c", training=True)
    for path in tmp_path.iterdir():
        assert max(map(len, path.read_text().splitlines())) <= 160
    check(["cc", *WARNINGS, "-fsyntax-only", f"{stem}.c"], tmp_path)


def test_no_name_breaks_out_of_its_comment(tmp_path):
    names = ["*/ #error out /*", "line\nbreak\\", "tri??/", '\u202egnirts "%s\0{name}', "猫"]
    layers = [tl.Linear(5, name=name) for name in names[1:]]
    net = tl.Network([tl.Input((4,), name=names[0]), *layers])
    net.classes = names
    x = normal(RNG, 2, 4)
    assert_close(first_outputs(Program(net, tmp_path, training=True), x), net.predict(x))
    assert re.search(r"linear4\(frame\); /\* 猫: 5 \*/", (tmp_path / "model.c").read_text(encoding="utf-8"))


@pytest.mark.parametrize("quantized", [False, True])
def test_raw_bytes(quantized, tmp_path):
    x = RNG.integers(0, 256, (3, 2, 6, 6), np.uint8)
    net = classifier().quantize(x / 2.1) if quantized else classifier()
    actual = first_outputs(Program(net, tmp_path, "sanitized", input_dtype="uint8"), x)
    assert_close((actual + 128.0) / 256 if quantized else actual, net.predict(x))


def test_a_channels_last_model_keeps_its_order_and_copies_nothing(tmp_path):
    turn, back = tl.Transpose((0, 3, 1, 2)), tl.Transpose((0, 2, 3, 1))
    net, x = tl.Network([tl.Input((6, 5, 3)), turn, tl.Conv(4, 3), back]), normal(RNG, 2, 6, 5, 3)
    program = Program(net, tmp_path, ram="1 MiB")
    assert [tensor.is_image for role in ("Input", "Output") for tensor in program.tensors[role]] == [
        False
    ] * 2
    assert_close(first_outputs(program, x), net.predict(x))
    assert program.macros["ARENA_BYTES"] == 4 * (6 * 5 * 3 + 4 * 3 * 4)


def test_camera_bytes_for_an_int8_model_that_takes_fractions(tmp_path):
    x = RNG.integers(0, 256, (2, 40, 8, 3), np.uint8)
    layers = [tl.Input((40, 8, 3), name="x"), tl.Transpose((0, 3, 1, 2)), tl.Conv(2, 3, stride=2)]
    small = tl.Network(layers, seed=0).quantize(x / 255)
    with pytest.raises(ValueError, match=r"x: .* from 0 to 1, .* give the Input scale=1/255 \("):
        small.save(tmp_path / "clipped.c", input_dtype="uint8")
    assert not list(tmp_path.iterdir())
    scaled = tl.Network([tl.Input((40, 8, 3), scale=1 / 255, name="x"), *small.layers[1:]])
    program, (scale, zero_point) = (
        Program(scaled, tmp_path, input_dtype="uint8"),
        small.layers[-1].quantization,
    )
    assert_close(scale * (first_outputs(program, x).astype(int) - zero_point), small.predict(x / 255))
    assert scaled.memory(target="portable", input_dtype="uint8", ram=2 * x[0].size)  # no whole map is float


@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-2.1, 2.6)])
def test_the_advice_on_bytes_gives_the_models_answers(low, high, is_float, tmp_path):
    x = RNG.permutation(256).astype(np.uint8).reshape(16, 16)
    expected_values = low + x / 255 * (high - low)
    small = tl.Network([tl.Input((16,), name="x"), tl.Linear(3)], seed=0).quantize(
        expected_values, tolerance=None
    )
    net = tl.Network([tl.Input((16,), name="x"), *small.layers[1:]]) if is_float else small
    with pytest.raises(ValueError, match="x: this input expects values") as refusal:
        net.save(tmp_path / "model.c", input_dtype="uint8")
    divisor, mean = re.search(r"scale=1/([\d.]+)(?: and mean=([\d.]+))?", str(refusal.value)).groups()
    advised = tl.Input((16,), mean=float(mean or 0), scale=1 / float(divisor), name="x")
    program = Program(tl.Network([advised, *small.layers[1:]]), tmp_path, input_dtype="uint8")
    scale, zero_point = small.layers[-1].quantization
    actual = scale * (first_outputs(program, x).astype(int) - zero_point)
    assert abs(actual - small.predict(expected_values)).max() < 2.01 * scale


def test_bytes_are_refused_where_a_model_expects_them_centred(tmp_path):
    small = tl.Network([tl.Input((256,)), tl.Linear(3)]).quantize(np.arange(-128, 128)[None], tolerance=None)
    with pytest.raises(ValueError, match=r"from -128 to 127, .* mean=128"):
        small.save(tmp_path / "model.c", input_dtype="uint8")


@pytest.mark.parametrize("quantized", [False, True])
def test_a_stream_keeps_its_past_until_it_is_reset(quantized, tmp_path):
    layers = [tl.Pad((2, 0)), tl.Conv(6, 3), tl.Nonlinear("relu"), tl.Conv(5, 2), tl.LSTM(4, sequence=True)]
    net, x = tl.Network([tl.Input((9, 3)), *layers], seed=0), normal(RNG, 1, 9, 3)
    stream = (net.quantize(x) if quantized else net).stream(1)
    steps = RNG.integers(-128, 128, (9, 1, 3), np.int8) if quantized else x.reshape(9, 1, 3)
    expected = [stream.predict(step[None], quantized=quantized)[0] for step in steps]
    results = Program(stream, tmp_path, "sanitized").predict(steps).reset().predict(steps).results()
    assert_close([outputs[0] for outputs in results], expected * 2)


def test_what_is_not_finite_or_not_a_class_changes_nothing(tmp_path):
    net, x, y = classifier(optimizer=tl.Adam()), normal(RNG, 4, 2, 6, 6), np.arange(4) % 3
    program = Program(net, tmp_path, "sanitized", training=True).train(x, y, 0.01).learned()
    program.train(x * np.nan, y, 0.01).train(x, y + 1, 0.01).train(x, y - 1, 0.01).train(x, y, np.nan)
    loss, before, *refused, after = program.train(x, y, 0.01, 0).train(x, y, 0.01, 5).learned().results()
    assert loss == pytest.approx(net.train_step(x, y), rel=1e-5)
    assert np.isnan(refused).all()
    assert before == after


def test_learned_bytes_come_back_on_the_device_and_in_python(tmp_path):
    net, x, y = classifier(optimizer=tl.Adam()), normal(RNG, 4, 2, 6, 6), np.arange(4) % 3
    program = Program(net, tmp_path, training=True)
    first, _, learned, third, again = (
        program.train(x, y, 0.01)
        .train(x, y, 0.01)
        .learned()
        .train(x, y, 0.01)
        .init()
        .train(x, y, 0.01)
        .results()
    )
    assert again == first != third
    foreign = bytes([learned[0] ^ 1]) + learned[1:]
    program.restore(foreign).train(x, y, 0.01).restore(learned).predict(x[:1]).train(x, y, 0.01)
    refusal, fresh, status, (output,), resumed = program.results()
    assert (refusal, fresh, status, resumed) == (-1, first, 0, third)
    net.load_learned(learned)
    assert_close(output, net.predict(x[:1])[0])

    frozen, before = classifier(optimizer=tl.Adam()), net.state_dict()
    frozen["conv1"].trainable = False
    for other in (classifier(), classifier(classes=4, optimizer=tl.Adam()), frozen):
        with pytest.raises(ValueError, match="another model's"):
            other.load_learned(learned)
    spoilt = learned[:-4] + np.float32("nan").tobytes()
    for data, match in (learned[:-8], "expected"), (b"", "not the bytes"), (spoilt, "damaged"):
        with pytest.raises(ValueError, match=match):
            net.load_learned(data)
    assert all(np.array_equal(value, before[key]) for key, value in net.state_dict().items())


@pytest.mark.parametrize("target", ["portable", "avx2"])
def test_damaged_learned_bytes_are_refused(target, tmp_path):
    net, x, y = classifier(optimizer=tl.Adam()), normal(RNG, 4, 2, 6, 6), np.arange(4) % 3
    program = Program(net, tmp_path, target=target, training=True)
    first, _, learned = program.learned().train(x, y, 0.01).learned().results()
    half = len(learned) // 2
    damaged = [learned[:half] + rest for rest in (b"\xff" * half, bytes(half), first[half:])]
    damaged.append(learned[:64] + learned[68:72] + learned[64:68] + learned[72:])
    for place in (*range(24), *range(24, len(learned), 97), *range(len(learned) - 16, len(learned))):
        damaged.append(learned[:place] + bytes([learned[place] ^ 1 << place % 8]) + learned[place + 1 :])
    for data in damaged:
        program.restore(data)
        with pytest.raises(ValueError, match="load_learned: these"):
            net.load_learned(data)
    *refusals, kept, of_first, of_learned = program.learned().restore(first).restore(learned).results()
    assert (set(refusals), kept, of_first, of_learned) == ({-1}, first, 0, 0)


def test_released_learned_bytes_that_are_half_erased_are_refused():
    folder = Path(__file__).parents[2] / "released" / "0.1.0+4ec5df8"
    learned = (folder / "device.portable.learned").read_bytes()
    with pytest.raises(ValueError, match="not finite"):
        tl.load(folder / "device.timl").load_learned(
            learned[: len(learned) // 2].ljust(len(learned), b"\xff")
        )


def test_the_forecast_is_the_arena_and_the_flash():
    net = classifier(memory_budget=1)
    frozen, training = net.memory(target="portable"), net.memory(target="portable", training=True)
    weights = 4 * (4 * 2 * 9 + 3 * 144 + 4)  # the last bias has a spare float
    assert frozen.read_only == weights + 4 * 2 * 4  # the bias and the BatchNorm are a scale and a shift
    assert training.read_only == weights + 4 * 5 * 4
    assert training.gradients + training.optimizer_state + training.read_only < training.working
    assert all(report.read_only + report.working == report.planned for report in (frozen, training))
    assert re.search(rf"RAM.*{frozen.working:,}\nflash.*{frozen.read_only:,}", str(frozen))


def test_the_forecast_of_an_imported_model_allocates_nothing(shared_data):
    pytest.importorskip("tflite")
    net = tl.load(shared_data / "tflite" / "ad01_int8.tflite")
    before = net.allocated
    net.memory(target="cortex-m4")
    assert net.allocated == before


def test_a_frozen_base_overwrites_its_one_sample_in_training():
    layers = [tl.Conv(8, 3, stride=2), tl.Conv(16, 3), tl.Conv(4, 3, stride=2), tl.Pooling("global")]
    x = normal(np.random.default_rng(0), 2, 3, 48, 48)
    base = tl.Network([tl.Input((3, 48, 48)), *layers], seed=0).quantize(x, tolerance=None)
    net = tl.Network([*base.layers, tl.Linear(2), tl.Softmax()], max_batch_size=1)
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        net.memory(target="portable", training=True, ram=1)
    assert refusal.value.minimum < base.memory(target="portable").working + 256


@pytest.mark.parametrize(
    ("name", "ram"),
    [
        ("pretrainedResnet_quant", 28_000),
        ("kws_ref_model", 10_000),
        ("vww_96_int8", 36_000),
        ("ad01_int8", 768),
        ("str_ww_ref_model", 5_000),
    ],
)
def test_mlperf_tiny_fits_its_ram(name, ram, shared_data):
    pytest.importorskip("tflite")
    net = tl.load(shared_data / "tflite" / f"{name}.tflite")
    for target in ("portable", "cortex-m4", "cortex-m55"):
        assert net.memory(target=target).working <= ram


@pytest.mark.parametrize(
    ("name", "options", "error", "match"),
    [
        ("my-net.c", {}, ValueError, "must be a C identifier"),
        ("2net.c", {}, ValueError, "must be a C identifier"),
        ("int.c", {}, ValueError, "must be a C identifier"),
        ("math.c", {}, ValueError, "would hide the C library's"),
        ("Time.c", {}, ValueError, "would hide the C library's"),
        ("sem.c", {}, ValueError, "has its own sem_init"),
        ("absent/net.c", {}, FileNotFoundError, "no folder"),
        ("net.c", {"target": "cortex-m9"}, ValueError, "portable"),
        ("net.c", {"ram": 100}, tl.MemoryBudgetError, r"portable needs at least .* but ram is 100 B"),
        ("net.c", {"ram": "much"}, ValueError, "ram"),
        ("net.c", {"input_dtype": "int32"}, ValueError, "uint8"),
        ("net.c", {"training": "yes"}, TypeError, "training"),
        ("net.c", {"state": True}, ValueError, "state=True"),
        ("net.timl", {"ram": 10**6}, ValueError, r"go with a \.c file"),
    ],
)
def test_a_refusal_leaves_the_old_files(name, options, error, match, tmp_path):
    for old in ("net.c", "net.h"):
        (tmp_path / old).write_text("old")
    with pytest.raises(error, match=match):
        classifier().save(tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_networks_and_options_that_c_does_not_take():
    net = classifier()
    for options in ({"isa": "neon"}, {"threads": 1}, {"ranks": 2}, {"measure": True}):
        with pytest.raises(ValueError, match="don't apply"):
            net.memory(target="portable", **options)
    with pytest.raises(ValueError, match="go with a target"):
        net.memory(ram=1000)
    with pytest.raises(ValueError, match="not float16"):
        net.copy(dtype="float16").memory(target="portable")
    with pytest.raises(ValueError, match="float head"):
        net.quantize(normal(RNG, 4, 2, 6, 6)).memory(target="portable", training=True)
    for layer in net.layers:
        layer.trainable = False
    with pytest.raises(ValueError, match="not frozen"):
        net.memory(target="portable", training=True)
