"""What a random network has in it, as (kind, name, value), to show that the draws reach everything."""

import numpy as np


def layer_features(net, layer):
    kind, options = layer._kind, layer._arguments()
    shapes = [net[name]._shape for name in layer.inputs or ()] or [layer._raw_shape]
    yield kind, "rank", len(shapes[0])
    yield kind, "channels", "over 64" if layer.channel > 64 else layer.channel
    yield kind, "frozen", not layer.trainable
    for name, value in options.items():
        yield kind, name, value if isinstance(value, bool | str | None) else f"{np.ndim(value)}-d"
    yield kind, "inputs", len(layer.inputs)
    for name in layer.inputs:
        yield kind, "after", net[name]._kind
        yield net[name]._kind, "before", kind
    if "groups" in options:
        inputs = net[layer.inputs[0]].channel
        yield kind, "grouped", 1 < options["groups"] < inputs
        yield kind, "by_channel", 1 < options["groups"] == inputs
    if kind in ("conv", "conv_transpose", "pooling"):
        kernel, stride, dilation, padding = layer._window
        yield kind, "oblong", len(shapes[0]) == 3 and kernel[0] != kernel[1]
        yield kind, "strided", max(stride) > 1
        yield kind, "dilated", max(dilation) > 1
        yield kind, "uneven", padding[:2] != padding[2:]
    if kind == "conv":
        yield kind, "depthwise", 1 < options["groups"] == inputs == layer.channel
        yield kind, "multiplied", 1 < options["groups"] == inputs < layer.channel
        roomy = min(inputs, layer.channel) >= 16 * options["groups"] and min(layer.row, layer.col) >= 7
        yield kind, "winograd", roomy and kernel[0] == kernel[1] in (3, 5) and max(*stride, *dilation) == 1
    if kind == "concat":
        yield kind, "along_channels", layer.channel > net[layer.inputs[0]].channel
    if kind in ("add", "multiply", "maximum"):
        yield kind, "broadcast", len(set(shapes)) > 1
        yield kind, "three", len(shapes) > 2
        yield kind, "vector", len(set(map(len, shapes))) > 1
        for shape in (shape for shape in shapes if len(shape) == len(layer._shape)):
            yield from ((kind, "spread", axis + 1) for axis, n in enumerate(shape) if n < layer._shape[axis])
    if kind == "conv_transpose":
        yield kind, "lengthened", np.any(options["output_padding"])
    if kind == "slice":
        yield from [(kind, "along", layer.slice_params.axis), (kind, "by", options["step"])]
    if kind == "pad":
        yield kind, "zeros", options["mode"] == "constant" and not options["value"]
    if kind == "input":
        yield kind, "bordered", np.any(options["padding"])


def features(case):
    net = case.build()
    name, settings = case.optimizer
    found = {feature for layer in net.layers for feature in layer_features(net, layer)}
    found |= {(name, key, True) for key in settings} | {("lr", "function", callable(settings["lr"]))}
    heads = case.heads if isinstance(case.heads, dict) else {net.outputs[-1]: case.heads}
    for output, head in heads.items():
        found |= {(head.loss, "after", net[output]._kind), (head.loss, "rank", len(head.shape))}
        found |= {("network", "one_hot", head.one_hot)}
    counts = {"inputs": len(net.inputs), "outputs": len(net.outputs), "trained": len(heads)}
    found |= {("network", *count) for count in counts.items()} | {
        ("network", "idle", len(heads) < len(net.outputs))
    }
    return found | {
        ("network", key, "dict" if isinstance(value, dict) else True) for key, value in case.options.items()
    }


def missing(wanted, cases):
    wanted = {
        (kind, name, value) for kind, names, values in wanted for name in names.split() for value in values
    }
    return wanted - set().union(*map(features, cases))
