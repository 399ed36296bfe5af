"""The loss and the optimiser that a model was compiled with, as a network's options."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.conversion import MALFORMED, described
from timlpy._formats.importing.graph import Step
from timlpy._formats.keras.file.layers import is_from_keras
from timlpy._formats.messages import plain
from timlpy._model.losses import CHANNELS_LAST
from timlpy._model.optimizers import SGD, Adam, AdamW, Optimizer

# By Keras's names for the functions and the classes, in small letters and without underscores.
_LOSSES = {"mse": "mse", "meansquarederror": "mse", "mae": "mae", "meanabsoluteerror": "mae"}
_LOSSES |= dict.fromkeys(["huber", "huberloss"], "huber")
_LOSSES |= dict.fromkeys(["categoricalcrossentropy", "sparsecategoricalcrossentropy"], "cross_entropy")
_LOSSES |= dict.fromkeys(["binarycrossentropy", "bce"], "binary_cross_entropy")
_OUR_SETTINGS = {"delta": (1,), "axis": (-1,), "reduction": ("auto", "sum_over_batch_size", "mean")}
_LACKING = ("amsgrad", "centered", "clipnorm", "clipvalue", "decay", "use_ema", "gradient_accumulation_steps")
_FAULTS = (Unsupported, AttributeError, *MALFORMED)


class _Loss(NamedTuple):
    function: str
    smoothing: float
    ignored: int | None


def options_of(
    compiled: Any, outputs: Sequence[str], ends: Sequence[Step], chosen: Collection[str], notices: list[str]
) -> dict[str, Any]:
    """`outputs` names all the model's own, and `ends` are those that are loaded. Predictions need none."""
    options: dict[str, Any] = {}
    ends = [step for step in ends if step.name in outputs]
    if not compiled or not ends:
        return options
    try:
        if "loss" not in chosen:
            options |= _loss_options(compiled, outputs, ends)
    except _FAULTS as error:
        notices.append(f"timlpy lacks its loss ({described(error)}); to train or evaluate it, pass loss=")
    try:
        given = compiled.get("optimizer_config", compiled.get("optimizer"))
        if given and "optimizer" not in chosen:
            options["optimizer"] = _optimizer(given)
    except _FAULTS as error:
        notices.append(f"timlpy lacks its optimiser ({described(error)}); to train it, pass optimizer=")
    return options


def _named(given: Any) -> tuple[str, dict[str, Any]]:
    """The name and the settings of a function, or of an object."""
    if isinstance(given, str):
        return given, {}
    is_function = given["class_name"] == "function"
    name = str(given["config"] if is_function else given["class_name"])
    if not is_from_keras(given):
        raise Unsupported(f"the custom {plain(name)!r}")
    return name, {} if is_function else given["config"]


def _by_output(given: Any, outputs: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, list):
        return dict(zip(outputs, given, strict=True))
    if not isinstance(given, dict) or "class_name" in given:
        return dict.fromkeys(outputs, given)
    if stray := [key for key in given if key not in outputs]:
        raise Unsupported(f"one for {plain(stray[0])!r}, which is no output's name")
    return given


def _loss_options(compiled: dict[str, Any], outputs: Sequence[str], ends: Sequence[Step]) -> dict[str, Any]:
    given = _by_output(compiled.get("loss") or None, outputs)
    losses = {step.name: _loss(given[step.name], step) for step in ends if given.get(step.name)}
    if not losses:
        return {}
    functions = {name: loss.function for name, loss in losses.items()}
    options: dict[str, Any] = {"loss": functions if len(outputs) > 1 else functions[outputs[0]]}
    factors = _by_output(compiled.get("loss_weights") or 1, outputs)
    weights = {step.name: factors.get(step.name, 1) if step.name in losses else 0 for step in ends}
    if any(weight != 1 for weight in weights.values()):
        options["loss_weight"] = weights
    shared = {(loss.smoothing, loss.ignored) for loss in losses.values() if loss.function == "cross_entropy"}
    if len(shared) > 1:
        raise Unsupported("cross-entropies that differ in label_smoothing or ignore_class")
    if shared:
        options["label_smoothing"], options["ignore_label"] = shared.pop()
    return options


def _loss(given: Any, end: Step) -> _Loss:
    name, config = _named(given)
    function = _LOSSES.get(name.lower().replace("_", ""))
    if function is None:
        raise Unsupported(repr(plain(name)))
    usual = _OUR_SETTINGS if function == "cross_entropy" else _OUR_SETTINGS | {"label_smoothing": (0,)}
    for key, ours in usual.items():
        if config.get(key, ours[0]) not in ours:
            raise Unsupported(f"{name} with {key}={plain(repr(config[key]))}")
    maker = end
    while maker.kind in ("Reshape", "Transpose"):
        maker = maker.inputs[0]
    takes_logits = config.get("from_logits")
    if function == "binary_cross_entropy" and not (takes_logits or maker.is_function("sigmoid")):
        raise Unsupported(f"{name} of an output that no sigmoid makes")
    if function == "cross_entropy" and maker.kind != "Softmax":
        if not takes_logits:
            raise Unsupported(f"{name} of an output that no softmax makes")
        if len(end.shape) == 3 and end.settings.get("axes") != CHANNELS_LAST:
            raise Unsupported(f"{name} along an axis that is not an image's channels")
    return _Loss(function, config.get("label_smoothing", 0), config.get("ignore_class"))


def _optimizer(given: Any) -> Optimizer:
    name, config = _named(given)
    if name.startswith("LossScaleOptimizer"):  # which only guards float16
        name, config = _named(config.get("inner_optimizer") or config["optimizer"])
    name = name.removeprefix("Custom>")  # as Keras 2 calls its own in an .h5 file
    kind, decay = name.lower(), config.get("weight_decay") or 0
    if kind not in ("sgd", "adam", "adamw", "rmsprop"):
        raise Unsupported(repr(plain(name)))
    for key in (*_LACKING, "weight_decay" if kind == "sgd" else "momentum"):
        if config.get(key):
            raise Unsupported(f"{name} with {key}={plain(repr(config[key]))}")
    lr = config.get("learning_rate", config.get("lr", 0.01 if kind == "sgd" else 0.001))
    if isinstance(lr, dict):
        raise Unsupported(f"{name} with a schedule")
    lr, clip_norm = _as_written(lr), config.get("global_clipnorm")
    if kind == "sgd":
        momentum = _as_written(config.get("momentum", 0))
        return SGD(lr, momentum=momentum, nesterov=bool(momentum and config["nesterov"]), clip_norm=clip_norm)
    if kind == "rmsprop":  # Adam without momentum, whose first steps are shorter
        betas = 0.0, _as_written(config.get("rho", 0.9))
    else:
        betas = _as_written(config.get("beta_1", 0.9)), _as_written(config.get("beta_2", 0.999))
    if kind == "adamw" and not config:
        decay = 0.004
    rule = AdamW if decay else Adam  # Keras's decay is always decoupled
    return rule(lr, betas=betas, eps=config.get("epsilon", 1e-7), weight_decay=decay, clip_norm=clip_norm)


def _as_written(value: float) -> float:
    """Keras keeps 0.001 as a float32, and saves 0.0010000000474974513."""
    return float(f"{value:.7g}")
