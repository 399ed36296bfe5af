"""ONNX Runtime, with every graph optimisation."""

from __future__ import annotations

import onnxruntime

from benchmarks.engines import Job, Step

onnxruntime.disable_telemetry_events()


def predict(job: Job) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(job.file(".onnx"), options, ["CPUExecutionProvider"])
    outputs, feed = ["y"], {"x": job.samples()}
    return lambda: session.run(outputs, feed)[0]
