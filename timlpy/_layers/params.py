"""The value behind `conv_params` and its like."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._support.checks import format_shape


def format_setting(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.ndim > 1 or value.size > 4:
        return f"<{format_shape(value.shape)} array>"
    return f"[{', '.join(map(str, value))}]"


def same_setting(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)


class _Params:
    """A read-only copy of a layer's params struct, so it needs neither the layer nor its network."""

    __slots__ = ("_fields", "_title")
    __module__ = "timlpy.layers"
    _title: str
    _fields: dict[str, Any]

    def __init__(self, title: str, fields: dict[str, Any]) -> None:
        object.__setattr__(self, "_title", title)
        object.__setattr__(self, "_fields", fields)

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__:  # its __init__ has not run
            raise AttributeError(name)
        if name not in self._fields:
            raise AttributeError(
                f"{self._title} has no field {name!r}; it has {', '.join(self._fields) or 'none'}"
            )
        return self._fields[name]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{self._title}.{name} is read-only; make a new layer to change a setting")

    def __dir__(self) -> list[str]:
        return list(self._fields)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Params):
            return NotImplemented
        if (self._title, list(self._fields)) != (other._title, list(other._fields)):
            return False
        return all(same_setting(value, other._fields[key]) for key, value in self._fields.items())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Params, (self._title, self._fields)

    def __repr__(self) -> str:
        fields = (f"{key}={format_setting(value)}" for key, value in self._fields.items())
        return f"{self._title}({', '.join(fields)})"
