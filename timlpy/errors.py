"""The errors that timlpy adds to Python's own."""

from __future__ import annotations


class FormatError(ValueError):
    """A file is damaged, unsupported, or past a limit."""


class MemoryBudgetError(MemoryError):
    """No plan fits the memory budget. `minimum` is a budget, in bytes, that does fit."""

    def __init__(self, message: str, minimum: int) -> None:
        super().__init__(message)
        self.minimum = minimum

    def __reduce__(self) -> tuple[type[MemoryBudgetError], tuple[str, int]]:
        return type(self), (str(self), self.minimum)
