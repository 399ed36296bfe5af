"""What 4-bit weights cost on Fashion-MNIST, and what they save in flash."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import timlpy as tl
from benchmarks import outside_file
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, highest, markdown
from benchmarks.sections.int8_accuracy import trained

_CALIBRATION = 500  # samples
_FILES = {"ds_cnn": "kws_ref_model", "resnet8": "pretrainedResnet_quant", "visual_wake_words": "vww_96_int8"}
_WEIGHTS = "int8", "int4"


def _measure_accuracy(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net, train, test = trained(case, settings)
        nets = {
            "float32": net,
            "int4": net.quantize(train[0][:_CALIBRATION], weights="int4", tolerance=None),
            "trained": net.quantize(train, weights="int4", tolerance=None, epochs=1),
        }
        yield case, {name: each.evaluate(*test).accuracy for name, each in nets.items()}


def _points_lost(rows: Rows, name: str) -> dict[str, float]:
    return {case: 100 * (row["float32"] - row[name]) for case, row in rows.items()}


def _render_accuracy(rows: Rows) -> str:
    lines = [
        [case, *(f"{row[name]:.2%}" for name in ("float32", "int4", "trained"))] for case, row in rows.items()
    ]
    return markdown(["model", "float32", "4-bit weights", "4-bit weights, `epochs=1`"], lines)


def _accuracy_goals(rows: Rows) -> list[Goal]:
    return [
        highest("Fashion-MNIST accuracy lost to 4-bit weights (points)", _points_lost(rows, "int4"), 1),
        highest("The same after an epoch (points)", _points_lost(rows, "trained"), 0.3),
    ]


def _measure_flash(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net = tl.load(
            outside_file("tflite", f"{_FILES[case]}.tflite"), dtype="float32", threads=settings.threads
        )
        x = np.random.default_rng(0).normal(size=(32, *net.layers[0]._raw_shape))
        nets = {name: net.quantize(x, weights=name, tolerance=None) for name in _WEIGHTS}
        yield case, {name: each.memory(target="portable").read_only for name, each in nets.items()}


def _render_flash(rows: Rows) -> str:
    lines = [[case, *(f"{row[name]:,}" for name in _WEIGHTS)] for case, row in rows.items()]
    return markdown(["model", "8-bit weights", "4-bit weights"], lines)


def _flash_goals(rows: Rows) -> list[Goal]:
    if "ds_cnn" not in rows:
        return []
    return [Goal("DS-CNN's read_only with 4-bit weights (bytes)", rows["ds_cnn"]["int4"], 18_000, False)]


ACCURACY = Section(
    "int4_accuracy", ["lenet", "depthwise"], _measure_accuracy, _render_accuracy, _accuracy_goals
)
FLASH = Section("int4_flash", list(_FILES), _measure_flash, _render_flash, _flash_goals)
