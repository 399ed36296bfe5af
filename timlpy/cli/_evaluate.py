"""`timlpy evaluate`."""

from __future__ import annotations

import json
import math
from argparse import Namespace

from timlpy.datasets import ImageFolder

from ._data import fitted, open_data, renumbered
from ._model import open_trained_model


def evaluate(arguments: Namespace) -> None:
    net = open_trained_model(arguments)
    data = fitted(open_data(arguments.data, arguments, net, "test")[0], arguments.data, arguments, net)
    data = renumbered(data, net.classes, arguments.data)
    net.reset_state()
    if isinstance(data, ImageFolder):
        result, count = net.evaluate(data, top=arguments.top), len(data._files)
    else:
        result, count = net.evaluate(data.x, data.y, top=arguments.top), len(data.x)
    if arguments.json:
        loss = result.loss if math.isfinite(result.loss) else None  # JSON has no NaN
        print(json.dumps({"samples": count, "loss": loss, "accuracy": result.accuracy}))
        return
    name = "accuracy" if arguments.top == 1 else f"top-{arguments.top} accuracy"
    accuracy = "" if result.accuracy is None else f", {name} {result.accuracy:.4f}"
    print(f"{count} sample{'s' * (count != 1)}: loss {result.loss:.4f}{accuracy}")
