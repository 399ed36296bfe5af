"""Loading weights by name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from timlpy._session.session import Session
from timlpy._support.checks import Checker, listed_names
from timlpy._support.interrupts import Uninterrupted

_check = Checker("load_state_dict")


def load_state_dict(session: Session, state: Any, skip: Iterable[str]) -> None:
    """Replaces the weights of all layers but those in `skip`, or raises and replaces none."""
    if not hasattr(state, "keys"):
        raise TypeError(_check.message("its argument", "a dict of arrays", state))
    is_collection = isinstance(skip, Iterable) and not isinstance(skip, str)
    skipped = set(_check.names("skip", list(skip) if is_collection else skip))
    if unknown := skipped - {layer.name for layer in session.layers}:
        raise ValueError(
            f"load_state_dict: skip names {listed_names(sorted(unknown))}, but there is no such layer"
        )

    def counts(key: object) -> bool:
        layer, _, suffix = str(key).rpartition(".")
        return layer not in skipped and suffix != "num_batches_tracked"

    wanted = {key: parameter for key, parameter in session.parameters.items() if counts(key)}
    given = dict.fromkeys(filter(counts, state.keys()))
    faults = []
    if missing := [key for key in wanted if key not in given]:
        faults.append(f"found nothing for {listed_names(missing)}")
    if stray := [key for key in given if key not in wanted]:
        faults.append(f"found {listed_names(stray)}, which the network does not have")
    if faults:
        raise ValueError(f"load_state_dict: {'; '.join(faults)}")

    arrays = {key: parameter.check(state[key]) for key, parameter in wanted.items()}
    for parameter in wanted.values():
        _ = parameter.block  # a lack of memory must show before the first change
    with session.lock, Uninterrupted(), session.weights.writing():
        for key, parameter in wanted.items():
            parameter.write(arrays[key])
