"""Constants that kernels read, described by how to make them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from timlpy._numbers.formats import INT32, Format


class Table(NamedTuple):
    """The owner of constants that follow from a plan: the bytes of `make(*arguments)`, and then zeros.

    A large one is made a piece at a time, so that it takes no memory beside its own.
    """

    nbytes: int
    make: Callable[..., bytes | Iterator[bytes]]
    arguments: tuple[object, ...]
    element: Format = INT32

    @classmethod
    def of(cls, values: NDArray[Any], element: Format, source: object = None) -> Table:
        """A small one that is made already. An integer that does not fit wraps.

        Equal ones are stored once, unless their sources differ. That keeps chance out of a plan's size.
        """
        contents = values.astype(element.dtype).tobytes()
        return cls(len(contents), _as_given, (contents, source), element)

    def contents(self) -> bytes:
        return b"".join(self.pieces()).ljust(self.nbytes, b"\0")

    def pieces(self) -> Iterable[bytes]:
        made = self.make(*self.arguments)
        return [made] if isinstance(made, bytes) else made


def _as_given(contents: bytes, source: object) -> bytes:
    return contents
