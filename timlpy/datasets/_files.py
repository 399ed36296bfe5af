"""Find the files of one kind in a tree of folders."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def composed(name: str) -> str:
    """One spelling of accents: macOS stores them decomposed."""
    return unicodedata.normalize("NFC", name)


def find_files(folder: Path, is_wanted: Callable[[str], bool]) -> list[str]:
    """The paths of the wanted files in a folder and below it, in the same order on every system."""
    found: list[str] = []

    def visit(place: str, above: frozenset[str]) -> None:
        real = os.path.realpath(place)
        if real in above:  # a link back up the tree
            return
        with os.scandir(place) as scan:
            entries = sorted(scan, key=lambda entry: composed(entry.name))
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                visit(entry.path, above | {real})
            elif is_wanted(entry.name):
                found.append(entry.path)

    visit(str(folder), frozenset({os.path.realpath(folder / "..")}))
    return found
