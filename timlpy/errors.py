"""The errors that timlpy adds to Python's own."""

from __future__ import annotations

from typing import Protocol


class FormatError(ValueError):
    """A file is damaged, unsupported, or past a limit."""


class _Advice(Protocol):
    """What would fit. Finding it takes more plans, so each answer waits until it is read."""

    @property
    def largest_batch(self) -> int | None: ...

    @property
    def words(self) -> str: ...


class MemoryBudgetError(MemoryError):
    """No plan fits the memory budget. `minimum` is the least budget, in bytes, that does.

    Its text goes on to name the largest batch and the options that would fit.
    """

    _advice: _Advice | None = None

    def __init__(self, message: str, minimum: int, largest_batch: int | None = None) -> None:
        super().__init__(message)
        self.minimum, self._largest_batch = minimum, largest_batch

    @property
    def largest_batch(self) -> int | None:
        """The largest `max_batch_size` that fits the budget, or None if not even 1 does."""
        return self._advice.largest_batch if self._advice else self._largest_batch

    def _with(self, advice: _Advice) -> MemoryBudgetError:
        self._advice = advice
        return self

    def __str__(self) -> str:
        return super().__str__() + (self._advice.words if self._advice else "")

    def __reduce__(self) -> tuple[type[MemoryBudgetError], tuple[str, int, int | None]]:
        return type(self), (str(self), self.minimum, self.largest_batch)
