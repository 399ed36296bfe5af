"""The options of `timlpy train` that depend on the data or name layers: schedules, rates and random crops."""

from __future__ import annotations

import copy
import math
import warnings
from argparse import Namespace
from typing import Any

import timlpy as tl
from timlpy._support.checks import listed_names

from ._channels import channel_axis
from ._model import input_shapes, with_inputs

SCHEDULES = ("cosine", "step")
_SCHEDULE_OF = {"warmup": "cosine", "final_lr": "cosine", "every": "step", "factor": "step"}


def check_schedule(arguments: Namespace) -> None:
    for name, schedule in _SCHEDULE_OF.items():
        if getattr(arguments, name) is not None and arguments.schedule != schedule:
            raise ValueError(f"--{name.replace('_', '-')} goes with --schedule {schedule}")
    if arguments.schedule == "step" and arguments.every is None:
        raise ValueError("--schedule step needs --every, the epochs between its drops")
    if not 0 <= (arguments.warmup or 0) <= arguments.epochs:
        raise ValueError(f"found --warmup {arguments.warmup:g}, expected 0 to {arguments.epochs} epochs")


def set_rate(net: tl.Network, arguments: Namespace, batches: int) -> None:
    """An epoch has this many `batches`."""
    lr = net.optimizer.lr if arguments.lr is None else arguments.lr
    if arguments.schedule:
        net.optimizer = copy.copy(net.optimizer)  # a new run: its state counts from the step too
        net._progress.step, net._progress.best = 0, None
        first = lr.lr if isinstance(lr, (tl.Cosine, tl.StepDecay)) else lr
        net.optimizer.lr = _schedule(first, arguments, batches)
    elif arguments.lr is not None:
        net.optimizer.lr = lr
    elif isinstance(lr, tl.Cosine):
        done = net._progress.step - net._session.schedule_start
        _check_rest(lr, math.ceil(max(lr.steps - done, 0) / batches), arguments.epochs)


def _check_rest(schedule: tl.Cosine, left: int, epochs: int) -> None:
    """Epochs after the end of a model's own schedule would train at its final rate."""
    if epochs <= left:
        return
    found = f"the model's cosine schedule has {left} of the {epochs} epochs left"
    advice = "--schedule or --lr sets a new rate" + (
        f", and --epochs {left} finishes this one" if left else ""
    )
    if schedule.final == 0:
        raise ValueError(f"{found}, and then its rate of 0 trains nothing; {advice}")
    warnings.warn(f"{found}, and then its rate stays at {schedule.final:g}; {advice}", stacklevel=1)


def _schedule(lr: Any, arguments: Namespace, batches: int) -> tl.Cosine | tl.StepDecay:
    if callable(lr):
        raise ValueError(f"{arguments.model} was saved without its learning rate, so --schedule needs --lr")
    if arguments.schedule == "step":
        return tl.StepDecay(
            lr, arguments.every * batches, 0.1 if arguments.factor is None else arguments.factor
        )
    warmup = round((arguments.warmup or 0) * batches)
    return tl.Cosine(lr, arguments.epochs * batches, warmup=warmup, final=arguments.final_lr or 0)


def scale_rates(net: tl.Network, scales: float | dict[str, float] | None) -> None:
    """A name also stands for the layers under it, as `layer4` does for `layer4.0.conv1`. Later ones win."""
    if scales is None:
        return
    for name, scale in scales.items() if isinstance(scales, dict) else [("", scales)]:
        layers = [each for each in net.layers if not name or f"{each.name}.".startswith(f"{name}.")]
        if not any(layer._parameters for layer in layers):
            known = [layer.name for layer in net.layers if layer._parameters]
            raise ValueError(
                f"--lr-scale names {name!r}, but the layers with weights are {listed_names(known)}"
            )
        for layer in layers:
            layer.lr_scale = scale


def augmented(net: tl.Network, padding: int | None, mirror: bool) -> tl.Network:
    """The network with these settings in its image Inputs. One that has them keeps its optimiser's state."""
    if padding is None and not mirror:
        return net
    changes = {}
    for name, shape in input_shapes(net).items():
        if len(shape) == 3 and channel_axis(net, name) == 0:
            padded = {"padding": padding, "crop": (net[name].row, net[name].col)} if padding else {}
            changes[name] = padded | ({"mirror": True} if mirror else {})
    if not changes:
        raise ValueError("--pad and --mirror need a model that takes images as (channel, row, col)")
    has_them = all(
        net[name]._arguments().get(key) == value
        for name, new in changes.items()
        for key, value in new.items()
        if key != "crop"
    )
    return net if has_them else with_inputs(net, changes)
