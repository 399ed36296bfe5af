"""A network's plans, and the one engine that it keeps. This is where `allocated == planned` is upheld."""

from __future__ import annotations

import functools
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, cast

from timlpy._backends import backend_for
from timlpy._backends.cpu.processor import default_threads
from timlpy._backends.protocol import Backend, Engine, TrainingEngine
from timlpy._compiler import Plan, Request
from timlpy._compiler.narrow.narrowing import with_layers
from timlpy._ir import Rule, ops_of
from timlpy._model.connect import float_element
from timlpy._model.imported import (
    leading_to,
    note_trained,
    require_means,
    require_ties_frozen,
    require_weights,
    tied_weights,
    untrained,
)
from timlpy._model.losses import losses_of
from timlpy._model.optimizers import Optimizer
from timlpy._model.options import Options
from timlpy._model.state import Moments, ParkedMoments, Progress
from timlpy._model.stored import stored_blocks
from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.simulation import Simulation
from timlpy._runtime import Repeater, Shortcut, thread_limit
from timlpy._session.narrowed import Narrowed
from timlpy._support.locks import NetworkLock
from timlpy._support.mapped import Spool
from timlpy.errors import MemoryBudgetError
from timlpy.layers import Input, Layer

_CACHED_PLANS = 4


class Session:
    """Whoever runs or changes it holds `lock`, and then the lock of the `weights`."""

    def __init__(self, layers: tuple[Layer, ...], options: Options, optimizer: Optimizer) -> None:
        read = {name for layer in layers for name in layer.inputs or ()}
        self.layers = layers
        self.by_name = {layer.name: layer for layer in layers}
        self.inputs = tuple(layer for layer in layers if isinstance(layer, Input))
        self.outputs = tuple(layer for layer in layers if layer.name not in read)
        self.parameters = {
            f"{layer.name}.{key}": value for layer in layers for key, value in layer._parameters.items()
        }
        self.options = options
        self.every_loss = losses_of(options, self.outputs, self.by_name)
        self.losses = tuple(loss for loss in self.every_loss if loss.weight)
        self.optimizer = optimizer
        self.simulation: Simulation | None = None  # an engine keeps the one that it was made with
        self.progress = Progress(options.seed)
        self.threads = options.threads or default_threads()
        self.lock = NetworkLock()
        self.weights = layers[0]._lock
        self.backend = backend_for(options.device)
        self.has_integers = any(layer._quantized for layer in layers)
        if self.has_integers and "integer_conv" not in self.backend.ops:
            name = next(layer.name for layer in layers if layer._quantized)
            raise ValueError(
                f"{name}: this layer is int8, which {self.backend.name} does not run; use device='cpu'"
            )

        self.narrowed = Narrowed(self.weights)
        self._schedule_start = 0  # the step at which the optimiser's `lr` had this version:
        self._lr_version = optimizer._lr_version
        self._tied = tied_weights(layers)
        self._has_weights = False  # True once no layer is untrained, which none can become again
        self._plans = functools.lru_cache(_CACHED_PLANS)(_make_plan)
        self._engine: Engine | None = None
        self.repeater = Repeater(self.lock, self.weights)  # with the engine's shortcut
        self._states = [layer._state for layer in layers if layer._state is not None]
        self._exchange: bool | None = None  # that of the last training step; None before the first
        self._trains: tuple[object, ...] | None = None  # what the engine was made to train
        self._idle: set[str] = set()  # the keys whose optimiser state the next step drops

    @property
    def allocated(self) -> int:
        """The bytes held now."""
        engine, stored = self._engine, stored_blocks(self.layers, with_shared=False)
        blocks = *(each.block for each in stored), *list(self.progress.moments.values())
        return (0 if engine is None else engine.allocated) + self.backend.stored_bytes(blocks)

    def threads_now(self) -> int:
        """How many threads may run. A count that was not named yields to threadpoolctl at any time."""
        return self.options.threads or min(self.threads, thread_limit())

    def rates(self) -> tuple[float | None, ...]:
        """Each layer's `lr_scale`, or None where it is frozen."""
        return tuple([layer.lr_scale if layer.trainable else None for layer in self.layers])

    def new_moments(self, key: str, first_step: int, saved: ParkedMoments | None = None) -> Moments:
        parameter, slots = self.parameters[key], self.optimizer._slots
        return Moments(parameter, slots, first_step, saved, compact=self.options.compact)

    def request(self, *, training: bool = False, **changes: Any) -> Request:
        """What the network asks of the compiler in one mode."""
        options = self.options
        if training:
            self.require_training()
        request = Request(
            layers=self.layers,
            outputs=self.outputs,
            batch=options.max_batch_size,
            target=self.backend.target,
            threads=self.threads,
            element=float_element(options.dtype),
            losses=self.losses,
            training=training,
            slots=self.optimizer._slots if training else 0,
            winograd=options.winograd,
            budget=options.memory_budget,
            simulation=self.simulation,
        )
        if training:
            changes = {
                "clip_norm": self.optimizer.clip_norm,
                "decay": self.optimizer.decay,
                "micro_batch": options.micro_batch,
                "compact": options.compact,
            } | changes
        return replace(request, **changes)

    def plan(self, request: Request) -> Plan:
        """The plan for a request, with the layers frozen as they are now."""
        if self._is_plain(request) and (layers := self.narrowed.of(request)):
            plan = self._plans(self.backend, with_layers(replace(request, budget=None), layers), ())
            if request.budget is None or plan.planned <= request.budget:
                return plan
        return self._plans(self.backend, request, self.rates() if request.training else ())

    def _is_plain(self, request: Request) -> bool:
        """Whether it asks the CPU for the network's outputs and nothing else."""
        if self.options.device != "cpu" or request.element != FLOAT32:
            return False
        kept = {key: getattr(request, key) for key in ("target", "threads", "budget", "inspecting")}
        return request == self.request(**kept)

    def nearest_plan(self, request: Request) -> Plan:
        """One within the request's budget, or else the smallest."""
        try:
            return self.plan(request)
        except MemoryBudgetError as error:
            return self.plan(replace(request, budget=error.minimum))

    def require_a_loss(self, purpose: str) -> None:
        if not self.losses:
            raise ValueError(f"Network: {purpose} needs a loss, but every output has a loss_weight of 0")
        for output in (loss.output for loss in self.losses if loss.output._traits.values == "indices"):
            raise ValueError(
                f"{output.name}: {purpose} needs scores, and this layer gives indices; leave it out of the "
                "network, or beside other outputs give it a loss_weight of 0"
            )

    def require_training(self) -> None:
        """Refuses a network that can only predict."""
        options = self.options
        if options.dtype != "float32":
            advice = ", or put a new float head on its layers" * (options.dtype == "int8")
            raise ValueError(
                f"Network: {options.dtype} is for inference; to train, use copy(dtype='float32'){advice}"
            )
        if "update" not in self.backend.ops:
            kind = options.device.partition(":")[0]
            raise ValueError(f"Network: device {kind!r} is for inference; to train, use copy(device='cpu')")
        if any(layer._kind == "past" for layer in self.layers):
            raise ValueError("Network: a stream is for inference; train the network that it was made from")
        self.require_a_loss("training")

    def require_weights(self) -> None:
        """Refuses a network with layers that its file had no weights for, until they get some."""
        if not self._has_weights:
            require_weights(self.layers)
            self._has_weights = True

    def require_fit_to_learn(self) -> None:
        """Refuses to train without the mean that the model's file names, or a weight that it shares."""
        require_means(self.inputs)
        if self._tied:
            require_ties_frozen(self._tied, self._learning())

    def count_step(self, rule: Rule) -> None:
        """Takes note of an update that has been made."""
        self.progress.step += 1
        if not self._has_weights:
            note_trained(self._learning(), rule.lr)
            self._has_weights = not untrained(self.layers)

    def _learning(self) -> list[Layer]:
        judged = leading_to(self.layers, (loss.output for loss in self.losses))
        return [layer for layer in judged if layer.trainable]

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Takes another optimiser, which starts without state, and at step 0 of its schedule."""
        self.forget_moments()
        self.optimizer = optimizer
        self.schedule_start = self.progress.step

    @property
    def schedule_start(self) -> int:
        """The network's step that is step 0 to the schedule: the one at which `lr` was assigned."""
        if self._lr_version != self.optimizer._lr_version:
            self.schedule_start = self.progress.step
        return self._schedule_start

    @schedule_start.setter
    def schedule_start(self, step: int) -> None:
        self._schedule_start, self._lr_version = step, self.optimizer._lr_version

    def rule(self) -> Rule:
        """How the next step updates the weights."""
        return self.optimizer._rule(self.progress.step - self.schedule_start)

    def forget_moments(self) -> None:
        """Frees the optimiser's state, its schedule's start included, and the engine that points into it."""
        if self._trains is not None:
            self._drop_engine()
        self.progress.moments, self._idle = {}, set()
        self._schedule_start = 0

    def engine(self) -> Engine:
        """The engine for predicting and scoring: once the network has trained, the one that trains."""
        self.require_weights()
        return self._own_engine()

    def keep_shortcut(self, shortcut: Shortcut | None) -> None:
        self.repeater.keep(shortcut, self._exchange is not None or bool(self._states))

    def may_repeat(self, samples: int) -> bool:
        """Whether the engine and the states' rows are as they were when the shortcut was kept."""
        for state in self._states:
            if state.rows != samples:
                return False
        return self._exchange is None or self._trains == (self._exchange, self.rates())

    def _own_engine(self) -> Engine:
        if self._exchange is not None and self._trains != (self._exchange, self.rates()):
            with suppress(MemoryError):  # a new optimiser or a thawed layer must not stop predictions
                self._start_training(self._exchange, keeps_state=True)
            if self._trains is None:
                self._exchange = None
        if self._trains is None and self.narrowed.is_outdated():
            self._drop_engine()
            self._plans.cache_clear()
        if self._engine is None:
            plan = self.plan(self.request())
            self._engine = self.backend.engine(plan, {})
            self.narrowed.settle(list(plan.request.narrower.values()))
        return self._engine

    def training_engine(self, *, exchange: bool = False) -> TrainingEngine:
        """The engine for training steps. With `exchange`, they leave their gradients for other ranks."""
        if self._trains != (exchange, self.rates()):
            self._start_training(exchange, keeps_state=False)
        if self._idle:
            self.progress.moments = {
                key: each for key, each in self.progress.moments.items() if key not in self._idle
            }
            self._idle = set()
        return cast(TrainingEngine, self._engine)

    def borrow(self, request: Request) -> tuple[Engine, Plan]:
        """An engine for one inspection, which is as near to the budget as it can be."""
        if not request.training:
            require_weights(leading_to(self.layers, request.outputs) if request.inspecting else self.layers)
        own, plan = self._own_engine(), self.nearest_plan(request)
        return own.beside(plan), plan

    def _start_training(self, exchange: bool, *, keeps_state: bool) -> None:
        """With `keeps_state`, a frozen layer's optimiser state waits on disk: only a step may drop it."""
        trains, progress, slots = (exchange, self.rates()), self.progress, self.optimizer._slots
        plan = self.plan(self.request(training=True, exchange=exchange))
        self._drop_engine()
        if self.narrowed.layers:
            self._plans.cache_clear()
        self.narrowed.settle([])
        keys = plan.learned if slots else ()
        learned = set(keys)
        idle = {key: each for key, each in progress.moments.items() if keeps_state and key not in learned}
        with closing(Spool()) as spool:
            idle = {key: each.parked(spool) for key, each in idle.items()}
        progress.moments = {
            key: idle.get(key, each)
            for key, each in progress.moments.items()
            if key in learned or key in idle
        }
        self._idle = set(idle)
        moments = {key: progress.moments.get(key) or self.new_moments(key, progress.step) for key in keys}
        engine = self.backend.engine(plan, moments)
        progress.moments = progress.moments | moments if idle else moments
        self._engine, self._exchange, self._trains = engine, exchange, trains

    def _drop_engine(self) -> None:
        self._engine = self._trains = None
        self.repeater.keep(None)


def _make_plan(backend: Backend, request: Request, rates: tuple[float | None, ...]) -> Plan:
    """The compiler reads `rates` from the layers; here they only key the cache."""
    plan = backend.plan(request)
    steps = (step for layout in plan.layouts.values() for step in layout.steps)
    for op in (op for step in steps for op in ops_of(step)):
        if op.kind not in backend.ops:
            raise ValueError(f"{op.layer}: {backend.name} has no kernel for {op.kind}; use device='cpu'")
    return plan
