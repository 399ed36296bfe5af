"""Predictions. A small network takes tens of microseconds, so the usual path does very little."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.protocol import Engine
from timlpy._session.finite import warn_of_overflow
from timlpy._session.samples import Arrays, Inputs
from timlpy._session.session import Session
from timlpy._support.checks import is_finite
from timlpy.layers import Layer

_FLOAT32 = np.dtype(np.float32)


class Predictor:
    """Runs a network forward over any number of samples."""

    def __init__(self, session: Session, inputs: Inputs) -> None:
        self._session = session
        self.inputs = inputs
        self._batch = session.options.max_batch_size
        self._is_narrow = session.options.dtype == "float16"
        self.shapes = [layer._shape for layer in session.outputs]
        self._states = {layer.name: layer._state for layer in session.layers if layer._state is not None}

    def predict(self, x: Any) -> list[NDArray[np.float32]]:
        """Every output. Stateful layers move on."""
        arrays = self.inputs.check(x)
        session = self._session
        with session.lock:
            session.weights.acquire_read()
            try:
                if self._states:
                    self._check_rows(len(arrays[0]))
                engine = session.engine()
                if self._states:
                    for state in self._states.values():
                        state.rows = len(arrays[0])
                outputs = self.run(engine, arrays, self.shapes)
            finally:
                session.weights.release_read()
        if self._is_narrow and (spoilt := _not_finite(session.outputs, outputs)):
            warn_of_overflow(spoilt, arrays)
        return outputs

    def inspect(self, x: Any, layer: Layer) -> NDArray[np.float32]:
        """One layer's output. Stateful layers start from their state, and keep it."""
        arrays = self.inputs.check(x)
        session = self._session
        request = session.request(outputs=(layer,), losses=(), inspecting=True)
        with session.lock, session.weights.reading():
            if any(state.rows for state in self._states.values()):
                self._check_rows(len(arrays[0]))
            (output,) = self.run(session.borrow(request)[0], arrays, [layer._shape])
        if self._is_narrow and not is_finite(output):
            warn_of_overflow(layer.name, arrays)
        return output

    def run(self, engine: Engine, arrays: Arrays, shapes: list[tuple[int, ...]]) -> list[NDArray[np.float32]]:
        """Takes checked samples through an engine whose outputs have these shapes."""
        count, batch, threads = len(arrays[0]), self._batch, self._session.threads_now()
        outputs = [np.empty((count, *shape), _FLOAT32) for shape in shapes]
        if count <= batch:
            engine.predict(arrays, outputs, threads)
        else:
            for start in range(0, count, batch):
                rows = slice(start, start + batch)
                engine.predict([x[rows] for x in arrays], [output[rows] for output in outputs], threads)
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


def _not_finite(layers: Sequence[Layer], outputs: Sequence[NDArray[np.float32]]) -> str | None:
    return next((layer.name for layer, y in zip(layers, outputs, strict=True) if not is_finite(y)), None)
