"""Forecast a small CNN's memory, check the forecast against the operating system, and train."""

import argparse
import time

import timlpy as tl
from timlpy import datasets


def small_cnn() -> tl.Network:
    return tl.Network(
        [
            tl.Input((1, 8, 8), scale=1 / 16),
            tl.Conv(16, kernel=3, padding=1),
            tl.Nonlinear("relu"),
            tl.Conv(32, kernel=3, padding=1),
            tl.Nonlinear("relu"),
            tl.Pooling(2),
            tl.Linear(64),
            tl.Nonlinear("relu"),
            tl.Linear(10),
            tl.Softmax(),
        ],
        max_batch_size=32,
        optimizer=tl.Adam(0.003),
        seed=0,
    )


def lenet() -> tl.Network:
    return tl.models.lenet(scale=1 / 255, max_batch_size=64, optimizer=tl.SGD(0.01, momentum=0.9), seed=0)


DEMOS = {
    "digits": (datasets.digits, small_cnn, 10),
    "fashion-mnist": (datasets.fashion_mnist, lenet, 5),
    "mnist": (datasets.mnist, lenet, 5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=DEMOS, default="digits", help="default: digits")
    load, build, epochs = DEMOS[parser.parse_args().data]
    try:
        (x_train, y_train), (x_test, y_test) = load()
    except (ImportError, OSError) as error:
        parser.exit(1, f"{error}\n")

    net = build()
    report = net.memory(training=True, measure=True)
    print(report, end="\n\n")

    start = time.perf_counter()
    net.fit(x_train, y_train, epochs=epochs, validation=(x_test, y_test))
    print(f"Trained for {epochs} epochs on {len(x_train):,} images in {time.perf_counter() - start:.1f} s")
    print(f"Allocated {net.allocated:,} bytes; the plan said {report.planned:,}")
    print(f"Test accuracy: {net.evaluate(x_test, y_test).accuracy:.2%} on {len(x_test):,} images")


if __name__ == "__main__":
    main()
