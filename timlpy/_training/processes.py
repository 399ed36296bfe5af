"""Who trains. Here it is one process; `mpi.Ranks` is several."""

from __future__ import annotations

from collections.abc import Iterable

from timlpy._training.data import Batch
from timlpy._training.trainer import Sums, Trainer


class Processes:
    """A process that trains alone. `fit` runs inside its `with` block."""

    size = 1
    leads = True  # whether this process prints and saves

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def __enter__(self) -> Processes:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Alone, there is nobody to tell."""

    def start(self, settings: dict[str, object]) -> None:
        """Gets ready for the first step of a run with these settings."""
        self.trainer.session.training_engine()

    def step(self, batch: Batch) -> tuple[float, float]:
        """One update. Returns the batch's mean loss and its hits."""
        return self.trainer.step(batch)

    def score(self, batches: Iterable[Batch]) -> list[Sums]:
        """Scores a whole data set."""
        return self.trainer.score(batches)

    def spread_weights(self) -> None:
        """Gives every process the weights of the one that leads."""

    def any(self, wish: bool) -> bool:
        """Whether any process has this wish."""
        return wish
