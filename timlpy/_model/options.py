"""A network's options, checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from timlpy._model.connect import DTYPES
from timlpy._model.optimizers import SGD, Optimizer
from timlpy._runtime import ENUMS, MOST_THREADS
from timlpy._support.checks import Checker
from timlpy._support.sizes import parse_size

LOSSES = ENUMS["loss_function"]
_LARGEST_SEED = 2**256 - 1
_LARGEST_LABEL = 2**31 - 1
_LARGEST_BUDGET = 2**63 - 1

_T = TypeVar("_T")
_check = Checker("Network")


class Options(NamedTuple):
    """All that is fixed when a network is built. `loss` and `threads` are None where they were left out."""

    max_batch_size: int
    loss: str | dict[str, str] | None
    class_weight: tuple[float, ...] | dict[str, tuple[float, ...]] | None
    memory_budget: int | None
    threads: int | None
    seed: int
    dtype: str
    device: str
    winograd: bool
    loss_weight: float | dict[str, float] | None
    label_smoothing: float = 0
    ignore_label: int | None = None
    micro_batch: int | None = None
    compact: bool = False

    def checked(self) -> Options:
        """The same options as plain values, from whatever a caller gave."""
        given: Any = self
        if not isinstance(given.device, str):
            raise TypeError(_check.message("device", "'cpu', 'opencl' or 'gles'", given.device))
        if self.device.partition(":")[0] != "opencl":
            _check.choice("device", self.device, ("cpu", "opencl", "gles"))
        return Options(
            _check.integer("max_batch_size", self.max_batch_size),
            _each("loss", self.loss, lambda loss: _check.choice("loss", loss, LOSSES)),
            _each("class_weight", self.class_weight, _check_class_weight),
            None
            if self.memory_budget is None
            else check_size("Network", "memory_budget", self.memory_budget),
            None if self.threads is None else _check.integer("threads", self.threads, 1, MOST_THREADS),
            _check_seed(self.seed),
            _check.choice("dtype", dtype_name(self.dtype), DTYPES),
            str(self.device),
            _check.flag("winograd", self.winograd),
            _each("loss_weight", self.loss_weight, lambda weight: _check.real("loss_weight", weight, 0)),
            _check.real("label_smoothing", self.label_smoothing, 0, 1),
            None
            if self.ignore_label is None
            else _check.integer("ignore_label", self.ignore_label, -_LARGEST_LABEL, _LARGEST_LABEL),
            None if self.micro_batch is None else _check.integer("micro_batch", self.micro_batch),
            _check.flag("compact", self.compact),
        )


def check_optimizer(optimizer: object) -> Optimizer:
    """The optimiser itself, or the default one for None."""
    if optimizer is None:
        return SGD(0.01, momentum=0.9)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(_check.message("optimizer", "an SGD(...), Adam(...) or AdamW(...)", optimizer))
    return optimizer


def _each(what: str, given: Any, check: Callable[[Any], _T]) -> _T | dict[str, _T] | None:
    """An option that is one value, or a dict with one for some of the outputs."""
    if isinstance(given, Mapping):
        return {_check.name(f"a key of {what}", name): check(value) for name, value in given.items()}
    return None if given is None else check(given)


def check_classes(classes: Any) -> list[str] | None:
    """Class names, as a new list of plain strings."""
    if classes is None:
        return None
    names = classes.tolist() if hasattr(classes, "tolist") else classes
    is_list = isinstance(names, Sequence) and not isinstance(names, (str, bytes))
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError(_check.message("classes", "a list of strings, or None", classes))
    return [str.__str__(name) for name in names]


def _check_class_weight(values: object) -> tuple[float, ...]:
    weights = _check.finite_array("class_weight", values)
    if weights.ndim != 1 or not weights.any() or weights.min() < 0:
        expected = "one weight a class, none negative and not all zero"
        raise ValueError(_check.message("class_weight", expected, values))
    return tuple(weights.tolist())


def check_size(owner: str, what: str, size: object) -> int:
    """Bytes, from a number or from text such as "64 MiB"."""
    if isinstance(size, str):
        try:
            size = parse_size(size)
        except ValueError as error:
            raise ValueError(f"{owner}: {what}: {error}") from None
    elif isinstance(size, (float, np.floating)):  # as in 64e6, or 0.8 * report.planned
        size = int(Checker(owner).real(what, size))
    return Checker(owner).integer(what, size, 1, _LARGEST_BUDGET)


def _check_seed(seed: object) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(6), "little")  # small enough for any JSON reader
    return _check.integer("seed", seed, 0, _LARGEST_SEED)


def dtype_name(dtype: object) -> object:
    """NumPy's types and dtypes stand for their names."""
    return getattr(dtype, "__name__", None) or getattr(dtype, "name", dtype)
