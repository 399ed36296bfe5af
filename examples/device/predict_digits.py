"""Train a small CNN, quantise it, write it as C, and run that on an emulated Cortex-M4."""

import argparse
from pathlib import Path

import board
import numpy as np

import timlpy as tl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default="build/device", help="default: build/device")
    folder = parser.parse_args().folder
    board.require_tools()

    (x_train, y_train), (x_test, y_test) = tl.datasets.digits()
    layers = [
        tl.Input((1, 8, 8), scale=1 / 16),
        tl.Conv(16, kernel=3, padding=1),
        tl.Nonlinear("relu"),
        tl.Pooling(2),
        tl.Linear(10),
        tl.Softmax(),
    ]
    net = tl.Network(layers, optimizer=tl.Adam(0.01), seed=0)
    net.fit(x_train, y_train, epochs=10, progress=False)
    print(
        f"Trained in float32: {net.evaluate(x_test, y_test).accuracy:.1%} of {len(x_test)} test digits right"
    )

    small = net.quantize(x_train[:500])
    options = {"target": "cortex-m4", "input_dtype": "uint8"}
    report = small.memory(**options)
    folder.mkdir(parents=True, exist_ok=True)
    small.save(folder / "model.c", **options)
    print(f"Quantised to int8, and wrote {folder / 'model.c'} and {folder / 'model.h'}")
    print(f"RAM: {report.working:,} bytes. Weights and tables in flash: {report.read_only:,} bytes")

    (folder / "pictures").write_bytes(x_test.tobytes())
    printed = board.M4.run(folder, [Path(__file__).resolve().with_name("predict.c"), "model.c"])
    scores = np.loadtxt(printed.splitlines(), np.int8)
    scale, zero_point = small.layers[-1].quantization
    same = (scores == np.round(small.predict(x_test) / scale) + zero_point).all(axis=1)
    print(f"On the emulated Cortex-M4: {np.mean(scores.argmax(axis=1) == y_test):.1%} right")
    print(f"The first digit is a {y_test[0]}, and the board's int8 scores are {scores[0].tolist()}")
    print(f"The scores equal Python's, bit for bit, for {same.sum()} of {len(same)} digits")


if __name__ == "__main__":
    main()
