"""`timlpy convert`."""

from __future__ import annotations

import warnings
from argparse import Namespace

import timlpy as tl
from timlpy._backends.c_source.costs import targets_with_flash
from timlpy._formats import C_SUFFIXES, c_files, c_library, check_destination, suffix
from timlpy._model.counts import multiply_adds
from timlpy._support.text import printable

from ._model import c_options, has_c_options, is_untrained, open_model, report_saved
from ._quantize import quantized
from ._tables import TABLE_OPTIONS, is_for_a_table


def convert(arguments: Namespace) -> None:
    _check_options(arguments)
    net = open_model(arguments)
    if is_untrained(arguments) and not arguments.training:
        warnings.warn(f"{arguments.model} comes without weights, so random ones are saved", stacklevel=1)
    whole, net = net, _converted(net, arguments)
    if suffix(arguments.output) in C_SUFFIXES:
        _save_as_c(net, arguments)
    else:
        net.save(arguments.output, state=arguments.state)
        report_saved(arguments.output)
    if arguments.sliding:
        call, window = (sum(map(multiply_adds, each.layers)) for each in (net, whole))
        print(f"a call takes {call:,} multiply-adds, where the whole window takes {window:,}")
    for name, delay in net._delay.items():
        if delay:
            print(f"the first {delay} outputs of {printable(name)} are warm-up")


def _converted(given: tl.Network, arguments: Namespace) -> tl.Network:
    """`quantize` limits only the constants, so it runs again where they leave too little for the code."""
    constants = arguments.flash
    while True:
        net = given
        if arguments.quantize is not None:
            net = quantized(given, Namespace(**vars(arguments) | {"flash": constants}))
        result = net.stream(arguments.stream, window=arguments.sliding) if arguments.stream else net
        if arguments.quantize is None or not (excess := _excess_flash(result, arguments)):
            return result
        constants = net.memory(target="portable").read_only - excess
        print(f"with its code, the file is {excess:,} bytes too large; the constants must fit {constants:,}")
        if constants <= 0:
            return result


def _limits_the_file(arguments: Namespace) -> bool:
    return arguments.flash is not None and arguments.target in targets_with_flash()


def _excess_flash(net: tl.Network, arguments: Namespace) -> int:
    if not _limits_the_file(arguments):
        return 0
    options = c_options(arguments)
    net.memory(**options)  # so that a lack of RAM is not taken for one of flash
    try:
        net.memory(**options, flash=arguments.flash)
    except tl.MemoryBudgetError as error:
        return int(error.minimum - arguments.flash)
    return 0


def _check_options(arguments: Namespace) -> None:
    """Before the model is read and calibrated, which may take long."""
    if suffix(arguments.output) in C_SUFFIXES:
        writer = c_files if suffix(arguments.output) == ".c" else c_library
        writer.stem_of(arguments.output)
        writer.check_replaceable(arguments.output)
    else:
        check_destination(arguments.output)
        if arguments.target or arguments.training or has_c_options(arguments):
            raise ValueError(
                "--target, --ram, --training, --input-dtype and --camera go with a .c file or a .zip"
            )
    if arguments.sliding and not arguments.stream:
        raise ValueError("--sliding goes with --stream STEPS")
    if arguments.quantize is None and is_for_a_table(arguments):
        raise ValueError(f"{TABLE_OPTIONS} go with --quantize DATA")
    if arguments.quantize is None and arguments.flash is not None and not _limits_the_file(arguments):
        raise ValueError("--flash goes with --quantize DATA, or with a Cortex-M as the --target")
    formats = arguments.maps or arguments.weight_formats
    if arguments.quantize is None and ("tolerance" in arguments or formats):
        raise ValueError("--tolerance, --maps and a format in --weights go with --quantize DATA")
    if arguments.quantize is None and arguments.epochs:
        raise ValueError("--epochs goes with --quantize DATA; to train a float model, use 'timlpy train'")
    if suffix(arguments.model) == ".prototxt" and is_untrained(arguments) and not _is_for_training(arguments):
        raise ValueError(
            f"{arguments.model} holds no weights, so {arguments.output} would predict from random ones; "
            "give --weights, or convert it to a .timl file to train"
        )
    if arguments.quantize is not None and suffix(arguments.output) == ".onnx":
        raise ValueError("ONNX is written only in float, so --quantize goes with a .timl, .tflite or .c file")
    if arguments.quantize is not None and arguments.training:
        raise ValueError("--quantize leaves --training nothing to train, as int8 layers are frozen")


def _is_for_training(arguments: Namespace) -> bool:
    return bool(arguments.training) or (suffix(arguments.output) == ".timl" and arguments.quantize is None)


def _save_as_c(net: tl.Network, arguments: Namespace) -> None:
    options = c_options(arguments)
    if _limits_the_file(arguments):
        options["flash"] = arguments.flash
    net.save(arguments.output, state=arguments.state, **options)
    report = net.memory(**options)
    if suffix(arguments.output) == ".c":
        print(f"saved {printable(arguments.output)} and {printable(c_files.header_of(arguments.output))}")
    else:
        report_saved(arguments.output)
    flash = f"{report.read_only:,} bytes of flash besides the code"
    if report.flash:
        flash = report._estimates("{:,} bytes".format)
    print(f"{options['target']}: {report.working:,} bytes of RAM, and {flash}")
    print(*report._ports, sep="\n")
