"""The private names that released pickles hold, and where each is now. A row here is never removed.

Pickles from 0.2.0 on name only public modules. Those of 0.1.0 also name some that have not moved.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

_MOVED = {
    "timlpy._cpu": ("timlpy", "CpuInfo", "cpu_info"),
    "timlpy._loading": ("timlpy.network", "load", "loads"),
    "timlpy._opencl.devices": ("timlpy", "opencl_devices"),
    "timlpy._profile": ("timlpy", "Profile"),
    "timlpy._training.optimizers": ("timlpy", "SGD", "Adam", "AdamW"),
}
_RENAMED = {"loads": "_unpickle"}


class _Forwarder(ModuleType):
    """Stands in for a module that has moved, and imports the new one when a pickle asks."""

    def __getattr__(self, name: str) -> object:
        home, *names = _MOVED[self.__name__]
        if name not in names:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(home), _RENAMED.get(name, name))


def keep_loadable() -> None:
    """Makes the former modules importable."""
    sys.modules.update({name: _Forwarder(name) for name in _MOVED})
    sys.modules["timlpy._opencl"] = ModuleType("timlpy._opencl")  # a module's parent is imported first
