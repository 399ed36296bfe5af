"""A device's context and compiled programs, which all its networks share."""

from __future__ import annotations

import threading
import warnings
from importlib import resources
from typing import Any

from timlpy._backends.gpu.opencl.devices import Device, pyopencl
from timlpy._backends.gpu.sources import program_text

Constants = tuple[tuple[str, int], ...]


class Context:
    def __init__(self, device: Device) -> None:
        self._cl, self._device = pyopencl(), device
        self.handle = self._cl.Context([device._handle])
        self._programs: dict[tuple[str, Constants], Any] = {}
        self._building = threading.Lock()

    def program(self, file: str, constants: Constants) -> Any:
        with self._building:
            if (file, constants) not in self._programs:
                self._programs[file, constants] = self._build(file, constants)
            return self._programs[file, constants]

    def _build(self, file: str, constants: Constants) -> Any:
        """Binaries are kept on disk too: by the driver where it does that, and otherwise by pyopencl."""
        macros = *constants, ("ON_CPU", self._device.kind == "cpu")
        defines = [f"-D{name}={value:d}" for name, value in macros]
        text = (resources.files(__package__) / "prelude.cl").read_text("utf-8") + program_text(file)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", self._cl.CompilerWarning)  # some drivers log every build
                return self._cl.Program(self.handle, text).build(["-cl-std=CL1.2", *defines])
        except self._cl.Error as error:
            raise RuntimeError(
                f"{self._device.name}: the OpenCL driver could not build {file}:\n{error}"
            ) from None


_contexts: dict[int, Context] = {}
_starting = threading.Lock()


def context_of(device: Device) -> Context:
    with _starting:
        if device.index not in _contexts:
            _contexts[device.index] = Context(device)
        return _contexts[device.index]
