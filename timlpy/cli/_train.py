"""`timlpy train`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

import timlpy as tl
from timlpy._formats import check_destination, suffix
from timlpy._training.data import sample_rate
from timlpy._training.history import History
from timlpy.datasets._folder import ClassFolder
from timlpy.datasets._samples import Samples

from ._channels import evened, normalized
from ._data import Data, fitted, hold_out, open_data, own_test_part, sample_count
from ._figures import check_figure_path, save_figure
from ._model import KEYWORD_SPOTTER, is_built_in, open_model, report_saved
from ._named import Named
from ._recipe import augmented, check_schedule, scale_rates, set_rate
from ._sounds import SoundFolder, check_changes
from ._tables import remember_columns


def train(arguments: Namespace) -> None:
    output = arguments.output
    if output is not None:
        check_destination(output)
    check_figure_path(arguments.plot)
    check_schedule(arguments)
    net, data, validation = _prepare(arguments)
    if arguments.patience and validation is None:
        raise ValueError("--patience watches the validation loss, so it needs --validation or --holdout")
    net = augmented(net, arguments.pad, arguments.mirror)
    set_rate(net, arguments, -(-sample_count(data) // net.max_batch_size))
    scale_rates(net, arguments.lr_scale)

    if output is None:
        warnings.warn("the trained model will not be saved; name a file with --output", stacklevel=1)

    def after_epoch(net: tl.Network, history: History) -> None:
        arguments.show_warnings()  # the end may be hours away
        _print_epoch(history)

    checkpoint = output if output and suffix(output) == ".timl" else None
    held_out: Any = validation[:2] if isinstance(validation, tuple) else validation
    history = net.fit(
        *((data,) if isinstance(data, ClassFolder) else data[:2]),
        epochs=arguments.epochs,
        validation=held_out,
        patience=arguments.patience,
        callback=after_epoch,
        checkpoint=checkpoint,
    )
    if arguments.patience:
        print("kept the weights with the least validation loss")
    if output is not None:
        if checkpoint is None:
            net.save(output)
        report_saved(output)
    if arguments.plot:
        save_figure(history.plot(), arguments.plot)


def _prepare(arguments: Namespace) -> tuple[tl.Network, Data, Data | None]:
    """The network, and the data to train and to validate it on."""
    name = arguments.data
    is_scaled = arguments.mean is not None or arguments.scale is not None
    if arguments.normalize and is_scaled:
        raise ValueError("--normalize finds the mean and the scale itself; leave out --mean and --scale")
    net = open_model(arguments)
    data, validation = open_data(name, arguments, net, "train")
    check_changes(arguments, data)
    if is_built_in(arguments) and not isinstance(data, Named):
        net = open_model(Namespace(**vars(arguments) | _suited(data, arguments)))
    data = fitted(data, name, arguments, net)
    if isinstance(data, Samples):
        remember_columns(net, data)
    elif isinstance(data, SoundFolder):
        data.remember(net)

    if arguments.validation:
        validation = open_data(arguments.validation, arguments, net, "test")[0]
        validation = fitted(validation, arguments.validation, arguments, net)
    elif arguments.holdout:
        data, validation = hold_out(data, arguments.holdout)
    elif validation is not None:
        validation = fitted(validation, name, arguments, net)
    else:
        validation = own_test_part(data, arguments, net)

    if isinstance(data, SoundFolder) or sample_rate(net):  # a signal's samples are not channels
        if arguments.normalize:
            raise ValueError("--normalize is not for sound, which the model takes as 16-bit counts")
    elif arguments.normalize:
        net = normalized(net, data, name)
    elif arguments.normalize is None:
        net = evened(net, data, name, is_scaled=is_scaled)
    return net, data, validation


def _suited(data: Samples | ClassFolder, arguments: Namespace) -> dict[str, Any]:
    """The classes, the scale and the input that a built-in model needs for this data."""
    if isinstance(data, ClassFolder):
        classes = len(data.classes)
    elif data.y is not None and data.y.ndim == 1 and data.y.dtype.kind == "i":
        labels = data.y if arguments.ignore_label is None else data.y[data.y != arguments.ignore_label]
        classes = max(int(labels.max(initial=0)) + 1, len(data.classes or ()))
    elif data.y is not None and data.y.ndim == 2 and data.y.shape[1] > 1:
        classes = data.y.shape[1]
    else:
        raise ValueError(f"{arguments.data}: {arguments.model} needs class labels, as integers or names")
    if classes < 2:
        raise ValueError(f"{arguments.data}: found one class, expected at least two")
    if arguments.model == KEYWORD_SPOTTER:
        return {"classes": classes}
    if isinstance(data, ClassFolder):
        largest: float = 32768 if isinstance(data, SoundFolder) else 255
    else:
        largest = max(float(data.x.max()), -float(data.x.min()))
    scale = 1 / largest if arguments.scale is None and largest > 1 else arguments.scale
    shape = arguments.input_shape
    if shape is None and arguments.window and arguments.model == "row_lstm" and isinstance(data, tuple):
        shape = data.x.shape[1:]
    return {"classes": classes, "scale": scale, "input_shape": shape}


def _print_epoch(history: History) -> None:
    figures = (
        f"{name.replace('_', ' ')} {values[-1]:.4f}" for name, values in vars(history).items() if values
    )
    print(f"epoch {len(history.loss)}: {', '.join(figures)}", flush=True)
