"""Checks that a bad file is refused, and cheaply."""

import tracemalloc

import pytest

import timlpy as tl


def refusal(match, *, most_bytes=64 << 20, **arguments):
    """The message with which `tl.load` refuses, in bounded memory. It is one line, and names a file."""
    tracemalloc.start()
    try:
        with pytest.raises(tl.FormatError, match=match) as caught:
            tl.load(**arguments)
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()
    message = str(caught.value)
    assert message.isprintable()
    assert message.startswith(tuple(str(value) for value in arguments.values()))
    return message
