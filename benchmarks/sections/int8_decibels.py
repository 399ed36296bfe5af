"""How near plain int8 stays to float on other people's image models, against ONNX Runtime's quantiser."""

from __future__ import annotations

import contextlib
import io
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from benchmarks.photos import IN_ONNX, ImageModel
from benchmarks.sections import Goal, Measurements, Rows, Section, Settings, markdown

_CALIBRATION, _FRESH = 60, 45  # samples
_METHODS = "MinMax", "Percentile"
_PER_CHANNEL_OPSET = 13

Samples = NDArray[np.float32]


def _decibels(found: Sequence[Samples], expected: Sequence[Samples]) -> float:
    """The mean, over the outputs, of the float values' variance over the mean square of the error."""
    ratios = (
        theirs.var(dtype=np.float64) / np.square(ours - theirs).mean(dtype=np.float64)
        for ours, theirs in zip(found, expected, strict=True)
    )
    return mean(10 * float(np.log10(ratio)) for ratio in ratios)


def _ours(model: ImageModel, x: Samples, fresh: Samples, threads: int) -> float:
    net = tl.load(model.path, input_shape=x.shape[1:], max_batch_size=4, threads=threads)
    outputs = [each.predict(fresh) for each in (net.quantize(x, tolerance=None), net)]
    return _decibels(*(list(each.values()) if isinstance(each, dict) else [each] for each in outputs))


def _onnx_runtime(model: ImageModel, x: Samples, fresh: Samples, threads: int) -> dict[str, float]:
    """As its manual advises: the graph is optimised first, and the weights have a scale for each channel."""
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def outputs(path: Path) -> list[Samples]:
        session = onnxruntime.InferenceSession(path, options)
        runs = (session.run(None, {name: sample[None]}) for sample in fresh)
        return [np.concatenate(each) for each in zip(*runs, strict=True)]

    def reader() -> Any:
        feeds = ({name: sample[None]} for sample in x)
        return SimpleNamespace(get_next=lambda: next(feeds, None))

    graph, found = onnx.load(model.path), {}
    name = onnxruntime.InferenceSession(model.path, options).get_inputs()[0].name
    if next(each.version for each in graph.opset_import if not each.domain) < _PER_CHANNEL_OPSET:
        graph.ir_version = max(graph.ir_version, 7)
        graph = onnx.version_converter.convert_version(graph, _PER_CHANNEL_OPSET)
    del graph.graph.input[:]
    graph.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x[:1].shape))
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        given, prepared, small = (Path(folder, f"{stem}.onnx") for stem in ("given", "prepared", "small"))
        onnx.save(graph, given)
        preparing = onnxruntime.SessionOptions()
        preparing.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        preparing.optimized_model_filepath = str(prepared)
        onnxruntime.InferenceSession(given, preparing)
        expected = outputs(prepared)
        for method in _METHODS:
            calibration = quantization.CalibrationMethod[method]
            with contextlib.suppress(ValueError):  # it finds no scale for a layer's input
                quantization.quantize_static(
                    prepared, small, reader(), per_channel=True, calibrate_method=calibration
                )
                found[method] = _decibels(outputs(small), expected)
    logging.disable(logging.NOTSET)
    return found


def _measure(cases: Sequence[str], settings: Settings) -> Measurements:
    for case in cases:
        model = IN_ONNX[case]
        given = model, model.samples(_CALIBRATION, 0), model.samples(_FRESH, 1), settings.threads
        yield case, {"timlpy": _ours(*given), **_onnx_runtime(*given)}


def _leads(rows: Rows) -> dict[str, float]:
    return {
        case: row["timlpy"] - max(row[method] for method in _METHODS)
        for case, row in rows.items()
        if row.keys() >= set(_METHODS)
    }


def _render(rows: Rows) -> str:
    leads = _leads(rows)
    lines = [
        [
            case,
            *(f"{row[name]:.1f}" if name in row else "-" for name in ("timlpy", *_METHODS)),
            f"{leads[case]:+.1f}" if case in leads else "-",
        ]
        for case, row in rows.items()
    ]
    lines.append(["mean", "", "", "", f"{mean(leads.values()):+.1f}"])
    return markdown(["model", "timlpy, dB", *_METHODS, "timlpy over the better one"], lines)


def _goals(rows: Rows) -> list[Goal]:
    return [Goal("Plain int8 over ONNX Runtime's (mean dB)", mean(_leads(rows).values()), 1.5, True)]


DECIBELS = Section("int8_decibels", list(IN_ONNX), _measure, _render, _goals)
