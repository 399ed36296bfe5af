"""From folders of recorded words to firmware that listens, with two commands."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import board
import numpy as np

import timlpy as tl

RATE, ANSWERS_A_SECOND = 8000, 10


def timlpy(*arguments: object) -> None:
    words = list(map(str, arguments))
    print("timlpy", shlex.join(words), flush=True)
    subprocess.run([sys.executable, "-m", "timlpy", *words], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", type=Path, help="a folder with train/ and test/, each with a folder a word")
    parser.add_argument("--epochs", type=int, default=150, help="default: 150")
    parser.add_argument("--folder", type=Path, default="build/words", help="default: build/words")
    arguments = parser.parse_args()
    train, folder = arguments.words / "train", arguments.folder
    board.require_tools()
    folder.mkdir(parents=True, exist_ok=True)

    model = folder / "words.timl"
    timlpy(
        *(
            "train",
            "keyword_spotter",
            train,
            "--output",
            model,
            "--rate",
            RATE,
            "--shift",
            0.15,
            "--gain",
            10,
        ),
        *("--epochs", arguments.epochs, "--schedule", "cosine", "--warmup", 1, "--seed", 0),
    )
    timlpy(
        *("convert", model, folder / "model.c", "--quantize", train, "--target", "cortex-m4"),
        *("--stream", RATE // ANSWERS_A_SECOND, "--sliding", "--input-dtype", "int16"),
    )

    # The board hears the test clips as one recording, so every tenth answer is for a whole clip.
    test = tl.datasets.AudioFolder(arguments.words / "test", rate=RATE, seconds=1)
    clips, labels = (np.concatenate(each) for each in zip(*test, strict=True))
    (folder / "sound").write_bytes(clips.tobytes())
    printed = board.M4.run(folder, [Path(__file__).resolve().with_name("listen.c"), "model.c"])
    scores = np.loadtxt(printed.splitlines(), np.int8)
    net = tl.load(model)
    heard = np.array(net.classes)[scores[::ANSWERS_A_SECOND].argmax(axis=1)]
    right = heard == np.array(test.classes)[labels]
    print(f"In Python, in float32: {net.evaluate(test).accuracy:.1%} of {len(clips)} test clips right")
    print(f"On the emulated Cortex-M4: {right.mean():.1%} right, among {len(scores):,} answers")


if __name__ == "__main__":
    main()
