"""`timlpy memory` and `timlpy profile`."""

from __future__ import annotations

import json
from argparse import Namespace

import numpy as np

from ._figures import check_figure_path, save_figure
from ._model import input_shapes, open_model, trained_outputs


def memory(arguments: Namespace) -> None:
    check_figure_path(arguments.plot)
    report = open_model(arguments).memory(
        training=arguments.training, measure=arguments.measure, isa=arguments.isa, ranks=arguments.ranks
    )
    if arguments.plot:
        save_figure(report.plot(), arguments.plot)
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)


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
