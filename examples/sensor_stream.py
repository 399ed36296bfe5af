"""Train a classifier on a sensor's CSV log, and then run it as a stream, a few readings at a time."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import timlpy as tl
from timlpy import datasets

WINDOW = 64  # readings in a training sequence
CHUNK = 4  # readings in each call of the stream


def write_log(path: Path) -> None:
    """A made-up accelerometer at 50 Hz. Its wearer changes activity every 4 to 10 seconds."""
    rng = np.random.default_rng(0)
    paces = {"rest": (0, 0), "walk": (1.8, 2.5), "run": (3, 3.5)}  # steps a second, and their size in m/s²
    lines = ["x,y,z,activity"]
    for activity in rng.permutation(list(paces) * 20):
        rate, size = np.array(paces[activity]) * rng.uniform(0.85, 1.15, 2)
        phase = 2 * np.pi * rate * np.arange(rng.integers(200, 500))[:, None] / 50 + rng.uniform(0, 6, 3)
        readings = size * np.sin(phase) + rng.normal((0, 0, 9.81), 0.7, phase.shape)
        lines += [f"{x:.3f},{y:.3f},{z:.3f},{activity}" for x, y, z in readings]
    path.write_text("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", type=Path, help="a CSV file (default: a made-up log)")
    parser.add_argument("--label", default="activity", help="the label's column (default: activity)")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        if (path := arguments.log) is None:
            write_log(path := Path(folder, "log.csv"))
        readings, labels = log = datasets.read(path, label=arguments.label)
    assert labels is not None
    # The end of the log is held out whole: overlapping windows, split at random, would share readings.
    cut = len(readings) * 4 // 5
    x, y = datasets.windows(readings[:cut], labels[:cut], WINDOW, hop=WINDOW // 4)
    print(f"Read {len(readings):,} rows of {log.columns}, with the classes {log.classes}")

    mean, deviation = readings[:cut].mean(axis=0), readings[:cut].std(axis=0)
    layers = [
        tl.Input(x.shape[1:], mean=mean, scale=1 / np.where(deviation > 0, deviation, 1)),
        tl.Pad((6, 0)),  # all before the start, so that no output depends on a later reading
        tl.Conv(16, 8, stride=2),
        tl.Nonlinear("relu"),
        tl.GRU(16),
        tl.Linear(int(labels.max()) + 1),
        tl.Softmax(),
    ]
    net = tl.Network(layers, optimizer=tl.Adam(0.005), seed=0)
    net.fit(x, y, epochs=10)
    held_out = datasets.windows(readings[cut:], labels[cut:], WINDOW)
    print(f"Accuracy on held-out windows: {net.evaluate(*held_out).accuracy:.1%}")

    live = net.copy(max_batch_size=1).stream(steps=CHUNK)
    chunks, truth = datasets.windows(readings[cut:], labels[cut:], CHUNK)
    answers = np.concatenate([live.predict(chunk[None]) for chunk in chunks])
    print(
        f"Accuracy of the stream, over {len(chunks):,} calls: {(answers.argmax(axis=1) == truth).mean():.1%}"
    )
    print(f"The stream holds {live.allocated:,} bytes, besides {net.memory().parameters:,} of weights")

    # After any call, the stream's answer is the network's for all the readings up to there.
    differences = []
    for calls in np.linspace(1, len(chunks), 20, dtype=int):
        so_far = np.concatenate(chunks[:calls])
        whole = net.share(input_shape=so_far.shape, max_batch_size=1).predict(so_far[None])
        differences.append(abs(whole[0] - answers[calls - 1]).max())
    print(f"Largest difference from the whole sequence: {max(differences):.1e}")


if __name__ == "__main__":
    main()
