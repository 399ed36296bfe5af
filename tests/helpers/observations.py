"""What a user can see of a saved object, as plain data, and how that differs from a recording.

Recordings hold these keys and depend on `samples`, so add keys freely but change nothing that is here.
"""

import pickle
import zlib

import numpy as np

import timlpy as tl

from .compare import TOLERANCE, relative_error
from .public_interface import public_names

_OPTIONS = "max_batch_size", "loss", "class_weight", "memory_budget", "threads", "seed", "dtype", "device"
_LATER_OPTIONS = "inputs", "delay", "loss_weight", "label_smoothing", "ignore_label", "micro_batch", "compact"
_SIZES = "row", "col", "channel", "max_batch_size", "forward_memory", "backward_memory", "params_memory"
_ROUNDING = TOLERANCE | {"int8": TOLERANCE["float32"]}  # far less than one step of the integers
_FIELDS = {
    "SGD": "momentum weight_decay nesterov",
    "Adam": "betas eps weight_decay",
    "AdamW": "betas eps weight_decay",
    "History": "loss accuracy validation_loss validation_accuracy",
    "Evaluation": "loss accuracy",
    "MemoryReport": "layers training batch isa threads estimate planned parameters gradients optimizer_state "
    "activations scratch measured budget trades",
    "Profile": "title layers peak seconds",
    "CpuInfo": "isa available threads",
    "Comparison": "samples layers",
    "Cosine": "lr steps warmup final",
    "StepDecay": "lr every factor",
    "ImageFolder": "classes",
    "FormatError": "args",
    "MemoryBudgetError": "args minimum",
}


def opened(path):
    """NAME.TARGET.learned holds what a device learned, starting from NAME.timl."""
    if path.suffix == ".learned":
        net = tl.load(path.with_suffix("").with_suffix(".timl"))
        net.load_learned(path.read_bytes())
        return net
    return tl.load(path) if path.suffix == ".timl" else pickle.loads(path.read_bytes())


def samples(net, count=4):
    """`(x, y)` for a network; `y` is None with several outputs. RandomState's stream never changes."""
    rng = np.random.RandomState(0)
    x = {
        name: rng.uniform(-1, 1, (count, *np.atleast_1d(net[name].input_params.shape))).astype(np.float32)
        for name in net.inputs
    }
    x = x if len(x) > 1 else x[net.inputs[0]]
    if len(net.outputs) > 1:
        return x, None
    shape = net.predict(x, layer=net.outputs[0]).shape
    if net.loss == "cross_entropy":
        return x, rng.randint(shape[1], size=count)
    return x, rng.randint(2, size=shape).astype(np.float32)


def _negated(x):
    return {name: -array for name, array in x.items()} if isinstance(x, dict) else -x


def observed(value):
    """Uses `value` as a program would, which may train it."""
    kind = type(value).__name__
    if isinstance(value, tl.Network):
        return _network(value)
    if isinstance(value, dict):
        return {key: observed(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tl.Input):
        net = tl.Network(value, seed=1, threads=1, max_batch_size=4)
        return {"layers": [_layer(layer) for layer in value], "weights": _checksums(net)} | _predictions(net)
    if kind == "_Params":
        return _params(value)
    if kind in _FIELDS:
        assert repr(value) and str(value)  # a field that an old pickle lacks would fail here
        fields = {name: getattr(value, name) for name in _FIELDS[kind].split()}
        return plain({"type": kind} | fields | _uses(value))
    if callable(value):
        return {name: True for name, public in public_names().items() if public is value}
    raise TypeError(f"there is no observation of a {kind}")


def plain(value):
    """Data as JSON holds it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return {"shape": list(value.shape), "floats": [float(f"{item:.7g}") for item in value.flat]}
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def differences(found, recorded, where="", tolerance=0.0):
    """Keys that the recording lacks are additions. Only what is under "computed" may differ by rounding."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        if "floats" in recorded and found.get("shape") == recorded["shape"]:
            if (error := relative_error(found["floats"], recorded["floats"])) > tolerance:
                yield f"{where} is off by {error:.2g} of its largest value"
            return
        for key, value in recorded.items():
            allowed = _ROUNDING[recorded["dtype"]] if key == "computed" else tolerance
            if key in found:
                yield from differences(found[key], value, f"{where}/{key}", allowed)
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(recorded, list) and isinstance(found, list) and len(found) == len(recorded):
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            yield from differences(*pair, f"{where}/{index}", tolerance)
    elif found != recorded:
        yield f"{where} is {found!r:.200}, and was {recorded!r:.200}"


def _uses(value):
    if isinstance(value, (tl.SGD, tl.Adam, tl.AdamW)):
        net = tl.Network([tl.Input((3,)), tl.Linear(2)], optimizer=value, seed=1, threads=1)
        return {"lr": _rates(value), "dtype": net.dtype, "computed": _training(net)}
    if isinstance(value, tl.MemoryReport):
        assert value._repr_html_()
        return {"to_dict": value.to_dict(), "placements": [list(place)[:6] for place in value.placements]}
    if isinstance(value, tl.datasets.ImageFolder):
        parts = [value, *value.split(0.5)]
        return {"len": len(value), "batches": [list(part) for part in parts]}
    if isinstance(value, (tl.Cosine, tl.StepDecay)):
        return {"rates": [value(step) for step in range(8)]}
    if type(value).__name__ == "Evaluation":
        return {"confusion": value.confusion, "outputs": value.outputs and observed(value.outputs)}
    return {"unpacked": list(value)} if isinstance(value, tuple) else {}


def _rates(optimizer):
    if not callable(optimizer.lr):
        return optimizer.lr
    try:
        return [optimizer.lr(step) for step in range(3)]
    except ValueError as error:
        assert "net.optimizer.lr" in str(error)
        return "to be given again"


def _params(params):
    return plain({name: getattr(params, name) for name in dir(params)})


def _layer(layer):
    seen = {"type": type(layer).__name__} | {
        key: getattr(layer, key) for key in ("name", "inputs", "trainable", "lr_scale", "quantization")
    }
    for name in dir(layer):
        if name.endswith("_params") and not name.startswith("_"):
            seen[name] = _params(getattr(layer, name))
    return plain(seen)


def _checksums(net):
    return {key: [list(value.shape), zlib.crc32(value.tobytes())] for key, value in net.state_dict().items()}


def _predictions(net):
    """The second call shows the state that the first one left."""
    x = samples(net)[0]
    return plain(
        {"dtype": net.dtype, "computed": {"predictions": [net.predict(x), net.predict(_negated(x))]}}
    )


def _training(net):
    x, y = samples(net)
    losses = [net.train_step(x, y), net.train_step(_negated(x), y)]
    losses += net.fit(x, y, batch_size=2, progress=False).loss
    return {"losses": np.array(losses), "trained": net.state_dict()}


def _network(net):
    optimizer = net.optimizer
    kind = type(optimizer).__name__
    seen = {name: getattr(net, name) for name in (*_OPTIONS, *_LATER_OPTIONS, "classes", "outputs")} | {
        "layers": [_layer(layer) | {key: getattr(layer, key) for key in _SIZES} for layer in net.layers],
        "weights": _checksums(net),
        "states": {layer.name: layer.state for layer in net.layers if isinstance(layer, (tl.LSTM, tl.GRU))},
        "optimizer": {"type": kind, "lr": _rates(optimizer)}
        | {name: getattr(optimizer, name) for name in (*_FIELDS[kind].split(), "clip_norm", "decay")},
    }
    seen = plain(seen) | _predictions(net)
    is_stream = any(type(layer).__name__ == "_Past" for layer in net.layers)
    if net.dtype == "float32" and len(net.outputs) == 1 and not is_stream:
        if seen["optimizer"]["lr"] == "to be given again":
            optimizer.lr = 0.05
        seen["computed"] |= plain(_training(net))
    return seen
