"""Train and run CNNs and LSTMs, and know beforehand, to the byte, how much memory that takes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from timlpy import layers, models
from timlpy._backends.cpu.processor import cpu_info
from timlpy._memory.report import MemoryReport
from timlpy._model.camera import Camera
from timlpy._model.optimizers import SGD, Adam, AdamW
from timlpy._model.schedules import Cosine, StepDecay
from timlpy._support import moved as _moved
from timlpy._training.history import History
from timlpy.errors import FormatError, MemoryBudgetError
from timlpy.layers import *  # noqa: F403
from timlpy.network import Network, chain, load

if TYPE_CHECKING:
    from timlpy import datasets
    from timlpy._backends.gpu.gles import gles_device
    from timlpy._backends.gpu.opencl import opencl_devices

__all__ = [
    "SGD", "Adam", "AdamW", "Camera", "Cosine", "FormatError", "History", "MemoryBudgetError", "MemoryReport",
    "Network", "StepDecay", "chain", "cpu_info", "datasets", "gles_device", "load", "models",
    "opencl_devices",
]  # fmt: skip
__all__ += layers.__all__
__all__.remove("Layer")

# Pickles name all that they hold as `timlpy.NAME`, so its module can move. These load on first use.
_MODULES = {
    "gles_device": "_backends.gpu.gles.device",
    "opencl_devices": "_backends.gpu.opencl.devices",
    "CpuInfo": "_backends.cpu.processor",
    "CarriedSchedule": "_formats.timl.schedule",
    "Profile": "_inspect.profile",
    **dict.fromkeys(("Constant", "Origin", "Origins"), "_layers.origins"),
    "Placement": "_memory.plan",
    "missing_schedule": "_model.schedules",
    "Counts": "_model.tally",
    "Quantization": "_numbers.formats",
    "Comparison": "_quantize.comparison",
    "named_labels": "_support.labels",
    "Evaluation": "_training.evaluation",
}
for _each in SGD, Adam, AdamW, Camera, Cosine, History, MemoryReport, StepDecay, cpu_info:
    _each.__module__ = __name__
_moved.keep_loadable()


def __getattr__(name: str) -> Any:
    """Loads on first use what most programs never need."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"timlpy.{_MODULES[name]}"), name)
    if name == "datasets":
        return importlib.import_module("timlpy.datasets")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("timlpy")
    raise AttributeError(f"module 'timlpy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
