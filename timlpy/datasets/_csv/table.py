"""Read a table into samples and labels."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.labels import named_labels
from timlpy.errors import FormatError

from .._limits import FREE_CSV_EXPANSION_BYTES
from .._samples import Samples, unpacked, whole_as_integers
from . import doubts, numbers
from .blocks import MarkInDoubt, Parser, cut_short, data_rows
from .plain import NO_CLASS
from .request import Request
from .roles import assign, label_by_values, no_inputs
from .structure import detect
from .text import Text

_EXACT_ROWS = 2048
_EXACT_CELLS = 1 << 18


def read(path: Path, request: Request) -> Samples:
    with unpacked(path, FREE_CSV_EXPANSION_BYTES) as (stream, _), closing(Text(stream, str(path))) as text:
        table = _Table(text, request)
    samples = table.samples()
    if fault := next(table.faults(samples), None):
        raise FormatError(f"{path}: {fault}")
    for note in table.notes():
        warnings.warn(f"{path}: {note}", stacklevel=4)
    return samples


class _Table:
    def __init__(self, text: Text, request: Request) -> None:
        self._text, self._request = text, request
        self._structure = structure = detect(text, request)
        self._roles = assign(structure, request, text.label)
        self._place = {column: place for place, column in enumerate(self._roles.numbers)}
        try:
            self._parse(None)
        except MarkInDoubt:
            text.rewind(structure.first_line)
            rows = data_rows(text.lines(), structure, text.label)
            self._parse(numbers.decimal_mark(rows, self._roles.numbers, structure.delimiter, text.label))
        if self._roles.candidates:
            candidates = {column: self._values[:, self._place[column]] for column in self._roles.candidates}
            label = label_by_values(structure, candidates, text.label)
            inputs = [column for column in self._roles.inputs if column != label]
            if not inputs:
                raise no_inputs(structure, text.label)
            self._roles = self._roles._replace(label=label, inputs=inputs)

    def _parse(self, mark: str | None) -> None:
        self._parser = Parser(
            self._text, self._structure, self._roles, self._request.missing != "error", mark
        )
        values, classes, width = bytearray(), bytearray(), len(self._place)
        # The first and the last rows are also kept unrounded, to tell what float32 loses.
        keep = max(2, min(_EXACT_ROWS, _EXACT_CELLS // width) // 2)
        first = last = np.empty((0, width))
        for block in self._parser.blocks():
            values += np.ascontiguousarray(block.values, np.float32).data
            classes += np.ascontiguousarray(block.classes, np.int64).data
            room = keep - len(first)
            first = np.vstack([first, block.values[:room]]) if room else first
            last = block.values[room:][-keep:] if len(block.values) > room else last
        self._values = np.frombuffer(values, np.float32).reshape(-1, width)
        self._classes = np.frombuffer(classes, np.int64)
        self._exact = np.vstack([first, last])

    def samples(self) -> Samples:
        roles, header, missing = self._roles, self._structure.header, self._request.missing
        places = [self._place[column] for column in roles.inputs]
        x = self._values if places == list(range(len(self._place))) else self._values.take(places, axis=1)
        y: NDArray[Any] | None = None
        unusable = np.zeros(len(x), bool)
        if roles.label_is_text:
            self._drop_cut_label()
            y, unusable = self._classes, self._classes == NO_CLASS
        elif roles.label is not None:
            y = self._values[:, self._place[roles.label]].copy()
            unusable = np.isnan(y)
        if missing == "interpolate":
            self._interpolate(x)
        elif missing == "drop":
            unusable |= np.isnan(x).any(axis=1)
        if unusable.all():
            raise FormatError(
                f"{self._text.label}: found no complete row; choose the columns that have values with "
                "columns= and label="
            )
        self._keeps_last_row = not unusable[-1]
        if unusable.any():
            x, y = x[~unusable], None if y is None else y[~unusable]
        classes = None
        if y is not None:
            y, classes = self._ranked(y) if roles.label_is_text else (whole_as_integers(y), None)
        if not header:
            return Samples(x, y, classes)
        label = None if roles.label is None else header[roles.label]
        return Samples(x, y, classes, [header[column] for column in roles.inputs], label)

    def _drop_cut_label(self) -> None:
        """A logger that stops in the middle of "walk" must not found the class "wa"."""
        row, names = self._parser.last_row, list(self._parser.names)
        if not (row and self._text.ends_in_mid_line and len(self._classes)) or self._classes[-1] == NO_CLASS:
            return
        name, counts = names[self._classes[-1]], np.bincount(self._classes[self._classes != NO_CLASS])
        is_stump = counts[self._classes[-1]] == 1 and any(
            count > 1 and other.startswith(name) for other, count in zip(names, counts, strict=False)
        )
        if is_stump and row.width - 1 == self._roles.label:
            if self._request.missing == "error":
                raise cut_short(self._text.label, row)
            self._classes[-1] = NO_CLASS

    def _interpolate(self, x: NDArray[np.float32]) -> None:
        for place in np.flatnonzero(np.isnan(x).any(axis=0)):
            gaps = np.isnan(x[:, place])
            if gaps.all():
                column = self._structure.describe(self._roles.inputs[place])
                raise FormatError(
                    f"{self._text.label}: {column} has no number to interpolate from; see columns="
                )
            x[gaps, place] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), x[~gaps, place])

    def _ranked(self, y: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[str]]:
        """The labels as ranks among the names that occur, and those names."""
        names = self._parser.names
        counts = np.bincount(y, minlength=len(names))
        classes = sorted(name for name, index in names.items() if counts[index])
        ranks = np.zeros(len(names), np.int64)
        ranks[[names[name] for name in classes]] = np.arange(len(classes))
        return named_labels(ranks[y], classes), classes

    def faults(self, samples: Samples) -> Iterator[str]:
        """Why the samples are probably not what the file's owner meant."""
        structure, request, y, classes = self._structure, self._request, samples.y, samples.classes
        known = set(request.classes or request.known_classes)
        common = set()
        if y is not None and classes is not None:
            common = {name for name, count in zip(classes, np.bincount(y), strict=True) if count > 1}
        last = self._parser.last_row if self._keeps_last_row else None
        yield from doubts.summary_row(structure, last, samples.x, known | common)
        if y is not None and classes is not None and (label := self._roles.label) is not None:
            if request.header == "auto" and not structure.header:
                yield from doubts.header_as_class(structure, y, classes, known)
            if request.classes is None and request.features is None:  # else they are checked, or not needed
                yield from doubts.misspelled_classes(classes, known)
                if request.label == "auto" and known.isdisjoint(classes):
                    yield from doubts.names_of_rows(structure, label, y, classes)
        if not self._roles.are_chosen:
            yield from (message for message, is_harmful in self._lost_detail if is_harmful)

    def notes(self) -> Iterator[str]:
        yield from doubts.left_out(self._structure, self._roles)
        yield from (message for message, _ in self._lost_detail)

    @cached_property
    def _lost_detail(self) -> list[tuple[str, bool]]:
        columns = self._roles._replace(candidates=[]).numbers
        exact = self._exact[:, [self._place[column] for column in columns]]
        return list(doubts.lost_detail(self._structure, columns, exact))
