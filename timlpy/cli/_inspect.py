"""`timlpy memory` and `timlpy profile`."""

from __future__ import annotations

import json
from argparse import Namespace

import numpy as np

from ._figures import check_figure_path, save_figure
from ._model import input_shape, open_model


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
    x = np.random.default_rng(0).random((net.max_batch_size, *input_shape(net)), np.float32)
    y = None
    if arguments.training:
        # Equal shares are a valid target under every loss.
        shape = net[net.outputs[0]]._shape
        y = np.full((len(x), *shape), 1 / shape[0 if len(shape) == 3 else -1], np.float32)
    print(net.profile(x, y))
