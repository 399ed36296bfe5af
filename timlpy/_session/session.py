"""A network's plans, and the one engine that it keeps. This is where `allocated == planned` is upheld."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from timlpy._backends.cpu.engine import Engine
from timlpy._backends.cpu.processor import chosen_isa, default_threads
from timlpy._compiler import Plan, Request, make_plan
from timlpy._model.optimizers import Optimizer
from timlpy._model.options import Options, resolve_loss
from timlpy._model.state import Moments, Progress
from timlpy._runtime import thread_limit
from timlpy._support.blocks import LazyBlock, require_memory
from timlpy._support.locks import NetworkLock
from timlpy.errors import MemoryBudgetError
from timlpy.layers import Input, Layer

_CACHED_PLANS = 4


class Session:
    """Whoever runs or changes it holds `lock`, and then the lock of the `weights`."""

    def __init__(self, layers: tuple[Layer, ...], options: Options, optimizer: Optimizer) -> None:
        first = layers[0]
        assert isinstance(first, Input)
        read = {name for layer in layers for name in layer.inputs or ()}
        self.layers = layers
        self.input = first
        self.outputs = tuple(layer.name for layer in layers if layer.name not in read)
        self.parameters = {
            f"{layer.name}.{key}": value for layer in layers for key, value in layer._parameters.items()
        }
        self.options = options
        self.loss = resolve_loss(options, layers[-1])
        self.optimizer = optimizer
        self.progress = Progress(options.seed)
        self.isa = chosen_isa()
        self.threads = options.threads or default_threads()
        self.lock = NetworkLock()
        self.weights = first._lock
        self.device = None if options.device == "cpu" else _opencl().find_device(options.device)

        self._plans = functools.lru_cache(_CACHED_PLANS)(functools.partial(_make_plan, self.device))
        self._engine: Any = None
        self._exchange: bool | None = None  # that of the last training step; None before the first
        self._trains: tuple[object, ...] | None = None  # what the engine was made to train
        self._uploaded = -1  # the version of the weights that the device has

    @property
    def allocated(self) -> int:
        """The bytes held now."""
        engine = self._engine
        arena: int = 0 if engine is None else engine.allocated
        if self.device is not None:
            return arena
        blocks = *self._blocks(shared=False), *list(self.progress.moments.values())
        return arena + sum(block.allocated for block in blocks)

    def threads_now(self) -> int:
        """How many threads may run. A count that was not named yields to threadpoolctl at any time."""
        return self.options.threads or min(self.threads, thread_limit())

    def trainable(self) -> tuple[bool, ...]:
        """Each layer's flag."""
        return tuple([layer.trainable for layer in self.layers])

    def request(self, *, training: bool = False, **changes: Any) -> Request:
        """What the network asks of the compiler in one mode."""
        options = self.options
        if training:
            self.require_training()
        has_loss = len(self.outputs) == 1
        request = Request(
            layers=self.layers,
            outputs=self.outputs,
            batch=options.max_batch_size,
            isa=self.isa,
            threads=self.threads,
            half=options.dtype == "float16",
            loss=self.loss if has_loss else None,
            class_weight=options.class_weight if has_loss else None,
            training=training,
            slots=self.optimizer._slots if training else 0,
            budget=options.memory_budget,
        )
        return replace(request, **changes)

    def plan(self, request: Request) -> Plan:
        """The plan for a request, with the layers frozen as they are now."""
        return self._plans(request, self.trainable() if request.training else ())

    def require_one_output(self, purpose: str) -> None:
        """Refuses a network that no loss can judge."""
        if len(self.outputs) != 1:
            names = ", ".join(self.outputs[:8])
            raise ValueError(f"Network: {purpose} needs exactly one output, but nothing reads {names}")

    def require_training(self) -> None:
        """Refuses a network that can only predict."""
        options = self.options
        if options.dtype != "float32":
            raise ValueError("Network: float16 is for inference; to train, use copy(dtype='float32')")
        if options.device != "cpu":
            raise ValueError("Network: device 'opencl' is for inference; to train, use copy(device='cpu')")
        self.require_one_output("training")

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Takes another optimiser, which starts without state."""
        self.forget_moments()
        self.optimizer = optimizer

    def forget_moments(self) -> None:
        """Frees the optimiser's state, and the engine that points into it."""
        if self._trains is not None:
            self._drop_engine()
        self.progress.moments = {}

    def engine(self) -> Engine:
        """The engine for predicting and scoring: once the network has trained, the one that trains."""
        if self._exchange is not None and self._trains != (self._exchange, self.trainable()):
            with suppress(MemoryError):  # a new optimiser or a thawed layer must not stop predictions
                self._start_training(self._exchange)
            if self._trains is None:
                self._exchange = None
        if self._engine is None:
            self._engine = self._new_engine(self.plan(self.request()), {})
            self._uploaded = self.weights.version
        if self.device is not None and self._uploaded != self.weights.version:
            self._engine.weights_changed()
            self._uploaded = self.weights.version
        return self._engine  # type: ignore[no-any-return]

    def training_engine(self, *, exchange: bool = False) -> Engine:
        """The engine for training steps. With `exchange`, they leave their gradients for other ranks."""
        if self._trains != (exchange, self.trainable()):
            self._start_training(exchange)
        return self._engine  # type: ignore[no-any-return]

    def borrow(self, request: Request) -> tuple[Engine, Plan]:
        """An engine for one inspection, beside the network's own, and as near to the budget as it can be."""
        self.engine()
        try:
            plan = self.plan(request)
        except MemoryBudgetError as error:
            plan = self.plan(replace(request, budget=error.minimum))
        return self._new_engine(plan, {}), plan

    def _start_training(self, exchange: bool) -> None:
        trains, progress, slots = (exchange, self.trainable()), self.progress, self.optimizer._slots
        plan = self.plan(self.request(training=True, exchange=exchange))
        self._drop_engine()
        keys = plan.learned if slots else ()
        progress.moments = {key: progress.moments[key] for key in keys if key in progress.moments}
        moments = {
            key: progress.moments.get(key) or Moments(self.parameters[key], slots, progress.step)
            for key in keys
        }
        engine = self._new_engine(plan, moments)
        progress.moments, self._engine, self._exchange, self._trains = moments, engine, exchange, trains

    def _drop_engine(self) -> None:
        self._engine = self._trains = None

    def _new_engine(self, plan: Plan, moments: dict[str, Moments]) -> Any:
        if self.device is not None:
            return _opencl().Engine(plan)
        blocks = *self._blocks(shared=True), *moments.values()
        missing = plan.arena_bytes + sum(block.nbytes - block.allocated for block in blocks)
        mode = "training" if plan.request.training else "inference"
        require_memory(missing, f"Network: the {mode} plan of {plan.planned:,} bytes still")
        return Engine(plan, moments)

    def _blocks(self, *, shared: bool) -> Iterator[LazyBlock]:
        """What the layers store; with `shared`, also what counts in another network's figures."""
        if shared or not self.input.input_params.shared:
            yield from self.parameters.values()
            yield from self.input._constants.values()
        yield from (layer._state for layer in self.layers if layer._state is not None)


def _make_plan(device: Any, request: Request, trainable: tuple[bool, ...]) -> Plan:
    """The compiler reads `trainable` from the layers; here it only keys the cache."""
    plan: Plan = make_plan(request) if device is None else _opencl().make_plan(request, device)
    return plan


def _opencl() -> Any:
    from timlpy._backends import gpu

    return gpu
