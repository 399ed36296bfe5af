"""Small versions of detection, segmentation, OCR and audio networks, from PyTorch's exporters."""

import ast
import os

import pytest
from helpers.compare import assert_close
from helpers.onnx_graphs import assert_imports, onnx

import timlpy as tl

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have a lot to say


class Lazy(nn.Module):
    """A network that is written as one function. Its parts are made in the first call."""

    def __init__(self, function):
        super().__init__()
        self.function, self.parts, self.used = function, nn.ModuleList(), 0

    def forward(self, x):
        self.used = 0
        return self.function(self, x)

    def part(self, kind, *arguments, **options):
        if self.used == len(self.parts):
            self.parts.append(kind(*arguments, **options))
        self.used += 1
        return self.parts[self.used - 1]

    def conv(self, x, channel, kernel=3, stride=1, dilation=1, **options):
        kind, padding = nn.Conv2d if x.dim() == 4 else nn.Conv1d, kernel // 2 * dilation
        return self.part(kind, x.shape[1], channel, kernel, stride, padding, dilation, **options)(x)


def like(x, other, **options):
    return F.interpolate(x, other.shape[2:], mode="bilinear", **options)


def yolo(m, x):
    x = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
    fine = F.mish(m.conv(x, 8))
    x = F.silu(m.conv(fine, 4, stride=2))
    x = m.conv(torch.cat([x, *(F.max_pool2d(x, size, 1, size // 2) for size in (5, 9, 13))], 1), 4, 1)
    x = m.conv(torch.cat([F.interpolate(x, scale_factor=2.0), fine], 1), 14, 1)
    y = x.view(-1, 2, 7, 8, 12).permute(0, 1, 3, 4, 2).sigmoid()
    grid = torch.stack(torch.meshgrid(torch.arange(12), torch.arange(8), indexing="xy"), 2).float()
    centre, size, scores = y.split((2, 2, 3), 4)
    anchors = torch.tensor([[1.0, 2], [3, 4]]).view(1, 2, 1, 1, 2)
    return torch.cat([(centre * 2 - 0.5 + grid) * 2, (size * 2) ** 2 * anchors, scores], 4).flatten(1, 3)


def distribution_head(m, x):
    x = torch.cat([m.conv(x, 19, stride=stride).flatten(2) for stride in (4, 8)], 2)
    sides, scores = x.split((16, 3), 1)
    sides = sides.unflatten(1, (4, 4)).transpose(2, 1).softmax(1)
    near, far = m.conv(sides, 1, 1, bias=False).flatten(1, 2).chunk(2, 1)
    points = torch.arange(60.0).view(2, 30)
    return torch.cat([points - near, (points + far).exp().log(), scores.sigmoid().sqrt()], 1)


def decoding_in_place(m, x):
    y = m.conv(x[:, [2, 1, 0]], 14, stride=4).view(-1, 2, 7, 4, 6).permute(0, 1, 3, 4, 2).sigmoid().clone()
    y[..., :2] = (y[..., :2] * 2 - 0.5) * 8
    y[..., 2:4] = F.softplus(y[..., 2:4], beta=2)
    return y.flatten(1, 3)


def plate_reader(m, x):
    x = m.conv(x, 8)
    x = F.max_pool3d(torch.where(x > 0, x, 0.1 * x).unsqueeze(1), (1, 3, 3), (2, 1, 2)).squeeze(1)
    return (x / x.pow(2).mean((1, 2, 3), keepdim=True)).mean(2)


def unet(m, x):
    skip = m.conv(x[:, :, :15, :23], 4).relu()
    x = m.part(nn.ConvTranspose2d, 6, 4, 2, 2)(m.conv(F.max_pool2d(skip, 2), 6).relu())
    rows, cols = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
    x = F.pad(x, [cols // 2, cols - cols // 2, rows // 2, rows - rows // 2])
    return m.conv(torch.cat([skip, x], 1), 3).log_softmax(1)


def deeplab(m, image):
    x = m.conv(image, 4, stride=4).relu()
    arms = [m.conv(x, 2, dilation=dilation) for dilation in (1, 6)]
    arms += [like(m.conv(F.adaptive_avg_pool2d(x, size), 2, 1), x) for size in (1, 2)]
    return like(m.conv(torch.cat(arms, 1), 3, 1), image)


def bisenet(m, image):
    detail, context = m.conv(image, 4, stride=2), m.conv(image, 4, stride=8)
    pooled = F.avg_pool2d(context, (2, 3))
    context = context * m.conv(pooled, 4, 1).sigmoid() + F.interpolate(pooled, context.shape[2:])
    shares = m.part(nn.Linear, 2, 1).weight[0].abs()
    shares = shares / (shares.sum() + 1e-4)
    return like(
        shares[0] * detail + shares[1] * F.interpolate(context, scale_factor=4.0), image, align_corners=True
    )


def attention_blocks(m, x):
    x = m.conv(x, 6, stride=2)
    x = x * m.conv(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1), 1).sigmoid()
    x = x * m.conv(x.mean((2, 3)).unsqueeze(1), 1).sigmoid().transpose(1, 2).unsqueeze(-1).expand_as(x)
    strips = torch.cat([x.mean(3, keepdim=True), x.mean(2, keepdim=True).permute(0, 1, 3, 2)], 2)
    rows, cols = m.conv(strips, 6, 1).split((8, 12), 2)
    return x * cols.permute(0, 1, 3, 2).sigmoid() * rows.sigmoid()


def embedding(m, x):
    left, right = m.conv(x, 8).chunk(2, 1)
    x = torch.max(left, right).clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)
    x = m.part(nn.Linear, 4, 5)(x)
    return F.normalize(x) + x / x.norm(2, 1, True)


def super_resolution(m, x):
    y = m.conv(F.pad(F.pixel_unshuffle(x, 2), (1, 1, 1, 1), "replicate"), 48)[:, :, 1:-1, 1:-1]
    return (F.pixel_shuffle(y, 4) + F.interpolate(x, scale_factor=2.0, mode="bilinear")).clamp(0, 1)


def soft_landmarks(m, x):
    heat = m.conv(x, 3, stride=2).flatten(2).softmax(2).unflatten(2, (8, 12))
    cols, rows = (heat.sum(2) * torch.arange(12.0)).sum(2), (heat.sum(3) * torch.arange(8.0)).sum(2)
    return torch.stack([cols, rows], 2)


def crnn(m, x):
    x = F.max_pool2d(m.conv(x, 4).relu(), (16, 2), (16, 1), (0, 1)).squeeze(2).permute(2, 0, 1)
    x = m.part(nn.LSTM, 4, 3, bidirectional=True)(x)[0]
    steps, batch, width = x.shape
    return (
        m.part(nn.Linear, 6, 5)(x.view(steps * batch, width))
        .view(steps, batch, -1)
        .log_softmax(2)
        .transpose(0, 1)
    )


def wake_word(m, x):
    x = m.conv(F.pad(x.flatten(1).unsqueeze(1), (8, 8), "reflect"), 10, 32, 16)
    x = m.part(nn.Linear, 5, 4)((x[:, :5] ** 2 + x[:, 5:] ** 2).sqrt().transpose(1, 2)).transpose(1, 2)
    x = torch.log1p(x.abs())
    x = m.part(nn.ConvTranspose1d, 4, 4, 4, 2, 1)(x - x.mean(2, keepdim=True))
    x = F.interpolate(x.roll(1, 2), scale_factor=0.5, mode="linear")
    return torch.cat([x.mean(2), x.std(2), x.amin(2)], 1)


NETWORKS = [
    *(yolo, distribution_head, unet, deeplab, bisenet, attention_blocks),
    *(embedding, super_resolution, soft_landmarks, crnn, wake_word, decoding_in_place, plate_reader),
]
SETTINGS = [(None, 17), (1, 13)]  # batch, and opset or None for the dynamo exporter, which takes seconds
if "TIMLPY_TEST_SEEDS" in os.environ:
    SETTINGS += [(1, None), (None, None)]


def export(function, path, batch, opset):
    torch.manual_seed(0)
    model, x = Lazy(function).eval(), torch.randn(batch or 2, 3, 16, 24)
    model(x)
    options = {"dynamo": not opset, "opset_version": opset}
    if batch is None and opset:
        options["dynamic_axes"] = {"x": {0: "batch"}}
    elif batch is None:
        options["dynamic_shapes"] = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, (x,), path, input_names=["x"], verbose=False, **options)
    return model


@pytest.mark.parametrize(("batch", "opset"), SETTINGS)
@pytest.mark.parametrize("function", NETWORKS)
def test_it_matches(function, batch, opset, tmp_path):
    export(function, tmp_path / "model.onnx", batch, opset)
    assert_imports(tmp_path / "model.onnx")


@pytest.mark.parametrize("function", [yolo, unet, deeplab, attention_blocks, embedding, super_resolution])
def test_its_gradients_are_pytorchs(function, tmp_path):
    model = export(function, tmp_path / "model.onnx", None, 17)
    net = assert_imports(tmp_path / "model.onnx", loss="mse")
    x = torch.randn(3, 3, 16, 24)
    result = model(x)
    y = torch.randn_like(result)
    F.mse_loss(result, y).backward()
    assert_close(net.gradients(x.numpy(), y.numpy())["parts.0.weight"], model.parts[0].weight.grad)


def attention(m, x):
    x = m.conv(x, 8, stride=4).flatten(2).transpose(1, 2)
    return m.part(nn.MultiheadAttention, 8, 2, batch_first=True)(x, x, x, need_weights=False)[0]


def lookup(m, x):
    return m.part(nn.Embedding, 5, 3)((4 * m.conv(x, 1).sigmoid()).long()).mean(1)


def best_boxes(m, x):
    boxes, scores = m.conv(x, 5, stride=4).flatten(2).split((4, 1), 1)
    return boxes.exp().gather(2, scores.sigmoid().topk(3)[1].expand(-1, 4, -1))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (attention, "MatMul: .*attention"),
        (lookup, "Gather: an embedding"),
        (best_boxes, "TopK: .*box decoding"),
    ],
)
def test_a_refusal_names_the_cause_and_a_cut_that_works(function, cause, tmp_path):
    path = tmp_path / "model.onnx"
    export(function, path, None, 17)
    with pytest.raises(tl.FormatError, match=cause) as caught:
        tl.load(path)
    cut = ast.literal_eval(str(caught.value).partition("outputs=")[2])
    assert tl.load(path, outputs=cut).outputs == tuple(cut)
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cut))
    onnx.save(model, path)
    assert_imports(path)
