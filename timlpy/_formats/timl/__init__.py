"""Our own format: a NumPy zip archive with a JSON description. docs/saving.md documents it."""

from __future__ import annotations

import io
from typing import Any

from timlpy._formats.timl.reader import read
from timlpy._formats.timl.schedule import CarriedSchedule
from timlpy._formats.timl.writer import write

__all__ = ["dumps", "pickle_arguments", "read", "write"]


def dumps(net: Any) -> bytes:
    """The bytes of a network's .timl file."""
    file = io.BytesIO()
    write(net, file)
    return file.getvalue()


def pickle_arguments(net: Any) -> tuple[bytes, CarriedSchedule | None]:
    """The arguments from which `timlpy._formats.loading.loads` rebuilds a network."""
    lr = net.optimizer.lr
    return dumps(net), CarriedSchedule(lr, net) if callable(lr) else None
