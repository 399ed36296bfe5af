"""A network as C: the checked options, the plan, and the text of the two files."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.header import header_text
from timlpy._backends.c_source.plan import Export, plan_export
from timlpy._backends.c_source.source import source_text
from timlpy._compiler import Request
from timlpy._compiler.learning import learned_parameters
from timlpy._compiler.targets import TARGETS
from timlpy._ir import UINT8
from timlpy._model.options import check_size, dtype_name
from timlpy._session.session import Session
from timlpy._support.checks import Checker

_FEW_BYTE_VALUES = 8


def export_of(
    session: Session, caller: str, target: object, ram: object, training: object, input_dtype: object
) -> Export:
    check = Checker(caller)
    request = request_for(
        session,
        caller,
        check.choice("target", target, TARGETS),
        check.flag("training", training),
        input_dtype,
    )
    return plan_export(request, None if ram is None else check_size(caller, "ram", ram))


def request_for(
    session: Session, caller: str, name: str, training: bool, input_dtype: object = None
) -> Request:
    if session.options.dtype == "float16":
        raise ValueError(f"{caller}: exported C is float32 or int8, not float16; use copy(dtype='float32')")
    if training and session.options.compact:
        raise ValueError(f"{caller}: exported C trains in float32, without compact; use copy(compact=False)")
    if input_dtype is not None:
        Checker(caller).choice("input_dtype", dtype_name(input_dtype), ("uint8",))
    request = session.request(
        training=training,
        batch=session.options.max_batch_size if training else 1,
        losses=session.losses if training else (),
        isa=TARGETS[name].isa,
        threads=1,
        budget=None,
        target=TARGETS[name],
        input_element=None if input_dtype is None else UINT8,
    )
    if training and not learned_parameters(request):
        raise ValueError(f"{caller}: training=True needs a layer with weights that is not frozen")
    if request.needs_pairs and (request.part or request.batch) == 1:
        raise ValueError(
            f"{caller}: a BatchNorm that sees one value a channel cannot learn from one sample; "
            f"use a larger {'micro_batch' if request.part else 'max_batch_size'}, or freeze the layer"
        )
    return request


def files_of(
    session: Session, export: Export, stem: str, classes: Sequence[str] | None
) -> tuple[str, Iterator[str]]:
    """The header, and the pieces of the source."""
    _warn_of_clipped_bytes(export.plan.request)
    rule = session.optimizer._rule_with(0) if export.plan.request.training else None
    return header_text(export, stem, classes), source_text(export, stem, rule, session.progress.key)


def _warn_of_clipped_bytes(request: Request) -> None:
    """Many imported models take pixels from 0 to 1, or from -1 to 1."""
    for layer in request.inputs if request.input_element else ():
        raw = layer._quantized.inputs[0] if layer._quantized else None
        if raw and (highest := raw.scale * (127 - raw.zero_point)) < _FEW_BYTE_VALUES:
            warnings.warn(
                f"{layer.name}: this input takes values up to {highest:.3g}, so nearly all raw bytes would "
                "be clipped; leave the input's type as int8, or give the Input a scale such as 1/255",
                stacklevel=4,
            )
