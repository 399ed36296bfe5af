"""Put the files of benchmarks/files.py into the cache: `python -m benchmarks.export_files NAME...`."""

from __future__ import annotations

import sys
import warnings

import onnx
import torch

from benchmarks import outside_file
from benchmarks.engines import Job, pytorch
from benchmarks.files import DEPLOYED, FILES


def export(job: Job) -> None:
    file, path = FILES[job.workload], job.file(".onnx")
    path.parent.mkdir(parents=True, exist_ok=True)
    if job.workload in DEPLOYED:
        model = onnx.load(outside_file("edge_models", path.name))
        if file.last:
            model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(file.last))
        onnx.save(model, path)
        return
    module, x = pytorch.module_of(job)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (x,), path, opset_version=17, dynamo=False, input_names=["x"])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        export(Job(name, threads=1))
