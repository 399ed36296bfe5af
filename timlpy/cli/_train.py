"""`timlpy train`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

import timlpy as tl
from timlpy._formats import check_destination, suffix
from timlpy._training.history import History
from timlpy.datasets import ImageFolder

from ._data import Data, hold_out, open_data, renumbered
from ._figures import check_figure_path, save_figure
from ._model import input_shape, is_built_in, open_model, report_saved


def train(arguments: Namespace) -> None:
    output = arguments.output
    if output is not None:
        check_destination(output)
    check_figure_path(arguments.plot)
    net = open_model(arguments)
    reading = (input_shape(net), net.max_batch_size, arguments.bgr)
    data, validation = open_data(arguments.data, *reading, "train")
    if is_built_in(arguments):
        net = open_model(Namespace(**vars(arguments) | _suited(data, arguments)))
    data = renumbered(data, _known_classes(net, data), arguments.data)
    if arguments.validation:
        validation = open_data(arguments.validation, *reading, "test")[0]
        validation = renumbered(validation, data.classes, arguments.validation)
    elif arguments.holdout:
        data, validation = hold_out(data, arguments.holdout)
    if data.classes is not None:
        net.classes = data.classes
    if arguments.lr is not None:
        net.optimizer.lr = arguments.lr

    if output is None:
        warnings.warn("the trained model will not be saved; name a file with --output", stacklevel=1)

    def after_epoch(net: tl.Network, history: History) -> None:
        arguments.show_warnings()  # the end may be hours away
        _print_epoch(history)

    checkpoint = output if output and suffix(output) == ".timl" else None
    held_out: Any = validation[:2] if isinstance(validation, tuple) else validation
    history = net.fit(
        *((data,) if isinstance(data, ImageFolder) else data[:2]),
        epochs=arguments.epochs,
        validation=held_out,
        callback=after_epoch,
        checkpoint=checkpoint,
    )
    if output is not None:
        if checkpoint is None:
            net.save(output)
        report_saved(output)
    if arguments.plot:
        save_figure(history.plot(), arguments.plot)


def _suited(data: Data, arguments: Namespace) -> dict[str, Any]:
    """The classes and the scale that a built-in model needs for this data."""
    if isinstance(data, ImageFolder):
        classes = len(data.classes)
    elif data.y is not None and data.y.ndim == 1 and data.y.dtype.kind == "i":
        classes = int(data.y.max()) + 1
    elif data.y is not None and data.y.ndim == 2 and data.y.shape[1] > 1:
        classes = data.y.shape[1]
    else:
        raise ValueError(f"{arguments.data}: {arguments.model} needs class labels, as integers or names")
    if classes < 2:
        raise ValueError(f"{arguments.data}: found one class, expected at least two")
    largest = 255 if isinstance(data, ImageFolder) else max(float(data.x.max()), -float(data.x.min()))
    scale = 1 / largest if arguments.scale is None and largest > 1 else arguments.scale
    return {"classes": classes, "scale": scale}


def _known_classes(net: tl.Network, data: Data) -> list[str] | None:
    """A trained model's classes keep their numbers, even if the new data holds only some of them."""
    if net.classes is not None and data.classes is not None and set(data.classes) <= set(net.classes):
        return list(net.classes)
    return None


def _print_epoch(history: History) -> None:
    figures = (
        f"{name.replace('_', ' ')} {values[-1]:.4f}" for name, values in vars(history).items() if values
    )
    print(f"epoch {len(history.loss)}: {', '.join(figures)}", flush=True)
