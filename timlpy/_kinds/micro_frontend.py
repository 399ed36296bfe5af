"""MicroFrontend: the features that TFLite Micro's speech models take."""

from __future__ import annotations

from typing import NamedTuple

from timlpy._layers.layer import Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import RecurrentState
from timlpy._numbers.formats import INT16
from timlpy._numbers.micro_frontend import BANDS, FRAME, RATE, STATE


class MicroFrontend(Layer, kind="micro_frontend"):
    """TFLite Micro's integer front end: 40 bands for each frame of 480 samples at 16 kHz, every `hop`.

    It takes 16-bit counts, as a vector or as (samples, channels), and gives its integers over 25.6.
    At a `hop` of 320 they are those of micro_speech, and otherwise those of microWakeWord.
    Its estimate of the noise starts anew for each sample, and in a stream goes on from call to call.
    """

    class _Settings(NamedTuple):
        hop: int

        @property
        def rate(self) -> int:
            return RATE

    __slots__ = ()
    _traits = Traits("wider", "computed", "image", "micro_frontend", integer=True)
    micro_frontend_params = params_property()

    def __init__(self, *, hop: int = 320, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).integer("hop", hop)))

    def _explain(self, fault: str) -> str:
        if fault == "rank":
            return f"expected a vector of samples or (samples, channels), found {self._describe_inputs()}"
        return f"a frame has {FRAME} samples, which is more than {self._describe_inputs()} has"


class _RunningMicroFrontend(MicroFrontend, kind="micro_frontend"):
    """That of a stream. Its first `warm_up` frames give zeros, and do not count for the estimate."""

    class _Running(NamedTuple):
        hop: int
        warm_up: int

        @property
        def rate(self) -> int:
            return RATE

    __slots__ = ()

    def __init__(
        self, *, hop: int = 320, warm_up: int = 0, name: str | None = None, inputs: Names = None
    ) -> None:
        check = self._begin(name)
        settings = self._Running(check.integer("hop", hop), check.integer("warm_up", warm_up, 0, INT16.high))
        self._finish(name, inputs, settings, stateful=True)

    def _new_state(self) -> RecurrentState:
        return RecurrentState(self._label, self.max_batch_size, {"noise": self.channel // BANDS * STATE})
