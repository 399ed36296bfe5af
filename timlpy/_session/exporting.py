"""A network as C: the checked options, the plan, and the text of the two files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from timlpy._backends.c_source.costs import targets_with_flash
from timlpy._backends.c_source.flash_limit import plan_within
from timlpy._backends.c_source.header import Metadata, header_of
from timlpy._backends.c_source.plan import Export, plan_export
from timlpy._backends.c_source.raw_values import check_takes
from timlpy._backends.c_source.selftest import Batches
from timlpy._backends.c_source.source import source_text
from timlpy._backends.c_source.text import TYPES
from timlpy._compiler import Request
from timlpy._compiler.emit.learning import learned_parameters
from timlpy._compiler.narrow.narrowing import narrowed
from timlpy._model.camera import Camera
from timlpy._model.options import check_size, dtype_name
from timlpy._numbers.formats import FLOAT32, INT16, UINT8
from timlpy._session.session import Session
from timlpy._support.checks import Checker, listed_names
from timlpy._targets import TARGETS

_RAW = {element.name: element for element in (UINT8, INT16, FLOAT32)}


def export_of(
    session: Session,
    caller: str,
    target: object,
    ram: object,
    training: object,
    input_dtype: object,
    camera: object,
    flash: object = None,
    classes: Sequence[str] | None = None,
) -> Export:
    check = Checker(caller)
    name, trains = check.choice("target", target, TARGETS), check.flag("training", training)
    request = request_for(session, caller, name, trains, input_dtype)
    if camera is not None:
        request = _with_camera(request, check, camera)
    most_ram = None if ram is None else check_size(caller, "ram", ram)
    if flash is None:
        return plan_export(narrowed(request), most_ram)
    if name not in targets_with_flash():
        raise ValueError(
            f"{caller}: flash= goes with a Cortex-M target, as the size of {name}'s code is unknown"
        )
    return plan_within(narrowed(request), most_ram, check_size(caller, "flash", flash), classes)


def request_for(
    session: Session, caller: str, name: str, training: bool, input_dtype: object = None
) -> Request:
    if session.options.dtype == "float16":
        raise ValueError(f"{caller}: exported C is float32 or int8, not float16; use copy(dtype='float32')")
    if training and session.options.compact:
        raise ValueError(f"{caller}: exported C trains in float32, without compact; use copy(compact=False)")
    element = None
    if input_dtype is not None:
        element = _RAW[Checker(caller).choice("input_dtype", dtype_name(input_dtype), _RAW)]
    request = session.request(
        training=training,
        batch=session.options.max_batch_size if training else 1,
        losses=session.losses if training else (),
        threads=1,
        budget=None,
        target=TARGETS[name],
        input_element=element,
    )
    if training and not learned_parameters(request):
        raise ValueError(f"{caller}: training=True needs a layer with weights that is not frozen")
    if request.needs_pairs and (request.part or request.batch) == 1:
        raise ValueError(
            f"{caller}: a BatchNorm that sees one value a channel cannot learn from one sample; "
            f"use a larger {'micro_batch' if request.part else 'max_batch_size'}, or freeze the layer"
        )
    return request


def _with_camera(request: Request, check: Checker, camera: object) -> Request:
    if not isinstance(camera, Camera):
        raise TypeError(check.message("camera", "a tl.Camera", camera))
    if request.input_element not in (None, UINT8):
        raise ValueError(f"{check.owner}: a camera gives bytes, so leave input_dtype out")
    if len(request.inputs) > 1:
        names = listed_names([layer.name for layer in request.inputs])
        raise ValueError(f"{check.owner}: a camera goes with a network of one input, but this has {names}")
    if request.batch > 1:
        raise ValueError(f"{check.owner}: a camera fills one sample, so to train use copy(max_batch_size=1)")
    return replace(request, camera=camera, input_element=UINT8)


def header_metadata(net: Any) -> Metadata:
    return Metadata(net._classes, net._delay, bool(net._table and net._table.get("bgr")))


def files_of(net: Any, export: Export, stem: str) -> tuple[str, Iterator[str]]:
    """The header, and the pieces of the source."""
    session, request, data = net._session, export.plan.request, header_metadata(net)
    session.require_weights()
    if request.training:
        session.require_fit_to_learn()
    if element := request.input_element:
        option = "the camera" if request.camera else f"input_dtype={element.name!r}"
        for layer in request.inputs:
            check_takes(element, layer, request.layers, option)
    rule = session.optimizer._rule_with(0) if request.training else None
    header = header_of(export, stem, data)
    return header.text, source_text(export, header, data, _Reference(net), rule, session.progress.key)


def interface_of(net: Any, export: Export) -> dict[str, Any]:
    """What a library's examples must know."""
    return {
        "input_types": [TYPES[port.element.name] for port in export.ports.inputs],
        "has_camera": export.plan.request.camera is not None,
        "output_size": export.ports.outputs[0].size,
        "class_count": len(net._classes or ()),
    }


class _Reference:
    """Other networks do the self-test's work, so that this one keeps its weights, its state and its plan."""

    def __init__(self, net: Any) -> None:
        self._net = net
        self._options = {"device": "cpu", "threads": 1, "micro_batch": None, "memory_budget": None}

    def outputs(self, runs: Iterable[Batches]) -> Iterator[list[NDArray[Any]]]:
        return map(self._net.share(max_batch_size=1, **self._options)._predictor.predict, runs)

    def losses(self, x: Batches, y: Batches, lr: float) -> tuple[float, float] | None:
        twin = self._net.copy(max_batch_size=len(next(iter(x.values()))), **self._options)
        twin.optimizer.lr = lr
        try:
            return twin.train_step(x, y), twin.train_step(x, y)
        except FloatingPointError:
            return None
