"""Which of a table's columns are the samples, and which is the label."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy.errors import FormatError

from .._samples import LABEL_NAMES
from .request import Column, Request, by_name, find_name, name_of
from .structure import Structure

_ROW_NAMES = ("id", "index", "unnamed: 0", "file", "filename")


class Roles(NamedTuple):
    """Columns, by their position in the file."""

    inputs: list[int]  # in the order of x; one of `candidates` may yet be taken out
    label: int | None
    label_is_text: bool
    candidates: list[int]  # where no label is known: the columns whose numbers may turn out to be classes
    are_chosen: bool  # whether the inputs were named, by the caller or by the model
    left_out: list[int]  # as times or for want of numbers, and not by the caller's choice

    @property
    def numbers(self) -> list[int]:
        """The columns to read as numbers, in the file's order."""
        label = [] if self.label is None or self.label_is_text else [self.label]
        return sorted({*self.inputs, *self.candidates, *label})


def assign(structure: Structure, request: Request, source: str) -> Roles:
    kinds, names = structure.kinds, [name_of(cell) for cell in structure.header or ()]
    chosen, wanted = _as_requested(structure, request, source)
    # pandas and R write the rows' names first, under an empty heading.
    unused = {column for column, name in enumerate(names) if name in _ROW_NAMES or (column, name) == (0, "")}
    used = [column for column in range(len(kinds)) if column not in unused]
    numeric = [column for column in used if kinds[column] in ("numbers", "mixed")]
    free = set(used) - set(chosen or ())

    label = wanted if isinstance(wanted, int) else None
    if wanted == "auto":
        known = set(map(name_of, request.known_columns))
        unknown = free - {column for column, name in enumerate(names) if name in known}
        label = _named_label(names, unknown, source)
        if label is None:
            label = _only_text(
                structure, [column for column in sorted(free) if kinds[column] == "text"], source
            )
    inputs = chosen or [column for column in numeric if column != label]
    if not inputs:
        raise no_inputs(structure, source)
    candidates = []
    if wanted == "auto" and label is None and len(inputs) != request.features:
        candidates = sorted(free.intersection(numeric[:1] + numeric[-1:]))
    left_out = [] if chosen else sorted(free - {*inputs, label})
    label_is_text = label is not None and kinds[label] not in ("numbers", "clock")
    return Roles(inputs, label, label_is_text, candidates, bool(chosen), left_out)


def no_inputs(structure: Structure, source: str) -> FormatError:
    advice = " and the times; columns= makes times an input" if "clock" in structure.kinds else ""
    return FormatError(f"{source}: found no column of numbers beside the labels{advice}")


def _as_requested(
    structure: Structure, request: Request, source: str
) -> tuple[list[int] | None, Column | None]:
    """The positions of the columns and of the label that the request settles. The label may stay "auto"."""
    header, width = structure.header or [], len(structure.kinds)
    index = by_name(header)

    def position(column: Column) -> int:
        if isinstance(column, str):
            found = find_name(column, index)
            if len(found) > 1:
                raise FormatError(
                    f"{source}: is ambiguous: two columns are named {column!r}; "
                    f"give one of the numbers {found[:8]}"
                )
            if found:
                return found[0]
        if not (str(column).removeprefix("-").isdecimal() and -width <= int(column) < width):
            names = f"one of {[name[:40] for name in header[:20]]}, or" if header else "as it has no header,"
            raise FormatError(
                f"{source}: has no column {column!r}; expected {names} a number from 0 to {width - 1}"
            )
        return int(column) % width

    columns, label = request.columns, request.label
    known = request.known_columns
    if columns is None and known and all(find_name(name, index) for name in known):
        columns = known
    chosen = None if columns is None else [position(column) for column in columns]
    if label != "auto":
        return chosen, None if label is None else position(label)
    if chosen and request.features is not None:
        return chosen, None
    if request.known_label and find_name(request.known_label, index):
        return chosen, position(request.known_label)
    return chosen, "auto"


def _named_label(names: list[str], free: set[int], source: str) -> int | None:
    for name in LABEL_NAMES:
        found = [column for column, other in enumerate(names) if other == name and column in free]
        if len(found) > 1:
            raise FormatError(
                f"{source}: is ambiguous: two columns are named {name!r}; "
                f"pass label={found[0]} or label={found[1]}"
            )
        if found and not (name == "y" and "x" in names and len(names) > 2):  # not coordinates
            return found[0]
    return None


def _only_text(structure: Structure, textual: list[int], source: str) -> int | None:
    if len(textual) > 1:
        raise FormatError(
            f"{source}: is ambiguous: columns {textual[0] + 1} and {textual[1] + 1} both hold text; "
            + _advice(structure, textual[-1])
        )
    return textual[0] if textual else None


def label_by_values(structure: Structure, candidates: dict[int, NDArray[Any]], source: str) -> int:
    """The first or the last column, if only one of them looks like class numbers."""
    ends = [column for column, values in candidates.items() if _like_classes(values)]
    if len(ends) == 1:
        return ends[0]
    found = "both its first and its last column" if ends else "neither its first nor its last column"
    raise FormatError(
        f"{source}: is ambiguous: no column is named as the label, and {found} could be class numbers; "
        + _advice(structure, max(candidates))
    )


def _advice(structure: Structure, column: int) -> str:
    example = repr(structure.header[column][:40]) if structure.header else column
    return f"head the label's column 'label', or name it as in label={example}; for no label, pass label=None"


def _like_classes(column: NDArray[Any]) -> bool:
    """Whole numbers, not all the same, that fill a good part of the range from zero to their largest."""
    column = column[~np.isnan(column)]
    if np.any(column != np.rint(column)):
        return False
    seen = np.unique(column)
    if len(seen) < 2 or seen[0] < -1:
        return False
    if len(seen) == len(column) > 10:  # the rows' numbers
        return False
    return bool(seen[-1] < max(10, 1.5 * len(seen)))
