"""ncnn, held to float32."""

from __future__ import annotations

from typing import Any

import ncnn

from benchmarks.engines import Job, Step


def predict(job: Job) -> Step:
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(job.file(".ncnn.param"))) or net.load_model(str(job.file(".ncnn.bin"))):
        raise RuntimeError(f"ncnn could not load {job.file('.ncnn.param')}")
    x = job.samples()[0]

    def step() -> Any:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(x))
        return extractor.extract("out0")[1].numpy().copy()

    return step
