"""Write networks, with the same weights, in each peer's format: `python -m benchmarks.export NAME...`."""

from __future__ import annotations

import subprocess
import sys
import warnings
from typing import Any

import numpy as np
import pnnx
import torch
from torch import nn

from benchmarks.engines import Job, open_vino, pytorch


class _LRN(torch.autograd.Function):
    """Exports as ONNX's one LRN op, where PyTorch's module would become a dozen."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, size: int) -> torch.Tensor:
        return nn.functional.local_response_norm(x, size)

    @staticmethod
    def symbolic(graph: Any, x: Any, size: int) -> Any:
        return graph.op("LRN", x, size_i=size, alpha_f=1e-4, beta_f=0.75, bias_f=1.0).setType(x.type())


class _FusedNorm(nn.LocalResponseNorm):
    def forward(self, x: torch.Tensor) -> Any:
        return _LRN.apply(x, self.size)


def export(job: Job) -> None:
    job.file("").parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = pytorch.build(job.graph())
    with torch.no_grad():
        pytorch.calibrate(model, torch.from_numpy(job.samples(4)))
        torch.save(model.state_dict(), job.file(".pt"))
        np.savez(job.file(".npz"), **{key: value.numpy() for key, value in model.state_dict().items()})
        for name, module in list(model.named_children()):
            if isinstance(module, nn.LocalResponseNorm):
                setattr(model, name, _FusedNorm(module.size))
        whole, x = nn.Sequential(model, nn.Softmax(1)).eval(), torch.from_numpy(job.samples())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = {"input_names": ["x"], "output_names": ["y"]}
            torch.onnx.export(whole, (x,), job.file(".onnx"), opset_version=17, dynamo=False, **names)
        open_vino.convert(job)
        _convert_for_ncnn(job)
        np.save(job.file(".expected.npy"), whole(x).numpy())  # last: it marks the export as whole


def _convert_for_ncnn(job: Job) -> None:
    folder = job.file("").parent
    subprocess.run(
        [pnnx.EXEC_PATH, job.file(".onnx").name, "fp16=0"], cwd=folder, check=True, capture_output=True
    )
    for pattern in (".pnnx*", "_pnnx.py", "_ncnn.py"):
        for by_product in folder.glob(job.workload + pattern):
            by_product.unlink()


if __name__ == "__main__":
    for workload in sys.argv[1:]:
        export(Job(workload, threads=1))
