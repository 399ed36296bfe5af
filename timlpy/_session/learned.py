"""Takes back what an exported file has learned."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._backends.c_source.learned import CHECKSUM_BYTES, HAS_CHECKSUM, HEAD, LAYOUTS, Learned, checksum
from timlpy._compiler.emit.learning import learned_parameters
from timlpy._ir import Outside
from timlpy._model.state import Moments, moments_bytes
from timlpy._session.exporting import request_for
from timlpy._session.session import Session
from timlpy._support.checks import Checker, is_finite
from timlpy._support.interrupts import Uninterrupted


def load_learned(session: Session, data: Any) -> None:
    """Takes the weights, the optimiser's state and the step, or raises and takes nothing."""
    try:
        raw = memoryview(data).tobytes()
    except TypeError:
        raise TypeError(Checker("load_learned").message("data", "the bytes of NAME_learned", data)) from None
    if len(raw) < HEAD.size or (head := HEAD.unpack_from(raw))[2] & ~HAS_CHECKSUM not in LAYOUTS:
        raise ValueError("load_learned: these are not the bytes that NAME_learned points to")
    with session.lock:
        request = request_for(session, "load_learned", LAYOUTS[head[2] & ~HAS_CHECKSUM], training=True)
        learned = Learned(request)
        nbytes = learned.nbytes if head[2] & HAS_CHECKSUM else learned.values_end
        with session.weights.reading():
            if head[:2] != learned.head[:2] or head[3] != nbytes:
                raise ValueError(
                    "load_learned: these bytes are another model's; the layers, which of them are frozen, "
                    "the frozen weights and the kind of optimiser must be as they were exported"
                )
        if len(raw) < nbytes:
            raise ValueError(f"load_learned: found {len(raw):,} bytes, expected {nbytes:,}")
        end = nbytes - CHECKSUM_BYTES
        if head[2] & HAS_CHECKSUM and checksum(raw[:end]) != raw[end:nbytes]:
            raise ValueError("load_learned: these bytes are damaged, as their checksum does not match")
        floats = np.frombuffer(raw, "<f4", learned.values_end // 4)
        if not is_finite(floats[learned.head_bytes // 4 :]):
            raise ValueError("load_learned: some of the learned values are not finite")

        def values(parameter: Any, offset: int) -> Any:
            return request.stored(parameter).packing.unpack(floats[offset // 4 :])

        moments = {}
        for key, parameter in learned_parameters(request).items() if request.slots else ():
            moments[key] = Moments(parameter, request.slots, 0)
            start = learned.offsets[Outside("moments", key)]
            for slot in range(request.slots):
                offset = start + moments_bytes(request.stored(parameter), slot)
                parameter.packing.pack(values(parameter, offset), moments[key].storage(slot))
        for parameter in request.changed:
            _ = parameter.block  # a lack of memory must show before the first change
        with Uninterrupted(), session.weights.writing():
            session.forget_moments()
            for parameter in request.changed:
                parameter.write(values(parameter, learned.offsets[parameter]))
            session.progress.moments, session.progress.step = moments, head[4]
