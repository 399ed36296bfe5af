"""What the examples that listen and look cost on a Cortex-M4, from the sensor's values to the answer."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks import outside_file
from benchmarks.sections import Goal, Measurements, Row, Rows, Section, Settings, figure, markdown

_RATE, _ANSWERS_A_SECOND = 8000, 10
_TRAINING = f"--rate {_RATE} --shift 0.15 --gain 10 --epochs 150 --schedule cosine --warmup 1 --seed 0"
_CAMERA = tl.Camera(240, 320, "rgb565")
_TITLES = {
    "spoken_digits": "[spoken digits](example_spoken_digits.md), a second of sound",
    "person_camera": "[person detector](example_camera.md), a frame",
    "person_alone": "the same, from a ready 96x96 image",
}


def _costs(net: tl.Network, x: Any, calls: int = 1, **options: Any) -> Row:
    from benchmarks.cycles import estimate

    cost = estimate(net, x, profile=False, **options)
    return {"cycles": calls * cost.cost, "ram": cost.ram, "stack": cost.stack, "flash": cost.flash}


def _spoken_digits() -> Row:
    from timlpy.cli import main

    digits = outside_file("speech", "digits")
    with tempfile.TemporaryDirectory() as folder:
        model, small = (str(Path(folder, name)) for name in ("words.timl", "small.timl"))
        main(["train", "keyword_spotter", str(digits / "train"), "--output", model, *_TRAINING.split()])
        main(["convert", model, small, "--quantize", str(digits / "train")])
        net = tl.load(small)
    test, steps = tl.datasets.AudioFolder(digits / "test", rate=_RATE, seconds=1), _RATE // _ANSWERS_A_SECOND
    clips, _ = next(iter(test))
    live = net.stream(steps, window=True)
    row = _costs(live, clips[:3].reshape(-1, steps), _ANSWERS_A_SECOND, input_dtype="int16")
    return row | {"accuracy": net.evaluate(test).accuracy}


def _person(*, by_rows: bool) -> Row:
    from PIL import Image, ImageOps

    first, *others = tl.load(outside_file("tflite", "person_detect.tflite")).layers
    net = tl.Network([tl.Input((96, 96, 1), mean=127, scale=1 / 127.5, name=first.name), *others])
    photo = Image.open(outside_file("photos", "grace_hopper.jpg")).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, (_CAMERA.cols, _CAMERA.rows)), "<u2")
    red, green, blue = pixels.transpose(2, 0, 1)
    frames = (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).view(np.uint8)[None]
    if by_rows:
        return _costs(net, frames, camera=_CAMERA)
    return _costs(net, _CAMERA.convert(frames, (1, 96, 96)).transpose(0, 2, 3, 1), input_dtype="uint8")


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        yield case, _spoken_digits() if case == "spoken_digits" else _person(by_rows=case == "person_camera")


def _render(rows: Rows) -> str:
    lines = (
        [
            _TITLES[case],
            figure(row["cycles"] / 1e6),
            *(f"{row[key]:,}" for key in ("ram", "stack", "flash")),
            f"{row['accuracy']:.1%}" if "accuracy" in row else "",
        ]
        for case, row in rows.items()
    )
    return markdown(["job", "million cycles", "arena", "stack", "flash", "test accuracy"], lines)


def _goals(rows: Rows) -> list[Goal]:
    goals = []
    if row := rows.get("spoken_digits"):
        goals += [
            Goal("spoken digits: test accuracy, %", 100 * row["accuracy"], 97, True),
            Goal("spoken digits: million cycles a second", row["cycles"] / 1e6, 6, False),
            Goal("spoken digits: RAM with the stack, KiB", (row["ram"] + row["stack"]) / 1024, 10, False),
            Goal("spoken digits: flash, KiB", row["flash"] / 1024, 48, False),
        ]
    if {"person_camera", "person_alone"} <= rows.keys():
        more = rows["person_camera"]["ram"] - rows["person_alone"]["ram"]
        goals.append(Goal("the bytes of RAM that a camera adds", more, 4000, False))
    return goals


SECTION = Section("device_examples", list(_TITLES), _measure, _render, _goals)
