import subprocess
import sys

import numpy as np
import pytest

import timlpy as tl
import timlpy.models
from timlpy._support import resident

MIB = 2**20


def assert_measured_as_planned(net, **how):
    report = net.memory(measure=True, **how)
    assert abs(report.measured - report.planned) <= MIB, repr(report)
    return report


def heavy(*head, **options):
    """16 MiB of weights, so that counting them once too often or too seldom is outside the tolerance."""
    layers = [tl.Input((2048,)), tl.Linear(2048, name="wide"), *(head or (tl.Linear(3), tl.Softmax()))]
    return tl.Network(layers, **{"max_batch_size": 4, **options})


@pytest.mark.parametrize("training", [False, True])
def test_measuring_matches_the_plan_and_allocates_nothing_here(training):
    net = heavy()
    assert assert_measured_as_planned(net, training=training).measured > 15 * MIB
    assert net.allocated == 0


def test_lenet_trains_in_its_plan():
    assert_measured_as_planned(timlpy.models.lenet(max_batch_size=64), training=True)


def test_a_learning_rate_function_stays_here_uncalled():
    steps = []
    net = heavy(optimizer=tl.Adam(lambda step: steps.append(step) or 0.1))
    net.memory(training=True)
    steps.clear()
    assert assert_measured_as_planned(net, training=True).measured > 47 * MIB
    assert steps == []


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ([tl.Linear(3)], {}),
        ([tl.Linear(3)], {"loss": "cross_entropy", "class_weight": [0, 0, 2]}),
        ([tl.Linear(1), tl.Nonlinear("sigmoid")], {}),
        ([tl.Reshape((8, 16, 16)), tl.Softmax()], {}),
        ([tl.Reshape((64, 32)), tl.LSTM(5, sequence=True, stateful=True), tl.Softmax()], {}),
    ],
    ids=["mse", "weighted logits", "binary", "a class a pixel", "a class a step"],
)
def test_any_loss_and_output_shape(head, options):
    assert_measured_as_planned(heavy(*head, **options), training=True)


def test_frozen_layers_are_frozen_there_too():
    net = heavy()
    net["wide"].trainable = False
    assert assert_measured_as_planned(net, training=True).measured < 24 * MIB


def test_shared_weights_count_in_their_owner_alone():
    assert assert_measured_as_planned(heavy().share(max_batch_size=2)).measured < 4 * MIB


def test_the_callers_batch_and_outputs_are_left_out():
    layers = [
        tl.Input((3, 128, 128), mean=np.ones((3, 128, 128)), name="image"),
        tl.Conv(8, 1),
        tl.Conv(8, 1, inputs=["image"]),
    ]
    assert_measured_as_planned(tl.Network(layers, max_batch_size=64))


def test_the_budget_isa_and_threads_apply_there():
    layers = [
        tl.Input((16, 64, 64)),
        *(layer for _ in range(6) for layer in (tl.Conv(16, 1), tl.BatchNorm())),
    ]
    free = tl.Network(layers, max_batch_size=16).memory(training=True, isa="generic", threads=3).planned
    net = tl.Network(layers, max_batch_size=16, memory_budget=free - 6 * MIB)
    assert_measured_as_planned(net, training=True, isa="generic", threads=3)


def test_files_in_the_working_directory_shadow_nothing(tmp_path, monkeypatch):
    for module in ("timlpy", "numpy", "pickle"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # as in a notebook
    assert_measured_as_planned(heavy())


def test_an_instruction_set_that_cannot_run_here_is_refused():
    foreign = next(isa for isa in ("neon", "avx2") if isa not in tl.cpu_info().available)
    with pytest.raises(ValueError, match=f"measure.*{foreign}"):
        heavy().memory(measure=True, isa=foreign)


def test_a_network_too_large_for_the_machine_is_a_memory_error():
    net = tl.Network([tl.Input((2**20,)), tl.Linear(2**20)], max_batch_size=1)
    with pytest.raises(MemoryError, match="do not fit this machine"):
        net.memory(measure=True)


GROW = """
import runpy, sys
PeakGrowth = runpy.run_path(sys.argv[1])["PeakGrowth"]
if sys.argv[2] == "ballast":
    PeakGrowth.__init__.__globals__["_reset_peak"] = lambda: False
def chunks(mib):
    return [bytearray(b"x") * 2**16 for _ in range(16 * mib)]
earlier = chunks(48)
pin = earlier[-1]  # the heap can't shrink past it, so the rest stays resident when freed
del earlier
growth = PeakGrowth()
chunks(16)
print(growth.read())
"""


@pytest.mark.parametrize("way", ["reset", "ballast"])
def test_neither_an_earlier_peak_nor_freed_heap_hides_growth(way):
    growth = int(subprocess.check_output([sys.executable, "-c", GROW, resident.__file__, way]))
    assert 15 * MIB < growth < 18 * MIB
