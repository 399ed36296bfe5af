"""The forecast of exported C's cycles and flash, on networks that its costs were not fitted to."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks.device_models import FLOATS, MLPERF_TINY, OTHER_INTEGERS, Case
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, highest, markdown
from timlpy._session.exporting import export_of
from timlpy._targets.costs.cycles import BOARDS

_BOUND = 0.15
_RUN_ON = {"cortex-m4": "stm32l4", "cortex-m0plus": "cortex-m0plus"}
_OTHER_TARGETS = "cortex-m0", "cortex-m3", "cortex-m7", "cortex-m23", "cortex-m33"  # a network tries one


def _random(layers: Callable[[], list[Any]], form: str = "int8", **options: Any) -> Case:
    net = tl.Network(layers(), seed=0, max_batch_size=4, threads=1, **options)
    x = np.random.default_rng(0).normal(size=(4, *net.layers[0]._raw_shape)).astype(np.float32)
    if form == "training":
        return Case(net, x, np.arange(4) % 3)
    return Case(net if form == "float32" else net.quantize(x, tolerance=None, maps=form), x[:2])


def _relu(layer: Any) -> list[Any]:
    return [layer, tl.Nonlinear("relu")]


def _perceptron() -> list[Any]:
    return [tl.Input((12,)), *_relu(tl.Linear(24)), *_relu(tl.Linear(16)), tl.Linear(3), tl.Softmax()]


def _separable() -> list[Any]:
    layers = [tl.Input((1, 24, 10)), tl.Conv(16, (5, 3), stride=2, padding=1), *_relu(tl.BatchNorm())]
    for _ in range(2):
        layers += [tl.Conv(16, 3, padding=1, groups=16), *_relu(tl.BatchNorm())]
        layers += [tl.Conv(16, 1), *_relu(tl.BatchNorm())]
    return [*layers, tl.Pooling("global", method="mean"), tl.Linear(3), tl.Softmax()]


def _recurrent(kind: Any) -> list[Any]:
    return [tl.Input((12, 6)), kind(20, sequence=True), tl.LayerNorm(), kind(12), tl.Linear(3), tl.Softmax()]


def _u_net() -> list[Any]:
    down = [tl.Input((3, 24, 24)), tl.Conv(8, 3, padding=1), tl.Nonlinear("silu", name="skip"), tl.Pooling(2)]
    middle = [tl.Conv(16, 3, padding=1), tl.GroupNorm(4), tl.Nonlinear("gelu")]
    up = [tl.Resize(scale=2, method="linear", name="up"), tl.Concat(["skip", "up"]), tl.Conv(4, 1)]
    return [*down, *middle, *up, tl.ArgMax()]


def _gated() -> list[Any]:
    layers = [tl.Input((8, 16, 16)), tl.Conv(24, 1), tl.Nonlinear("leaky_relu", name="wide")]
    layers += [tl.Pooling("global", method="mean"), tl.Conv(24, 1), tl.Nonlinear("sigmoid", name="gate")]
    return [*layers, tl.Multiply(["wide", "gate"]), tl.ConvTranspose(4, 2, stride=2), tl.Pooling(3, stride=2)]


def _sound() -> list[Any]:
    front = tl.MFCC(13, 400, 160, bands=32, rate=16000)
    return [tl.Input((4000,)), front, *_relu(tl.Conv(8, 3)), tl.Linear(3), tl.Softmax()]


def _micro_frontend() -> list[Any]:
    return [tl.Input((4000,), scale=2000), tl.MicroFrontend(), tl.Linear(3), tl.Softmax()]


def _sliding() -> Case:
    net, x, _ = _random(_sound)
    return Case(net.stream(320, window=True), x.reshape(-1, 320))


def _without_zeros() -> Case:
    """Its ReLUs pass everything, which is the slowest case of the kernels that skip zeros."""
    layers = [tl.Input((50,)), *_relu(tl.Linear(200)), *_relu(tl.Linear(72)), tl.Linear(40)]
    net, x = tl.Network(layers, seed=0, threads=1), np.random.default_rng(0).random((2, 50), np.float32)
    net["linear1"].bias, net["linear2"].bias = np.full(200, 5), np.full(72, 50)
    return Case(net.quantize(x, tolerance=None), x)


def _for_a_camera() -> Case:
    layers = [
        tl.Input((3, 24, 24), scale=1 / 255),
        *_relu(tl.Conv(8, 3, stride=2)),
        tl.Linear(2),
        tl.Softmax(),
    ]
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 24, 24), np.uint8)
    return Case(tl.Network(layers, seed=0, threads=1).quantize(x, tolerance=None), x)


def _in_least_ram(case: Case, target: str) -> dict[str, Any]:
    return {"ram": case.net.memory(target=target).minimum}


_CASES: dict[str, Callable[[], Case]] = {
    **MLPERF_TINY,
    **OTHER_INTEGERS,
    "resnet8_least_ram": MLPERF_TINY["resnet8"],
    "wake_words_least_ram": MLPERF_TINY["visual_wake_words"],
    "ds_cnn_ample_ram": MLPERF_TINY["ds_cnn"],
    "camera": _for_a_camera,
    "perceptron": partial(_random, _perceptron),
    "dense_without_zeros": _without_zeros,
    "u_net": partial(_random, _u_net),
    "gated": partial(_random, _gated),
    "16_bit_gated": partial(_random, _gated, "int16"),
    "16_bit_lstms": partial(_random, partial(_recurrent, tl.LSTM), "int16"),
    "rnns": partial(_random, partial(_recurrent, tl.RNN)),
    "mfcc": partial(_random, _sound),
    "mfcc_sliding": _sliding,
    "micro_frontend": partial(_random, _micro_frontend),
    **FLOATS,
    "float_perceptron": partial(_random, _perceptron, "float32"),
    "float_separable": partial(_random, _separable, "float32"),
    "float_grus": partial(_random, partial(_recurrent, tl.GRU), "float32"),
    "float_u_net": partial(_random, _u_net, "float32"),
    "float_mfcc": partial(_random, _sound, "float32"),
    "training_perceptron": partial(_random, _perceptron, "training", optimizer=tl.Adam(0.01)),
    "training_separable": partial(_random, _separable, "training"),
    "training_lstms": partial(_random, partial(_recurrent, tl.LSTM), "training"),
}
_OPTIONS: dict[str, Callable[[Case, str], dict[str, Any]]] = {
    "resnet8_least_ram": _in_least_ram,
    "wake_words_least_ram": _in_least_ram,
    "ds_cnn_ample_ram": lambda case, target: {"ram": 32_000},
    "dense_without_zeros": lambda case, target: {"ram": 32_000},
    "camera": lambda case, target: {"camera": tl.Camera(120, 160, "rgb565_be")},
}


def _options(name: str, case: Case, target: str) -> dict[str, Any]:
    own = _OPTIONS[name](case, target) if name in _OPTIONS else {}
    return {"target": target, "training": case.y is not None, **own}


def _real_cycles_and_flash(case: Case, options: dict[str, Any]) -> tuple[int | None, int]:
    """The cycles are those of the slowest sample, among the case's own and noise."""
    from benchmarks.cycles import estimate, firmware, random_samples
    from benchmarks.cycles.cores import FOR_TARGETS

    # With a camera, the estimator also counts the rows' arrival, which the forecast leaves out.
    if "camera" not in options and (core := _RUN_ON.get(options["target"])):
        x = case.x
        if case.y is None:
            (noise,) = random_samples(case.net).values()
            x = np.concatenate([x[-12:], noise]) if noise.dtype == x.dtype else x[-12:]
        result = estimate(case.net, x, case.y, core=core, check=False, profile=False, **options)
        return result.cycles, result.flash
    with tempfile.TemporaryDirectory() as folder:
        case.net.save(Path(folder, "model.c"), **options)
        return None, firmware.compile_model(Path(folder), FOR_TARGETS[options["target"]], "gcc", "2")


def _counts_no_zeros(case: Case, options: dict[str, Any]) -> bool:
    """Whether the forecast is for an input that is far slower than usual ones."""
    export = export_of(
        case.net._session, "memory", **{"ram": None, "input_dtype": None, "camera": None} | options
    )
    steps, board = export.plan.layouts["run"].steps, BOARDS[options["target"]]
    return board.cycles_of(steps, most=True) > 1.1 * board.cycles_of(steps)


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        case, row = _CASES[name](), dict[str, Any]()
        for target in *_RUN_ON, "cortex-m55", _OTHER_TARGETS[list(_CASES).index(name) % len(_OTHER_TARGETS)]:
            options = _options(name, case, target)
            report, (cycles, flash) = case.net.memory(**options), _real_cycles_and_flash(case, options)
            row[target] = {"flash": [report.flash, flash]} | (
                {"cycles": [report.cycles, cycles]} if cycles else {}
            )
            if cycles and name != "dense_without_zeros" and _counts_no_zeros(case, options):
                row[target]["is_a_bound"] = True
        yield name, row


def _errors(rows: Rows, key: str) -> dict[tuple[str, str], float]:
    return {
        (name, target): figures[key][0] / figures[key][1] - 1
        for name, row in rows.items()
        for target, figures in row.items()
        if key in figures
    }


def _sizes_of_errors(rows: Rows, key: str) -> dict[str, float]:
    """Without the cycles that are rightly above those of usual samples."""
    return {
        f"{name}, {target}": abs(error)
        for (name, target), error in _errors(rows, key).items()
        if not (key == "cycles" and error > 0 and "is_a_bound" in rows[name][target])
    }


def _percent(error: float, is_a_bound: bool = False) -> str:
    if is_a_bound and error > 0:
        return f"{error:+.1%} (a bound)"
    return f"{error:+.1%}" if abs(error) <= _BOUND else f"**{error:+.1%} (miss)**"


def _render(rows: Rows) -> str:
    cycles, flash, lines = _errors(rows, "cycles"), _errors(rows, "flash"), []
    for name, row in rows.items():
        (other,) = row.keys() & _OTHER_TARGETS
        line = [name]
        for target in _RUN_ON:
            error = cycles.get((name, target))
            line.append("" if error is None else _percent(error, "is_a_bound" in row[target]))
        line += (_percent(flash[name, target]) for target in (*_RUN_ON, "cortex-m55"))
        lines.append([*line, f"{_percent(flash[name, other])} ({other.removeprefix('cortex-').upper()})"])
    header = ["the forecast's error", "M4 cycles", "M0+ cycles", "M4 flash", "M0+ flash", "M55 flash"]
    medians = (statistics.median(_sizes_of_errors(rows, key).values()) for key in ("cycles", "flash"))
    summary = "Bounds aside, the median error is {:.1%} for the cycles, and {:.1%} for the flash.".format(
        *medians
    )
    return f"{markdown([*header, 'flash on another core'], lines)}\n\n{summary}"


def _goals(rows: Rows) -> list[Goal]:
    return [
        highest(
            f"the error of the forecast of {key}",
            _sizes_of_errors(rows, key),
            _BOUND,
        )
        for key in ("cycles", "flash")
    ]


FORECAST = Section("device_forecast", list(_CASES), _measure, _render, _goals)
