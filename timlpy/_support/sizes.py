"""Sizes: rounded up to whole blocks, without those of 1, and to and from text."""

from __future__ import annotations

import re

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    _UNITS |= {f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power, _letter: 1024**_power}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return -(-a // b) * b


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def format_size(nbytes: int) -> str:
    """A size for people to read, as in "2.8 MiB"."""
    for unit, power in ("TiB", 4), ("GiB", 3), ("MiB", 2), ("KiB", 1):
        if nbytes >= 1024**power:
            return f"{nbytes / 1024**power:,.1f} {unit}"
    return f"{nbytes} B"


def parse_size(text: str) -> int:
    """The bytes in text such as "64 MiB" or "1.5 GB". MB is 1000**2; MiB and a bare M are 1024**2."""
    found = re.fullmatch(r"([0-9]{1,24})(?:\.([0-9]{1,24}))?\s*([a-z]*)", text.strip().lower())
    if found is None or found[3] not in _UNITS:
        raise ValueError(f"expected a size such as '64 MiB', '1.5 GB' or '4096', found {text[:40]!r}")
    whole, fraction, unit = found.groups("")
    return int(int(whole + fraction) * _UNITS[unit] // 10 ** len(fraction))
