"""`timlpy evaluate`."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from typing import Any

from timlpy._support.text import printable
from timlpy._training.evaluation import Evaluation
from timlpy.datasets._folder import ClassFolder
from timlpy.network import Network

from ._data import fitted, open_data, sample_count
from ._figures import check_figure_path, save_figure
from ._model import loss_of, open_trained_model


def evaluate(arguments: Namespace) -> None:
    check_figure_path(arguments.plot)
    net = open_trained_model(arguments)
    data = fitted(open_data(arguments.data, arguments, net, "test")[0], arguments.data, arguments, net)
    net.reset_state()
    result = net.evaluate(*((data,) if isinstance(data, ClassFolder) else data[:2]), top=arguments.top)
    _print(result, sample_count(data), net, arguments)
    if arguments.plot:
        save_figure(result.plot(), arguments.plot)


def _print(result: Evaluation, count: int, net: Network, arguments: Namespace) -> None:
    outputs = result.outputs or {}
    if arguments.json:
        parts = {"outputs": {name: _as_json(each) for name, each in outputs.items()}} if outputs else {}
        print(json.dumps({"samples": count, **_as_json(result), **parts}))
        return
    print(f"{count} sample{'s' * (count != 1)}: {_as_text(result, arguments.top)}")
    for name, each in outputs.items():
        top = arguments.top if loss_of(net, name) == "cross_entropy" else 1
        print(f"  {printable(name)}: {_as_text(each, top)}")


def _as_json(result: Evaluation) -> dict[str, Any]:
    loss = result.loss if math.isfinite(result.loss) else None  # JSON has no NaN
    return {"loss": loss, "accuracy": result.accuracy}


def _as_text(result: Evaluation, top: int) -> str:
    name = "accuracy" if top == 1 else f"top-{top} accuracy"
    return f"loss {result.loss:.4f}" + ("" if result.accuracy is None else f", {name} {result.accuracy:.4f}")
