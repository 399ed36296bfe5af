"""Predictions. A small network takes tens of microseconds, so the usual path does very little."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.engine import Engine
from timlpy._session.samples import Samples, readable
from timlpy._session.session import Session
from timlpy.layers import Layer

_FLOAT32 = np.dtype(np.float32)


class Predictor:
    """Runs a network forward over any number of samples."""

    def __init__(self, session: Session, samples: Samples) -> None:
        self._session = session
        self._samples = samples
        self._batch = session.options.max_batch_size
        outputs = set(session.outputs)
        self.shapes = [layer._shape for layer in session.layers if layer.name in outputs]
        self._states = {layer.name: layer._state for layer in session.layers if layer._state is not None}

    def predict(self, x: Any) -> list[NDArray[np.float32]]:
        """Every output. Stateful layers move on."""
        x = self._samples.check(x)
        session = self._session
        with session.lock:
            session.weights.acquire_read()
            try:
                if self._states:
                    self._check_rows(len(x))
                engine = session.engine()
                if self._states:
                    for state in self._states.values():
                        state.rows = len(x)
                return self.run(engine, x, self.shapes)
            finally:
                session.weights.release_read()

    def inspect(self, x: Any, layer: Layer) -> NDArray[np.float32]:
        """One layer's output. Stateful layers start from their state, and keep it."""
        x = self._samples.check(x)
        session = self._session
        request = session.request(outputs=(layer.name,), loss=None, class_weight=None, inspecting=True)
        with session.lock, session.weights.reading():
            if any(state.rows for state in self._states.values()):
                self._check_rows(len(x))
            return self.run(session.borrow(request)[0], x, [layer._shape])[0]

    def run(
        self, engine: Engine, x: NDArray[Any], shapes: list[tuple[int, ...]]
    ) -> list[NDArray[np.float32]]:
        """Takes checked samples through an engine whose outputs have these shapes."""
        count, batch, threads = len(x), self._batch, self._session.threads_now()
        outputs = [np.empty((count, *shape), _FLOAT32) for shape in shapes]
        if count <= batch:
            engine.predict(readable(x), outputs, threads)
        else:
            for start in range(0, count, batch):
                rows = slice(start, start + batch)
                engine.predict(readable(x[rows]), [output[rows] for output in outputs], threads)
        return outputs

    def reset_state(self) -> None:
        """Makes every stateful layer forget its samples."""
        with self._session.lock, self._session.weights.reading():
            for state in self._states.values():
                state.reset()

    def _check_rows(self, count: int) -> None:
        for name, state in self._states.items():
            if count > self._batch:
                raise ValueError(
                    f"{name}: a stateful layer keeps a row for each sample, so it takes at most "
                    f"max_batch_size ({self._batch}) at once, not {count}"
                )
            if state.rows not in (0, count):
                raise ValueError(
                    f"{name}: its state is for {state.rows} samples, but x has {count}; "
                    "call net.reset_state() to start new sequences"
                )
