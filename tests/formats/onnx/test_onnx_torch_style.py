"""PyTorch, there and back: a module comes in through ONNX, trains, and loads strictly into its class."""

import copy
import json
import pickle
import zipfile

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors

import timlpy as tl

torch = pytest.importorskip("torch")
pytest.importorskip("onnx")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have a lot to say

SCRIPT = {"dynamo": False, "do_constant_folding": False}
DYNAMO = {"dynamo": True, "optimize": False}


def block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class UNet(nn.Module):
    shapes = ((3, 12, 12),)

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.up = nn.ConvTranspose2d(8, 6, 2, stride=2)
        self.middle = nn.Sequential(nn.Conv2d(14, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.GELU())
        self.last = nn.Sequential(nn.Conv2d(10, 4, 3, padding=1), nn.InstanceNorm2d(4), nn.Conv2d(4, 2, 1))

    def forward(self, x):
        top = self.down[0](x)
        middle = self.down[1](F.max_pool2d(top, 2))
        x = self.middle(torch.cat([self.up(self.down[2](F.max_pool2d(middle, 2))), middle], 1))
        return self.last(torch.cat([F.interpolate(x, scale_factor=2, mode="bilinear"), top], 1))


class Bottleneck(nn.Module):
    def __init__(self, inputs, wide, outputs, stride):
        super().__init__()
        self.expand = block(inputs, wide, 1, activation=nn.Hardswish)
        self.depthwise = block(wide, wide, 5, stride, wide, nn.Hardswish)
        self.fc1, self.fc2 = nn.Conv2d(wide, 4, 1), nn.Conv2d(4, wide, 1)
        self.project = block(wide, outputs, 1, activation=nn.Identity)

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = self.project(y * F.hardsigmoid(self.fc2(self.fc1(F.adaptive_avg_pool2d(y, 1)).relu())))
        return x + y if x.shape[1:] == y.shape[1:] else y


class MobileNetV3(nn.Module):
    shapes = ((3, 16, 16),)

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1))
        self.features = nn.Sequential(block(3, 8, 3, 2), Bottleneck(8, 16, 6, 2), Bottleneck(6, 12, 6, 1))
        self.classifier = nn.Sequential(nn.Linear(6, 10), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(10, 3))

    def forward(self, x):
        return self.classifier(F.adaptive_avg_pool2d(self.features(x - self.mean), 1).flatten(1))


class TwoInputs(nn.Module):
    shapes = ((6, 5), (3,))

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.start = nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(3, 8)
        self.gru = nn.GRU(4, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.after = nn.GRU(8, 8, batch_first=True)
        self.head = nn.Linear(8 + 8 + 4, 2)

    def forward(self, x, facts):
        steps, last = self.gru(self.norm(self.embed(x)))
        after, _ = self.after(steps, self.start(facts).tanh().unsqueeze(0))
        return self.head(torch.cat([after[:, -1], steps.mean(1), last[-1]], 1))


class Plain(nn.Module):
    shapes = ((6, 5),)

    def __init__(self):
        super().__init__()
        self.both = nn.RNN(5, 4, bidirectional=True, batch_first=True)
        self.last = nn.RNN(8, 9, nonlinearity="relu", batch_first=True)

    def forward(self, x):
        return self.last(self.both(x)[0])[0][:, -1]


class Oddities(nn.Module):
    """Weights that lie in another order here, that a layer has and the module lacks, and the reverse."""

    shapes = ((3, 8),)

    def __init__(self):
        super().__init__()
        self.conv, self.slope = nn.Conv1d(3, 4, 3), nn.PReLU(4)
        self.gamma, self.h0 = nn.Parameter(torch.full((4, 1), 0.5)), nn.Parameter(torch.randn(1, 1, 4))
        self.lstm = nn.LSTM(4, 4, batch_first=True, bidirectional=True)
        self.plain = nn.LSTM(8, 4, batch_first=True, bias=False)
        self.norm, self.whole = nn.LayerNorm(4, bias=False), nn.LayerNorm((4, 6))
        self.head = nn.Linear(24, 2)

    def forward(self, x):
        x = self.lstm((self.slope(self.conv(x) + 1) * self.gamma).transpose(1, 2))[0]
        first = self.h0.expand(1, x.shape[0], 4)
        x = self.plain(x, (first, torch.zeros_like(first)))[0]
        return self.head(self.whole(self.norm(x).transpose(1, 2)).flatten(1))


def imported(module, folder, exporter=SCRIPT, **options):
    """The network, and a batch for it as tensors and as a dict."""
    tensors = tuple(torch.randn(4, *shape) for shape in module.shapes)
    names, path = [f"x{index}" for index in range(len(tensors))], folder / "module.onnx"
    torch.onnx.export(module.eval(), tensors, path, input_names=names, verbose=False, **exporter)
    net = tl.load(path, threads=1, seed=0, max_batch_size=4, **options)
    x = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
    return net, tensors, x if len(x) > 1 else x["x0"]


def give_back(net, module):
    state = net.state_dict(style="torch")
    assert {key: (value.shape, str(value.dtype)) for key, value in state.items()} == {
        key: (tuple(value.shape), str(value.numpy().dtype)) for key, value in module.state_dict().items()
    }
    module.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()}, strict=True)


def assert_agree(net, module, tensors, x):
    with torch.no_grad():
        assert_close(net.predict(x), module.eval()(*tensors).numpy())


@pytest.mark.parametrize(
    ("kind", "exporter"),
    [
        *((kind, SCRIPT) for kind in (UNet, MobileNetV3, TwoInputs, Plain, Oddities)),
        (TwoInputs, SCRIPT | {"opset_version": 13}),
        *((kind, DYNAMO) for kind in (UNet, TwoInputs)),
    ],
)
def test_there_and_back(kind, exporter, tmp_path):
    torch.manual_seed(0)
    module = kind()
    before = copy.deepcopy(module.state_dict())
    net, tensors, x = imported(module, tmp_path, exporter, optimizer=tl.Adam(0.01), loss="mse")
    assert_agree(net, module, tensors, x)
    y = np.random.default_rng(0).normal(size=net.predict(x).shape)
    losses = [net.train_step(x, y) for _ in range(8)]
    assert losses[-1] < losses[0]

    give_back(net, module)
    assert_agree(net, module, tensors, x)
    assert [key for key, value in module.named_parameters() if torch.equal(value, before[key])] == []

    other = kind()
    net.load_state_dict(other.state_dict())
    assert_agree(net, other, tensors, x)


def test_one_step_moves_the_weights_as_in_pytorch(tmp_path):
    """Both of a GRU's outputs come from one layer, and not from twins that learn apart."""
    torch.manual_seed(0)
    module = TwoInputs()
    net, tensors, x = imported(module, tmp_path, optimizer=tl.SGD(1.0), loss="mse")
    before = net.state_dict(style="torch")
    net.train_step(x, np.ones((4, 2)))
    F.mse_loss(module(*tensors), torch.ones(4, 2)).backward()
    moves = {key: before[key] - value for key, value in net.state_dict(style="torch").items()}
    assert_small(
        gradient_errors(moves, {key: each.grad.numpy() for key, each in module.named_parameters()}), 1e-3
    )


def test_the_names_go_wherever_the_layers_do(tmp_path):
    net, _, x = imported(Oddities(), tmp_path, loss="mse")
    net.train_step(x, np.ones((4, 2)))
    net.save(tmp_path / "net.timl")
    others = [
        tl.load(tmp_path / "net.timl"),
        pickle.loads(pickle.dumps(net)),
        net.copy(input_shape=(3, 8)),
        net.share(),
        tl.Network(net.layers),
        tl.Network(pickle.loads(pickle.dumps(net.layers))),
    ]
    for other in others:
        assert_same_bits(other.state_dict(style="torch"), net.state_dict(style="torch"))
        assert set(other.gradients(x, np.ones((4, 2)))) == set(net.gradients(x, np.ones((4, 2))))


def test_a_new_head_goes_by_its_own_name(tmp_path):
    module = MobileNetV3()
    base, tensors, x = imported(module, tmp_path)
    assert "classifier.3.weight" not in base.state_dict(), "by default, an output keeps its tensor's name"
    base.load_state_dict(module.state_dict() | {"classifier.3.weight": np.zeros(1)}, skip=["classifier.3"])
    net = tl.Network([*base.layers[:-1], tl.Linear(5, name="classifier.3")])
    module.classifier[3] = nn.Linear(10, 5)
    give_back(net, module)
    assert_agree(net, module, tensors, x)


@pytest.mark.parametrize(
    ("kind", "exporter"),
    [(MobileNetV3, {"dynamo": False}), (TwoInputs, {"dynamo": False}), (MobileNetV3, {"dynamo": True})],
)
def test_a_folded_file_says_how_to_export(kind, exporter, tmp_path):
    module = kind()
    net, tensors, x = imported(module, tmp_path, exporter)
    assert_agree(net, module, tensors, x)
    net.load_state_dict(net.state_dict())
    for call in lambda: net.state_dict(style="torch"), lambda: net.load_state_dict(module.state_dict()):
        with pytest.raises(ValueError, match=r"do_constant_folding=False.*optimize=False"):
            call()


class Small(nn.Sequential):
    shapes = ((2, 6),)


def test_keys_that_fit_both_styles(tmp_path):
    """A sequence lies here as (steps, channels), so the Linear's columns are in another order."""
    module = Small(nn.Conv1d(2, 3, 3), nn.Flatten(), nn.Linear(12, 2), nn.Softmax(1))
    net, tensors, x = imported(module, tmp_path)
    ours, theirs = net.state_dict(), net.state_dict(style="torch")
    assert list(ours) == list(theirs) and not np.array_equal(ours["2.weight"], theirs["2.weight"])
    for state, style in (ours, None), (theirs, None), (module.state_dict(), None), (dict(theirs), "torch"):
        net.load_state_dict(state, style=style)
        assert_agree(net, module, tensors, x)


def test_what_the_module_could_not_take_is_refused(tmp_path):
    def trained(*parts, thaw=False):
        net, _, x = imported(Small(*parts), tmp_path, loss="mse")
        net.state_dict(style="torch")
        for layer in net.layers if thaw else ():
            layer.trainable = True
        net.train_step(x, np.ones((4, 2, 6)))
        return net

    with pytest.raises(ValueError, match=r"'0\.weight' is one value"):
        trained(nn.PReLU()).state_dict(style="torch")
    with pytest.raises(ValueError, match="has changed, but is no weight of the module"):
        trained(nn.LayerNorm(6, elementwise_affine=False), thaw=True).state_dict(style="torch")


def test_a_buffer_that_became_arithmetic_cannot_change(tmp_path):
    module = MobileNetV3()
    net = imported(module, tmp_path)[0]
    with pytest.raises(ValueError, match="'mean' differs from the ONNX file's"):
        net.load_state_dict(module.state_dict() | {"mean": torch.zeros(1, 3, 1, 1)})


@pytest.mark.parametrize(
    "origins",
    [
        [],
        {"named": 1},
        {"named": {"weight": {}}},
        {"constants": {"a": {"dtype": "O", "shape": [], "values": [1]}}},
    ],
)
def test_damaged_names_in_a_timl_file(origins, tmp_path):
    tl.Network([tl.Input((2,))]).save(tmp_path / "good.timl")
    description = json.loads(zipfile.ZipFile(tmp_path / "good.timl").read("network.json"))
    description["layers"][0]["origins"] = origins
    with zipfile.ZipFile(tmp_path / "bad.timl", "w") as archive:
        archive.writestr("network.json", json.dumps(description))
    with pytest.raises(tl.FormatError, match="origins"):
        tl.load(tmp_path / "bad.timl")


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.batch_norm1 = nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4)
        self.lstm1 = nn.LSTM(4, 5, batch_first=True, proj_size=3)
        self.gru1, self.linear1 = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        x = self.batch_norm1(self.conv1(x.transpose(1, 2))).transpose(1, 2)
        return self.linear1(self.gru1(self.lstm1(x)[0])[0][:, -1])


def test_a_network_that_was_built_here():
    layers = [tl.Conv(4, 3), tl.BatchNorm(), tl.LSTM(5, projection=3, sequence=True), tl.GRU(4), tl.Linear(2)]
    net, module, x = tl.Network([tl.Input((6, 3)), *layers], seed=0), Native(), torch.randn(4, 6, 3)
    give_back(net, module)
    assert_agree(net, module, (x,), x.numpy())
    net.train_step(x.numpy(), np.ones((4, 2)))
    with pytest.raises(ValueError, match=r"PyTorch has no lstm1\.bias_projection"):
        net.state_dict(style="torch")

    module = Native()
    net.load_state_dict(module.state_dict())
    assert_agree(net, module, (x,), x.numpy())
    kept, state = net.state_dict(), Native().state_dict()
    with pytest.raises(ValueError, match=r"lstm1\.bias_hh_l0: expected shape \(20,\), found \(1,\)"):
        net.load_state_dict(state | {"lstm1.bias_hh_l0": np.zeros(1)})
    del state["gru1.bias_hh_l0"]
    with pytest.raises(ValueError, match=r"found nothing for 'gru1\.bias_hh_l0'$"):
        net.load_state_dict(state)
    assert_same_bits(net.state_dict(), kept)


def test_what_pytorch_has_no_layer_for():
    net = tl.Network([tl.Input((6, 3)), tl.LSTM(2, peephole=True)])
    with pytest.raises(ValueError, match="lstm1 has peephole=True, which PyTorch's LSTM does not"):
        net.state_dict(style="torch")
    with pytest.raises(ValueError, match="style"):
        net.state_dict(style="keras")
