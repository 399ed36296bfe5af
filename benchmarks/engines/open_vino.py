"""OpenVINO, tuned for latency and held to float32."""

from __future__ import annotations

import importlib
import sys

from benchmarks.engines import Job, Step

# OpenVINO falls back to a stub that sends nothing when its telemetry package can't be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")


def convert(job: Job) -> None:
    model = openvino.Core().read_model(job.file(".onnx"))
    openvino.save_model(model, job.file(".xml"), compress_to_fp16=False)


def predict(job: Job) -> Step:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than the others
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    request = openvino.Core().compile_model(job.file(".xml"), "CPU", settings).create_infer_request()
    x = job.samples()
    return lambda: request.infer(x, share_inputs=True, share_outputs=True)[0]
