"""Find image files, and decode one into a network's input."""

from __future__ import annotations

import operator
import os
import struct
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.archives import damage_reported
from timlpy._support.extras import require
from timlpy.errors import FormatError

from ._files import find_files
from ._limits import MAX_IMAGE_PIXELS

# HEIF needs a Pillow plugin. Without one such a photo is named as unreadable, not passed over as stray.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
}
_SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def find_images(folder: Path) -> list[str]:
    return find_files(folder, is_image)


def check_shape(shape: Any) -> tuple[int, int, int]:
    try:
        channel, row, col = map(operator.index, shape)
    except (TypeError, ValueError):
        channel = row = col = 0
    if channel not in (1, 3) or min(row, col) < 1:
        raise ValueError(f"images are read as (channel, row, col) with 1 or 3 channels, not as {shape!r}")
    return channel, row, col


def read_image(path: str | os.PathLike[str], shape: tuple[int, int, int], bgr: bool) -> NDArray[np.uint8]:
    """An image as a viewer shows it, upright and on white, stretched to uint8 (channel, row, col)."""
    pillow = require("PIL.Image", "images")
    channel, row, col = shape
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"{path}: is not a regular file, expected an image")
    # Pillow's decoders raise many kinds of error for a damaged file, and warn of harmless metadata.
    with (
        open(path, "rb") as file,
        damage_reported(str(path), LookupError, AttributeError, ArithmeticError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        image = _decode(pillow, file, str(path), max(row, col))
        image = _plain(pillow, image, "L" if channel == 1 else "RGB", str(path))
        pixels = np.asarray(image.resize((col, row), pillow.Resampling.BILINEAR))
    planes = pixels.reshape(row, col, channel).transpose(2, 0, 1)
    return planes[::-1] if bgr else planes


def _decode(pillow: Any, file: IO[bytes], label: str, side: int) -> Any:
    pillow.init()
    formats = [name for name in _FORMATS if name in pillow.OPEN]
    try:
        image = pillow.open(file, formats=formats)
    except pillow.UnidentifiedImageError:
        raise FormatError(f"{label}: is damaged, or is none of {', '.join(formats)}") from None
    except pillow.DecompressionBombError:
        raise FormatError(f"{label}: has more than the limit of {MAX_IMAGE_PIXELS:,} pixels") from None
    width, height = image.size
    # A large JPEG decodes at a fraction of its size, unless it is progressive: that needs every coefficient.
    image.draft(None, (2 * side, 2 * side))
    if (width * height if image.info.get("progressive") else image.width * image.height) > MAX_IMAGE_PIXELS:
        raise FormatError(f"{label}: {width}x{height} is more than the limit of {MAX_IMAGE_PIXELS:,} pixels")
    image.load()
    return _upright(pillow, image)


def _upright(pillow: Any, image: Any) -> Any:
    """Not `ImageOps.exif_transpose`: that writes the other tags anew, and fails on any that is malformed."""
    try:
        turn = _TURNS.get(image.getexif().get(_ORIENTATION_TAG))
    except (SyntaxError, ValueError, struct.error):  # a viewer shows the pixels, whatever the metadata
        return image
    return image.transpose(pillow.Transpose[turn]) if turn else image


def _plain(pillow: Any, image: Any, mode: str, label: str) -> Any:
    if image.mode == "F":
        raise FormatError(f"{label}: has floating-point pixels of unknown range, expected 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips at 255 where it should scale
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 0xFFFF:
            raise FormatError(f"{label}: has pixels from {values.min()} to {values.max()}, expected 16 bits")
        eight_bits = ((np.arange(0x10000) + 128) // 257).astype(np.uint8)
        if isinstance(transparent := image.info.get("transparency"), int):
            eight_bits[transparent] = 255
        image = pillow.fromarray(eight_bits[values])
    if image.mode == "LAB":  # Pillow converts it to nothing else
        image = image.convert("RGB")
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        front = image if image.mode == "RGBA" else image.convert("RGBA")
        image = pillow.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode == mode else image.convert(mode)
