"""A network's plans, and the one engine that it keeps. This is where `allocated == planned` is upheld."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from timlpy._backends import backend_for
from timlpy._backends.cpu.processor import default_threads
from timlpy._backends.protocol import Backend, Engine, TrainingEngine
from timlpy._compiler import Loss, Plan, Request
from timlpy._ir import ELEMENTS, Loop, Step
from timlpy._model.optimizers import Optimizer
from timlpy._model.options import Options, resolve_loss
from timlpy._model.state import Moments, Progress
from timlpy._model.stored import stored_blocks
from timlpy._runtime import thread_limit
from timlpy._support.locks import NetworkLock
from timlpy.errors import MemoryBudgetError
from timlpy.layers import Input, Layer

_CACHED_PLANS = 4


class Session:
    """Whoever runs or changes it holds `lock`, and then the lock of the `weights`."""

    def __init__(self, layers: tuple[Layer, ...], options: Options, optimizer: Optimizer) -> None:
        read = {name for layer in layers for name in layer.inputs or ()}
        self.layers = layers
        self.inputs = tuple(layer for layer in layers if isinstance(layer, Input))
        self.outputs = tuple(layer for layer in layers if layer.name not in read)
        self.parameters = {
            f"{layer.name}.{key}": value for layer in layers for key, value in layer._parameters.items()
        }
        self.options = options
        self.loss = resolve_loss(options, layers[-1])
        self.losses = (Loss(layers[-1], self.loss, options.class_weight),) if len(self.outputs) == 1 else ()
        self.optimizer = optimizer
        self.progress = Progress(options.seed)
        self.threads = options.threads or default_threads()
        self.lock = NetworkLock()
        self.weights = layers[0]._lock
        self.backend = backend_for(options.device)

        self._plans = functools.lru_cache(_CACHED_PLANS)(_make_plan)
        self._engine: Engine | None = None
        self._exchange: bool | None = None  # that of the last training step; None before the first
        self._trains: tuple[object, ...] | None = None  # what the engine was made to train

    @property
    def allocated(self) -> int:
        """The bytes held now."""
        engine, stored = self._engine, stored_blocks(self.layers, with_shared=False)
        blocks = *(each.block for each in stored), *list(self.progress.moments.values())
        return (0 if engine is None else engine.allocated) + self.backend.stored_bytes(blocks)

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
        request = Request(
            layers=self.layers,
            outputs=self.outputs,
            batch=options.max_batch_size,
            isa=self.backend.isa,
            threads=self.threads,
            element=ELEMENTS[options.dtype],
            losses=self.losses,
            training=training,
            slots=self.optimizer._slots if training else 0,
            winograd=options.winograd,
            budget=options.memory_budget,
        )
        return replace(request, **changes)

    def plan(self, request: Request) -> Plan:
        """The plan for a request, with the layers frozen as they are now."""
        return self._plans(self.backend, request, self.trainable() if request.training else ())

    def require_one_output(self, purpose: str) -> None:
        """Refuses a network that no loss can judge."""
        if len(self.outputs) != 1:
            names = ", ".join(layer.name for layer in self.outputs[:8])
            raise ValueError(f"Network: {purpose} needs exactly one output, but nothing reads {names}")

    def require_training(self) -> None:
        """Refuses a network that can only predict."""
        options = self.options
        if options.dtype != "float32":
            raise ValueError("Network: float16 is for inference; to train, use copy(dtype='float32')")
        if "update" not in self.backend.ops:
            kind = options.device.partition(":")[0]
            raise ValueError(f"Network: device {kind!r} is for inference; to train, use copy(device='cpu')")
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
        """The engine for predicting and scoring: once the network has trained, one that trains.

        It stays as it is when layers are frozen or thawed. Only a step may drop their optimiser state.
        """
        if self._engine is None and self._exchange is not None:
            with suppress(MemoryError):  # a new optimiser must not stop predictions
                if not self.progress.moments:
                    self._start_training(self._exchange)
            if self._trains is None:
                self._exchange = None
        if self._engine is None:
            self._engine = self.backend.engine(self.plan(self.request()), {})
        return self._engine

    def training_engine(self, *, exchange: bool = False) -> TrainingEngine:
        """The engine for training steps. With `exchange`, they leave their gradients for other ranks."""
        if self._trains != (exchange, self.trainable()):
            self._start_training(exchange)
        return cast(TrainingEngine, self._engine)

    def borrow(self, request: Request) -> tuple[Engine, Plan]:
        """An engine for one inspection, which is as near to the budget as it can be."""
        own = self.engine()
        try:
            plan = self.plan(request)
        except MemoryBudgetError as error:
            plan = self.plan(replace(request, budget=error.minimum))
        return own.beside(plan), plan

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
        engine = self.backend.engine(plan, moments)
        progress.moments, self._engine, self._exchange, self._trains = moments, engine, exchange, trains

    def _drop_engine(self) -> None:
        self._engine = self._trains = None


def _make_plan(backend: Backend, request: Request, trainable: tuple[bool, ...]) -> Plan:
    """The compiler reads `trainable` from the layers; here it only keys the cache."""
    plan = backend.plan(request)
    for layout in plan.layouts.values():
        _require_ops(backend, layout.steps)
    return plan


def _require_ops(backend: Backend, steps: Sequence[Step]) -> None:
    for step in steps:
        if isinstance(step, Loop):
            _require_ops(backend, step.body)
        elif step.kind not in backend.ops:
            raise ValueError(f"{step.layer}: {backend.name} has no kernel for {step.kind}; use device='cpu'")
