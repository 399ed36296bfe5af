"""Run a person detector behind a 320x240 RGB565 camera, on an emulated Cortex-M4."""

import argparse
import tempfile
from pathlib import Path

import board
import numpy as np
from PIL import Image, ImageOps

import timlpy as tl

CAMERA = tl.Camera(240, 320, "rgb565")


def frame_of(path: Path, is_signed: bool) -> np.ndarray:
    """The bytes that the camera would give for a photo."""
    photo = Image.open(path).convert("RGB")
    if is_signed:
        photo = photo.point(lambda byte: byte ^ 128)
    red, green, blue = np.asarray(ImageOps.pad(photo, (CAMERA.cols, CAMERA.rows)), "<u2").transpose(2, 0, 1)
    return (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).view(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="person_detect.tflite, from TFLite Micro")
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--signed", nargs="+", type=Path, default=[], help="more, which hold int8 pixels")
    arguments = parser.parse_args()
    photos = [*arguments.photos, *arguments.signed]
    frames = np.stack([frame_of(path, path in arguments.signed) for path in photos])

    # The model takes gray pixels from -1 to 1, and a camera gives them from 0 to 255.
    first, *others = tl.load(arguments.model).layers
    net = tl.Network([tl.Input((96, 96, 1), mean=127, scale=1 / 127.5, name=first.name), *others])
    net.classes = ["no person", "person"]
    options = {"target": "cortex-m4", "camera": CAMERA}
    print(f"RAM: {net.memory(**options).working:,} bytes, where a frame alone has {frames[0].size:,}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        net.save(folder / "model.c", **options)
        (folder / "frames").write_bytes(frames.tobytes())
        printed = board.M4.run(folder, [Path(__file__).resolve().with_name("camera.c"), "model.c"])

    expected = net.predict(CAMERA.convert(frames, (1, 96, 96)).transpose(0, 2, 3, 1))
    (scale, zero_point), same = net.layers[-1].quantization, 0
    for path, line, ours in zip(photos, printed.splitlines(), expected, strict=True):
        answer, *integers = line.split(",")
        scores = scale * (np.array(integers, int) - zero_point)
        same += np.array_equal(scores, ours)
        print(f"{path.name}: {answer} ({scores.max():.0%})")
    print(f"The scores equal Python's, bit for bit, for {same} of {len(photos)} frames")


if __name__ == "__main__":
    main()
