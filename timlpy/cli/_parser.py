"""The commands' arguments and help."""

from __future__ import annotations

import argparse
import csv
import json
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import timlpy as tl
from timlpy._model.options import LOSSES
from timlpy._support.sizes import parse_size
from timlpy._targets import TARGETS
from timlpy.datasets._csv import MISSING_POLICIES, is_delimiter

from . import _convert, _evaluate, _inspect, _predict, _train
from ._data import STANDARD_SETS
from ._model import MODELS, OPTIMIZERS
from ._recipe import SCHEDULES

_MAP_FORMATS, _WEIGHT_FORMATS = ("int8", "int16", "float32"), ("int8", "int4")


class UsageError(Exception):
    """The command line is wrong."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


class _Version(argparse.Action):
    """Looks the version up only when asked, as that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(f"timlpy {tl.__version__}")
        parser.exit()


class _ByName(argparse.Action):
    """Takes one value, or gathers a dict from NAME=VALUE given several times."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, *_: Any) -> None:
        held = getattr(namespace, self.dest)
        if held is not None and isinstance(held, dict) != isinstance(value, dict):
            raise argparse.ArgumentError(self, "found it both with and without NAME=; expected one form")
        setattr(namespace, self.dest, (held or {}) | value if isinstance(value, dict) else value)


class _Weights(argparse.Action):
    """A file of weights, or a format such as int4, which no such file's name is like."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option: str | None = None) -> None:
        name, _, value = text.rpartition("=")
        if not re.fullmatch(r"(int|float)\d+", value):
            namespace.weights = text
        elif value not in _WEIGHT_FORMATS or "quantize" not in namespace:
            raise argparse.ArgumentError(self, "expected a file, or int8 or int4 with convert --quantize")
        else:
            formats = _ByName(self.option_strings, "weight_formats")
            formats(parser, namespace, {name: value} if name else value, option)


def _by_name(convert: Callable[[str], Any], metavar: str) -> dict[str, Any]:
    """The settings of an option whose value may be for one input or output."""

    def parse(text: str) -> Any:
        name, _, value = text.rpartition("=")
        if not name or (convert is _mean and isinstance(_mean(value), str)):  # a file's path may hold a "="
            return convert(text)
        return {name: convert(value)}

    return {"action": _ByName, "type": parse, "metavar": f"[NAME=]{metavar}"}


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="timlpy",
        description="Forecast the memory of CNNs and LSTMs to the byte, train them and run them.",
        epilog="'timlpy COMMAND --help' lists a command's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[Any], None], summary: str, example: str) -> argparse.ArgumentParser:
        """The command has the name of the function that runs it."""
        sub = commands.add_parser(
            run.__name__,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  timlpy {run.__name__} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(run=run)
        _add_model(sub)
        return sub

    _add_memory(
        command(
            _inspect.memory,
            "forecast the memory that a model needs",
            "alexnet --batch 32 --training --budget 1GiB",
        )
    )
    _add_train(command(_train.train, "train a model", "lenet fashion-mnist --epochs 5 --output lenet.timl"))
    _add_evaluate(command(_evaluate.evaluate, "test a trained model", "gait.timl monday.csv"))
    _add_predict(command(_predict.predict, "run a trained model", "pets.timl cat.jpg photos/ --top 3"))
    sub = command(
        _convert.convert,
        "save a model as .timl, .onnx, .tflite or C",
        "net.prototxt net.onnx --weights net.caffemodel",
    )
    sub.add_argument("output", metavar="OUTPUT", help="the .timl, .onnx, .tflite, .c or .zip file to write")
    sub.add_argument("--stream", metavar="STEPS", type=_count, help="save a stream of STEPS steps a call")
    sub.add_argument(
        "--sliding", action="store_true", help="with --stream, answer for the latest window after each call"
    )
    sub.add_argument(
        "--state",
        action=argparse.BooleanOptionalAction,
        help="in ONNX, whether a state becomes further inputs and outputs; by default it does",
    )
    sub.add_argument("--quantize", metavar="DATA", help="make it int8, calibrated on these typical samples")
    sub.add_argument(
        "--tolerance",
        metavar="SHARE",
        type=_tolerance,
        default=argparse.SUPPRESS,
        help="the largest error, as a share of the outputs' deviation (default: 0.2), or none",
    )
    sub.add_argument(
        "--maps",
        **_by_name(partial(_one_of, _MAP_FORMATS), "FORMAT"),
        help="int8, int16 or float32, for all maps or for the layer NAME's (default: as the tolerance needs)",
    )
    sub.add_argument(
        "--flash",
        metavar="SIZE",
        type=_size,
        help="as in 48KiB: the most that a Cortex-M's whole file may take, or with --quantize for any other "
        "output, its constants; --quantize gives layers 4-bit weights until that fits",
    )
    sub.add_argument(
        "--epochs",
        metavar="N",
        type=_count,
        help="train for N passes over DATA with the rounding simulated, on its labels if it has any",
    )
    _add_dtype(sub)
    _add_winograd(sub)
    _add_c_file(sub, "NAME.c comes with NAME.h. The default target is portable.")
    _add_device_training(sub)
    _add_reading(sub)
    sub = command(_inspect.profile, "time each layer on random input", "resnet18 --batch 1")
    sub.add_argument("--training", action="store_true", help="time a training step, not inference")
    _add_losses(sub)
    _add_savings(sub)
    _add_device(_add_running(sub))
    return parser


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help=f"a .timl, .keras, .h5, .onnx, .tflite or .prototxt file, or one of {', '.join(MODELS)}",
    )
    add = parser.add_argument_group(
        "the model", "With several inputs or outputs, repeat an option with NAME= for each."
    ).add_argument
    add(
        "--weights",
        metavar="FILE",
        action=_Weights,
        help="a .safetensors file, or the .caffemodel of a .prototxt; with --quantize, also [NAME=]int4",
    )
    parser.set_defaults(weight_formats=None)
    add("--input-shape", **_by_name(_shape, "C,R,C"), help="one sample's shape, as in 3,224,224")
    add(
        "--mean",
        **_by_name(_mean, "MEAN"),
        help="subtract this from the input: a number, one a channel, or a .binaryproto",
    )
    add(
        "--scale",
        **_by_name(_numbers, "SCALE"),
        help="then multiply by this: a number such as 1/255, or one a channel",
    )
    add("--rate", metavar="HZ", type=_count, help="the samples a second of the sound it takes; it keeps this")
    add("--seconds", metavar="S", type=_number, help="the length of that sound; it keeps this too")
    add("--outputs", metavar="A,B", type=_names, action="extend", help="cut the model at these tensors")
    add(
        "--constants",
        metavar="NAME=VALUE",
        type=_constant,
        action=_ByName,
        help="fix an ONNX or TFLite model's input",
    )
    add("--phase", choices=("train", "test"), help="the phase of a .prototxt")
    add("--stateful", action=argparse.BooleanOptionalAction, help="keep recurrent state from call to call")


def _add_running(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("running")
    group.add_argument("--batch", metavar="N", type=_count, help="the batch size (default: the model's)")
    group.add_argument("--budget", metavar="SIZE", type=_size, help="the most memory to use, as in 64MiB")
    group.add_argument("--threads", metavar="N", type=_count, help="the threads to use (default: every CPU)")
    _add_winograd(group)
    return group


def _add_winograd(group: Any) -> None:
    group.add_argument(
        "--no-winograd", dest="winograd", action="store_false", default=None, help="keep convolutions direct"
    )


def _add_losses(group: Any) -> None:
    add = group.add_argument
    add(
        "--loss",
        **_by_name(partial(_one_of, LOSSES), "LOSS"),
        help=f"{', '.join(LOSSES)} (default: the model's); a classifier without Softmax needs it",
    )
    add("--loss-weight", **_by_name(_number, "W"), help="a factor on an output's loss; 0 leaves it out")
    add(
        "--label-smoothing",
        metavar="SHARE",
        type=_number,
        help="spread this much of a label over all classes",
    )
    add("--ignore-label", metavar="N", type=int, help="leave this label out of the loss and the accuracy")


def _add_optimizer(group: Any) -> None:
    add = group.add_argument
    add("--optimizer", choices=OPTIMIZERS, help="default: the model's, or sgd with momentum 0.9")
    add("--momentum", metavar="M", type=_number, help="for sgd")
    add("--nesterov", action="store_true", default=None, help="for sgd, make the momentum Nesterov's")
    add("--weight-decay", metavar="W", type=_number, help="the pull of the weights toward zero")
    add("--decay", choices=("all", "weights"), help="what it pulls; 'weights' spares biases and norms")
    add("--clip-norm", metavar="NORM", type=_number, help="scale the gradients down to at most this norm")


def _add_savings(group: Any) -> None:
    add = group.add_argument
    add("--micro-batch", metavar="N", type=_count, help="add up the gradients over parts of N samples")
    add("--compact", action="store_true", default=None, help="keep maps and optimiser state in 16 bits")


def _add_rates(group: Any) -> None:
    add = group.add_argument
    add("--lr", type=_number, help="the learning rate (default: the model's; 0.01 for sgd, else 0.001)")
    add("--lr-scale", **_by_name(_number, "F"), help="a factor on the rate of a layer, or of all under NAME")
    add("--schedule", choices=SCHEDULES, help="start a run whose rate falls from --lr")
    add("--warmup", metavar="EPOCHS", type=_number, help="for cosine, rise for this long first, as in 0.5")
    add("--final-lr", metavar="LR", type=_number, help="for cosine, the rate at the end (default: 0)")
    add("--every", metavar="EPOCHS", type=_count, help="for step, the epochs between drops")
    add("--factor", metavar="F", type=_number, help="for step, each drop's factor (default: 0.1)")


def _add_dtype(group: Any) -> None:
    group.add_argument("--dtype", choices=("float32", "float16"), help="float16 storage is for inference")


def _add_device(group: Any, add_dtype: Callable[[Any], None] = _add_dtype) -> None:
    group.add_argument("--device", help="cpu (the default), or for inference opencl, opencl:N or gles")
    add_dtype(group)


def _add_forecast_dtype(group: Any) -> None:
    text = "float16 storage is for inference; int8 forecasts a float model as if it were quantised"
    group.add_argument("--dtype", choices=("float32", "float16", "int8"), help=text)


def _add_c_file(parser: argparse.ArgumentParser, description: str) -> Any:
    group = parser.add_argument_group("a C file", description)
    add = group.add_argument
    add("--target", choices=TARGETS, metavar="NAME", help="the processor: %(choices)s")
    add("--ram", metavar="SIZE", type=_size, help="the most that the arena may take, as in 48KiB")
    text = "take raw values of this type (default: each input's own type)"
    add("--input-dtype", choices=("uint8", "int16", "float32"), help=text)
    text = (
        "take a camera's rows, as in 240,320,rgb565; add ',stretch' for the whole frame, and not its centre"
    )
    add("--camera", metavar="ROWS,COLS,FORMAT", type=_camera, help=text)
    return group


def _add_device_training(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training on the device")
    add = group.add_argument
    add("--training", action="store_true", help="add the backward pass and the optimiser to a C file")
    add("--batch", metavar="N", type=_count, help="the most samples in an update (default: the model's)")
    _add_optimizer(group)
    _add_losses(group)


def _add_memory(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--training", action="store_true", help="forecast training, not inference")
    _add_optimizer(parser)
    _add_losses(parser)
    _add_savings(parser)
    add("--classes", metavar="N", type=_count, help="the number of classes of a built-in model")
    add("--isa", choices=("generic", "avx2", "avx512", "neon"), help="forecast for another machine's CPU")
    add("--ranks", metavar="N", type=_count, default=1, help="forecast one of N MPI ranks")
    add("--measure", action="store_true", help="also run real steps, and report what the system saw")
    add("--json", action="store_true", help="print JSON, not tables")
    add("--plot", metavar="FILE", help="chart the memory over time in a .png, .svg or .pdf file")
    group = _add_c_file(parser, "With --target, it forecasts the file that convert writes.")
    group.add_argument("--flash", metavar="SIZE", type=_size, help="the most that a Cortex-M's file may take")
    _add_device(_add_running(parser), _add_forecast_dtype)


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help=f"a folder of class folders; an IDX, .npz, .mat or CSV file; or {', '.join(STANDARD_SETS)}",
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading data").add_argument
    add(
        "--label",
        metavar="COLUMN",
        default="auto",
        help="a CSV file's label: a name, a number from 0, or none",
    )
    add("--columns", metavar="A,B,C", type=_columns, help="its columns to take (default: all with numbers)")
    add("--missing", choices=MISSING_POLICIES, default="error", help="for its empty cells (default: error)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether it has a header (default: detected)")
    add("--delimiter", metavar="MARK", type=_delimiter, help="between its cells: a character, tab or space")
    add(
        "--classes",
        dest="class_names",
        metavar="A,B,C",
        type=_class_names,
        help="the names of the model's classes, in order (default: its own)",
    )
    add("--window", metavar="N", type=_count, help="cut the rows into sequences of N steps; a model keeps it")
    add(
        "--bgr",
        action=argparse.BooleanOptionalAction,
        help="read images in BGR order, as most Caffe models expect; a model keeps it",
    )


def _add_train(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="the .timl file to save after each epoch, or another format at the end",
    )
    add("--epochs", metavar="N", type=_count, default=1, help="passes over the data (default: 1)")
    validation = parser.add_mutually_exclusive_group().add_argument
    validation("--validation", metavar="DATA", help="test on this after each epoch")
    validation("--holdout", metavar="SHARE", type=_share, help="or test on this share of DATA, as in 0.2")
    add("--patience", metavar="N", type=_count, help="stop after N epochs of no gain there; keep the best")
    _add_optimizer(parser.add_argument_group("the optimiser"))
    _add_rates(parser.add_argument_group("the learning rate"))
    _add_losses(parser.add_argument_group("the loss"))
    add("--pad", metavar="N", type=_count, help="train on random crops of images with a border of N zeros")
    add("--mirror", action="store_true", help="mirror half of the training images")
    add("--shift", metavar="S", type=_number, help="move each training sound by up to S seconds")
    add("--gain", metavar="DB", type=_number, help="make it louder or quieter by up to DB decibels")
    add("--noise", metavar="FOLDER", help="add a quiet piece of one of these sounds to it")
    add("--seed", type=int, help="makes a run repeatable")
    add(
        "--normalize",
        action=argparse.BooleanOptionalAction,
        help="give each input channel mean 0 and deviation 1 on DATA",
    )
    add("--plot", metavar="FILE", help="draw the learning curves in a .png, .svg or .pdf file")
    _add_reading(parser)
    _add_savings(_add_running(parser))


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    add = parser.add_argument
    add("--top", metavar="K", type=_count, default=1, help="count a label among the K best as right")
    _add_losses(parser)
    add("--json", action="store_true", help="print JSON")
    add("--plot", metavar="FILE", help="draw the confusion matrix in a .png, .svg or .pdf file")
    _add_reading(parser)
    _add_device(_add_running(parser))


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="images, sounds, folders of them, or IDX, NumPy, .mat or CSV files",
    )
    add("--top", metavar="K", type=_count, default=1, help="show the K likeliest classes (default: 1)")
    add("--labels", metavar="FILE", help="the classes' names, one a line (default: those in the model)")
    add("--json", action="store_true", help="print a line of JSON for each sample")
    add("-o", "--output", metavar="FILE", help="save the whole outputs in a .npz file instead")
    _add_reading(parser)
    _add_device(_add_running(parser))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a whole number of at least 1")
    return int(text)


def _number(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a number such as 0.5 or 1/255")
    return value


def _numbers(text: str) -> float | list[float]:
    values = [_number(part) for part in text.split(",")]
    return values[0] if len(values) == 1 else values


def _mean(text: str) -> str | float | list[float]:
    return _numbers(text) if re.fullmatch(r"[-+\d.,/e ]+", text) else text


def _tolerance(text: str) -> float | None:
    if text.lower() == "none":
        return None
    with suppress(argparse.ArgumentTypeError):
        if (value := _number(text)) >= 0:
            return value
    raise argparse.ArgumentTypeError(f"found {text!r}, expected a number of at least 0, or none")


def _one_of(choices: Collection[str], text: str) -> str:
    if text not in choices:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected one of {', '.join(choices)}")
    return text


def _constant(text: str) -> dict[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        values = json.loads(f"[{value}]")
    except (ValueError, RecursionError):
        values = []
    if not name or not values:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a name and numbers, as in rate=16000")
    return {name: values[0] if len(values) == 1 else values}


def _names(text: str) -> list[str]:
    if not all(names := [name.strip() for name in text.split(",")]):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected names, as in boxes,scores")
    return names


def _columns(text: str) -> list[str]:
    names = [name.strip() for name in next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected names or numbers, as in x,y,z or 1,2,3")
    return names


def _class_names(text: str) -> list[str]:
    names = _columns(text)
    if len(set(names)) < max(2, len(names)):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected two or more names, as in cat,dog")
    return names


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if not is_delimiter(mark):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected tab, space or a character such as ';'")
    return mark


def _share(text: str) -> float:
    if not 0 < (value := _number(text)) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a share between 0 and 1")
    return value


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\(?\s*[1-9]\d*(\s*[,x]\s*[1-9]\d*){0,2}\s*\)?", text):
        raise argparse.ArgumentTypeError(
            f"found {text!r}, expected one sample's sizes without the batch, as in 3,224,224"
        )
    return tuple(map(int, re.findall(r"\d+", text)))


def _camera(text: str) -> tl.Camera:
    if not (found := re.fullmatch(r"(\d+)[,x](\d+),(\w+)(?:,(\w+))?", text.replace(" ", ""))):
        raise argparse.ArgumentTypeError(f"found {text!r}, expected ROWS,COLS,FORMAT, as in 240,320,rgb565")
    try:
        return tl.Camera(int(found[1]), int(found[2]), found[3], fit=found[4] or "crop")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
