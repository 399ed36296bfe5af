"""Train a small CNN from scratch on an emulated Cortex-M4, with SGD, in 48 KiB of RAM."""

from learning import learn_on_the_board

import timlpy as tl


def main() -> None:
    layers = [
        tl.Input((1, 8, 8), scale=1 / 16),
        tl.Conv(16, kernel=3, padding=1),
        tl.Nonlinear("relu"),
        tl.Pooling(2),
        tl.Linear(10),
        tl.Softmax(),
    ]
    net = tl.Network(layers, max_batch_size=16, optimizer=tl.SGD(0.05, momentum=0.9), seed=0)
    learn_on_the_board(net, *tl.datasets.digits(), epochs=2, ram="48 KiB", input_dtype="uint8")


if __name__ == "__main__":
    main()
