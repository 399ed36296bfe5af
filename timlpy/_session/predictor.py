"""Predictions, with all their checks. Each leaves the session a shortcut for the next one like it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.cpu.screening import SampleError
from timlpy._backends.protocol import Engine
from timlpy._session.finite import refuse_overflow
from timlpy._session.samples import Arrays, Inputs
from timlpy._session.session import Session
from timlpy._support.checks import is_finite
from timlpy.layers import Layer

_FLOAT32 = np.dtype(np.float32)

Result = tuple[tuple[int, ...], np.dtype[Any]]  # one sample's shape, and its type


class Predictor:
    """Runs a network forward over any number of samples."""

    def __init__(self, session: Session, inputs: Inputs) -> None:
        self._session = session
        self.inputs = inputs
        self._batch = session.options.max_batch_size
        self._is_narrow = session.options.dtype == "float16"
        self._results = {
            mode: [_result_of(layer, mode) for layer in session.outputs] for mode in (False, True)
        }
        self.results = self._results[False]
        self._states = {layer.name: layer._state for layer in session.layers if layer._state is not None}

    def predict(self, x: Any, quantized: bool = False) -> list[NDArray[Any]]:
        """Every output. Stateful layers move on."""
        session = self._session
        arrays = self._integers(x) if quantized else self.inputs.check(x)
        with session.lock:
            session.weights.acquire_read()
            try:
                if self._states:
                    self._check_rows(len(arrays[0]))
                engine = session.engine()
                run = self._run_from_state if self._states else self.run
                outputs = run(engine, arrays, self._results[quantized], quantized)
                names = tuple(self.inputs.names) if type(x) is dict else ()
                are_as_given = all(map(operator.is_, arrays, map(x.get, names) if names else [x]))
                if are_as_given and len(arrays[0]) <= self._batch and not self._is_narrow:
                    session.keep_shortcut(engine.shortcut(arrays, names, outputs, quantized=quantized))
            finally:
                session.weights.release_read()
        if self._is_narrow:
            for layer, output in zip(session.outputs, outputs, strict=True):
                if not is_finite(output):
                    refuse_overflow(layer.name, arrays)
        return outputs

    def inspect(self, x: Any, layer: Layer, quantized: bool = False) -> NDArray[Any]:
        """One layer's output. Stateful layers start from their state, and keep it."""
        arrays = self._integers(x) if quantized else self.inputs.check(x)
        session = self._session
        request = session.request(outputs=(layer,), losses=(), inspecting=True)
        with session.lock, session.weights.reading():
            if any(state.rows for state in self._states.values()):
                self._check_rows(len(arrays[0]))
            engine, _ = session.borrow(request)
            (output,) = self.run(engine, arrays, [_result_of(layer, quantized)], quantized)
        if self._is_narrow and not is_finite(output):
            refuse_overflow(layer.name, arrays)
        return output

    def every(self, names: Sequence[str]) -> Callable[[Arrays], list[NDArray[Any]]]:
        """A function that gives these layers' maps, with any gains. Nothing else may call the network."""
        session = self._session
        layers = tuple(session.by_name[name] for name in names)
        request = session.request(outputs=layers, losses=(), screens=False, keeps_gains=True)
        engine = session.backend.engine(session.plan(request), {})

        def run(arrays: Arrays) -> list[NDArray[Any]]:
            with session.weights.reading():
                return self.run(engine, arrays, [_result_of(layer, quantized=False) for layer in layers])

        return run

    def run(
        self, engine: Engine, arrays: Arrays, results: Sequence[Result], quantized: bool = False
    ) -> list[NDArray[Any]]:
        """Takes checked samples through an engine that gives such results."""
        count, batch, threads = len(arrays[0]), self._batch, self._session.threads_now()
        outputs = [np.empty((count, *shape), dtype) for shape, dtype in results]
        if count <= batch:
            engine.predict(arrays, outputs, threads, quantized=quantized)
        else:
            for start in range(0, count, batch):
                rows = slice(start, start + batch)
                given, taken = [x[rows] for x in arrays], [y[rows] for y in outputs]
                try:
                    engine.predict(given, taken, threads, quantized=quantized)
                except SampleError as error:
                    raise error.counted_from(start) from None
        return outputs

    def reset_state(self) -> None:
        """Makes every stateful layer forget its samples."""
        with self._session.lock, self._session.weights.reading():
            for state in self._states.values():
                state.reset()

    def _run_from_state(
        self, engine: Engine, arrays: Arrays, results: Sequence[Result], quantized: bool
    ) -> list[NDArray[Any]]:
        """Samples that are refused leave an empty state empty."""
        empty = [state for state in self._states.values() if not state.rows]
        for state in empty:
            state.rows = len(arrays[0])
        try:
            return self.run(engine, arrays, results, quantized)
        except SampleError:
            for state in empty:
                state.rows = 0
            raise

    def _integers(self, x: Any) -> Arrays:
        arrays = self.inputs.check(x)
        for layer, array in zip(self._session.inputs, arrays, strict=True):
            if layer._quantized and array.dtype != layer._quantized.element.dtype:
                raise TypeError(
                    f"{layer.name}: with quantized=True, expected {layer._quantized.element.name} samples, "
                    f"found {array.dtype}"
                )
        if not self._session.has_integers and self._session.options.dtype != "int8":
            raise ValueError("predict: quantized=True is for an int8 network; make one with net.quantize(x)")
        return arrays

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


def _result_of(layer: Layer, quantized: bool) -> Result:
    return layer._shape, layer._quantized.element.dtype if quantized and layer._quantized else _FLOAT32
