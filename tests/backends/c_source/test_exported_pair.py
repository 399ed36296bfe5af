"""What the two files may replace, how they stay a pair, and what they say of themselves."""

import errno
import os
import re
import subprocess

import numpy as np
import pytest
from helpers.draws import normal
from helpers.exported import WARNINGS, Program, check

import timlpy as tl

RNG = np.random.default_rng(0)
C_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar
wctype"""


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def dense(width=3, seed=0):
    return tl.Network([tl.Input((4,)), tl.Linear(width)], seed=seed)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def complaints(folder, source="net.c"):
    return subprocess.run(["cc", "-fsyntax-only", source], cwd=folder, capture_output=True, text=True).stderr


@pytest.mark.parametrize("own", ["sensor.c", "sensor.h"])
@pytest.mark.parametrize("text", [b"int read_sensor(void);\n", b"/* A net", b"\xff\xfe/\0*\0"])
def test_a_file_that_timlpy_did_not_write_is_kept(own, text, tmp_path):
    (tmp_path / own).write_bytes(text)
    with pytest.raises(FileExistsError, match=f"{own}: timlpy did not write"):
        dense().save(tmp_path / "sensor.c")
    assert contents(tmp_path) == {own: text}


def test_timlpys_own_files_and_empty_ones_are_replaced(tmp_path):
    released = "/* A network that timlpy wrote for the target portable. It needs only net.c.\n */\n"
    (tmp_path / "net.h").write_text(released + "#define NET_TIMLPY_H\n")
    (tmp_path / "net.c").touch()
    for width in 3, 5:
        dense(width).save(tmp_path / "net.c")
        assert f"NET_OUTPUT0_COUNT {width}" in (tmp_path / "net.h").read_text()
        assert not complaints(tmp_path)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_full_disk_leaves_both_old_files(failing, tmp_path, monkeypatch):
    dense().save(tmp_path / "net.c")
    before, calls = contents(tmp_path), iter(range(9))

    def fsync(descriptor):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"No space.*net\.[ch]"):
        dense(50).save(tmp_path / "net.c")
    assert contents(tmp_path) == before


def test_a_save_that_stops_between_the_renames_does_not_compile(tmp_path, monkeypatch):
    (tmp_path / "net.h").write_text("/* A network that timlpy wrote */\n#define NET_TIMLPY_H\n")
    rename, renamed = os.replace, []

    def once(source, target):
        if renamed:
            raise KeyboardInterrupt
        renamed.append(rename(source, target))

    monkeypatch.setattr(os, "replace", once)
    with pytest.raises(KeyboardInterrupt):
        dense().save(tmp_path / "net.c")
    assert "net.h is from another export" in complaints(tmp_path)


@pytest.mark.parametrize(
    ("other", "options"), [(dense(50), {}), (dense(seed=1), {}), (dense(), {"input_dtype": "uint8"})]
)
def test_a_mixed_pair_does_not_compile(other, options, tmp_path):
    dense().save(tmp_path / "net.c")
    header = (tmp_path / "net.h").read_bytes()
    other.save(tmp_path / "net.c", **options)
    (tmp_path / "net.h").write_bytes(header)
    assert "net.h is from another export" in complaints(tmp_path)


def test_no_file_hides_a_header_that_the_standard_ones_include(tmp_path):
    (tmp_path / "all.c").write_text("".join(f"#include <{name}.h>\n" for name in C_HEADERS.split()))
    paths = re.findall(r"\S+\.h\b", check(["cc", "-D_GNU_SOURCE", "-M", "all.c"], tmp_path))
    names = {found[1] for path in paths if (found := re.search(r"/include/(\w+)\.h$", path))}
    assert names > set(C_HEADERS.split())
    for name in names:
        with pytest.raises(ValueError, match=r"would hide|no keyword"):
            dense().save(tmp_path / f"{name}.c")


@pytest.mark.parametrize(
    ("compiler", "suffix"),
    [("cc -std=c99", "c"), ("c++ -std=c++98", "cpp"), ("clang -std=c11 -U__GNUC__", "c")],
)
@pytest.mark.parametrize("target", ["portable", "neon"])
def test_the_arenas_type_has_its_size_and_alignment(compiler, suffix, target, tmp_path):
    dense().save(tmp_path / "Net.c", target=target)
    (tmp_path / f"main.{suffix}").write_text(
        """#include "Net.h"
        static struct { char before; net_arena arena; } both;
        int main(void) {
            const void *either = both.arena, *other = &both.arena;
            return either != other || sizeof both != NET_ARENA_ALIGNMENT + NET_ARENA_BYTES;
        }\n"""
    )
    check([*compiler.split(), "-pedantic", *WARNINGS[1:], f"main.{suffix}", "-o", "main"], tmp_path)
    check(["./main"], tmp_path)


@pytest.mark.parametrize("page", ["c.md", "camera.md"])
@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_the_manuals_firmware_compiles(compiler, page, tmp_path, pytestconfig):
    net = tl.Network([tl.Input((1, 8, 8)), tl.Linear(10)]).quantize(
        np.arange(64).reshape(1, 1, 8, 8), tolerance=None
    )
    net.save(tmp_path / "digits.c", input_dtype="uint8")
    net.save(tmp_path / "person.c", camera=tl.Camera(240, 320, "rgb565"))
    manual = (pytestconfig.rootpath / "docs" / page).read_text()
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", manual, re.S)[1])
    check([compiler, "-c", *WARNINGS[1:], "main.c"], tmp_path)


def test_the_header_gives_a_streams_delay(tmp_path):
    layers = [tl.Input((9, 3), name="x"), tl.Conv(2, 3, name="short"), tl.Conv(2, 5, inputs="x", name="long")]
    net, x = tl.Network(layers, seed=0), normal(RNG, 1, 9, 3)
    assert Program(net, tmp_path).macros["DELAY"] == 0
    program = Program(net.stream(1), tmp_path)
    assert "in order: 2, 4." in (tmp_path / "model.h").read_text()
    steps = [outputs[1] for outputs in program.predict(x.reshape(9, 1, 3)).results()]
    real = np.concatenate(steps[int(program.macros["DELAY"]) :])
    np.testing.assert_allclose(real, net.predict(x)["long"][0], atol=1e-5)


def test_both_files_say_where_they_come_from(tmp_path):
    def model_hash(net, **options):
        net.save(tmp_path / "net.c", **options)
        openings = {text.decode().partition("\n *\n")[0] for text in contents(tmp_path).values()}
        (opening,) = openings
        assert f"timlpy {tl.__version__}\n" in opening
        assert re.search("MIT licence.*weights, which stay their owner's", opening, re.S)
        return re.search(r"hash.*: ([0-9a-f]{64})", opening)[1]

    assert model_hash(dense()) == model_hash(dense(), target="neon", training=True)
    assert model_hash(dense()) != model_hash(dense(seed=1))


def test_the_arenas_map_is_where_the_functions_point(tmp_path):
    net = tl.Network(
        [tl.Input((2, 3)), tl.LSTM(4, stateful=True), tl.Linear(2)], max_batch_size=3, loss="mse"
    )
    net.save(tmp_path / "net.c", training=True)
    rows = re.findall(r"^ \* +(\d+) +(\d+)  (.*)", (tmp_path / "net.h").read_text(), re.M)
    parts = [(int(offset), int(size)) for offset, size, what in rows if not what.startswith(" ")]
    ends = np.cumsum([size for _, size in parts]).tolist()
    assert [offset for offset, _ in parts] == [0, *ends[:-1]]
    assert (len(parts), ends[-1]) == (3, net.memory(target="portable", training=True).working)
    ports = {what.split()[0]: (offset, int(size)) for offset, size, what in rows if what.startswith(" ")}
    assert {role: size for role, (_, size) in ports.items()} == {"input": 72, "output": 8, "target": 24}
    wrong = " || ".join(f"net_{role}(a, 0) != a->bytes + {offset}" for role, (offset, _) in ports.items())
    (tmp_path / "main.c").write_text(
        f'#include "net.h"\nnet_arena a;\nint main(void) {{ return {wrong}; }}\n'
    )
    check(["cc", "main.c", "net.c", "-lm", "-o", "main"], tmp_path)
    check(["./main"], tmp_path)
