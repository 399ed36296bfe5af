"""`timlpy memory` and `timlpy profile`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

import numpy as np

from ._figures import check_figure_path, save_figure
from ._model import c_options, has_c_options, input_shapes, open_model, trained_outputs


def memory(arguments: Namespace) -> None:
    check_figure_path(arguments.plot)
    options = _forecast_options(arguments)
    if arguments.dtype == "int8":  # the model opens as it is
        options["dtype"], arguments.dtype = "int8", None
    report = open_model(arguments).memory(**options)
    if arguments.plot:
        save_figure(report.plot(), arguments.plot)
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)


def _forecast_options(arguments: Namespace) -> dict[str, Any]:
    if not arguments.target:
        if has_c_options(arguments) or arguments.flash is not None:
            raise ValueError(
                "--ram, --flash, --input-dtype and --camera go with a --target, such as portable"
            )
        return {name: getattr(arguments, name) for name in ("training", "measure", "isa", "ranks")}
    if arguments.budget is not None:
        raise ValueError("--target forecasts a C file, whose limit is --ram and not --budget")
    if arguments.measure or arguments.isa or arguments.threads or arguments.device or arguments.ranks > 1:
        raise ValueError(
            "--target forecasts a C file, so --isa, --threads, --ranks, --device and --measure don't apply"
        )
    return c_options(arguments) | {"flash": arguments.flash}


def profile(arguments: Namespace) -> None:
    net = open_model(arguments)
    rng, count = np.random.default_rng(0), net.max_batch_size
    x = {name: rng.random((count, *shape), np.float32) for name, shape in input_shapes(net).items()}
    y = None
    if arguments.training:
        outputs = (net[name] for name in trained_outputs(net))
        # Equal shares are a valid target under every loss.
        y = {out.name: np.full((count, *out._shape), 1 / out.channel, np.float32) for out in outputs}
    print(net.profile(x, y))
