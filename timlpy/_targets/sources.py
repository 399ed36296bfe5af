"""The files of csrc/, which the build packs for exported C."""

from __future__ import annotations

import functools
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
