"""Exported C under the compilers, the flags and the macros that firmware projects have."""

import re

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.exported import MACHINES, WARNINGS, Machine, Program, check
from helpers.exported.networks import integers, many_kinds

import timlpy as tl

RNG = np.random.default_rng(0)
# What docs/c.md promises on any Cortex-M or 32-bit RISC-V.
MOST_STACK, STACK_A_LOSS = 1280, 12


def assert_same_integers(net, program):
    x = RNG.integers(-128, 128, (3, 3, 8, 8), np.int8)
    assert np.array_equal([y for (y,) in program.predict(x).results()], net.predict(x, quantized=True))


FAST = [("portable", "fast"), ("portable", "fast clang"), ("portable", "finite"), ("cortex-m4", "fast m4")]
FAST += [("avx2", "fast"), ("avx2", "fast clang"), ("neon", "fast aarch64")]


@pytest.mark.parametrize(("target", "machine"), FAST)
def test_fast_math_trains_as_python_does_and_no_nan_gets_in(target, machine, tmp_path):
    layers = [
        tl.Nonlinear("sqrt"),
        tl.Conv(4, 3),
        tl.Nonlinear("relu"),
        tl.Pooling(2),
        tl.Linear(6, name="h"),
    ]
    layers += [
        tl.Nonlinear("tanh"),
        tl.Linear(3),
        tl.Softmax(name="kind"),
        tl.Linear(2, inputs="h", name="y"),
    ]
    losses = {"kind": "cross_entropy", "y": "mae"}
    net = tl.Network([tl.Input((2, 6, 6)), *layers], seed=0, max_batch_size=4, loss=losses)
    x, y = abs(normal(RNG, 4, 2, 6, 6)), {"kind": np.arange(4) % 3, "y": normal(RNG, 4, 2)}
    lr = net.optimizer.lr
    program = Program(net, tmp_path, machine, target=target, training=True).train(x, y, lr).learned()
    for value in np.nan, np.inf, -1:  # the last becomes NaN inside the network
        spoilt = x.copy()
        spoilt[2, 1, 3, 3] = value
        program.train(spoilt, y, lr)
    program.train(x, y | {"y": y["y"] * [1, np.nan]}, lr).train(x, y | {"kind": y["kind"] + 1}, lr)
    program.train(x, y, np.nan).train(x, y, np.inf)
    first, before, *refused, after, second = program.learned().train(x, y, lr).results()
    assert np.isnan(refused).all()
    assert before == after
    assert_close([first, second], [net.train_step(x, y), net.train_step(x, y)])


def test_a_late_part_that_is_not_finite_leaves_bytes_that_restore(tmp_path):
    layers = [tl.Input((2, 3, 3)), tl.Nonlinear("sqrt"), tl.BatchNorm(), tl.Linear(2)]
    net, x = tl.Network(layers, max_batch_size=4, micro_batch=2, loss="mse"), abs(normal(RNG, 4, 2, 3, 3))
    x[3] = -1
    program = Program(net, tmp_path, training=True).learned().train(x, np.ones((4, 2)), 0.1).learned()
    before, loss, after = program.results()
    assert np.isnan(loss)
    assert before == after


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_a_compiler_without_gnus_extensions_meets_none(target, tmp_path):
    assert_same_integers(integers(), Program(integers(), tmp_path, "plain", target=target))
    many_kinds().save(tmp_path / "floats.c", target=target, training=True)
    for name in "model.c", "floats.c":
        own = re.sub(r"#include <.*", "", (tmp_path / name).read_text())
        (tmp_path / "own.c").write_text(own)
        expanded = check(["cc", "-E", "-P", "-undef", "-ffreestanding", "own.c"], tmp_path)
        assert not re.findall(
            r"\b__(?!U?INT\d)\w+|#pragma.*|\basm\b|\btypeof\b", expanded.rpartition("_arena[1];")[2]
        )
        check([*MACHINES["plain"].compiler, *WARNINGS, "-fsyntax-only", name], tmp_path)


@pytest.mark.parametrize(
    ("target", "machine"),
    [
        ("cortex-m4", "arm state"),
        ("cortex-m4", "armhf"),
        ("cortex-m33", "quick"),
        ("cortex-m0", "m4"),
        ("esp32", "rv32"),
    ],
)
def test_a_file_runs_on_other_processors_that_suit_it(target, machine, tmp_path):
    assert_same_integers(integers(), Program(integers(), tmp_path, machine, target=target))


_HOOKS = """
#define HOOK(name) __attribute__((no_instrument_function)) void name(void *a, void *b) { (void)a, (void)b; }
HOOK(__cyg_profile_func_enter)
HOOK(__cyg_profile_func_exit)
"""


@pytest.mark.parametrize(("target", "machine"), [("cortex-m4", "m4"), ("cortex-m0plus", "m0")])
def test_profiling_calls_and_stack_guards_leave_the_assembly_alone(target, machine, tmp_path, monkeypatch):
    (tmp_path / "hooks.c").write_text(_HOOKS)
    compiler, runner = MACHINES[machine]
    flags = ["-O1", "-finstrument-functions", "-fstack-protector-all", "hooks.c"]
    monkeypatch.setitem(MACHINES, "instrumented", Machine([*compiler, *flags], runner))
    assert_same_integers(integers(), Program(integers(), tmp_path, "instrumented", target=target))


def compiler_for(cpu):
    if cpu == "rv32imc":
        return MACHINES["rv32"].require().compiler
    return [MACHINES["m4"].require().compiler[0], "--specs=picolibc.specs", f"-mcpu={cpu}"]


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m7", "cortex-m23", "cortex-m33", "cortex-m85"])
def test_a_target_builds_for_its_own_core(target, tmp_path):
    integers().save(tmp_path / "net.c", target=target)
    # GCC 12.2 does not know the M85, which has the M55's instructions.
    compiler = MACHINES["m55"].require().compiler if target == "cortex-m85" else compiler_for(target)
    check([*compiler, *WARNINGS, "-O1", "-c", "net.c"], tmp_path)


@pytest.mark.parametrize(
    ("target", "cpu", "right"),
    [
        ("cortex-m4", "cortex-m0plus", "cortex-m0plus"),
        ("cortex-m4", "cortex-m3", "cortex-m3"),
        ("cortex-m4", "rv32imc", "rv32imc"),
        ("cortex-m4", "arm7tdmi", "portable"),
        ("cortex-m7", "cortex-m23", "cortex-m23"),
        ("cortex-m33", "cortex-m33+nodsp", "cortex-m3"),
        ("cortex-m3", "cortex-m0", "cortex-m0plus"),
        ("cortex-m85", "cortex-m7", "cortex-m4"),
    ],
)
def test_a_build_for_a_lesser_processor_names_its_target(target, cpu, right, tmp_path):
    integers().save(tmp_path / "net.c", target=target)
    with pytest.raises(AssertionError, match=f'is for {target}, but .* with the target {right}"'):
        check([*compiler_for(cpu), "-E", "-Wfatal-errors", "net.c", "-o", "net.i"], tmp_path)


def test_cortex_m4s_file_refuses_a_big_endian_processor(tmp_path):
    integers().save(tmp_path / "net.c", target="cortex-m4")
    with pytest.raises(AssertionError, match="little-endian; use portable"):
        check([*MACHINES["m4"].require().compiler, "-mbig-endian", "-fsyntax-only", "net.c"], tmp_path)


def test_large_floats_suit_a_big_endian_processor_and_large_integers_refuse_it(tmp_path):
    compiler = [*MACHINES["m4"].require().compiler, "-mbig-endian", "-O0", "-c", "net.c"]
    net = tl.Network([tl.Input(1100), tl.Linear(1000)], seed=0)
    net.save(tmp_path / "net.c")
    check(compiler, tmp_path)
    assert net.state_dict()["linear1.weight"][7].astype(">f4").tobytes() in (tmp_path / "net.o").read_bytes()
    net.quantize(np.ones((1, 1100), np.float32), tolerance=None).save(tmp_path / "net.c")
    with pytest.raises(AssertionError, match="written for a little-endian processor"):
        check(compiler, tmp_path)


@pytest.mark.parametrize(
    ("target", "machine"),
    [("portable", "host"), ("cortex-m4", "m4"), ("cortex-m55", "m55"), ("neon", "aarch64")],
)
def test_a_projects_macros_do_not_clash_and_lines_are_short(target, machine, tmp_path):
    many_kinds().save(tmp_path / "floats.c", target=target, training=True)
    integers().save(tmp_path / "small.c", target=target)
    sources = "".join((tmp_path / name).read_text() for name in ("floats.c", "small.c"))
    assert max(map(len, sources.splitlines())) <= 160
    ours = re.findall(r"#define (?!TIML_|FLOATS_|SMALL_)([A-Z_]+)\b", sources)  # a build may set a file's own
    ours += re.findall(r"#undef ([A-Z_]+)\n", sources)
    names = {"FLASH", "ARENA", "MIN", "MAX", "min", "max", "clamp", *ours}
    (tmp_path / "vendor.h").write_text("".join(f"#define {name} ((struct port *)0x4000)\n" for name in names))
    compiler = MACHINES[machine].require().compiler
    check(
        [*compiler, *WARNINGS[1:], "-include", "vendor.h", "-fsyntax-only", "floats.c", "small.c"], tmp_path
    )


def test_long_names_make_no_long_lines(tmp_path):
    layers = [
        tl.Input((4,), name="in/" * 99),
        tl.Linear(2, name="a;b/" * 99),
        tl.Nonlinear("relu", name="c" * 300),
    ]
    net = tl.Network(layers)
    net.classes = ["a long name " * 30, "b"]
    Program(net, tmp_path, training=True)
    for name in "model.c", "model.h":
        assert max(map(len, (tmp_path / name).read_text().splitlines())) <= 160


def test_an_m4f_needs_no_routine_for_doubles(tmp_path):
    many_kinds().save(tmp_path / "net.c", target="cortex-m4", training=True)
    check([*MACHINES["m4"].require().compiler, "-c", "net.c"], tmp_path)
    called = check(["arm-none-eabi-nm", "--undefined-only", "--just-symbols", "net.o"], tmp_path).split()
    assert "expf" in called
    assert not [name for name in called if re.fullmatch(r"__aeabi_(d\w+|\w+2d)", name)]


@pytest.mark.parametrize("machine", ["host", "m4"])
def test_a_training_file_is_silent_at_o3(machine, tmp_path):
    layers = [
        tl.Input((1, 8, 8)),
        tl.Conv(4, 3),
        tl.Pooling(2),
        tl.Linear(40),
        tl.Nonlinear("relu"),
        tl.Linear(3),
    ]
    tl.Network([*layers, tl.Softmax()]).save(tmp_path / "net.c", training=True)
    check([*MACHINES[machine].require().compiler, "-O3", *WARNINGS, "-c", "net.c"], tmp_path)


@pytest.mark.parametrize("count", [8, 40])
def test_the_stack_of_many_losses_on_an_m0(count, tmp_path):
    trunk = [tl.Input((2, 5, 5)), tl.Conv(4, 3), tl.BatchNorm(), tl.Nonlinear("tanh", name="trunk")]
    heads = [tl.Linear(2, inputs="trunk", name=f"y{index}") for index in range(count)]
    net = tl.Network([*trunk, *heads], max_batch_size=2, loss="cross_entropy", optimizer=tl.Adam())
    x, y = normal(RNG, 2, 2, 5, 5), dict.fromkeys(net.outputs, np.arange(2))
    loss, stack = Program(net, tmp_path, "m0", training=True).train(x, y, 0.001).stack().results()
    assert loss == pytest.approx(net.train_step(x, y), rel=1e-4)
    assert 256 < stack <= MOST_STACK + STACK_A_LOSS * count
