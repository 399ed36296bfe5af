"""A published ResNet-18 checkpoint gives PyTorch's probabilities."""

import numpy as np
import pytest
from helpers.compare import TOLERANCE
from helpers.paths import assert_plan_holds
from numpy.testing import assert_allclose

import timlpy as tl

MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])
IMAGENET_CATS = range(281, 286)


@pytest.fixture(scope="module")
def weights():
    hub, safetensors = pytest.importorskip("huggingface_hub"), pytest.importorskip("safetensors.numpy")
    try:
        path = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the pretrained ResNet-18 could not be downloaded ({type(error).__name__})")
    return safetensors.load_file(path)


@pytest.fixture(scope="module")
def photos(shared_data):
    image, operations = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageOps")
    pixels = []
    for name in ("cat.jpg", "grace_hopper.jpg"):
        with image.open(shared_data / "photos" / name) as photo:
            pixels.append(np.asarray(operations.fit(photo.convert("RGB"), (224, 224))))
    return np.stack(pixels).transpose(0, 3, 1, 2)


@pytest.fixture(scope="module")
def pytorch_probabilities(weights, photos):
    """The architecture is written out here, so that the model's own structure is checked too."""
    torch = pytest.importorskip("torch")
    functions, tensors = torch.nn.functional, {key: torch.tensor(value) for key, value in weights.items()}

    def conv_and_norm(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        statistics = (tensors[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        return functions.batch_norm(
            functions.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), *statistics
        )

    x = torch.tensor((photos - MEAN[:, None, None]) / DEVIATION[:, None, None], dtype=torch.float32)
    x = functions.max_pool2d(conv_and_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, number in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}.{number}", 2 if stage and not number else 1
        body = conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + conv_and_norm(body, f"{block}.conv2", f"{block}.bn2")).relu()
    return functions.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"]).softmax(1).numpy()


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_resnet18_matches_pytorch_and_calls_a_cat_a_cat(isa, dtype, weights, photos, pytorch_probabilities):
    net = tl.models.resnet18(mean=MEAN, scale=1 / DEVIATION, dtype=dtype, max_batch_size=2)
    net.load_state_dict(weights)
    probabilities = net.predict(photos)
    assert_allclose(probabilities, pytorch_probabilities, rtol=0, atol=TOLERANCE[dtype])
    assert probabilities[0].argmax() in IMAGENET_CATS
    assert probabilities[1].argmax() not in IMAGENET_CATS
    assert_plan_holds(net, training=False)


def test_resnet18_still_calls_a_cat_a_cat_in_int8(weights, photos, pytorch_probabilities):
    net = tl.models.resnet18(mean=MEAN, scale=1 / DEVIATION, max_batch_size=2)
    net.load_state_dict(weights)
    small = net.quantize([photos[..., ::-1], photos[:, :, ::-1]])  # mirrored, and upside down
    probabilities = small.predict(photos)
    assert probabilities[0].argmax() in IMAGENET_CATS
    assert probabilities[1].argmax() not in IMAGENET_CATS
    cats = [each[0, IMAGENET_CATS].sum() for each in (probabilities, pytorch_probabilities)]
    assert abs(cats[0] - cats[1]) < 0.1
    assert_plan_holds(small, training=False)
