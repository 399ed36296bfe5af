"""MLPerf Tiny's int8 models as exported C on two emulated boards: RAM, flash and instructions."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import timlpy as tl
from benchmarks import ROOT, outside_file
from benchmarks.sections import Goal, Measurements, Row, Rows, Section, Settings, figure, highest, markdown
from examples.device import board

_BOARDS = {"M4": board.M4, "M55": board.M55}


class _Model(NamedTuple):
    """Our limits, and the stated figures of others. TFLite Micro's instructions are millions, by board."""

    file: str
    ram: int
    flash: int
    least_known_ram: int
    micro_ram: int
    micro_flash: int
    micro_millions: tuple[float, float]

    def micro_instructions(self, name: str) -> float:
        return self.micro_millions[list(_BOARDS).index(name)]


MODELS = {
    "resnet8": _Model("pretrainedResnet_quant", 28_000, 105_000, 49_123, 54_996, 153_064, (31.20, 4.91)),
    "ds_cnn": _Model("kws_ref_model", 10_000, 50_000, 16_000, 22_820, 110_840, (7.66, 1.81)),
    "visual_wake_words": _Model("vww_96_int8", 36_000, 265_000, 55_296, 100_708, 390_192, (24.08, 6.56)),
    "autoencoder": _Model("ad01_int8", 768, 285_000, 768, 2_580, 309_480, (0.583, 0.309)),
    "streaming": _Model("str_ww_ref_model", 5_000, 75_000, 6_656, 16_596, 128_824, (2.23, 0.408)),
}


def _on_board(net: tl.Network, chosen: board.Board, folder: Path) -> Row:
    net.save(folder / "model.c", target=chosen.cpu)
    ticks, *outputs = map(int, chosen.run(folder, [ROOT / "benchmarks" / "firmware.c", "model.c"]).split())
    shape = net.layers[0]._raw_shape
    x = (np.arange(np.prod(shape), dtype=np.uint32) * np.uint32(2654435761) >> 24).astype(np.int8)
    if outputs != net.predict(x.reshape(1, *shape), quantized=True).view(np.uint8).ravel().tolist():
        raise RuntimeError(f"the {chosen.cpu}'s outputs are not Python's")
    sizes = subprocess.check_output(["arm-none-eabi-size", folder / "firmware.elf"], text=True)
    code, data = map(int, sizes.splitlines()[1].split()[:2])
    ram = net.memory(target=chosen.cpu).working
    return {"ram": ram, "flash": code + data, "instructions": chosen.instructions(ticks)}


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        net = tl.load(outside_file("tflite", f"{MODELS[case].file}.tflite"))
        with tempfile.TemporaryDirectory() as folder:
            yield case, {name: _on_board(net, each, Path(folder)) for name, each in _BOARDS.items()}


def _share(case: str, row: Row, name: str) -> float:
    return float(row[name]["instructions"] / 1e6 / MODELS[case].micro_instructions(name))


def _render(rows: Rows) -> str:
    models = [MODELS[case] for case in rows]

    def ours(what: str) -> list[list[str]]:
        label = {"ram": "RAM", "flash": "flash"}[what]
        return [
            [f"**{label}, {name}**", *(f"{row[name][what]:,}" for row in rows.values())] for name in _BOARDS
        ]

    lines = [
        *ours("ram"),
        ["the least RAM of any other tool", *(f"{model.least_known_ram:,}" for model in models)],
        ["TFLite Micro's RAM", *(f"{model.micro_ram:,}" for model in models)],
        *ours("flash"),
        ["TFLite Micro's flash", *(f"{model.micro_flash:,}" for model in models)],
    ]
    for name in _BOARDS:
        lines += [
            [
                f"**million instructions, {name}**",
                *(figure(row[name]["instructions"] / 1e6) for row in rows.values()),
            ],
            ["TFLite Micro's", *(figure(model.micro_instructions(name)) for model in models)],
            ["ours over theirs", *(f"{_share(case, row, name):.2f}" for case, row in rows.items())],
        ]
    return markdown(["", *rows], lines)


def _goals(rows: Rows) -> list[Goal]:
    goals = []
    for what, label in ("ram", "RAM"), ("flash", "flash"):
        shares = {
            case: max(each[what] for each in row.values()) / getattr(MODELS[case], what)
            for case, row in rows.items()
        }
        goals.append(highest(f"exported {label} over its limit", shares, 1))
    for name, bound in ("M4", 0.85), ("M55", 1):
        mean = geometric_mean(_share(case, row, name) for case, row in rows.items())
        goals.append(
            Goal(f"instructions on the {name} over TFLite Micro's (geometric mean)", mean, bound, False)
        )
    return goals


MICROCONTROLLER = Section("microcontroller", list(MODELS), _measure, _render, _goals)
