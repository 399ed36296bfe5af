"""ONNX Runtime, with every graph optimisation."""

from __future__ import annotations

import numpy as np
import onnxruntime

from benchmarks.engines import Job, Step
from benchmarks.files import FILES

onnxruntime.disable_telemetry_events()


def _session(job: Job) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(job.file(".onnx"), options, ["CPUExecutionProvider"])


def predict(job: Job) -> Step:
    session, outputs, feed = _session(job), ["y"], {"x": job.samples()}
    return lambda: session.run(outputs, feed)[0]


def run_file(job: Job) -> Step:
    session, file = _session(job), FILES[job.workload]
    outputs = [output.name for output in session.get_outputs()]
    feed = file.inputs() | {name: np.array(value) for name, value in file.constants.items()}
    return lambda: session.run(outputs, feed)[0]
