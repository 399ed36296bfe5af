"""Time every OpenCL convolution tile on the workloads' shapes, and fit the costs in timlpy/_opencl/tiles.py.

Run `python -m benchmarks.gpu_tiles [opencl:N]`. It needs SciPy, and about 2 GiB on the device.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np
import pyopencl as cl
from scipy.optimize import least_squares

from benchmarks.workloads import WORKLOADS
from timlpy._backends.gpu.arguments import Map, Sink
from timlpy._backends.gpu.convolution import Convolution, launch_tiling
from timlpy._backends.gpu.devices import find_device
from timlpy._backends.gpu.driver import driver_of
from timlpy._backends.gpu.launches import Launch, Launcher
from timlpy._backends.gpu.tiles import Cost, microseconds, tilings
from timlpy._ir import Window

BATCHES = (1, 8, 64)
FLOATS = 1 << 27  # in each buffer
MOST_WAVES = 400  # a narrow tile is hopeless beyond this, and slow to time
EMPTY_KERNEL = 5  # microseconds that the driver reports for a launch that does nothing


def convolutions(source: Any, weights: Any, output: Any) -> Iterator[Convolution]:
    """Every Linear layer, and every convolution that is not depthwise."""
    for workload in WORKLOADS.values():
        nodes = workload.network().nodes
        for node in nodes:
            if node.kind not in ("Conv", "Linear"):
                continue
            before, after, given = nodes[node.inputs[0]].shape, node.shape, node.arguments
            if node.kind == "Linear":
                before, after = (math.prod(before), 1, 1), (*after, 1, 1)
            kernel, stride, groups = (given.get(key, 1) for key in ("kernel", "stride", "groups"))
            if groups == 1 or groups < before[0]:
                yield Convolution(
                    Map.dense(source, 0, *before[1:], before[0]),
                    Map.dense(weights, 0, 1, 1, 16),
                    Sink(Map.dense(output, 0, *after[1:], after[0])),
                    Window(kernel, kernel, stride, stride, 1, 1, *[given.get("padding", 0)] * 4),
                    groups,
                )


def time_launch(queue: Any, launch: Launch) -> float:
    events = [cl.enqueue_nd_range_kernel(queue, *launch) for _ in range(3)]
    queue.finish()
    return min(event.profile.end - event.profile.start for event in events) / 1e3


def fit(samples: list[tuple[int, int, bool, float]]) -> Cost:
    def errors(cost: Any) -> list[float]:
        return [math.log((EMPTY_KERNEL + microseconds(Cost(*cost), *work)) / took) for *work, took in samples]

    return Cost(
        *(round(float(value), 3) for value in least_squares(errors, [1, 0.5, 0.5, 0.1], bounds=(0, np.inf)).x)
    )


def main(text: str = "opencl") -> None:
    device = find_device(text)
    context = driver_of(device).context
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    values = np.random.default_rng(0).standard_normal(FLOATS, np.float32)
    *memory, partial = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values) for _ in range(4))
    samples, regrets = defaultdict(list), []
    for conv in dict.fromkeys(convolutions(*memory)):
        for batch in BATCHES:
            launcher, product, totals = Launcher(device, batch, halves=False), conv.product(batch), []
            for tiling in tilings(product, device):
                if totals and tiling.waves(product, device) > MOST_WAVES:
                    continue
                if launches := launch_tiling(launcher, conv, tiling, Map.dense(partial, 0, 1, 1, 1)):
                    times = [time_launch(queue, launch) for launch in launches]
                    work = tiling.steps(product), tiling.waves(product, device), product.in_fours
                    samples[tiling.tile].append((*work, times[0]))
                    totals.append(sum(times))
            regrets.append(totals[0] / min(totals))
    print(
        f"On {device.name}, the chosen tiling takes {geometric_mean(regrets):.3f} times as long as the best."
    )
    for tile, timed in samples.items():
        print(f"    Tile{tuple(tile)}: Cost{tuple(fit(timed))},")


if __name__ == "__main__":
    main(*sys.argv[1:])
