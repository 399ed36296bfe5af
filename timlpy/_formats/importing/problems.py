"""What keeps a graph from being imported, collected so that one error lists it all."""

from __future__ import annotations

import enum

from timlpy._formats.messages import listed, plain

# What Python and NumPy raise at a node whose operands make no sense together.
MALFORMED = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


class Lost(enum.Enum):
    """Stands for the output of a node that failed, so that the nodes after it can still be checked."""

    CONSTANT = enum.auto()
    TENSOR = enum.auto()


class Problems:
    def __init__(self) -> None:
        self.problems: dict[str, list[str]] = {}  # the nodes that have each

    def note(self, problem: str, where: str) -> None:
        self.problems.setdefault(problem, []).append(where)

    def report(self) -> str:
        lines = (
            f"{problem} (at {listed((repr(plain(name)) for name in names), most=3)})"
            for problem, names in self.problems.items()
        )
        return f"can't import this model: {listed(lines, '; ')}"
