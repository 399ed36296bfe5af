"""The files of csrc/, which the build packs for exported C."""

from __future__ import annotations

import functools
import re
import zipfile
from collections.abc import Mapping
from importlib import resources

MICROCONTROLLER = ("targets/microcontroller", "targets/exported")


@functools.cache
def files() -> Mapping[str, str]:
    """The text of each file, by its path in csrc/."""
    packed = resources.files(__package__).joinpath("csrc.zip")
    with packed.open("rb") as file, zipfile.ZipFile(file) as archive:
        return {path: archive.read(path).decode() for path in archive.namelist()}


@functools.cache
def block_in(path: str) -> tuple[int, int]:
    """The outputs and the terms of a block of int8 weights, as the kernels in that file take them."""
    ((outputs, terms),) = re.findall(
        r"^enum { BLOCK_OUTPUTS = (\d+), BLOCK_TERMS = (\d+) };", files()[path], re.M
    )
    return int(outputs), int(terms)
