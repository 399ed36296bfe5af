"""Trains a network on the emulated Cortex-M4 with learn.c, and takes its weights back."""

import tempfile
from pathlib import Path

import board
import numpy as np

import timlpy as tl

FIRMWARE = Path(__file__).resolve().with_name("learn.c")
Samples = tuple[
    np.ndarray, np.ndarray
]  # pictures, whose bytes are as the C file takes them, and their labels


def learn_on_the_board(
    net: tl.Network, train: Samples, test: Samples, *, epochs: int, **options: str
) -> None:
    """`options` go to `save`. The learning rate starts at the optimiser's, and falls from epoch to epoch."""
    options |= {"target": "cortex-m4", "training": True}
    report = net.memory(**options)
    print(f"RAM: {report.working:,} bytes. Weights and tables in flash: {report.read_only:,} bytes")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        net.save(folder / "model.c", **options)
        (folder / "train").write_bytes(shuffled_records(*train))
        (folder / "test").write_bytes(shuffled_records(*test))
        settings = f"-DEPOCHS={epochs}", f"-DLR={net.optimizer.lr}f"
        print(board.M4.run(folder, [FIRMWARE, "model.c", *settings]), end="")
        learned = (folder / "learned").read_bytes()
    net.load_learned(learned)
    pictures, labels = test
    answers = net.predict(pictures, quantized=pictures.dtype == np.int8).argmax(axis=1)
    print(f"In Python, with the {len(learned):,} learned bytes: {np.mean(answers == labels):.1%} right")


def shuffled_records(pictures: np.ndarray, labels: np.ndarray) -> bytes:
    order = np.random.default_rng(0).permutation(len(labels))
    return b"".join(labels[row].astype("<i4").tobytes() + pictures[row].tobytes() for row in order)
