"""Train a small CNN on Fashion-MNIST with a whole modern recipe. recipe.sh is its command-line twin."""

import argparse
import math
import time

import numpy as np

import timlpy as tl
from timlpy.layers import Layer

BATCH = 128


def block(channel: int) -> list[Layer]:
    return [tl.Conv(channel, 3, padding=1, bias=False), tl.BatchNorm(), tl.Nonlinear("relu")]


def layers() -> list[Layer]:
    return [
        tl.Input((1, 28, 28), mean=73, scale=1 / 90, padding=1, crop=28, mirror=True),
        *block(32),
        *block(32),
        tl.Pooling(2),
        *block(64),
        *block(64),
        tl.Pooling(2),
        tl.Linear(256, bias=False),
        tl.BatchNorm(),
        tl.Nonlinear("relu"),
        tl.Linear(10),
        tl.Softmax(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the .timl file to write")
    parser.add_argument("--epochs", type=int, default=6, help="default: 6")
    parser.add_argument("--data", help="a .npz file with x_train, y_train, x_test and y_test to use instead")
    parser.add_argument("--plot", help="draw the confusion matrix in this file")
    parser.add_argument("--untrained", action="store_true", help="only save the layers, for recipe.sh")
    arguments = parser.parse_args()
    if arguments.untrained:
        tl.Network(layers(), seed=0).save(arguments.output)
        return

    if arguments.data:
        with np.load(arguments.data) as file:
            x, y, test = file["x_train"], file["y_train"], (file["x_test"], file["y_test"])
    else:
        (x, y), test = tl.datasets.fashion_mnist()
    # Early stopping chooses among the epochs, so it must not see the test images.
    held, kept = np.split(np.random.default_rng(0).permutation(len(x)), [round(0.03 * len(x))])

    batches = math.ceil(len(kept) / BATCH)
    rate = tl.Cosine(0.1, arguments.epochs * batches, warmup=batches)
    optimizer = tl.SGD(rate, momentum=0.9, nesterov=True, weight_decay=5e-4, decay="weights", clip_norm=5)
    net = tl.Network(layers(), max_batch_size=BATCH, optimizer=optimizer, label_smoothing=0.1, seed=0)
    print(f"Planned: {net.memory(training=True).planned:,} bytes")

    def report(net: tl.Network, history: tl.History) -> None:
        print(
            f"Epoch {len(history.loss)}: {history.validation_accuracy[-1]:.1%} of the held-out images",
            flush=True,
        )

    start, cpu_start = time.perf_counter(), time.process_time()
    net.fit(
        x[kept],
        y[kept],
        epochs=arguments.epochs,
        validation=(x[held], y[held]),
        patience=5,
        checkpoint=arguments.output,
        callback=report,
    )
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"Trained in {seconds:.0f} s, with {cpu_seconds:.0f} s of CPU time")

    result = net.evaluate(*test)
    print(f"Test accuracy: {result.accuracy:.2%}")
    if arguments.plot:
        result.plot().savefig(arguments.plot)


if __name__ == "__main__":
    main()
