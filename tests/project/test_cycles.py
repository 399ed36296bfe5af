"""The cycle estimator, against counts from Arm's manuals and against QEMU."""

import subprocess

import numpy as np
import pytest
from helpers.exported import MACHINES
from helpers.exported.networks import integers

import timlpy as tl

pytest.importorskip("unicorn")

from benchmarks.cycles import CORES, estimate, firmware, random_samples
from benchmarks.cycles.emulator import Emulator
from examples.device import board


def counted(core, lines, folder):
    """The instructions, the cycles and the waits of a function. Its entry counts as a taken branch."""
    body = "\n".join(lines.split(";"))
    source = f".syntax unified\n.global f\n.thumb_func\nf:\n{body}\nbx lr\n"
    (folder / "f.s").write_text(source)
    compiler = MACHINES["m4"].require().compiler[0]
    command = [compiler, *CORES[core].flags, "-nostdlib", "-Wl,-Ttext=0x400,-e,f", "f.s", "-o", "f.elf"]
    subprocess.run(command, cwd=folder, check=True)
    blocks = list(Emulator(folder / "f.elf", CORES[core]).count("f"))
    return [sum(getattr(block, key) for block in blocks) for key in ("instructions", "cycles", "waits")]


@pytest.mark.parametrize(
    ("core", "lines", "cycles"),
    [
        ("cortex-m4", "smlad r0, r1, r2, r0", 1),
        ("cortex-m4", "ldr r0, [sp, -4]; ldr r1, [sp, -8]; ldrb r2, [sp, -9]", 2 + 1 + 1),
        ("cortex-m4", "ldr r0, [sp, -4]; movs r2, 1; ldr r1, [sp, -8]", 2 + 1 + 2),
        ("cortex-m4", "sub r0, sp, 8; ldr r1, [r0]", 1 + 3),
        ("cortex-m4", "ldrd r0, r1, [sp, -8]; str r0, [sp, -4]", 3 + 1),
        ("cortex-m4", "push {r4-r6}; pop {r4-r6}; vpush {d8}; vpop {d8}", 4 + 4 + 3 + 3),
        ("cortex-m4", "cmp r0, r0; it eq; moveq r0, 1", 2),
        ("cortex-m4", "vmul.f32 s0, s1, s2; vadd.f32 s3, s3, s0; vfma.f32 s4, s5, s6", 1 + 2 + 3),
        ("cortex-m4", "movs r0, 10; 1: subs r0, 1; bne 1b", 1 + 10 * 2 + 9 * 2),
        ("cortex-m0plus", "push {r4, r5}; ldr r0, [sp]; muls r0, r0; pop {r4, r5}", 3 + 2 + 1 + 3),
        ("cortex-m0plus", "movs r0, 10; 1: subs r0, 1; bne 1b", 1 + 10 * 2 + 9),
    ],
)
def test_the_manuals_timings(core, lines, cycles, tmp_path):
    assert counted(core, lines, tmp_path)[1] - counted(core, "", tmp_path)[1] == cycles


@pytest.mark.parametrize(("size", "misses"), [(256, 32), (264, 3 * 33)])
def test_the_flashs_cache_keeps_256_bytes_of_data(size, misses, tmp_path):
    passes = f"movs r1, 3; 1: movs r0, 0; 2: ldr r2, [r0], 4; cmp r0, {size}; bne 2b; subs r1, 1; bne 1b"
    assert counted("stm32l4", passes, tmp_path)[2] == 5 * (3 + misses)  # the code has three lines


@pytest.mark.parametrize(("lines", "misses"), [(100, 101), (200, 3 * 201)])
def test_the_flashs_cache_keeps_1_kib_of_code(lines, misses, tmp_path):
    passes = f"movs r1, 3; 1:; .rept {4 * lines - 1}; movs r0, 0; .endr; subs r1, 1; bne.w 1b"
    assert counted("stm32l4", passes, tmp_path)[2] == 5 * misses


def test_qemu_counts_the_same_instructions(monkeypatch):
    MACHINES["m55"].require()
    net = integers()
    result = estimate(net)
    assert (
        sum(result.layers.values()) == sum(result.functions.values()) == result.cycles > result.instructions
    )
    assert result.layers["between the layers"] < result.cycles / 20
    assert result.ram == net.memory(target="cortex-m4").working
    assert result.flash > net.memory(target="cortex-m4").read_only
    # The M55's board runs an M4's program too.
    monkeypatch.setitem(CORES, "stm32l4", CORES["stm32l4"]._replace(board=board.M55, cycles=None))
    emulated = estimate(net)
    assert emulated.instructions == pytest.approx(result.instructions, abs=10)
    assert sum(emulated.layers.values()) == result.instructions
    assert list(emulated.layers) == list(result.layers)
    assert emulated.stack == pytest.approx(result.stack, abs=16)


def test_wrong_results_are_refused(monkeypatch):
    MACHINES["rv32"].require()
    runs = firmware.runs

    def spoilt(*arguments):
        return [run._replace(taken=bytes([run.taken[0] ^ 1]) + run.taken[1:]) for run in runs(*arguments)]

    monkeypatch.setattr(firmware, "runs", spoilt)
    with pytest.raises(RuntimeError, match=r"for sample 0, .* from Python's"):
        estimate(integers(), core="rv32imc")


def test_a_training_step_costs_more_than_its_predictions():
    MACHINES["m4"].require()
    net = tl.Network([tl.Input((20,)), tl.Linear(3), tl.Softmax()], max_batch_size=2, seed=0)
    x = random_samples(net, 2)
    assert estimate(net, x, np.arange(2)).cycles > sum(estimate(net, x).samples)


def test_a_cameras_rows_count_too():
    camera = tl.Camera(24, 32, "rgb565")
    frames = np.random.default_rng(0).integers(0, 256, (2, 24, 64), np.uint8)
    x = camera.convert(frames, (3, 6, 6))
    small = tl.Network([tl.Input((3, 6, 6)), tl.Linear(2)], seed=0).quantize(x, tolerance=None)
    alone = estimate(small, x, input_dtype="uint8", profile=False)
    assert estimate(small, frames, camera=camera, profile=False).cycles > alone.cycles + 24 * 24
