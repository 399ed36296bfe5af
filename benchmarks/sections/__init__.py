"""A section measures one row a case, and renders its rows as a table and as verdicts on its goals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

MIB = 1 << 20

Row = dict[str, Any]
Rows = dict[str, Row]
Measurements = Iterator[tuple[str, Row]]


class Settings(NamedTuple):
    threads: int
    rounds: int


class Goal(NamedTuple):
    """A figure against its bound. `where` names the case that decides it, if one does."""

    text: str
    value: float
    bound: float
    at_least: bool
    where: str = ""

    @property
    def met(self) -> bool:
        return self.value >= self.bound if self.at_least else self.value <= self.bound


def lowest(text: str, values: dict[str, float], bound: float) -> Goal:
    case = min(values, key=values.__getitem__)
    return Goal(text, values[case], bound, True, case)


def highest(text: str, values: dict[str, float], bound: float) -> Goal:
    case = max(values, key=values.__getitem__)
    return Goal(text, values[case], bound, False, case)


class Section(NamedTuple):
    name: str
    cases: Sequence[str]
    measure: Callable[[Sequence[str], Settings], Measurements]
    render: Callable[[Rows], str]
    goals: Callable[[Rows], list[Goal]]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def milliseconds(seconds: float) -> str:
    return figure(seconds * 1e3)


def mebibytes(size: float) -> str:
    return f"{size / MIB:,.1f}"


def ratio(value: float) -> str:
    """How many times better we are. A loss is bold, and says so."""
    return f"{value:.2f}" if value >= 1 else f"**{value:.2f} (loss)**"
