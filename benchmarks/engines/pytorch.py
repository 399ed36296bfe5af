"""PyTorch in three modes, with in-place activations, fused SGD and denormals flushed."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
import torch._dynamo  # torch.optim loads it late, and its 100 MiB are imports, not training
from torch import fx, nn

from benchmarks.engines import LEARNING_RATE, MOMENTUM, Job, Step
from benchmarks.files import FILES
from benchmarks.graph import Graph, Node, Shape
from benchmarks.modules import MODULES
from benchmarks.workloads import WORKLOADS

_ACTIVATIONS = {
    "relu": lambda: nn.ReLU(inplace=True),
    "relu6": lambda: nn.ReLU6(inplace=True),
    "silu": nn.SiLU,  # in place, it would first copy its input for backward
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
}


class Recurrent(nn.Module):
    def __init__(self, kind: str, features: int, channel: int, sequence: bool = False) -> None:
        super().__init__()
        self.cells, self.sequence = getattr(nn, kind)(features, channel, batch_first=True), sequence

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = self.cells(x)[0]
        return steps if self.sequence else steps[:, -1]


def build(graph: Graph) -> nn.Module:
    """The network up to its logits. Its generated `forward` drops each map after its last use."""
    code, modules = fx.Graph(), nn.Module()
    values = [code.placeholder("x")]
    for position, node in enumerate(graph.nodes[1:], 1):
        inputs = tuple(values[source] for source in node.inputs)
        if node.kind == "Add":
            values.append(code.call_function(operator.iadd, inputs))
        elif node.kind == "Multiply":
            values.append(code.call_function(operator.mul, inputs))
        elif node.kind == "Concat":
            values.append(code.call_function(torch.cat, (inputs, 1)))
        else:
            modules.add_module(f"layer{position}", _module(node, graph.nodes[node.inputs[0]].shape))
            values.append(code.call_module(f"layer{position}", inputs))
    code.output(values[-1])
    return fx.GraphModule(modules, code)


def _module(node: Node, source: Shape) -> nn.Module:
    given = node.arguments
    window = [given.get(key) for key in ("kernel", "stride", "padding")]
    match node.kind:
        case "Conv":
            more = {key: given[key] for key in ("groups", "bias", "dilation") if key in given}
            return nn.Conv2d(source[0], given["channel"], *window, **more)
        case "ConvTranspose":
            return nn.ConvTranspose2d(source[0], given["channel"], *window)
        case "Pooling" if given["kernel"] == "global":
            return nn.AdaptiveAvgPool2d(1)
        case "Pooling" if given.get("method") == "mean":
            # Told to count padding, ncnn would also count the overhang of a rounded-up window.
            return nn.AvgPool2d(*window, ceil_mode=given["ceil"], count_include_pad=given["padding"] > 0)
        case "Pooling":
            return nn.MaxPool2d(*window, ceil_mode=given["ceil"])
        case "Linear":
            linear = nn.Linear(math.prod(source), given["channel"])
            return nn.Sequential(nn.Flatten(), linear) if len(source) > 1 else linear
        case "Nonlinear":
            return _ACTIVATIONS[given["function"]]()
        case "BatchNorm":
            return (nn.BatchNorm2d if len(source) == 3 else nn.BatchNorm1d)(source[0])
        case "GroupNorm":
            return nn.GroupNorm(given["groups"], source[0])
        case "LayerNorm":
            return nn.LayerNorm(source[-1])
        case "Resize":
            return nn.Upsample(scale_factor=given["scale"], mode="bilinear")
        case "Norm":
            return nn.LocalResponseNorm(given["size"])
        case "Dropout":
            return nn.Dropout(given["probability"])
        case "LSTM" | "GRU":
            return Recurrent(node.kind, source[-1], **given)
        case "Reshape" if len(node.shape) == 1:
            return nn.Flatten()
    raise ValueError(f"no PyTorch module for {node}")


@torch.no_grad()
def calibrate(model: nn.Module, x: torch.Tensor) -> None:
    """Give BatchNorm real statistics. With its initial ones the maps fade, and any output would match."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model(x)
    model.eval()


def _set_up(job: Job) -> None:
    torch.set_flush_denormal(True)  # before the threads start, so that they inherit it
    torch.set_num_threads(job.threads)
    torch.manual_seed(0)


def _start(job: Job) -> nn.Module:
    _set_up(job)
    return build(job.graph())


def module_of(job: Job) -> tuple[nn.Module, torch.Tensor]:
    """One of benchmarks/modules.py, with the same weights each time, and its input."""
    _set_up(job)
    module, x = MODULES[job.workload](), torch.from_numpy(FILES[job.workload].inputs()["x"])
    calibrate(module, x)
    return module, x


def train(job: Job, channels_last: bool = False, compiled: bool = False) -> Step:
    model = _start(job)
    x, y = job.batch()
    layout = torch.channels_last if channels_last and x.ndim == 4 else torch.contiguous_format
    model.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)

    judge = nn.functional.mse_loss if WORKLOADS[job.workload].regresses else nn.functional.cross_entropy

    def forward(samples: torch.Tensor, targets: torch.Tensor) -> Any:
        return judge(model(samples), targets)

    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(torch.from_numpy(x).contiguous(memory_format=layout), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def predict(job: Job) -> Step:
    with torch.device("meta"):
        model = _start(job).eval()
    model.load_state_dict(torch.load(job.file(".pt"), mmap=True), assign=True)
    x = job.samples()

    @torch.inference_mode()
    def step() -> Any:
        return model(torch.from_numpy(x)).softmax(1).numpy()

    return step


def run_file(job: Job) -> Step:
    module, x = module_of(job)
    samples = x.numpy()
    return torch.inference_mode()(lambda: module(torch.from_numpy(samples)).numpy())
