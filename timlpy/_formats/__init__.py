"""Model files. Each format's module is imported when a file of that kind is first used."""

from __future__ import annotations

import importlib
import os
from typing import Any

_WRITERS = {f".{name}": f"timlpy._formats.{name}" for name in ("timl", "onnx", "tflite")}
C_SUFFIXES = (".c", ".zip")


def suffix(path: str | os.PathLike[str]) -> str:
    """The lower-case suffix of a path, with its dot."""
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"expected the path of a file, found {type(path).__name__}")
    return os.path.splitext(os.fspath(path))[1].lower()


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `save` could not write, so that a long run can find out before it starts."""
    if suffix(path) not in _WRITERS:
        raise ValueError(
            f"{path}: can't tell which format to save; expected a name ending in .timl, .onnx or .tflite, "
            "or for `save` and `timlpy convert` .c or .zip"
        )
    check_place(path)


def check_place(path: str | os.PathLike[str]) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path}: can't save over a folder or a device; expected the name of a file")
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{path}: can't save, as there is no folder {folder}")


def save(net: Any, path: str | os.PathLike[str], *, state: bool | None = None) -> None:
    """Write a network in the format that the suffix names. A failure leaves the old file whole."""
    from timlpy._formats.atomic import replacing

    check_destination(path)
    if state and suffix(path) != ".onnx":
        raise ValueError(
            f"{path}: state=True goes with an .onnx file; a {suffix(path)} file holds the state itself"
        )
    if suffix(path) == ".onnx" and (names := [layer.name for layer in net.layers if layer._quantized]):
        raise ValueError(
            f"{path}: {names[0]} is int8, and ONNX is written only in float; save a .tflite file, "
            "or the network from before quantize"
        )
    if suffix(path) != ".timl":  # which alone remembers that a layer is untrained
        net._session.require_weights()
    writer = importlib.import_module(_WRITERS[suffix(path)])
    with replacing(path) as file:
        writer.write(net, file, **({"state": state} if suffix(path) == ".onnx" else {}))
