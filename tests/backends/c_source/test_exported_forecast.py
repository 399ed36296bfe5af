"""The forecast of cycles and flash, against the estimator and the compiled file; and `flash=`."""

import pickle
import re

import numpy as np
import pytest
from helpers.exported import MACHINES

import timlpy as tl
from timlpy._backends.c_source.kernels import files_of
from timlpy._runtime import EXPORTED_OPS
from timlpy._targets import TARGETS
from timlpy._targets.costs.cycles import BOARDS, COUNTERS
from timlpy._targets.costs.table import table
from timlpy._targets.sources import files

CORTEX_M = [name for name in TARGETS if name.startswith("cortex-m")]
# Their files are among the shared ones, but only a processor with vectors runs them, or only several threads.
NOT_ON_MICROCONTROLLERS = {
    *("conv", "conv_gradient", "winograd", "winograd_gradient", "depthwise", "depthwise_gradient", "matvec"),
    *("narrow_conv", "thin_linear", "thin_linear_backward", "thin_linear_gradient", "transpose_weights"),
    *(
        "integer_conv",
        "integer_depthwise",
        "int16_depthwise",
        "planar_conv",
        "planar_depthwise",
        "separable_conv",
    ),
}


def relu(layer):
    return [layer, tl.Nonlinear("relu")]


def separable():
    layers = [tl.Input((3, 22, 18)), *relu(tl.Conv(12, 3, padding=1)), *relu(tl.Conv(12, 3, groups=12))]
    return [*layers, *relu(tl.Conv(20, 1)), tl.Pooling(2), tl.Conv(8, 3), tl.Linear(5), tl.Softmax()]


def recurrent():
    return [tl.Input((9, 10)), *relu(tl.Conv(12, 3)), tl.GRU(18), tl.Linear(5), tl.Softmax()]


def network(layers, maps=None):
    net = tl.Network(layers(), seed=0, max_batch_size=2, threads=1)
    x = np.random.default_rng(0).normal(size=(2, *net.layers[0]._raw_shape)).astype(np.float32)
    return (net.quantize(x, maps=maps, tolerance=None) if maps else net), x


@pytest.fixture(scope="module")
def small():
    return network(separable, "int8")[0]


@pytest.fixture
def cycles():
    pytest.importorskip("unicorn")
    MACHINES["m4"].require()
    import benchmarks.cycles

    return benchmarks.cycles


@pytest.mark.parametrize("target", CORTEX_M)
def test_every_exported_op_has_a_cost(target):
    kinds = {kind for path in files_of(target) for kind in re.findall(r"\nKERNEL\((\w+)\)", files()[path])}
    kinds -= NOT_ON_MICROCONTROLLERS
    assert kinds & EXPORTED_OPS.keys()
    assert kinds <= COUNTERS.keys() or target not in BOARDS
    kinds.remove("sum_copies")  # it borrows the cycles of "blend", and has little code
    family, _ = table("flash")["targets"][target]
    assert kinds <= table("flash")["code"][family].keys()
    if target in BOARDS:
        assert kinds <= {kind for kind, costs in table("cycles")[target].items() if costs}


@pytest.mark.parametrize(
    ("layers", "maps", "core", "mode"),
    [
        (separable, "int8", "stm32l4", "usual"),
        (separable, "int8", "cortex-m0plus", "least RAM"),
        (recurrent, "int16", "stm32l4", "usual"),
        (recurrent, None, "cortex-m0plus", "usual"),
        (separable, None, "stm32l4", "training"),
    ],
)
def test_the_forecast_is_near_the_estimator(layers, maps, core, mode, cycles):
    net, x = network(layers, maps)
    options = {"target": cycles.CORES[core].target, "training": mode == "training"}
    if mode == "least RAM":
        options["ram"] = net.memory(**options).minimum
    report = net.memory(**options)
    real = cycles.estimate(net, x, np.arange(2) if mode == "training" else None, core=core, **options)
    assert report.cycles == pytest.approx(real.cycles, rel=0.15)
    assert report.flash == pytest.approx(real.flash, rel=0.15)
    if mode == "usual":
        slowest = max(report.layers, key=lambda layer: layer["cycles"])
        note = max(real.layers, key=real.layers.get)
        assert note.startswith(slowest["name"])
        assert slowest["cycles"] == pytest.approx(real.layers[note], rel=0.15)


@pytest.mark.parametrize("target", TARGETS)
def test_which_targets_have_which_figures(target, small):
    report = small.memory(target=target)
    assert (report.flash is not None) == (target in CORTEX_M)
    assert (report.cycles is not None) == (target in ("cortex-m4", "cortex-m0plus"))
    assert {layer["cycles"] is None for layer in report.layers} == {report.cycles is None}
    assert (report.to_dict()["flash"], report.to_dict()["cycles"]) == (report.flash, report.cycles)


def test_the_report_leads_with_ram_flash_and_time(small):
    report = small.memory(target="cortex-m4")
    lines = str(report).splitlines()
    figures = (
        r"([\d.]+) KiB of RAM planned, and an estimated ([\d.]+) KiB of flash and ([\d.]+) ms at 120 MHz"
    )
    expected = report.working / 1024, report.flash / 1024, report.cycles / 120e3
    assert list(map(float, re.search(figures, lines[0]).groups())) == pytest.approx(expected, rel=0.02)
    (marked,) = (line for line in lines if line.endswith("slowest"))
    assert f" {max(layer['cycles'] for layer in report.layers):,} " in marked
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    assert small.memory().cycles is small.memory().flash is None


@pytest.mark.parametrize("target", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_the_real_file_fits_the_least_flash(target, small, cycles, tmp_path):
    with pytest.raises(
        tl.MemoryBudgetError, match=f"on {target} needs .* of flash, but flash is 1.0 KiB"
    ) as error:
        small.save(tmp_path / "model.c", target=target, flash="1 KiB")
    assert not list(tmp_path.iterdir())
    least = error.value.minimum
    with pytest.raises(tl.MemoryBudgetError):
        small.memory(target=target, flash=least - 1)
    small.save(tmp_path / "model.c", target=target, flash=least)
    real = cycles.firmware.compile_model(tmp_path, cycles.cores.FOR_TARGETS[target], "gcc", "2")
    assert 0.7 * least < real <= least


def test_a_tight_flash_gives_up_bands_only_where_ram_allows(small):
    usual = small.memory(target="cortex-m4")
    assert small.memory(target="cortex-m4", flash="1 MiB") == usual
    leasts = []
    for ram in None, usual.minimum:
        with pytest.raises(tl.MemoryBudgetError) as error:
            small.memory(target="cortex-m4", ram=ram, flash=1)
        leasts.append(small.memory(target="cortex-m4", ram=ram, flash=error.value.minimum))
    assert leasts[0].flash < usual.flash
    assert leasts[0].working > usual.working
    assert leasts[1].working == usual.minimum


def test_flash_needs_a_cortex_m(small, tmp_path):
    with pytest.raises(ValueError, match="flash= goes with a Cortex-M target"):
        small.save(tmp_path / "model.c", flash="1 MiB")
    with pytest.raises(ValueError, match=r"flash=.* go with a \.c file"):
        small.save(tmp_path / "model.timl", flash="1 MiB")
    with pytest.raises(ValueError, match=r"flash=.* go with a target="):
        small.memory(flash="1 MiB")
    with pytest.raises((TypeError, ValueError), match="flash"):
        small.memory(target="cortex-m4", flash="much")


@pytest.mark.parametrize("target", BOARDS)
def test_the_default_plans_ram_gives_no_slower_plan(target, small):
    usual = small.memory(target=target)
    assert small.memory(target=target, ram=usual.working).cycles <= usual.cycles


@pytest.mark.parametrize("core", ["stm32l4", "cortex-m0plus"])
def test_a_depthwise_layer_that_takes_no_tile_is_forecast_too(core, cycles):
    conv = tl.Conv(12, 3, dilation=2, groups=12, name="steep")
    net, x = network(lambda: [tl.Input((12, 9, 9)), conv, tl.Nonlinear("relu6")])
    net["steep"].weight = net["steep"].weight * np.resize([1, 1, 1e4], 12)[:, None, None, None]
    small = net.quantize(x, tolerance=None)
    forecast = small.memory(target=cycles.CORES[core].target).cycles
    assert forecast == pytest.approx(cycles.estimate(small, core=core).cycles, rel=0.15)
