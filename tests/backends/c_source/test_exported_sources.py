"""The files of csrc/ that exported C is joined from, and what a reviewer finds in the result."""

import posixpath
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.exported import MACHINES, WARNINGS, Program, check
from helpers.exported.networks import integers, many_kinds

import timlpy as tl
from timlpy._backends.c_source.kernels import FIELDS, FOLDERS, files, files_of, joined

CSRC = Path(__file__).parents[3] / "csrc"
CLANG_FOR_ARM = ["clang", "--target=aarch64-linux-gnu"]
MACHINE_OF = {"portable": "host", "cortex-m4": "m4", "cortex-m55": "m55", "neon": "aarch64", "avx2": "host"}
MACHINE_OF |= {"cortex-m0plus": "m0", "cortex-m3": "m3", "rv32imc": "rv32"}
DISTINCT = list({FOLDERS[target]: target for target in reversed(MACHINE_OF)}.values())  # in their files
# Clang is told where its attribute for AVX2 ends.
CLOSING = {"avx2": "#if defined(__clang__)\n#pragma clang attribute pop\n#endif\n"}


def test_every_targets_files_are_checked():
    assert {FOLDERS[target] for target in DISTINCT} == set(FOLDERS.values())


def compilers(target):
    yield MACHINES[MACHINE_OF[target]].require().compiler
    MACHINES["clang"].require()
    if target != "cortex-m55":
        yield CLANG_FOR_ARM if target == "neon" else ["clang"]


def sources(target):
    """A microcontroller has convolutions of its own, and requantises no vectors."""
    paths = sorted(files_of(target))
    if "simd" not in FOLDERS[target]:
        unused = re.compile("---- kernels/(conv/|integer/requantizer)")
        paths = [path for path in paths if not unused.search(joined([path], target))]
    return [path for path in paths if not re.match("simd/(integer/)?(avx|neon|generic|x86)", path)]


@pytest.mark.parametrize("target", DISTINCT)
def test_each_file_compiles_alone(target, tmp_path):
    includes = [f"-I{CSRC / folder}" for folder in ("", *FOLDERS[target])]
    strict = ["-std=c11", "-fsyntax-only", "-Werror=implicit", "-x", "c"]
    check(
        [*next(compilers(target)), *includes, *strict, *(CSRC / path for path in sources(target))], tmp_path
    )


@pytest.mark.parametrize("target", DISTINCT)
def test_all_files_join_silently_in_either_order(target, tmp_path):
    roots = [path for path in sources(target) if path.endswith(".c") or path.startswith("targets/")]
    for name, paths in ("forward.c", roots), ("backward.c", roots[::-1]):
        code = joined(paths, target)
        assert max(map(len, code.splitlines())) <= 160
        (tmp_path / name).write_text(code + CLOSING.get(target, ""))
    for compiler in compilers(target):
        check([*compiler, *WARNINGS, "-c", "forward.c", "backward.c"], tmp_path)


@pytest.mark.parametrize("target", DISTINCT)
def test_no_hook_or_kernel_hides_another(target):
    own = [
        posixpath.relpath(path, folder)
        for folder in FOLDERS[target]
        for path in files()
        if path.startswith(f"{folder}/")
    ]
    assert len(own) == len(set(own))
    ops = [op for path in files_of(target) for op in re.findall(r"^KERNEL\((\w+)\)", files()[path], re.M)]
    assert len(ops) == len(set(ops))
    assert set(ops) <= set(FIELDS)


@pytest.mark.parametrize("target", DISTINCT)
def test_an_export_has_whole_files_and_sets_no_optimisation(target, tmp_path):
    many_kinds().save(tmp_path / "net.c", target=target, training=True)
    code = (tmp_path / "net.c").read_text()
    assert not re.search("pragma.*optimi[sz]e|__attribute__.*optimize", code)
    paths = re.findall(r"/\* ---- (\S+) ---- \*/", code)
    assert len(paths) == len(set(paths)) > 20
    for path in paths:
        for part in re.split(r'#include (?:".*|TIML_\w+)\n|#pragma once\n', (CSRC / path).read_text()):
            assert part in code, path


@pytest.mark.parametrize("target", DISTINCT)
@pytest.mark.parametrize("build", [many_kinds, integers])
def test_a_file_that_only_predicts_has_nothing_of_training(build, target, tmp_path):
    build().save(tmp_path / "net.c", target=target)
    code = (tmp_path / "net.c").read_text()
    # The library's convolutions are one kernel in both directions, so they say "backward".
    directions = "" if "simd" in FOLDERS[target] else "|backward|gradient"
    assert not re.findall(f"train|learn|adam|sgd|optimi[sz]er|loss|random|seed{directions}", code, re.I)
    for compiler in compilers(target):
        check([*compiler, *WARNINGS, "-fsyntax-only", "net.c"], tmp_path)


def test_each_layer_has_a_function_named_after_its_kind(tmp_path):
    layers = [
        tl.Conv(4, 3, name="int x;"),
        tl.Conv(4, 3, name="conv1"),
        tl.Pooling(2),
        tl.Linear(3, name="conv2"),
    ]
    net, x = tl.Network([tl.Input((2, 8, 8)), *layers], seed=0), normal(np.random.default_rng(0), 1, 2, 8, 8)
    ((y,),) = Program(net, tmp_path, ram="1 MiB").predict(x).results()
    assert_close(y, net.predict(x)[0])
    body = (tmp_path / "model.c").read_text().partition("void model_run(")[2]
    assert re.findall(r"(\w+)\(arena\); /\* (.*):", body) == [
        ("conv2", "int x;"),
        ("conv1", "conv1"),
        ("pooling1", "pooling1"),
        ("linear1", "conv2"),
    ]


@pytest.mark.parametrize("stem", ["is_one", "timl"])
def test_a_files_name_may_begin_one_of_the_kernels_names(stem, tmp_path):
    integers().save(tmp_path / f"{stem}.c")
    assert f"#define {stem}_run " in (tmp_path / f"{stem}.c").read_text()
    check(["cc", *WARNINGS, "-c", f"{stem}.c"], tmp_path)
    assert f"T {stem}_run\n" in check(["nm", f"{stem}.o"], tmp_path)


@pytest.mark.parametrize("level", ["-O2", "-Os"])
def test_gcc_finds_an_effect_in_each_function_where_it_counts_from_address_0(level, tmp_path):
    """It would drop the call of one that has none. `keep_this_call` in csrc/compiler.h prevents that."""
    layers = [tl.Conv(3, 3), tl.GroupNorm(1), tl.Conv(5, 1), tl.Pooling(2), tl.LayerNorm(), tl.Linear(2)]
    net, x = tl.Network([tl.Input((2, 8, 8)), *layers], seed=0), normal(np.random.default_rng(0), 4, 2, 8, 8)
    net.quantize(x, tolerance=None).save(tmp_path / "small.c", target="cortex-m4")
    many_kinds().save(tmp_path / "floats.c", target="cortex-m4", training=True)
    for name in "small.c", "floats.c":
        dump = "-fdump-tree-local-pure-const2-details=dump"
        check([*MACHINES["m4"].require().compiler, level, dump, "-c", name], tmp_path)
        functions = (tmp_path / "dump").read_text().split(";; Function ")[1:]
        assert functions
        for text in functions:
            if "NULL memory access" in text or text.startswith("call_"):
                assert "__asm__ __volatile__" in text, text.split()[0]
