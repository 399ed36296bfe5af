"""Train a small U-Net to label each pixel of noisy images as background, disc or square."""

import argparse

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy.layers import Layer

SIZE = 32
CLASSES = ["background", "disc", "square"]


def draw(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Images of a disc and a square, which only their outlines tell apart, and each pixel's class."""
    rng = np.random.default_rng(seed)
    rows, cols = np.mgrid[:SIZE, :SIZE]
    images = rng.normal(0, 0.1, (count, 1, SIZE, SIZE)).astype(np.float32)
    labels = np.zeros((count, SIZE, SIZE), np.uint8)
    for image, label in zip(images, labels, strict=True):
        for kind in rng.permutation([1, 2]):
            (row, col), radius = rng.uniform(6, SIZE - 6, 2), rng.uniform(4, 7)
            distance = np.hypot if CLASSES[kind] == "disc" else np.maximum
            inside = distance(abs(rows - row), abs(cols - col)) < radius
            image[0, inside] = rng.normal(rng.uniform(0.5, 1.5), 0.1, inside.sum())
            label[inside] = kind
    return images, labels


def block(channel: int, name: str) -> list[Layer]:
    return [tl.Conv(channel, 3, padding=1, bias=False), tl.BatchNorm(), tl.Nonlinear("relu", name=name)]


def unet() -> list[Layer]:
    return [
        tl.Input((1, SIZE, SIZE)),
        *block(8, "fine"),
        tl.Pooling(2),
        *block(16, "middle"),
        tl.Pooling(2),
        *block(32, "coarse"),
        *block(32, "bottom"),
        tl.ConvTranspose(16, 2, stride=2, name="up_to_middle"),
        tl.Concat(["middle", "up_to_middle"]),
        *block(16, "middle_again"),
        tl.Resize(scale=2, method="linear", name="up_to_fine"),
        tl.Concat(["fine", "up_to_fine"]),
        *block(8, "fine_again"),
        tl.Conv(len(CLASSES), 1),
        tl.Softmax(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8, help="default: 8")
    parser.add_argument("--budget", help="the most memory to train in, as in '5 MiB' (default: no limit)")
    arguments = parser.parse_args()

    (x, y), (x_test, y_test) = draw(512, seed=0), draw(128, seed=1)
    net = tl.Network(
        unet(), max_batch_size=16, optimizer=tl.Adam(0.01), memory_budget=arguments.budget, seed=0
    )
    try:
        print(f"Planned: {net.memory(training=True).planned:,} bytes")
    except tl.MemoryBudgetError as error:
        parser.exit(1, f"{error}\n")
    net.fit(x, y, epochs=arguments.epochs)
    print(f"Allocated: {net.allocated:,} bytes")

    print(f"Pixel accuracy: {net.evaluate(x_test, y_test).accuracy:.1%}")
    print(f"Calling everything background: {(y_test == 0).mean():.1%}")
    found = net.predict(x_test).argmax(axis=1)
    for kind, name in enumerate(CLASSES):
        both, either = (found == kind) & (y_test == kind), (found == kind) | (y_test == kind)
        print(f"Intersection over union, {name}: {both.sum() / either.sum():.1%}")


if __name__ == "__main__":
    main()
