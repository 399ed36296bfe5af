"""NAME_value, NAME_best, NAME_class_name, NAME_selftest and the two macros that a build may define."""

import re
import subprocess

import numpy as np
import pytest
from helpers.draws import normal
from helpers.exported import MACHINES, WARNINGS, Program, check
from helpers.exported.networks import integers, many_kinds

import timlpy as tl

X = normal(np.random.default_rng(0), 8, 2, 6, 6)


def two_outputs(maps=None):
    layers = [
        tl.Input((2, 6, 6)),
        tl.Conv(40, 3, name="body"),
        tl.Nonlinear("tanh"),
        tl.Conv(50, 1, name="map"),
    ]
    net = tl.Network([*layers, tl.Linear(5, inputs="body", name="scores")], seed=0)
    return net.quantize(X, maps=maps, tolerance=None) if maps else net


def stream(quantized):
    layers = [tl.Conv(6, 3), tl.Nonlinear("relu"), tl.Conv(5, 4), tl.GRU(4, sequence=True)]
    net = tl.Network([tl.Input((12, 6)), *layers], seed=0)
    return (net.quantize(X.reshape(-1, 12, 6), tolerance=None) if quantized else net).stream(1)


@pytest.mark.parametrize("machine", ["sanitized", "m0"])
@pytest.mark.parametrize("maps", ["int8", "int16", None])
def test_values_and_the_best_are_pythons(maps, machine, tmp_path):
    net = two_outputs(maps)
    image, scores = (each[0] for each in net.predict(X[:1]).values())
    expected = np.moveaxis(image, 0, -1).ravel(), scores
    program = Program(net, tmp_path, machine, **({"input_dtype": "float32"} if maps else {})).predict(X[:1])
    program.values(0, image.size).values(1, 5).values(2, 1).best(0).best(1).best(2).best(-1)
    _, first, second, absent, *bests = program.results()
    for actual, values in zip((first, second), expected, strict=True):
        np.testing.assert_allclose(actual, [np.nan, *values, np.nan], rtol=0, atol=0 if maps else 1e-5)
    assert np.isnan(absent).all()
    assert bests == [*map(np.argmax, expected), -1, -1]


def test_the_best_of_an_arg_max_is_its_choice(tmp_path):
    net = tl.Network([tl.Input(4), tl.ArgMax()])
    assert Program(net, tmp_path).predict(np.array([[0, 1, 5, 2]])).best().results()[1] == 2


def test_any_class_name_stays_text_in_c_and_cpp(tmp_path):
    names = [
        '"); exit(9); //',
        "a\\",
        "tri??/",
        "line\nbreak\r",
        "猫1" * 70,
        "%s %n",
        "*/ x /*",
        "\\101 " * 50,
    ]
    net = tl.Network([tl.Input(2), tl.Linear(len(names), name=names[4])])
    net.classes = names
    program = Program(net, tmp_path, "sanitized")
    for index in range(-1, len(names) + 1):
        program.class_name(index)
    assert program.results() == [None, *names, None]
    assert program.macros["CLASS_COUNT"] == len(names)
    (tmp_path / "main.cpp").write_text('#include "model.h"\nint main() { return !model_class_name(0); }')
    check(["c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "main.cpp"], tmp_path)


def selftest_after(edit, folder):
    """What it returns, once the source has been changed."""
    source = (folder / "model.c").read_text()
    (folder / "changed.c").write_text(changed := edit(source))
    assert changed != source
    main = '#include "model.h"\nstatic model_arena arena;\nint main(void) { return model_selftest(arena); }'
    (folder / "main.c").write_text(main)
    check(["cc", "main.c", "changed.c", "-lm", "-o", "changed"], folder)
    return subprocess.run(["./changed"], cwd=folder).returncode


def with_another_last_constant(source):
    return re.sub(r"[-\d.ef]+,(\n    },\n};)", r"77,\1", source, count=1)


def without_the_first_layer(source):
    return re.sub(r"conv1\((arena|frame)(, turn)?\);", "", source)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (integers, {}),
        (two_outputs, {"input_dtype": "uint8"}),
        (lambda: two_outputs({"scores": "float32"}), {"input_dtype": "float32"}),
        (lambda: stream(True), {}),
        (lambda: stream(False), {}),
        (many_kinds, {"training": True}),
    ],
)
def test_the_selftest_passes_and_can_fail(build, options, tmp_path):
    build().save(tmp_path / "model.c", **options)
    assert selftest_after(lambda source: source + "\n", tmp_path) == 0
    assert selftest_after(with_another_last_constant, tmp_path) == 1
    assert selftest_after(without_the_first_layer, tmp_path) == 2


@pytest.mark.parametrize("optimizer", [tl.SGD(0.1), tl.Adam(tl.Cosine(0.1, steps=9, warmup=3))])
def test_the_selftest_notices_a_wrong_update(optimizer, tmp_path):
    layers = [tl.Input(6), tl.Linear(4), tl.Nonlinear("tanh"), tl.Linear(3), tl.Softmax()]
    net = tl.Network(layers, seed=0, optimizer=optimizer, ignore_label=0, micro_batch=3)
    before = net.state_dict(), repr(net.optimizer)
    net.save(tmp_path / "model.c", training=True)
    np.testing.assert_equal((net.state_dict(), repr(net.optimizer)), before)
    assert selftest_after(lambda source: source + "\n", tmp_path) == 0
    assert selftest_after(lambda source: source.replace(".lr = lr,", ".lr = lr / 2,"), tmp_path) == 2


@pytest.mark.parametrize(("machine", "target"), [("m0", "cortex-m0plus"), ("fast m4", "cortex-m4")])
def test_the_selftest_passes_on_a_board(machine, target, tmp_path):
    net = two_outputs({"scores": "float32"})
    assert Program(net, tmp_path, machine, target=target).selftest().results() == [0]


def test_the_selftest_finds_samples_that_a_logarithm_takes(tmp_path):
    tl.Network([tl.Input(9), tl.Nonlinear("log"), tl.Linear(2)], seed=0).save(tmp_path / "model.c")
    assert selftest_after(lambda source: source + "\n", tmp_path) == 0
    assert (
        selftest_after(
            lambda source: source.replace(".function = TIML_LOG", ".function = TIML_ABS"), tmp_path
        )
        == 2
    )


def test_saving_leaves_a_streams_state_and_memory_alone(tmp_path):
    live, twin, x = stream(False), stream(False), X.reshape(-1, 1, 1, 6)
    for step in x[:8]:
        live.predict(step), twin.predict(step)
    allocated = live.allocated
    assert Program(live, tmp_path).selftest().results() == [0]
    assert live.allocated == allocated
    np.testing.assert_array_equal(live.predict(x[8]), twin.predict(x[8]))


def test_the_linker_drops_what_a_program_does_not_call(tmp_path):
    net, sizes = integers(), []
    net.classes = [f"a long name of class {index}" for index in range(5)]
    net.save(tmp_path / "model.c", target="cortex-m0plus")
    for call in "0", "model_selftest(arena)":
        main = f"static model_arena arena;\nint main(void) {{ model_run(arena); return {call}; }}"
        (tmp_path / "main.c").write_text(f'#include "model.h"\n{main}')
        flags = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
        check([*MACHINES["m0"].require().compiler, *flags, "main.c", "model.c", "-o", "main"], tmp_path)
        sizes.append(int(check(["size", "main"], tmp_path).split()[6]))
        assert b"long name" not in (tmp_path / "main").read_bytes()
        assert ("model_selftest" in check(["nm", "main"], tmp_path)) == (call != "0")
    assert 0 < sizes[1] - sizes[0] < 400


def test_a_build_can_place_the_weights_and_time_the_layers(tmp_path):
    net = tl.Network([tl.Input(3), tl.Linear(4, name='say "hi"'), tl.Nonlinear("relu"), tl.Linear(2)])
    net.save(tmp_path / "model.c")
    (tmp_path / "hooks.h").write_text(
        """#include <stdio.h>
        #define MODEL_WEIGHTS_ATTRIBUTE __attribute__((section(".qspi")))
        #define MODEL_AFTER_LAYER(index, name) printf("%d %s\\n", index, name)
        """
    )
    main = "static model_arena arena;\nint main(void) { model_init(arena); model_run(arena); }"
    (tmp_path / "main.c").write_text(f'#include "model.h"\n{main}')
    check(["cc", *WARNINGS, "-include", "hooks.h", "main.c", "model.c", "-o", "main"], tmp_path)
    assert check(["./main"], tmp_path).splitlines() == ['1 say "hi"', f"3 {net.layers[3].name}"]
    section = re.search(r"\.qspi +(\d+)", check(["size", "-A", "main"], tmp_path))
    assert int(section[1]) == net.memory(target="portable").read_only
