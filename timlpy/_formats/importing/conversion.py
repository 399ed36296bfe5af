"""One pass over a graph, which converts what it can and collects a problem for every op that it can't."""

from __future__ import annotations

import contextlib
import enum
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Unsupported
from timlpy._formats.importing.ends import output_step
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.nodes import Converter, Converters
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.messages import listed, plain
from timlpy.errors import FormatError

# What Python and NumPy raise at an op whose operands make no sense together.
MALFORMED = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


class Lost(enum.Enum):
    """Stands for the output of an op that failed, so that the ops after it can still be checked."""

    CONSTANT = enum.auto()
    TENSOR = enum.auto()


Operands = list[Value | Lost | None]


class FileOperator(Protocol):
    """An op of a file. Its tensors go by keys, which are names or indices, as the format has them."""

    kind: str
    inputs: list[Any]
    outputs: list[Any]

    @property
    def reads(self) -> list[Any]:
        """The tensors that it depends on."""


_Operator = TypeVar("_Operator", bound=FileOperator)
_Key = TypeVar("_Key", bound=Hashable)


def needed_for(outputs: Iterable[Hashable], operators: Sequence[_Operator]) -> list[_Operator]:
    """Those of the operators, which are in order, that lead to these tensors."""
    tensors, needed = set(outputs), []
    for operator in reversed(operators):
        if not tensors.isdisjoint(operator.outputs):
            tensors.update(operator.reads)
            needed.append(operator)
    return needed[::-1]


def described(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else f"malformed: {error!r:.200}"


class Conversion(ABC, Generic[_Key, _Operator]):
    """A format gives the four tables, and the abstract methods."""

    CONVERTERS: Converters  # for ops that depend on the model's input, and for moves of constants
    FOLDERS: Converters  # for ops whose inputs are all constants
    ADVICE: Mapping[str, str]  # for kinds of op that are in neither
    MEASURING: Sequence[str]  # the kinds that read only a tensor's shape

    def __init__(self, file: Allowance) -> None:
        file.spent = 0
        self._allowance = file
        self.values: dict[_Key, Value | Lost] = {}
        self.readers: Counter[_Key] = Counter()
        self.raw: set[_Key] = set()  # the tensors that the Input layers give
        self.unfit_ends: set[_Key] = set()  # those that have values, but that no error advises to cut at
        self.outputs: dict[str, Step] = {}
        self.notices: list[str] = []  # warnings for the user
        self.unrolled: list[str] = []  # recurrent layers that are spelled out, and so can keep no state
        self.problems: dict[str, list[str]] = {}  # the ops or tensors that have each
        self.first_failure: type[Exception] | None = None

    @abstractmethod
    def lookup(self, key: _Key) -> Value | Lost:
        """A tensor's value. One that nothing has defined is a FormatError."""

    @abstractmethod
    def operands(self, operator: _Operator) -> Operands: ...

    @abstractmethod
    def convert(self, converter: Converter, operator: _Operator, inputs: list[Value | None]) -> list[Value]:
        """The op's results, from a node that the format makes for the converter."""

    @abstractmethod
    def define(self, operator: _Operator, results: list[Value], lost: Lost) -> None:
        """Put the op's outputs into `values`. If it has failed there are no `results`."""

    @abstractmethod
    def label(self, operator: _Operator) -> str:
        """What an error calls the op."""

    def converter_of(self, kind: str, is_constant: bool) -> Converter | None:
        return (self.FOLDERS.get(kind) if is_constant else None) or self.CONVERTERS.get(kind)

    def objections(self, converter: Converter | None, operator: _Operator, inputs: Operands) -> list[str]:
        """The problems that show without converting the op."""
        return [] if converter else [self.ADVICE.get(operator.kind, "unsupported op")]

    def add_problem(self, problem: str, where: str) -> None:
        self.problems.setdefault(problem, []).append(where)

    @contextlib.contextmanager
    def taking_input(self, key: _Key, name: str) -> Iterator[None]:
        """Inside this, a bad input is a problem among the others."""
        try:
            yield
        except Unsupported as error:
            self.values[key] = Lost.TENSOR
            self.add_problem(f"input: {error}", name)

    def alone_reads_an_input(self, operator: _Operator) -> bool:
        """Whether its first operand is a model's input that nothing else reads."""
        return any(key in self.raw and self.readers[key] == 1 for key in operator.inputs[:1])

    def run(self, operators: Iterable[_Operator]) -> None:
        with np.errstate(all="ignore"):
            for operator in operators:
                self._visit(operator)

    def _visit(self, operator: _Operator) -> None:
        inputs = self.operands(operator)
        count = sum(isinstance(value, (TensorView, Pending)) for value in inputs)
        self._allowance.count_operands(count)
        is_constant = not count and not any(value is Lost.TENSOR for value in inputs)
        converter = self.converter_of(operator.kind, is_constant)
        problems = self.objections(converter, operator, inputs)
        known = [value for value in inputs if not isinstance(value, Lost)]
        results: list[Value] = []
        if converter and not problems and len(known) == len(inputs):
            try:
                results = self.convert(converter, operator, known)
            except FormatError:
                raise
            except (Unsupported, *MALFORMED) as error:
                self.first_failure = self.first_failure or type(error)
                problems = [described(error)]
        for problem in problems:
            self.add_problem(f"{plain(operator.kind)}: {problem}", self.label(operator))
        lost = Lost.CONSTANT if is_constant or operator.kind in self.MEASURING else Lost.TENSOR
        self.define(operator, results, lost)

    def end_at(self, outputs: Mapping[str, _Key]) -> None:
        for name, key in outputs.items():
            try:
                if not isinstance(y := self.lookup(key), Lost):
                    self.outputs[name] = self.output(y, name, self.notices)
            except Unsupported as error:
                self.add_problem(f"output: {error}", name)

    def output(self, y: Value, name: str, notices: list[str]) -> Step:
        if isinstance(y, Pending):
            y = y.force(self._allowance)
        if not isinstance(y, TensorView):
            raise Unsupported("a constant; expected it to come from the model's input")
        return output_step(y, name, notices)

    def report(self) -> str:
        lines = (
            f"{problem} (at {listed((repr(plain(name)) for name in names), most=3)})"
            for problem, names in self.problems.items()
        )
        return f"can't import this model: {listed(lines, '; ')}"

    def last_that_work(self, outputs: Iterable[_Key], operators: Iterable[_Operator]) -> list[_Key]:
        """On each path back from the outputs, the first tensor that could be an output itself."""
        producers = {key: operator for operator in operators for key in operator.outputs}
        seen, found, waiting = set(), [], list(outputs)[::-1]
        while waiting:
            key = waiting.pop()
            if key in seen or key not in producers or producers[key].kind in self.MEASURING:
                continue
            seen.add(key)
            if self._works(key):
                found.append(key)
            else:
                waiting += reversed(producers[key].reads)
        return found

    def _works(self, key: _Key) -> bool:
        y = self.values.get(key, Lost.TENSOR)
        if isinstance(y, Lost) or key in self.unfit_ends:
            return False
        try:
            self.output(y, "", [])
        except (Unsupported, FormatError):
            return False
        return True
