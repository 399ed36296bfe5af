"""Puts the layers' estimates and a plan's figures into one report."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from timlpy._backends import backend_for
from timlpy._backends.cpu.processor import available_isas
from timlpy._compiler import Plan
from timlpy._compiler.plan.outline import Outline, Planner
from timlpy._memory.report import MemoryReport
from timlpy._model.counts import multiply_adds
from timlpy._model.options import check_size
from timlpy._runtime import ISAS, MOST_THREADS
from timlpy._session.session import Session
from timlpy._support.checks import Checker
from timlpy._targets.costs.cycles import BOARDS
from timlpy.layers import Layer

_check = Checker("memory")


def forecast(
    net: Any, *, training: bool, measure: bool, isa: str | None, threads: int | None, ranks: int
) -> MemoryReport:
    """What `Network.memory` returns."""
    session: Session = net._session
    training, measure = _check.flag("training", training), _check.flag("measure", measure)
    isa = None if isa is None else _check.choice("isa", isa, ISAS)
    backend = session.backend if isa is None else backend_for(net.device, isa)
    threads = session.threads if threads is None else _check.integer("threads", threads, 1, MOST_THREADS)
    exchange = _check.integer("ranks", ranks) > 1 and training
    if measure and isa not in (None, *available_isas()):
        raise ValueError(f"memory: measure=True runs real steps, and this machine cannot run isa={isa!r}")
    if measure and exchange:
        raise ValueError(f"memory: measure=True runs one process, so it cannot measure ranks={ranks}")

    plan = session.plan(
        session.request(training=training, target=backend.target, threads=threads, exchange=exchange)
    )
    measured = None
    if measure:
        from timlpy._inspect import measure as measuring

        if training:
            net._trainer.require_training()
            net._trainer.check_size(net.max_batch_size, whole=False)
        measured = measuring.measure(net, plan.request, isa=backend.name)
    changed = sum(parameter.nbytes for parameter in plan.request.changed if not session.layers[0]._shared)
    return _report(
        net,
        plan,
        lambda request, budget: backend.plan(replace(request, budget=budget)),
        isa=backend.name,
        measured=measured,
        budget=session.options.memory_budget,
        _changing=changed,
    )


def forecast_export(
    net: Any, target: object, ram: Any, training: object, input_dtype: object, camera: object, flash: object
) -> MemoryReport:
    """The same for a C file."""
    from timlpy._backends.c_source.costs import cycles_by_layer, flash_of, targets_with_flash
    from timlpy._backends.c_source.header import port_lines
    from timlpy._backends.c_source.plan import plan_export
    from timlpy._session.exporting import export_of, header_metadata

    with net._exclusive():
        export = export_of(
            net._session, "memory", target, ram, training, input_dtype, camera, flash, net._classes
        )
    has_flash, board = target in targets_with_flash(), BOARDS.get(export.plan.request.target.name)
    return _report(
        net,
        export.plan,
        plan_export,
        cycles_by_layer(export),
        flash=flash_of(export, net._classes).estimate if has_flash else None,
        _megahertz=board and board.megahertz,
        isa=target,
        target=target,
        measured=None,
        budget=ram and check_size("memory", "ram", ram),
        _changing=export.plan.parts["parameters"] - export.read_only,
        _ports=tuple(port_lines(export, header_metadata(net))),
    )


def _report(
    net: Any, plan: Plan, planner: Planner, cycles: dict[str, int] | None = None, **fields: Any
) -> MemoryReport:
    request, peaks = plan.request, plan.layer_peaks
    rows: list[dict[str, Any]] = [
        _row(layer) | {"planned": peaks[layer.name], "cycles": cycles and cycles[layer.name]}
        for layer in net.layers
    ]
    fields |= plan.parts
    # A C file has only the narrower layers. On the desktop, a tight budget leaves those out.
    outline = Outline(request if "target" in fields else request.unnarrowed, planner)
    fits = plan.planned if request.whole else math.inf
    return MemoryReport(
        layers=rows,
        training=request.training,
        batch=request.batch,
        threads=request.threads,
        estimate=sum(
            row["forward_memory"] + row["params_memory"] + request.training * row["backward_memory"]
            for row in rows
        ),
        trades=tuple(plan.trades),
        placements=tuple(plan.placements),
        float_layers=tuple(
            layer.name for layer in net.layers if net.dtype == "int8" and not layer._quantized
        ),
        widened=tuple((layer.name, layer._widened) for layer in net.layers if layer._widened),
        _in_int16=tuple(layer.name for layer in net.layers if layer.precision[1] == "int16"),
        _in_int4=tuple(layer.name for layer in net.layers if layer.precision[0] == "int4"),
        _dead=sum(
            whole.channel - layer.channel
            for whole, layer in request.narrower.items()
            if layer._traits.mixes_channels
        ),
        _minimum=lambda: int(min(outline.least_budget(), fits)),
        **fields,
    )


def parameter_count(layer: Layer) -> int:
    """The values that training can change, as PyTorch counts them."""
    return sum(parameter.count for parameter in layer._parameters.values() if parameter.learned)


def _row(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "shape": layer._shape,
        "parameter_count": parameter_count(layer),
        "macs": multiply_adds(layer),
        "forward_memory": layer.forward_memory,
        "backward_memory": layer.backward_memory,
        "params_memory": layer.params_memory,
    }
