"""Early stopping. The leading process alone keeps the best weights and the wait, as it alone saves them."""

from __future__ import annotations

from timlpy._model.best import Best
from timlpy._support.interrupts import Uninterrupted
from timlpy._training.processes import Processes


class Patience:
    """Goes on from what an unfinished run left in the network's progress."""

    def __init__(self, processes: Processes, epochs: int) -> None:
        self._processes, self._epochs = processes, epochs
        self._session = processes.trainer.session

    def has_run_out(self) -> bool:
        """Whether to stop. Every process gets the same answer."""
        best = self._session.progress.best
        return self._processes.any(best is not None and best.wait >= self._epochs)

    def judge(self, loss: float) -> None:
        """Takes note of an epoch's validation loss."""
        session = self._session
        if self._processes.leads:
            with session.weights.reading():
                session.progress.best = (session.progress.best or Best()).after(loss, session.layers)

    def restore(self) -> None:
        """Ends the run, with the best weights in every process."""
        session = self._session
        if best := session.progress.best:
            with Uninterrupted(), session.weights.writing():
                best.restore(session.parameters)
                session.progress.best = None
        self._processes.spread_weights()
