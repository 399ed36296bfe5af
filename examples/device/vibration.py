"""Learn how a healthy motor vibrates, and score faults on an emulated Cortex-M4."""

import tempfile
from pathlib import Path

import board
import numpy as np

import timlpy as tl

RATE, SAMPLES, FRAME = 1600, 256, 64
FRAMES, FEATURES = SAMPLES // FRAME, 3 * (FRAME // 2 + 1)


def motor(rng: np.random.Generator, count: int, rattle: float = 0) -> np.ndarray:
    """Windows of an accelerometer's counts, as (samples, axes). A worn bearing rattles at a higher pitch."""
    seconds = np.arange(SAMPLES)[:, None] / RATE

    def tone(hertz: np.ndarray, heights: list[float]) -> np.ndarray:
        return heights * np.sin(2 * np.pi * (hertz * seconds + rng.random((count, 1, 3))))

    speed, load = rng.uniform(90, 110, (count, 1, 1)), rng.uniform(0.7, 1.3, (count, 1, 1))
    counts = load * (tone(speed, [900, 600, 200]) + tone(2 * speed, [300, 400, 100]))
    counts += rattle * tone(rng.uniform(350, 700, (count, 1, 1)), [0.5, 0.5, 1])
    return (counts + rng.normal(0, 15, counts.shape)).astype(np.int16)


def autoencoder() -> tl.Network:
    """The decoder learns the spectrum's negative, so their sum is the error. The output is its mean size."""
    layers = [
        tl.Input((SAMPLES, 3), scale=2**-13),
        tl.Spectrogram(FRAME, FRAME, power=1, name="spectrum"),
        tl.Linear(8),
        tl.Nonlinear("leaky_relu"),
        tl.Linear(FEATURES, name="decoder"),
        tl.Add(inputs=["spectrum", "decoder"]),
        tl.Nonlinear("abs"),
        tl.Reshape((FRAMES * FEATURES, 1)),
        tl.Pooling("global", method="mean"),
    ]
    return tl.Network(layers, loss="mae", optimizer=tl.Adam(tl.Cosine(0.01, steps=640)), seed=0)


def on_the_board(net: tl.Network, windows: np.ndarray) -> np.ndarray:
    options = {"target": "cortex-m4", "input_dtype": "int16"}
    report = net.memory(**options)
    print(f"{net.dtype}: {report.working:,} bytes of RAM, and {report.read_only:,} of weights and tables")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        net.save(folder / "model.c", **options)
        (folder / "counts").write_bytes(windows.tobytes())
        printed = board.M4.run(folder, [Path(__file__).resolve().with_name("vibration.c"), "model.c"])
    return np.array(printed.split(), np.float32)


def main() -> None:
    board.require_tools()
    rng, net = np.random.default_rng(0), autoencoder()
    healthy = motor(rng, 512)
    net.fit(healthy, np.zeros((len(healthy), 1)), epochs=40, progress=False)
    # The integers cover only what calibration shows them, so it needs large errors too.
    shaken = healthy[:64] + rng.normal(0, 150, healthy[:64].shape).astype(np.int16)
    small = net.quantize(np.concatenate([healthy, shaken]))

    windows = np.concatenate([motor(rng, 50), motor(rng, 50, rattle=250)])
    for each in net, small:
        limit = 1.1 * each.predict(healthy).max()
        scores, expected = on_the_board(each, windows), each.predict(windows).ravel()
        false_alarms, alarms = (scores > limit).reshape(2, -1).sum(axis=1)
        print(f"  Alarms on the board: {false_alarms} of 50 healthy windows, and {alarms} of 50 that rattle")
        print(f"  The largest difference from Python's score: {abs(scores / expected - 1).max():.1g} of it")


if __name__ == "__main__":
    main()
