"""Record what the timlpy on the path saves and offers, for test_released.py to hold later versions to.

    python tests/released/record.py VERSION

Run it once for each release, with that release installed, and commit the new folder. First add the
release's new layers, options and objects below. A folder that exists is never made again. Two releases
called themselves 0.1.0, so the second one's folder also names its commit.

An OpenCL device is not recorded, as its driver's handle can't be pickled.
"""

import functools
import json
import math
import os
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.append(str(Path(__file__).resolve().parents[2]))  # for the examples' boards

from helpers.exported import Program
from helpers.observations import observed, opened, samples
from helpers.onnx_graphs import Graph
from helpers.public_interface import interface, public_names

import timlpy as tl
from timlpy.cli import main

FUNCTIONS = (
    "relu",
    "relu6",
    "leaky_relu",
    "prelu",
    "elu",
    "sigmoid",
    "tanh",
    "silu",
    "hard_sigmoid",
    "hard_swish",
)
SMOOTH_FUNCTIONS = "gelu", "gelu_tanh", "softplus", "mish", "exp", "abs"
HALVING = functools.partial(math.pow, 0.5)  # a function as lr that any process can unpickle


def layer_lists():
    """Between them, every layer with every option."""
    mean_image = np.linspace(-0.5, 0.5, 2 * 7 * 6).reshape(2, 7, 6)
    return {
        "windows": [
            tl.Input((2, 9, 8), crop=(8, 7), mirror=True, mean=[0.1, -0.2], scale=[2, 3], name="photo"),
            tl.Conv(4, (3, 2), padding=(2, 1, 0, 1), dilation=(2, 1), groups=2, bias=False, name="a/b é"),
            tl.BatchNorm(eps=1e-3, momentum=0.3),
            tl.Pooling((2, 3), stride=(1, 2), padding=1, ceil=True),
            tl.Conv(3, 2, stride=(2, 1), padding="same"),
            tl.Pooling(2, method="mean", stride=1, padding=1, count_padding=False),
            tl.Pooling(3, method="mean", padding="same"),
            tl.Dropout(0.25),
            tl.Linear(3),
            tl.Softmax(),
        ],
        "norms": [
            tl.Input((2, 7, 6), crop=5, mean=mean_image, scale=2),
            tl.Conv(4, 2),
            tl.Norm(3, alpha=0.5, beta=0.6, k=2),
            tl.Norm(3, alpha=0.4, region="in_map_1d", scaled=False),
            tl.Norm(3, alpha=0.3, region="in_map_2d"),
            tl.Norm.from_radius(1, alpha=0.2, beta=0.5, k=1.5),
            tl.Scale(),
            tl.Scale(bias=False),
            tl.Pooling("global"),
            tl.Linear(3, bias=False),
        ],
        "functions": [
            tl.Input((3,), mean=0.1, scale=12),
            tl.Linear(4, name="wide"),
            *(tl.Nonlinear(name, inputs="wide", name=name) for name in FUNCTIONS),
            *(tl.Nonlinear(name, alpha=0.3, inputs="wide", name=f"{name}_3") for name in FUNCTIONS[2:5]),
            tl.Concat([*FUNCTIONS, *(f"{name}_3" for name in FUNCTIONS[2:5])]),
            tl.Scale(),
            tl.Softmax(),
        ],
        "graph": [
            tl.Input((2, 3, 4), name="x"),
            tl.Conv(2, 1, name="mixed"),
            tl.Pooling("global", method="mean", name="gate"),
            tl.Multiply(["mixed", "gate"], name="gated"),
            tl.Add(["x", "mixed", "gated"], name="sum"),
            tl.Concat(["sum", "x"], axis=-1),
            tl.Transpose((0, 2, 3, 1)),
            tl.Reshape((6, -1)),
            tl.Conv(3, 3, stride=2),
            tl.Pooling(2),
            tl.Reshape(-1),
            tl.Nonlinear("sigmoid"),
        ],
        "recurrent": [
            tl.Input((4, 2), scale=3),
            tl.LSTM(3, peephole=True, projection=2, cell_clip=0.4, projection_clip=0.1, sequence=True),
            tl.LSTM(2, cifg=True, peephole=True, activation="relu", sequence=True, reverse=True),
            tl.LSTM(2, activation="sigmoid", sequence=True),
            tl.LSTM(2, activation="relu6"),
            tl.Linear(2),
        ],
        "stateful": [
            tl.Input((2, 2)),
            tl.LSTM(3, projection=2, sequence=True, stateful=True),
            tl.LSTM(2, stateful=True),
        ],
        "two_outputs": [tl.Input((3,), name="x"), tl.Linear(2, name="left"), tl.Softmax(inputs="x")],
        "extents": [
            tl.Input((2, 5, 4), padding=1, crop=(6, 4), mirror=True),
            tl.ConvTranspose(4, (3, 2), stride=2, padding=1, output_padding=1, dilation=(1, 2), groups=2),
            tl.GroupNorm(2, eps=1e-3),
            tl.Resize(scale=0.5, rounding="round_prefer_ceil"),
            tl.Resize((4, 5), method="linear", coordinates="align_corners"),
            tl.Pad((1, 0, 2, 1), mode="reflect"),
            tl.Pad((1, 0), axis=1, value=0.5),
            tl.Slice(1, None, 2, axis=3),
            tl.Clip(-0.5, 1.5),
            tl.Linear(3),
            tl.Softmax(log=True),
        ],
        "two_inputs": [
            tl.Input((3,), name="a"),
            tl.Linear(4, name="wide"),
            tl.Input((4,), name="b", mean=0.5),
            tl.Maximum(["wide", "b"], name="larger"),
            *(tl.Nonlinear(name, inputs="larger", name=name) for name in SMOOTH_FUNCTIONS),
            *(tl.Nonlinear(name, inputs="exp", name=name) for name in ("log", "sqrt", "reciprocal")),
            tl.Nonlinear("power", alpha=1.5, inputs="exp", name="power"),
            tl.Concat([*SMOOTH_FUNCTIONS, "log", "sqrt", "reciprocal", "power"]),
            tl.LayerNorm(eps=1e-3),
            tl.Linear(2),
        ],
        "gated": [
            tl.Input((4, 2)),
            tl.GRU(3, sequence=True, reverse=True, reset_after=False),
            tl.LSTM(3, sequence=True, name="cells"),
            tl.FinalState("cell", name="last"),
            tl.GRU(3, stateful=True, inputs="cells", name="gru"),
            tl.Add(["last", "gru"]),
        ],
        "causal": [
            tl.Input((12, 2)),
            tl.Pad((2, 0)),
            tl.Conv(4, 3),
            tl.Nonlinear("relu"),
            tl.Conv(4, 3, dilation=2),
            tl.Pooling(2),
            tl.LSTM(3, sequence=True),
            tl.Linear(2),
        ],
        "classifier": [
            tl.Input((1, 6, 6), mean=0.1),
            tl.Conv(4, 3),
            tl.BatchNorm(),
            tl.Nonlinear("relu"),
            tl.Pooling(2),
            tl.Dropout(0.25),
            tl.Linear(3),
            tl.Softmax(),
        ],
    }


def trained(kind, frozen=(), **options):
    net = tl.Network(layer_lists()[kind], **{"max_batch_size": 4, "threads": 1, "seed": 7} | options)
    for name in frozen:
        net[name].trainable = False
    net.fit(*samples(net), epochs=3, progress=False)
    return net


def imported(build, *shape):
    graph = Graph("n", *shape)
    build(graph)
    with tempfile.TemporaryDirectory() as folder:
        net = tl.load(graph.save(Path(folder)), threads=1, seed=7, max_batch_size=4)
    net.train_step(*samples(net))
    return net


def networks():
    # A large eps keeps Adam from magnifying the rounding of gradients that are nearly zero.
    adam = functools.partial(tl.Adam, betas=(0.8, 0.9), eps=1e-3)
    sgd = tl.SGD(0.05, momentum=0.8, weight_decay=0.01, nesterov=True)
    nets = {
        "windows_sgd": trained("windows", optimizer=sgd, class_weight=[1, 2, 0.5], memory_budget="4 MiB"),
        "norms_adam": trained(
            "norms", optimizer=adam(0.05, weight_decay=0.1), loss="cross_entropy", threads=2
        ),
        "functions_plain_sgd": trained("functions", optimizer=tl.SGD(0.01)),
        "graph_adamw": trained("graph", optimizer=tl.AdamW(0.05, eps=1e-3, weight_decay=0.2)),
        "recurrent": trained("recurrent", optimizer=adam(0.02)),
        "stateful": trained("stateful"),
        "frozen": trained("windows", frozen=["a/b é", "batch_norm1"], optimizer=adam(0.02)),
        "thawed": trained("graph", frozen=["mixed"], optimizer=adam(0.02)),
        "function_lr": trained("graph", optimizer=adam(HALVING)),
        "lambda_lr": trained("graph", optimizer=tl.SGD(lambda step: 0.1, momentum=0.9)),
        "defaults": tl.Network(layer_lists()["two_outputs"]),
        "onnx_slice": imported(lambda g: g.Slice(g.Gemm("x", g.weights(3, 6)), [1], [6], [1], [2]), 3),
        "onnx_slice_channels": imported(
            lambda g: g.Slice(g.Conv("x", g.weights(4, 2, 1, 1)), [1], [3], [1]), 2, 3, 3
        ),
        "onnx_pad": imported(
            lambda g: g.Pad(g.Conv("x", g.weights(2, 2, 1, 1)), [0, 0, 1, 2, 0, 0, 1, 0], mode="reflect"),
            2,
            3,
            3,
        ),
        "onnx_pad_value": imported(lambda g: g.Pad(g.Gemm("x", g.weights(3, 4)), [0, 1, 0, 2], 0.5), 3),
    }
    nets["windows_sgd"].classes = ["cat", "Füchsin", "犬"]
    nets["stateful"].predict(samples(nets["stateful"])[0])
    thawed = nets["thawed"]  # its layers' optimiser state begins at different steps
    thawed["mixed"].trainable = True
    thawed.train_step(*samples(thawed))
    for name in "windows_sgd", "recurrent":
        nets[f"{name}_float16"] = nets[name].copy(dtype="float16")
    return nets | recipes(adam) | deployed(nets)


def recipes(adam):
    cosine = adam(tl.Cosine(0.05, 12, warmup=2, final=0.001), weight_decay=0.1, decay="weights", clip_norm=1)
    nets = {
        "extents_cosine": trained("extents", optimizer=cosine, label_smoothing=0.1, ignore_label=2),
        "two_inputs": trained("two_inputs", optimizer=tl.SGD(tl.StepDecay(0.02, 2, 0.5)), loss="huber"),
        "gated": trained("gated", optimizer=adam(0.02), loss="mae", loss_weight=0.5),
        "lean": trained("classifier", optimizer=tl.SGD(0.02), micro_batch=2, winograd=False),
        "compact": tl.Network(layer_lists()["two_outputs"], compact=True, loss_weight={"left": 2}, threads=1),
        "second_schedule": trained("classifier"),
    }
    nets["gated"].predict(samples(nets["gated"])[0])
    nets["lean"]["conv1"].lr_scale = 0.5
    nets["second_schedule"].optimizer = adam(tl.Cosine(0.05, 10))
    nets["second_schedule"].train_step(*samples(nets["second_schedule"]))
    return nets


def quantized(net):
    return net.quantize(np.random.RandomState(1).uniform(-1, 1, (40, *samples(net)[0].shape[1:])))


def deployed(floats):
    """int8 networks, and streams that are part of the way through a sequence."""
    kinds = "windows_sgd", "norms_adam", "functions_plain_sgd", "graph_adamw", "recurrent", "stateful"
    nets = {f"{name}_int8": quantized(floats[name]) for name in kinds}
    causal, base = trained("causal"), quantized(trained("classifier"))
    nets["stream"], nets["stream_int8"] = causal.stream(2), quantized(causal).stream(4)
    for name in "stream", "stream_int8", "stateful_int8":
        nets[name].predict(samples(nets[name])[0])
    options = {"max_batch_size": 4, "threads": 1, "seed": 7, "optimizer": tl.Adam(0.02, eps=1e-3)}
    nets["head_on_int8"] = tl.Network([*base.layers[:-2], tl.Linear(2), tl.Softmax()], **options)
    nets["float_end_int8"] = quantized(tl.Network([*base.layers[:-1], tl.Softmax(log=True)], **options))
    nets["device"] = tl.Network(layer_lists()["classifier"], **options)
    return nets


def save_learned(name, net, target):
    with tempfile.TemporaryDirectory() as folder:
        program = Program(net, Path(folder), target=target, training=True)
        for _ in range(3):
            program.train(*samples(net), 0.02)
        Path(f"{name}.{target}.learned").write_bytes(program.learned().results()[-1])


def save_from_a_table():
    """A model that `timlpy train` gave the names of a table's columns and classes."""
    rows = [f"{row % 3},{row % 5 / 2},{('idle', 'busy')[row % 3 > 0]}" for row in range(12)]
    Path("table.csv").write_text("\n".join(["load,heat,state", *rows, ""]))
    with tempfile.TemporaryDirectory() as folder:
        start = f"{folder}/start.timl"
        tl.Network([tl.Input((2,)), tl.Linear(2), tl.Softmax()], seed=7, threads=1).save(start)
        assert not main(["train", start, "table.csv", "--label", "state", "--output", "table.timl"])


def image_folder():
    """With relative paths, so that its pickle finds the images in any checkout."""
    for label, name in enumerate(["ash", "yew"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (3, 2), (200 * label, 40 * number, 9)).save(f"photos/{name}/{number}.png")
    with mock.patch.object(Path, "absolute", lambda path: path):
        return tl.datasets.ImageFolder("photos", (3, 1, 2), batch_size=4, bgr=True)


def raised(call):
    try:
        call()
    except (tl.FormatError, tl.MemoryBudgetError) as error:
        return error
    raise AssertionError("the call did not fail")


def objects(nets):
    net = trained("windows", memory_budget="4 MiB")
    x, y = samples(net)
    found = {f"network_{name}": nets[name] for name in ("windows_sgd", "stateful", "recurrent_float16")}
    found |= {f"network_{name}": nets[name] for name in ("function_lr", "lambda_lr", "onnx_pad")}
    found |= {f"network_{name}": nets[name] for name in ("extents_cosine", "stream_int8", "windows_sgd_int8")}
    live = {name: tl.Network(layers, seed=3).layers for name, layers in layer_lists().items()}
    live |= {name: nets[name].layers for name in ("frozen", "windows_sgd_int8", "recurrent_int8", "stream")}
    small, two = nets["windows_sgd_int8"], nets["compact"]
    return found | {
        "layers_detached": layer_lists(),
        "layers_live": {name: list(layers) for name, layers in live.items()},
        "params": {
            f"{name} {layer.name}": getattr(layer, field)
            for name, layers in live.items()
            for layer in layers
            for field in dir(layer)
            if field.endswith("_params")
        },
        "sgd": nets["windows_sgd"].optimizer,
        "adam": nets["norms_adam"].optimizer,
        "adamw": tl.AdamW(HALVING, betas=(0.7, 0.8), eps=1e-3),
        "schedules": {"cosine": tl.Cosine(0.1, 6, warmup=2, final=0.01), "decay": tl.StepDecay(0.1, 3, 0.5)},
        "comparison": small.compare(nets["windows_sgd"], x),
        "history": net.fit(x, y, epochs=2, validation=(x, y), progress=False),
        "evaluation": {
            "classes": net.evaluate(x, y),
            "mse": nets["recurrent"].evaluate(*samples(nets["recurrent"])),
            "outputs": two.evaluate(x[:, 0, 0, :3], {"left": x[:, 0, 1, :2], "softmax1": y}),
        },
        "memory_report": {
            "training": net.memory(training=True, isa="avx2"),
            "inference": net.memory(),
            "int8": nets["float_end_int8"].memory(),
            "device": small.memory(target="cortex-m4"),
        },
        "profile": net.profile(x, y),
        "cpu_info": tl.cpu_info(),
        "image_folder": image_folder(),
        "format_error": raised(lambda: tl.load("photos/ash/0.png")),
        "memory_budget_error": raised(lambda: net.copy(memory_budget=1).memory()),
        "load": tl.load,
        "opencl_devices": tl.opencl_devices,
        "functions_and_classes": {name: value for name, value in public_names().items() if callable(value)},
    }


def write_json(name, entries):
    """An entry a line."""
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()
    ]
    Path(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(folder):
    folder.mkdir()
    os.chdir(folder)
    nets = networks()
    for name, net in nets.items():
        net.save(f"{name}.timl")
    for name, target in ("device", "portable"), ("device", "avx2"), ("head_on_int8", "cortex-m4"):
        save_learned(name, tl.load(f"{name}.timl"), target)
    save_from_a_table()
    for name, value in objects(nets).items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value, 4))
    files = sorted(path for path in Path().iterdir() if path.suffix in (".timl", ".pickle", ".learned"))
    expected = {path.name: observed(opened(path)) for path in files}
    del expected["defaults.timl"]["threads"]  # it is each machine's own
    write_json("expected.json", expected)
    write_json("interface.json", interface())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    record(Path(__file__).resolve().parent / sys.argv[1])
