"""LSTM, GRU and RNN, and what reads their state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from timlpy._layers.layer import Layer, Names, params_property, read_only
from timlpy._layers.traits import Traits
from timlpy._layers.weights import RecurrentState, WeightSpec
from timlpy._numbers.packing import Packing
from timlpy._support.checks import Checker

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

_RECURRENT = Traits(
    "wider", "computed", "image", "recurrent", integer=True, is_recurrent=True, mixes_channels=True
)


class _Recurrent(Layer):
    __slots__ = ()

    def _state_parts(self) -> dict[str, int]:
        raise NotImplementedError

    def _adapt(self, source: Layer) -> None:
        if self._settings.stateful and len(self._given_inputs or ()) > 1:
            raise ValueError(
                f"{self._label}: a stateful layer starts from its own state, so it takes only one input"
            )

    def _explain(self, fault: str) -> str:
        if fault == "rank":
            return f"expected a (steps, features) sequence, found {self._describe_inputs()}; Reshape it first"
        parts = (f"its first {part}, a vector of {width}" for part, width in self._state_parts().items())
        return f"after the sequence it takes {' and '.join(parts)}, but it reads {self._describe_inputs()}"

    def _new_state(self) -> RecurrentState | None:
        if not self._settings.stateful:
            return None
        return RecurrentState(self._label, self.max_batch_size, self._state_parts())

    def _read_state(self) -> tuple[NDArray[np.float32], ...] | None:
        self._live("state")
        if self._state is None:
            return None
        with self._lock.excluding():  # a predict changes the state while it only reads the weights
            return tuple(map(read_only, self._state.read()))

    def _write_state(self, parts: object) -> None:
        self._live("state")
        if self._state is None:
            raise ValueError(f"{self._label}: the layer carries no state; make it with stateful=True")
        with self._lock.excluding():
            if parts is None:
                self._state.reset()
            else:
                self._state.write(parts)


def _check_clip(check: Checker, what: str, clip: object) -> float | None:
    return None if clip is None else check.real(what, clip, 0) or None


class LSTM(_Recurrent, kind="lstm"):
    """Long short-term memory with `channel` cells. It gives its last output, or with `sequence` all.

    `peephole` lets the gates see the cell. `cifg` couples the input gate to the forget gate: i = 1 - f.
    `projection` maps the output to that many features, with a bias.
    `cell_clip` and `projection_clip` limit the cell and the projected output; None or 0 is no limit.
    `activation`, for the cell's input and output, is "tanh", "sigmoid", "relu" or "relu6".
    `reverse` runs from the last step to the first; the outputs stay in input order.
    `stateful` carries `state` from one `predict` to the next. Otherwise a second input may give the first
    output, and a third the first cell.
    """

    class _Settings(NamedTuple):
        channel: int
        peephole: bool
        cifg: bool
        projection: int | None
        cell_clip: float | None
        projection_clip: float | None
        activation: str
        sequence: bool
        reverse: bool
        stateful: bool

    __slots__ = ()
    _settings: _Settings
    _traits = _RECURRENT
    _input_counts = (1, 3)
    lstm_params = params_property()

    def __init__(
        self,
        channel: int,
        *,
        peephole: bool = False,
        cifg: bool = False,
        projection: int | None = None,
        cell_clip: float | None = None,
        projection_clip: float | None = None,
        activation: str = "tanh",
        sequence: bool = False,
        reverse: bool = False,
        stateful: bool = False,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.integer("channel", channel),
            check.flag("peephole", peephole),
            check.flag("cifg", cifg),
            None if projection is None else check.integer("projection", projection),
            _check_clip(check, "cell_clip", cell_clip),
            _check_clip(check, "projection_clip", projection_clip),
            check.choice("activation", activation, ("tanh", "sigmoid", "relu", "relu6")),
            check.flag("sequence", sequence),
            check.flag("reverse", reverse),
            check.flag("stateful", stateful),
        )
        self._finish(name, inputs, settings)

    def _resolved(self) -> Any:
        """As in NNAPI, the clip belongs to the projection."""
        return self._given if self._given.projection else self._given._replace(projection_clip=None)

    def _shown_params(self) -> dict[str, Any]:
        return {key: getattr(self._given, key) for key in self._fields}

    def _weight_specs(self) -> dict[str, WeightSpec]:
        settings = self._settings
        cells, outputs, gates = settings.channel, self._state_parts()["output"], 3 if settings.cifg else 4
        specs = {
            "weight_ih": WeightSpec(Packing.panels(gates * cells, self._input_channels), cells),
            "weight_hh": WeightSpec(Packing.panels(gates * cells, outputs), cells),
            "bias": WeightSpec(Packing.plain(gates * cells), cells),
        }
        if settings.peephole:
            specs["weight_peephole"] = WeightSpec(Packing.plain(gates - 1, cells), cells)
        if settings.projection:
            specs["weight_projection"] = WeightSpec(Packing.panels(outputs, cells), cells)
            specs["bias_projection"] = WeightSpec(Packing.plain(outputs))
        return specs

    def _state_parts(self) -> dict[str, int]:
        return {"output": self._settings.projection or self._settings.channel, "cell": self._settings.channel}

    @property
    def state(self) -> tuple[NDArray[np.float32], ...] | None:
        """Read-only copies of a stateful layer's (output, cell), with a row per sample; else None.

        They have no rows before the first `predict` and after a reset. Assign a pair, or None to reset.
        """
        return self._read_state()

    @state.setter
    def state(self, pair: tuple[ArrayLike, ArrayLike] | None) -> None:
        self._write_state(pair)


class _OutputAsState(_Recurrent):
    """Its state is its output alone, and each of its gates has two biases, as in PyTorch."""

    __slots__ = ()
    _traits = _RECURRENT
    _input_counts = (1, 2)
    _gate_count: ClassVar[int]

    def _weight_specs(self) -> dict[str, WeightSpec]:
        units = self._settings.channel
        rows = self._gate_count * units
        return {
            "weight_ih": WeightSpec(Packing.panels(rows, self._input_channels), units),
            "weight_hh": WeightSpec(Packing.panels(rows, units), units),
            "bias_ih": WeightSpec(Packing.plain(rows), units),
            "bias_hh": WeightSpec(Packing.plain(rows), units),
        }

    def _state_parts(self) -> dict[str, int]:
        return {"output": self._settings.channel}

    @property
    def state(self) -> NDArray[np.float32] | None:
        """A read-only copy of a stateful layer's output, with a row per sample; else None.

        It has no rows before the first `predict` and after a reset. Assign an array, or None to reset.
        """
        parts = self._read_state()
        return parts[0] if parts else None

    @state.setter
    def state(self, output: ArrayLike | None) -> None:
        self._write_state(None if output is None else (output,))


class GRU(_OutputAsState, kind="gru"):
    """A gated recurrent unit with `channel` outputs. It gives its last output, or with `sequence` all.

    `reverse` runs from the last step to the first; the outputs stay in input order.
    `stateful` carries `state` from one `predict` to the next. Otherwise a second input may give the first
    output. `reset_after=False` applies the reset gate before the recurrent product, and not after it as
    PyTorch does.
    """

    class _Settings(NamedTuple):
        channel: int
        sequence: bool
        reverse: bool
        stateful: bool
        reset_after: bool

    __slots__ = ()
    _settings: _Settings
    _gate_count = 3
    gru_params = params_property()

    def __init__(
        self,
        channel: int,
        *,
        sequence: bool = False,
        reverse: bool = False,
        stateful: bool = False,
        reset_after: bool = True,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.integer("channel", channel),
            check.flag("sequence", sequence),
            check.flag("reverse", reverse),
            check.flag("stateful", stateful),
            check.flag("reset_after", reset_after),
        )
        self._finish(name, inputs, settings)


class RNN(_OutputAsState, kind="rnn"):
    """A plain recurrent layer with `channel` outputs. It gives its last output, or with `sequence` all.

    Each output is `activation`, which is "tanh", "relu" or "sigmoid", of a linear function of the input and
    the previous output. `reverse` runs from the last step to the first; the outputs stay in input order.
    `stateful` carries `state` from one `predict` to the next. Otherwise a second input may give the first
    output.
    """

    class _Settings(NamedTuple):
        channel: int
        activation: str
        sequence: bool
        reverse: bool
        stateful: bool

    __slots__ = ()
    _settings: _Settings
    _gate_count = 1
    rnn_params = params_property()

    def __init__(
        self,
        channel: int,
        *,
        activation: str = "tanh",
        sequence: bool = False,
        reverse: bool = False,
        stateful: bool = False,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.integer("channel", channel),
            check.choice("activation", activation, ("tanh", "relu", "sigmoid")),
            check.flag("sequence", sequence),
            check.flag("reverse", reverse),
            check.flag("stateful", stateful),
        )
        self._finish(name, inputs, settings)


class FinalState(Layer, kind="final_state"):
    """The last "output" of the recurrent layer that it reads, or an LSTM's last "cell", as a vector."""

    class _Settings(NamedTuple):
        part: str

    __slots__ = ()
    _settings: _Settings
    final_state_params = params_property()

    def __init__(self, part: str = "output", *, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).choice("part", part, ("output", "cell"))))

    @property
    def _traits(self) -> Traits:
        return Traits("wider", "selected", "image", "final_state", integer=self._settings.part == "output")

    def _adapt(self, source: Layer) -> dict[str, Any]:
        part = self._settings.part
        if not isinstance(source, _Recurrent) or part not in source._state_parts():
            expected = "an LSTM" if part == "cell" else "an LSTM, a GRU or an RNN"
            raise ValueError(
                f"{self._label}: the final {part} is that of {expected}, which {source.name} is not"
            )
        return {"channel": source._state_parts()[part]}
