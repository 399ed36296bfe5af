"""Models from both of PyTorch's exporters, against ONNX Runtime.

The dynamo exporter takes seconds a model, so it gets a few of them, unless TIMLPY_TEST_SEEDS asks for more.
"""

import os

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.onnx_graphs import assert_imports, kinds

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have a lot to say

IMAGE, SEQUENCE = (3, 12, 10), (7, 5)


class Model(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def cbr(inputs, outputs, kernel=3, activation=nn.ReLU, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def on_image(function, *parts):
    return IMAGE, nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), Model(function, *parts))


def chain(*parts):
    return on_image(lambda x, inner: inner(x), nn.Sequential(*parts))


def recurrent(function, outputs=4, batch_first=True, **options):
    lstm = nn.LSTM(5, 4, batch_first=batch_first, **options)
    return SEQUENCE, Model(lambda x, lstm, head: head(function(x, lstm)), lstm, nn.Linear(outputs, 3))


def squeeze_excite(x, down, up):
    gate = up(F.relu(down(x.mean((2, 3))))).sigmoid()
    return x * gate.view(x.size(0), -1, 1, 1).expand_as(x)


def shuffle(x, conv):
    left, right = x.chunk(2, 1)
    x = torch.cat([left, conv(right)], 1)
    return x.view(x.size(0), 2, 4, 12, 10).transpose(1, 2).reshape(x.size(0), 8, 12, 10)


def both_finals(x, lstm):
    final = lstm(x)[1][0]
    return torch.cat([final[-2], final[-1]], 1)


def both_ends(x, lstm):
    steps = lstm(x)[0]
    return torch.cat([steps[:, -1, :4], steps[:, 0, 4:]], 1)


def attend(x, lstm):
    steps = lstm(x)[0]
    return (steps * steps.mean(2, keepdim=True).softmax(1)).sum(1)


def given_zeros(x, lstm):
    return lstm(x, (torch.zeros(1, x.size(0), 4), torch.zeros(1, x.size(0), 4)))[0][:, -1, :]


def normalised(x, conv):
    mean, deviation = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]]).view(2, 1, 3, 1, 1)
    return conv((x - mean) / deviation)


MODELS = {  # by name: how to build it, and the layers that it must become where that is settled
    "classifier": (
        lambda: chain(
            nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True), nn.Flatten(), nn.Linear(240, 4), nn.Softmax(1)
        ),
        "Conv Nonlinear Pooling Linear Softmax",
    ),
    "view": (lambda: on_image(lambda x, fc: fc(x.view(x.size(0), -1)), nn.Linear(960, 4)), "Conv Linear"),
    "residual": (
        lambda: on_image(lambda x, a, b: F.relu(x + b(a(x))), cbr(8, 8), cbr(8, 8, activation=nn.Identity)),
        "Conv Conv Nonlinear Conv Add Nonlinear",
    ),
    "squeeze_excite": (
        lambda: on_image(squeeze_excite, nn.Linear(8, 2), nn.Linear(2, 8)),
        "Conv Pooling Linear Nonlinear Linear Nonlinear Reshape Multiply",
    ),
    "inception": (
        lambda: on_image(
            lambda x, *arms: torch.cat([arm(x) for arm in arms], 1),
            *(nn.Conv2d(8, 3, (1, 5), padding=(0, 2)), nn.AvgPool2d(3, 1, 1), nn.MaxPool2d(3, 1, 1)),
        ),
        "Conv Conv Pooling Pooling Concat",
    ),
    "dense_block": (
        lambda: on_image(lambda x, a, norm: norm(torch.cat([x, a(x)], 1)), cbr(8, 4), nn.BatchNorm2d(12)),
        "Conv Conv Nonlinear Concat BatchNorm",
    ),
    "mobilenet_v2": (
        lambda: chain(cbr(8, 16, 1, nn.ReLU6), cbr(16, 16, 3, nn.ReLU6, groups=16, stride=2)),
        "Conv Conv Nonlinear Conv Nonlinear",
    ),
    "mobilenet_v3": (
        lambda: on_image(
            lambda x, a, gate: (y := a(x)) * gate(y),
            cbr(8, 8, 5, nn.Hardswish, groups=8),
            nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid()),
        ),
        "Conv Conv Nonlinear Pooling Conv Nonlinear Multiply",
    ),
    "activations": (
        lambda: chain(nn.SiLU(), nn.PReLU(8), nn.ELU(0.5), nn.PReLU(), nn.LeakyReLU(0.2), nn.Tanh()),
        "Conv" + " Nonlinear" * 6,
    ),
    "clamps": (lambda: on_image(lambda x: F.hardtanh(x) + x.clamp(min=0.2) - x * F.relu6(x + 3) / 6), None),
    "adaptive": (
        lambda: chain(nn.AdaptiveAvgPool2d((6, 5)), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)),
        "Conv Pooling Pooling Linear",
    ),
    "squeezed": (
        lambda: on_image(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze(3).squeeze(2).softmax(1)),
        None,
    ),
    "same_padding": (
        lambda: chain(nn.Conv2d(8, 4, 4, padding="same"), nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4, 4, 3, 2)),
        "Conv Conv Conv",
    ),
    "reflection": (lambda: chain(nn.Conv2d(8, 4, 3, padding=2, dilation=2, padding_mode="reflect")), None),
    "local_response": (lambda: chain(nn.LocalResponseNorm(5, alpha=0.8, k=2)), "Conv Norm"),
    "local_response_1d": (lambda: (SEQUENCE, nn.LocalResponseNorm(3, alpha=0.8)), "Transpose Norm Transpose"),
    "shuffle": (lambda: on_image(shuffle, nn.Conv2d(4, 4, 1)), None),
    "channels_last_linear": (
        lambda: on_image(lambda x, fc: fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.Linear(8, 5)),
        "Conv Conv",
    ),
    "normalised": (lambda: (IMAGE, Model(normalised, nn.Conv2d(3, 2, 3))), None),
    "two_heads": (lambda: on_image(lambda x, a: (x.softmax(1), a(x), x), nn.Conv2d(8, 2, 1)), None),
    "mlp": (
        lambda: (
            (9,),
            nn.Sequential(nn.Linear(9, 6), nn.ReLU(), nn.BatchNorm1d(6), nn.Linear(6, 1), nn.Sigmoid()),
        ),
        "Linear Nonlinear BatchNorm Linear Nonlinear",
    ),
    "conv1d": (
        lambda: (
            (4, 16),
            nn.Sequential(
                *(nn.Conv1d(4, 6, 3, padding=1), nn.ReLU(), nn.BatchNorm1d(6), nn.MaxPool1d(2)),
                *(
                    nn.Conv1d(6, 6, 3, dilation=2, groups=2),
                    nn.AdaptiveAvgPool1d(1),
                    nn.Flatten(),
                    nn.Linear(6, 2),
                ),
            ),
        ),
        "Transpose Conv Nonlinear BatchNorm Pooling Conv Pooling Reshape Linear",
    ),
    "conv_lstm": (
        lambda: (
            SEQUENCE,
            Model(
                lambda x, conv, lstm: lstm(conv(x.transpose(1, 2)).permute(2, 0, 1))[0][-1],
                *(nn.Conv1d(5, 6, 3), nn.LSTM(6, 4)),
            ),
        ),
        "Conv LSTM",
    ),
    "image_lstm": (
        lambda: on_image(
            lambda x, lstm: lstm(x.flatten(1, 2).permute(2, 0, 1))[0].transpose(0, 1), nn.LSTM(96, 4)
        ),
        None,
    ),
    "last_step": (lambda: recurrent(lambda x, lstm: lstm(x)[0][:, -1]), "LSTM Linear"),
    "given_zeros": (lambda: recurrent(given_zeros), "LSTM Linear"),
    "every_step": (lambda: recurrent(lambda x, lstm: lstm(x)[0]), "LSTM Linear"),
    "middle_step": (lambda: recurrent(lambda x, lstm: lstm(x)[0].relu()[:, 2]), None),
    "stacked": (lambda: recurrent(lambda x, lstm: lstm(x)[1][0][-1], num_layers=3), "LSTM LSTM LSTM Linear"),
    "time_major": (
        lambda: recurrent(lambda x, lstm: lstm(x.transpose(0, 1))[0].mean(0), batch_first=False, bias=False),
        "LSTM Pooling Reshape Linear",
    ),
    "bidirectional_steps": (
        lambda: recurrent(lambda x, lstm: lstm(x)[0], 8, bidirectional=True),
        "LSTM LSTM Concat Linear",
    ),
    "bidirectional_last": (lambda: recurrent(lambda x, lstm: lstm(x)[0][:, -1], 8, bidirectional=True), None),
    "bidirectional_ends": (lambda: recurrent(both_ends, 8, bidirectional=True), "LSTM LSTM Concat Linear"),
    "bidirectional_stacked": (
        lambda: recurrent(both_finals, 8, bidirectional=True, num_layers=2),
        "LSTM LSTM Concat LSTM LSTM Concat Linear",
    ),
    "attention": (lambda: recurrent(attend), None),
}
LEGACY_SETTINGS = [(None, 17), (1, 11)]  # batch, opset
WITH_DYNAMO = [("squeeze_excite", None), ("local_response", None), ("bidirectional_last", 1)]  # model, batch
if "TIMLPY_TEST_SEEDS" in os.environ:
    LEGACY_SETTINGS += [(3, 20), (None, 13)]
    WITH_DYNAMO = [(name, batch) for name in MODELS for batch in (None, 1)]


def export(name, path, batch, **options):
    """`batch` is a size, or None for a dynamic one."""
    torch.manual_seed(0)
    shape, model = MODELS[name][0]()
    with torch.no_grad():
        model(torch.randn(8, *shape) + 1)  # moves the running statistics
    if batch is None and options["dynamo"]:
        options["dynamic_shapes"] = ({0: torch.export.Dim("batch")},)
    elif batch is None:
        options["dynamic_axes"] = {"x": {0: "batch"}}
    torch.onnx.export(
        model.eval(), (torch.randn(batch or 2, *shape),), path, input_names=["x"], verbose=False, **options
    )
    return model


@pytest.mark.parametrize(("batch", "opset"), LEGACY_SETTINGS)
@pytest.mark.parametrize("name", MODELS)
def test_legacy_exporter(name, batch, opset, tmp_path):
    export(name, tmp_path / "model.onnx", batch, dynamo=False, opset_version=opset)
    layers = kinds(assert_imports(tmp_path / "model.onnx"))
    assert MODELS[name][1] in (None, layers)


@pytest.mark.parametrize(("name", "batch"), WITH_DYNAMO)
def test_dynamo_exporter(name, batch, tmp_path):
    pytest.importorskip("onnxscript")
    export(name, tmp_path / "model.onnx", batch, dynamo=True)
    layers = kinds(assert_imports(tmp_path / "model.onnx"))
    assert MODELS[name][1] in (None, layers)


@pytest.mark.parametrize("name", ["squeeze_excite", "shuffle", "clamps", "local_response"])
def test_gradients_reach_the_first_layer_as_in_pytorch(name, tmp_path):
    model = export(name, tmp_path / "model.onnx", None, dynamo=False)
    net = assert_imports(tmp_path / "model.onnx")
    x = torch.randn(4, *IMAGE)
    result = model(x)
    y = torch.randn_like(result)
    F.mse_loss(result, y).backward()
    gradients = net.gradients(np.asarray(x), np.asarray(y))
    assert set(gradients) == set(dict(model.named_parameters()))
    for key, parameter in model.named_parameters():
        assert_close(gradients[key], parameter.grad, what=key)
