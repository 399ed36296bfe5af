"""Run a trained Caffe classifier on a photo, convert it to ONNX, and check it in ONNX Runtime."""

import argparse

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

import timlpy as tl


def read_photo(path: str, channel: int, row: int, col: int, bgr: bool) -> np.ndarray:
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("L" if channel == 1 else "RGB")
    pixels = np.asarray(upright.resize((col, row), Image.Resampling.BILINEAR), np.float32)
    planes = pixels.reshape(row, col, channel).transpose(2, 0, 1)
    return np.ascontiguousarray(planes[::-1] if bgr else planes)[None]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototxt")
    parser.add_argument("caffemodel")
    parser.add_argument("photo")
    parser.add_argument("output", help="the .onnx file to write")
    parser.add_argument("--mean", type=float, nargs="+", help="the model's mean, one number a channel")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the pixels after that")
    parser.add_argument("--bgr", action="store_true", help="the model was trained on BGR images")
    arguments = parser.parse_args()

    imported = tl.load(arguments.prototxt, weights=arguments.caffemodel)
    # A deploy file leaves the preprocessing to its caller. In the Input, it goes into the ONNX file too.
    first, *rest = imported.layers
    shape = (first.channel, first.row, first.col)
    net = tl.Network([tl.Input(shape, mean=arguments.mean, scale=arguments.scale, name=first.name), *rest])

    x = read_photo(arguments.photo, *shape, arguments.bgr)
    result = net.predict(x)
    ours = result if isinstance(result, dict) else {net.outputs[0]: result}
    net.save(arguments.output)
    session = onnxruntime.InferenceSession(arguments.output, providers=["CPUExecutionProvider"])
    theirs = session.run(list(ours), {session.get_inputs()[0].name: x})

    differences = []
    for (name, mine), other in zip(ours.items(), theirs, strict=True):
        for engine, scores in ("timlpy", mine), ("ONNX Runtime", other):
            print(f"{name!r} in {engine}: class {scores.argmax()} ({scores.max():.4f})")
        differences.append(np.abs(mine - other).max() / np.abs(other).max())
    difference = np.max(differences)
    print(f"Largest difference: {difference:.1e} of the largest score")
    return 0 if difference <= 1e-4 else 1


if __name__ == "__main__":
    raise SystemExit(main())
