"""Compare the memory of a training step: the TI-style estimate, timlpy's plan, and what the system saw.

With PyTorch installed it adds PyTorch's measured peak, and with torchinfo that package's estimate.

    python examples/compare_memory.py                # all six models
    python examples/compare_memory.py lenet resnet18
"""

import argparse
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

# The models' PyTorch twins, and the code that measures them, are the benchmarks'.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import timlpy as tl
import timlpy.models
from benchmarks.engines import Job
from benchmarks.worker import Engine, Worker
from benchmarks.workloads import SIX


def timlpy_figures(name):
    net = getattr(timlpy.models, name)(max_batch_size=SIX[name].batch)
    report = net.memory(training=True, measure=True)
    return {"TI-style estimate": report.estimate, "planned": report.planned, "measured": report.measured}


def torchinfo_estimate(name):
    import torchinfo

    from benchmarks.engines.pytorch import build

    graph = SIX[name].network()
    summary = torchinfo.summary(
        build(graph), (SIX[name].batch, *graph.nodes[0].shape), device="cpu", verbose=0
    )
    return summary.total_input + summary.total_output_bytes + summary.total_param_bytes


def pytorch_peak(name):
    """The leaner of two layouts, each in a fresh process. Like our figure, it leaves the batch out."""
    job, peaks = Job(name, tl.cpu_info().threads), []
    for channels_last in (False, True):
        with closing(
            Worker(Engine("pytorch", "train", {"channels_last": channels_last}), job.threads)
        ) as worker:
            worker.load(name)
            peaks.append(worker.peak())
    return min(peaks) - sum(array.nbytes for array in job.batch())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(SIX)}")
    names = parser.parse_args().models or list(SIX)
    if unknown := [name for name in names if name not in SIX]:
        parser.error(f"no model is called {unknown[0]}; choose from {', '.join(SIX)}")

    for row, name in enumerate(names):
        figures = timlpy_figures(name)
        if find_spec("torch"):
            if find_spec("torchinfo"):
                figures["torchinfo's estimate"] = torchinfo_estimate(name)
            figures["PyTorch, measured"] = pytorch_peak(name)
        if row == 0:
            print(f"{'training, MiB':13}", "batch", *figures, sep="   ")
        sizes = (f"{size / 2**20:{len(title)},.1f}" for title, size in figures.items())
        print(f"{name:13}", f"{SIX[name].batch:5}", *sizes, sep="   ", flush=True)


if __name__ == "__main__":
    main()
