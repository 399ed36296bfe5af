"""Time every convolution tile on the workloads' shapes, and fit the costs in timlpy/_backends/gpu/tiles.py.

Run `python -m benchmarks.gpu_tiles [opencl:N | gles]`. It needs SciPy, and about 2 GiB on the device.
"""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.workloads import SIX, UNTUNED
from timlpy._backends import backend_for
from timlpy._backends.gpu.convolution import launch_tiling, product_of
from timlpy._backends.gpu.driver import Driver, Launch
from timlpy._backends.gpu.launches import Launcher
from timlpy._backends.gpu.tiles import Cost, microseconds, tilings
from timlpy._ir import Buffer, Op, Shape, Sink, Source, View, Window
from timlpy._numbers.formats import FLOAT32

BATCHES = (1, 8, 64)
FLOATS = 1 << 27  # in each buffer
MOST_WAVES = 400  # a narrow tile is hopeless beyond this, and slow to time
REPEATS = 10
EMPTY_KERNEL = 5  # microseconds that the driver reports for a launch that does nothing


def convolutions() -> Iterator[tuple[Shape, Shape, Window, int]]:
    """Every Linear layer, and every convolution that is not depthwise: input, output, window and groups."""
    for workload in (SIX | UNTUNED).values():
        nodes = workload.network().nodes
        for node in nodes:
            if node.kind not in ("Conv", "Linear"):
                continue
            before, after, given = nodes[node.inputs[0]].shape, node.shape, node.arguments
            if node.kind == "Linear":
                before, after = (math.prod(before), 1, 1), (*after, 1, 1)
            kernel, stride, groups = (given.get(key, 1) for key in ("kernel", "stride", "groups"))
            if groups == 1 or groups < before[0]:
                window = Window(kernel, kernel, stride, stride, 1, 1, *[given.get("padding", 0)] * 4)
                yield (before[1], before[2], before[0]), (after[1], after[2], after[0]), window, groups


def random_buffer(driver: Driver) -> Buffer:
    allocation = driver.allocate(4 * FLOATS)
    driver.upload(allocation, 0, np.random.default_rng(0).standard_normal(FLOATS, np.float32))
    driver.wait()
    return Buffer("values", 4 * FLOATS, owner=allocation)


def time_launch(driver: Driver, launch: Launch) -> float:
    if driver.device._is_gles:  # whose clock is the host's, so that a wait would swamp one launch
        driver.dispatch([launch])
        driver.wait()
        start = time.perf_counter()
        driver.dispatch([launch] * REPEATS)
        driver.wait()
        return 1e6 * (time.perf_counter() - start) / REPEATS
    with driver.clock() as seconds:
        driver.dispatch([launch] * 3)
    return 1e6 * min(seconds)


def fit(samples: list[tuple[int, int, bool, float]]) -> Cost:
    def errors(cost: Any) -> list[float]:
        return [math.log((EMPTY_KERNEL + microseconds(Cost(*cost), *work)) / took) for *work, took in samples]

    return Cost(
        *(round(float(value), 3) for value in least_squares(errors, [1, 0.5, 0.5, 0.1], bounds=(0, np.inf)).x)
    )


def main(text: str = "opencl") -> None:
    backend: Any = backend_for(text)
    device, driver = backend.device, backend.start_driver(backend.device)
    inputs, weights, outputs, partial = (random_buffer(driver) for _ in range(4))
    samples, regrets = defaultdict(list), []
    for before, after, window, groups in dict.fromkeys(convolutions()):
        arguments = {
            "input": Source(View.dense(inputs, before)),
            "weights": View.dense(weights, (1, 1, 16)),
            "output": Sink(View.dense(outputs, after)),
            "partial": View.dense(partial, (1, 1, FLOATS)),
            "window": window,
            "groups": groups,
        }
        for batch in BATCHES:
            launcher = Launcher(driver, Op("conv", "timed", arguments), batch, FLOAT32)
            product, totals = product_of(arguments, batch), []
            for tiling in tilings(product, device):
                if totals and tiling.waves(product, device) > MOST_WAVES:
                    continue
                if launches := launch_tiling(launcher, tiling):
                    times = [time_launch(driver, launch) for launch in launches]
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
