"""OpenCL and OpenGL ES beside PyTorch's eager CUDA, on an NVIDIA GPU: `python -m benchmarks.gpu`."""

from __future__ import annotations

import argparse
import functools
import json
from importlib import metadata
from statistics import geometric_mean
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks import ROOT
from benchmarks.engines import Job, ours
from benchmarks.page import goal_table, replace_block
from benchmarks.sections import Goal, markdown, milliseconds, ratio
from benchmarks.timing import alternate, take_turn
from benchmarks.workloads import SIX

GOALS = {1: 2.8, 64: 2.0}  # by batch: the least geometric mean of our speed over PyTorch's
GLES_GOAL = 1.5  # the greatest geometric mean of its time over OpenCL's
OTHERS = ("squeezenet", "googlenet", "mobilenet_v2", "vgg_32x32", "odd_channels")
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
PAGE = ROOT / "docs" / "performance.md"
RESULTS = ROOT / "benchmarks" / "results" / "gpu.json"


def measure(name: str, batch: int, device: str, rounds: int) -> dict[str, float]:
    """Each engine's median seconds for one batch, from NumPy to NumPy, with the same weights."""
    import torch

    from benchmarks.engines import pytorch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    job = Job(name, threads=1)
    model, x = pytorch.build(job.graph()).cuda(), job.samples(batch)
    pytorch.calibrate(model, torch.from_numpy(job.samples(4)).cuda())

    @torch.inference_mode()
    def peer() -> Any:
        return model(torch.from_numpy(x).cuda()).softmax(1).cpu().numpy()

    steps = {"pytorch": peer}
    weights = {key: value.cpu().numpy() for key, value in model.state_dict().items()}
    engines = {"float32": (device, "float32"), "float16": (device, "float16"), "gles": ("gles", "float32")}
    for engine, (place, dtype) in engines.items():
        net = ours.build(job, max_batch_size=batch, device=place, dtype=dtype, threads=None)
        ours.load_weights(net, weights)
        np.testing.assert_allclose(
            net.predict(x), peer(), rtol=0, atol=TOLERANCES[dtype], err_msg=f"{name} on {place} in {dtype}"
        )
        steps[engine] = functools.partial(net.predict, x)
    times = alternate({engine: functools.partial(take_turn, step) for engine, step in steps.items()}, rounds)
    return {engine: time["seconds"] for engine, time in times.items()}


def render(results: dict[str, Any]) -> tuple[str, list[Goal]]:
    rows = results["rows"]

    def speed(name: str, batch: int) -> float:
        return rows[name][str(batch)]["pytorch"] / rows[name][str(batch)]["float32"]

    def gles_time(name: str, batch: int) -> float:
        return rows[name][str(batch)]["gles"] / rows[name][str(batch)]["float32"]

    def table(names: Any) -> str:
        header = ["model", "batch", "PyTorch, ms", "OpenCL, ms", "times as fast", "OpenCL in float16, ms"]
        header += ["OpenGL ES, ms", "times OpenCL's time"]
        lines = []
        for batch in GOALS:
            for name in names:
                peer, single, half, gles = (
                    milliseconds(rows[name][str(batch)][key]) for key in ("pytorch", *TOLERANCES, "gles")
                )
                lead, lag = ratio(speed(name, batch)), ratio(gles_time(name, batch))
                lines.append([f"`{name}`", batch, peer, single, lead, half, gles, lag])
        return markdown(header, lines)

    goals = [
        Goal(
            f"OpenCL's speed over PyTorch at batch {batch}, geometric mean",
            geometric_mean(speed(name, batch) for name in SIX),
            bound,
            True,
        )
        for batch, bound in GOALS.items()
    ]
    goals += [
        Goal(
            f"OpenGL ES's time over OpenCL's at batch {batch}, geometric mean",
            geometric_mean(gles_time(name, batch) for name in SIX),
            GLES_GOAL,
            False,
        )
        for batch in GOALS
    ]
    return f"Measured on {results['machine']}.\n\n{table((*SIX, *OTHERS))}", goals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl", help="the GPU that PyTorch uses, as opencl:N")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--stored", action="store_true", help="measure nothing; rewrite the page from the last run"
    )
    options = parser.parse_args()
    if not options.stored:
        if tl.gles_device().kind != "gpu":
            parser.error(f"OpenGL ES would run on {tl.gles_device().name}, which is no GPU")
        rows = {
            name: {batch: measure(name, batch, options.device, options.rounds) for batch in GOALS}
            for name in (*SIX, *OTHERS)
        }
        device = tl.Network([tl.Input((1,))], device=options.device)._session.backend.device
        packages = "torch", "pyopencl", "PyOpenGL"
        versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
        machine = f"{device.name} (driver {device._handle.driver_version}), with {versions}"
        RESULTS.parent.mkdir(exist_ok=True)
        RESULTS.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")
    text, goals = render(json.loads(RESULTS.read_text()))
    print(text, goal_table(goals), sep="\n\n")
    PAGE.write_text(replace_block(PAGE.read_text("utf-8"), "gpu", text), "utf-8")


if __name__ == "__main__":
    main()
