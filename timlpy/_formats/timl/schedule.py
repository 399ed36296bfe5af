"""What becomes of a user's function as `lr`. A file never holds code; a pickle holds it where Python can."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

from timlpy._model.schedules import missing_schedule  # released pickles look for it here


class CarriedSchedule:
    """Travels beside a network's bytes. A function that can't be pickled arrives as `missing_schedule`."""

    def __init__(self, function: Callable[[int], float], network: object) -> None:
        self.function = function
        self._network = network

    def __deepcopy__(self, memo: dict[int, Any]) -> CarriedSchedule:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return CarriedSchedule, (self.function if self._can_be_pickled() else missing_schedule, None)

    def _can_be_pickled(self) -> bool:
        network = self._network

        class Trial(pickle.Pickler):
            def persistent_id(self, value: object) -> None:
                if network is not None and value is network:  # it would be pickled inside itself for ever
                    raise pickle.PicklingError

        try:
            Trial(io.BytesIO()).dump(self.function)
        except (pickle.PicklingError, AttributeError, TypeError):  # a lambda, a closure, a lock
            return False
        return True


CarriedSchedule.__module__ = "timlpy"  # for pickles
