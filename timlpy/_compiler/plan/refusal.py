"""Says why no plan fits a budget, and finds by planning what would."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from timlpy._compiler.emit.learning import learned_parameters
from timlpy._compiler.plan.outline import Outline, Planner
from timlpy._compiler.request import Request
from timlpy._model.connect import suits_float16
from timlpy._numbers.formats import FLOAT16, FLOAT32, UINT8
from timlpy._support.sizes import format_size
from timlpy._support.text import printable
from timlpy.errors import MemoryBudgetError

_WORTH_NAMING = 0.9  # of the least budget, for an option that is not enough by itself
_LARGEST_PART = 1 << 16
_GUESSES = 4  # by interpolation, before every other one halves the range

_Option = tuple[str, dict[str, Any]]  # in the user's words, and as changes to the request
_COMPACT: _Option = "compact=True", {"compact": True}


def refusal(
    request: Request, planner: Planner, budget: int, minimum: int, blocks: Iterable[tuple[str, str, int]]
) -> MemoryBudgetError:
    """`blocks` are the name, kind and bytes of all that counts at the leanest plan's peak."""
    job = f"{'training' if request.training else 'inference'} at batch {request.batch}"
    need = f"needs at least {format_size(minimum)} ({minimum:,} bytes)"
    if "ram" in request.target.options:
        job = f"{job if request.training else 'inference'} on {request.target.name}"
        found = f"{job} {need} of RAM, but ram is {format_size(budget)}"
    else:
        found = f"{job} {need}, but memory_budget is {format_size(budget)}"
    advisor = _Advisor(request, planner, budget, minimum)
    return MemoryBudgetError(f"{found}; {_largest_part(blocks)}", minimum)._with(advisor)


def _largest_part(blocks: Iterable[tuple[str, str, int]]) -> str:
    parts: dict[str, Counter[str]] = {}
    for name, kind, nbytes in blocks:
        parts.setdefault(kind, Counter())[name] += nbytes
    kind, sizes = max(parts.items(), key=lambda part: part[1].total())
    name, nbytes = sizes.most_common(1)[0]
    return (
        f"the largest part is {kind}, {format_size(sizes.total())}, "
        f"and in it {printable(name)}, {format_size(nbytes)}"
    )


def _options(request: Request) -> Iterator[_Option]:
    """Those that a user could choose here, beside a smaller batch or part of one."""
    offered = request.target.options
    can_halve = all(suits_float16(layer) and not layer._quantized for layer in request.layers)
    if request.training:
        if "compact" in offered and not request.compact:
            yield _COMPACT
        if request.slots > 1:
            yield "SGD with momentum", {"slots": 1}
        if request.slots:
            yield "SGD without momentum", {"slots": 0}
        *base, head = dict.fromkeys([key.rpartition(".")[0] for key in learned_parameters(request)] or [""])
        if base:
            frozen = {layer.name for layer in request.layers} - {head}
            yield f"freezing every layer but {printable(head)}", {"frozen": frozen}
    elif "dtype" in offered and request.element == FLOAT32 and can_halve and not request.layers[0]._shared:
        yield 'dtype="float16"', {"element": FLOAT16}
    takes_images = all(len(each._shape) == 3 for each in request.inputs)
    if "input_dtype" in offered and not request.input_element and takes_images:
        yield 'input_dtype="uint8"', {"input_element": UINT8}


class _Advisor:
    def __init__(self, request: Request, planner: Planner, budget: int, minimum: int) -> None:
        self._outline, self._budget, self._minimum = Outline(request, planner), budget, minimum
        self._options, self._needs_pairs = list(_options(request)), request.needs_pairs

    @cached_property
    def largest_batch(self) -> int | None:
        request = self._outline.request
        most = self._largest(request.batch)
        if not most or self._can_train(most, request.micro_batch):
            return most
        is_usable = most > 1 and self._can_train(most - 1, request.micro_batch)
        return most - 1 if is_usable and self._need(batch=most - 1) <= self._budget else None

    @cached_property
    def words(self) -> str:
        needs = [(words, self._need(**changes)) for words, changes in self._options]
        needs[:0] = self._in_parts(dict(needs).get(_COMPACT[0]))
        enough = _either([words for words, need in needs if need <= self._budget])
        if self.largest_batch:
            fits = f"; batch {self.largest_batch} would fit"
            return f"{fits}, and so would {enough}" if enough else fits
        clauses = ["no smaller batch would fit"] if self._outline.request.batch > 1 else []
        if enough:
            return f"; {clauses[0]}, but {enough} would" if clauses else f"; {enough} would fit"
        clauses += [
            f"{words} would need {format_size(int(need))}"
            for words, need in needs
            if need <= _WORTH_NAMING * self._minimum
        ]
        return "".join(f"; {clause}" for clause in clauses)

    def _in_parts(self, compact_need: float | None) -> list[tuple[str, float]]:
        """The largest `micro_batch` that fits, or else the least; with `compact` if neither is enough."""
        request = self._outline.request
        now = min(request.micro_batch or request.batch, request.batch)
        if not request.training or now <= 2:
            return []
        # A BatchNorm learns badly from one sample, so parts are equal where they can be.
        sizes = [size for size in range(2, min(now, _LARGEST_PART)) if request.batch % size == 0]
        if not sizes:
            usable = (size for size in range(2, now) if self._can_train(request.batch, size))
            if not (sizes := list(itertools.islice(usable, 1))):
                return []
        words, changes, before = "", {}, float(self._minimum)
        need = self._need(micro_batch=sizes[0])
        if compact_need and min(need, compact_need) > self._budget:
            words, changes, before = f" with {_COMPACT[0]}", _COMPACT[1], compact_need
            need = self._need(micro_batch=sizes[0], **changes)
        if need > self._budget:
            return [(f"micro_batch={sizes[0]}{words}", need)] if need <= _WORTH_NAMING * before else []
        fitting = bisect.bisect_right(
            sizes, float(self._budget), 1, key=lambda size: self._need(micro_batch=size, **changes)
        )
        return [(f"micro_batch={sizes[fitting - 1]}{words}", self._budget)]

    def _can_train(self, batch: int, part: int | None) -> bool:
        """Whether a full batch, and its last part, have samples enough for every BatchNorm."""
        return not self._needs_pairs or (batch - 1) % (part or batch) > 0

    def _need(self, **changes: Any) -> float:
        try:
            return self._outline.least_budget(**changes)
        except ValueError:  # this network cannot have that option
            return math.inf

    def _largest(self, high: int) -> int | None:
        """A batch below `high` that fits where one more does not. The need is nearly linear in it."""
        if high == 1 or (low_need := self._need(batch=1)) > self._budget:
            return None
        low, high_need, turn = 1, float(self._minimum), 0
        while high - low > 1:
            turn += 1
            share = (self._budget - low_need) / (high_need - low_need)
            if turn > _GUESSES and turn % 2:
                share = 0.5
            count = min(max(low + int(share * (high - low)), low + 1), high - 1)
            if (need := self._need(batch=count)) <= self._budget:
                low, low_need = count, need
            else:
                high, high_need = count, need
        return low


def _either(choices: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
