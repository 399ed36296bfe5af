"""What 4-bit weights, 16-bit maps and the integer GRU cost on microcontrollers, in instructions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import timlpy as tl
from benchmarks import outside_file
from benchmarks.device_models import MLPERF_FILES
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, figure, highest, markdown

_FORMATS = {"int8": {}, "4-bit weights": {"weights": "int4"}, "16-bit maps": {"maps": "int16"}}
_MOST = {"4-bit weights": 1.3, "16-bit maps": 1.6}
_UNITS = {"16_units": 16, "48_units": 48}


def _instructions(net: tl.Network, core: str, **formats: str) -> int:
    from benchmarks.cycles import estimate

    x = np.random.default_rng(0).normal(size=(8, *net.layers[0]._raw_shape))
    return estimate(net.quantize(x, tolerance=None, **formats), x[:1], core=core, profile=False).instructions


def _measure_formats(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        net = tl.load(outside_file("tflite", f"{MLPERF_FILES[name]}.tflite"), dtype="float32", threads=1)
        yield name, {key: _instructions(net, "stm32l4", **formats) for key, formats in _FORMATS.items()}


def _render_formats(rows: Rows) -> str:
    lines = (
        [name, figure(row["int8"] / 1e6), *(f"{row[key] / row['int8']:.2f}" for key in _MOST)]
        for name, row in rows.items()
    )
    return markdown(["model", "int8, million instructions", *(f"{key}, times that" for key in _MOST)], lines)


def _goals_of_formats(rows: Rows) -> list[Goal]:
    return [
        highest(
            f"M4 instructions with {key}, over int8's",
            {name: row[key] / row["int8"] for name, row in rows.items()},
            most,
        )
        for key, most in _MOST.items()
    ]


def _measure_recurrent(cases: Sequence[str], settings: Settings) -> Measurements:
    for name in cases:
        kinds = {"LSTM": tl.LSTM, "GRU": tl.GRU}
        nets = {
            key: tl.Network([tl.Input((25, 40)), kind(_UNITS[name])], seed=0, threads=1)
            for key, kind in kinds.items()
        }
        yield name, {key: _instructions(net, "cortex-m0plus") for key, net in nets.items()}


def _render_recurrent(rows: Rows) -> str:
    lines = (
        [name, figure(row["LSTM"] / 1e6), figure(row["GRU"] / 1e6), f"{row['GRU'] / row['LSTM']:.2f}"]
        for name, row in rows.items()
    )
    return markdown(["million instructions", "LSTM", "GRU", "GRU over LSTM"], lines)


def _goals_of_recurrent(rows: Rows) -> list[Goal]:
    shares = {name: row["GRU"] / row["LSTM"] for name, row in rows.items()}
    return [highest("an integer GRU's instructions on the M0+, over an LSTM's", shares, 1)]


FORMATS = Section("device_formats", list(MLPERF_FILES), _measure_formats, _render_formats, _goals_of_formats)
RECURRENT = Section(
    "device_recurrent", list(_UNITS), _measure_recurrent, _render_recurrent, _goals_of_recurrent
)
