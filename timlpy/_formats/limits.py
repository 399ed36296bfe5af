"""Limits on model files, far above real models. docs/limits.md states them."""

from __future__ import annotations

import os
import stat

from timlpy.errors import FormatError

MAX_PROTOBUF_BYTES = 2**31 - 1  # .caffemodel and .onnx: protobuf's own ceiling
MAX_MEAN_BYTES = 2**25  # a mean image; ImageNet's has 786,446 bytes
MAX_WEIGHT_RECORDS = 200_000  # the fields of a .caffemodel and of its layers
MAX_TEXT_BYTES = 2**22  # .prototxt; ResNet-50's has 32,500 bytes
MAX_TEXT_TOKENS = 200_000  # words, signs and comments in it; parsing takes time by these
MAX_TOKEN_CHARACTERS = 4096  # one word or quoted string
MAX_SAVED_LAYERS = 20_000  # in a .timl file; building them takes time
MAX_DESCRIPTION_BYTES = 2**22  # the JSON inside a .timl file
MAX_NESTING = 32  # braces in text, brackets in JSON, graphs within graphs
MAX_LISTED_PROBLEMS = 200  # in one error message


def checked_size(path: str | os.PathLike[str], limit: int | None, kind: str) -> int:
    """The size of a regular file of 1 to `limit` bytes. `kind` reads like "an ONNX model"."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device may never end
        found = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise FormatError(f"{path}: this is {found}; expected {kind}")
    if status.st_size == 0:
        raise FormatError(f"{path}: the file is empty; expected {kind}")
    if limit is not None and status.st_size > limit:
        raise FormatError(f"{path}: the file has {status.st_size:,} bytes; the limit for {kind} is {limit:,}")
    with open(path, "rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise FormatError(f"{path}: this is a Git LFS pointer, not {kind}; fetch it with `git lfs pull`")
    return status.st_size
