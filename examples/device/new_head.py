"""Teach a frozen int8 person detector two new classes on an emulated Cortex-M4, in 48 KiB of RAM."""

import argparse

import numpy as np
from learning import Samples, learn_on_the_board

import timlpy as tl


def zeros_and_ones(digits: np.ndarray, labels: np.ndarray, count: int) -> Samples:
    """`count` of each handwritten digit, as the base takes pictures: 96x96x3 bytes, each less 128."""
    rows = np.concatenate([np.flatnonzero(labels == digit)[:count] for digit in (0, 1)])
    grey = (15 * digits[rows, 0].astype(int) - 128).astype(np.int8).repeat(12, axis=1).repeat(12, axis=2)
    return np.stack([grey] * 3, axis=-1), labels[rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="vww_96_int8.tflite, MLPerf Tiny's visual-wake-words model")
    base = tl.load(parser.parse_args().base)

    # The last three of its 13 blocks respond to little but people, so the new head replaces them too.
    layers = [*base.layers[:-16], tl.Pooling(2), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, max_batch_size=1, optimizer=tl.SGD(0.05), seed=0)
    train, test = tl.datasets.digits()
    learn_on_the_board(net, zeros_and_ones(*train, 30), zeros_and_ones(*test, 15), epochs=2, ram="48 KiB")


if __name__ == "__main__":
    main()
