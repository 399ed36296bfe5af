"""Run two published speech models from a microphone's samples, on an emulated Cortex-M0+."""

import argparse
from pathlib import Path

import board
import numpy as np
import soundfile

import timlpy as tl

WORDS = ["silence", "unknown", "yes", "no"]  # micro_speech's


def front_end(hop: int) -> tl.Network:
    """Its scales are fixed, so any sound serves to quantise it."""
    net = tl.Network([tl.Input(16000), tl.MicroFrontend(hop=hop)])
    return net.quantize(np.random.default_rng(0).integers(-1000, 1000, (1, 16000)))


def listen(live: tl.Network, recording: Path, folder: Path) -> np.ndarray:
    """The board's int8 scores, with a row for each call after the warm-up."""
    sound, rate = soundfile.read(recording, dtype="int16")
    if rate != 16000 or sound.ndim > 1:
        raise SystemExit(f"{recording}: expected one channel at 16,000 Hz")
    folder.mkdir(parents=True, exist_ok=True)
    live.save(folder / "model.c", target="cortex-m0plus", input_dtype="int16")
    (folder / "sound").write_bytes(np.pad(sound, (0, 8000)).tobytes())  # silence brings the last answers
    printed = board.M0_PLUS.run(folder, [Path(__file__).resolve().with_name("listen.c"), "model.c"])
    return np.loadtxt(printed.splitlines(), np.int8, ndmin=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("micro_speech", "wake_word"))
    parser.add_argument("model", type=Path, help="its .tflite file")
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--folder", type=Path, default="build/wake", help="default: build/wake")
    arguments = parser.parse_args()
    board.require_tools()

    model = tl.load(arguments.model)
    if arguments.kind == "micro_speech":  # it reads the last 49 frames, and seven are new in each call
        live = tl.chain(front_end(320).stream(7 * 320), model.stream(7 * 40, window=True))
    else:  # it is a stream already, of three frames a call
        live = tl.chain(front_end(160).stream(3 * 160), model)
    print(f"RAM: {live.memory(target='cortex-m0plus', input_dtype='int16').working:,} bytes")

    scale, zero_point = live.layers[-1].quantization
    for recording in arguments.recordings:
        chances = scale * (listen(live, recording, arguments.folder).astype(int) - zero_point)
        if arguments.kind == "micro_speech":
            print(f"{recording.name}: {WORDS[chances[0].argmax()]} ({chances[0].max():.2f})")
        else:
            print(f"{recording.name}: the highest of {len(chances)} scores is {chances.max():.2f}")


if __name__ == "__main__":
    main()
