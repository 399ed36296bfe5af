"""The float network that trains in place of an integer one, against PyTorch and the integers themselves."""

import numpy as np
import pytest

import timlpy as tl
from timlpy._model.losses import Loss
from timlpy._quantize.training.lesson import Goal
from timlpy._quantize.training.student import Student
from timlpy._training.data import Batch


def student_of(small, **options):
    goals = [Goal(Loss(small.layers[-1], "mse"), None, False)]
    student = Student(small.layers, (), goals, small._session.options._replace(**options))
    student.begin(0.01, 10)
    return student


def predictions(student, x):
    session = student.trainer.session
    outputs = [np.empty((len(x), *layer._shape), np.float32) for layer in session.outputs]
    session.engine().predict([x], outputs, 1)
    return outputs[-1]


@pytest.mark.parametrize(("weights", "maps"), [("int8", "int8"), ("int4", "int8"), ("int4", "int16")])
def test_the_rounding_and_its_gradient_are_those_of_pytorch(isa, weights, maps):
    import torch
    from torch.nn import functional

    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=shape).astype(np.float32) for shape in ((8, 3, 7, 7), (8, 5)))
    layers = [
        tl.Input((3, 7, 7)),
        tl.Conv(19, 3),
        tl.Clip(-0.01),  # a sum of integers may be just 0, where a ReLU's gradient would be a toss-up
        tl.Conv(19, 3, groups=19),
        tl.Linear(5),
    ]
    net = tl.Network(layers, max_batch_size=8, threads=2, seed=0, winograd=False)
    small = net.quantize(x / 2, weights=weights, maps=maps, tolerance=None)  # so that some values clip
    student, limits, leaves = student_of(small), {"int8": (-127, 127), "int4": (-8, 7)}[weights], {}
    ours = student.trainer.session.parameters

    def rounded(values, name):
        most = 2 ** (int(maps[3:]) - 1)
        return torch.fake_quantize_per_tensor_affine(values, *small[name].quantization, -most, most - 1)

    def parameters(name):
        scales = small[name]._parameters["weight_scale"].read()
        steps = ours[f"{name}.weight"].read()
        steps = (steps + rng.uniform(-1.4, 1.4, steps.shape)).clip(*limits).astype(np.float32)
        ours[f"{name}.weight"].write(steps)
        sums = ours[f"{name}.bias"].read() * scales * small[name]._quantized.inputs[0].scale
        weight = torch.tensor((steps.T * scales).T, requires_grad=True)
        leaves[f"{name}.weight"], leaves[f"{name}.bias"] = weight, torch.tensor(sums, requires_grad=True)
        zeros = torch.zeros(len(scales), dtype=torch.int32)
        whole = torch.fake_quantize_per_channel_affine(weight, torch.tensor(scales), zeros, 0, *limits)
        return whole, leaves[f"{name}.bias"]

    hidden = functional.conv2d(rounded(torch.tensor(x), "input1"), *parameters("conv1")).clamp(min=-0.01)
    hidden = functional.conv2d(rounded(hidden, "clip1"), *parameters("conv2"), groups=19)
    output = rounded(
        functional.linear(rounded(hidden, "conv2").flatten(1), *parameters("linear1")), "linear1"
    )
    functional.mse_loss(output, torch.tensor(y)).backward()

    # Sums in another order can tip a tie, which 16 bits have many of.
    step = small["linear1"].quantization.scale
    np.testing.assert_allclose(
        predictions(student, x), output.detach(), atol=step * (2.1 if maps == "int16" else 0.01)
    )
    gradients = student.trainer.gradients(Batch((x,), (y,), slice(0, 8), 8))
    assert gradients.keys() == leaves.keys()
    for key, leaf in leaves.items():
        np.testing.assert_allclose(gradients[key], leaf.grad, atol=2e-4 * float(leaf.grad.abs().max()))


def test_steps_stay_within_their_limit():
    x = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    small = tl.Network([tl.Input(4), tl.Linear(3)], seed=0).quantize(x, weights="int4", tolerance=None)
    student = student_of(small)
    steps = student.trainer.session.parameters["linear1.weight"]
    steps.write(np.tile([-30, 7.6, 2.5, -0.4], (3, 1)))
    predictions(student, x)
    np.testing.assert_array_equal(steps.read()[0], np.float32([-8, 7, 2.5, -0.4]))
    student.hand_over(small.layers)
    np.testing.assert_array_equal(small["linear1"]._parameters["weight"].read()[0], [-8, 7, 3, 0])


NETWORKS = {
    "residual": lambda: [
        tl.Input((3, 8, 8)),
        tl.Conv(6, 3, padding=1, bias=False),
        tl.BatchNorm(),
        tl.Nonlinear("relu", name="trunk"),
        tl.Conv(6, 3, padding=1, groups=2, name="branch"),
        tl.Add(["trunk", "branch"]),
        tl.BatchNorm(),
        tl.Nonlinear("hard_swish"),
        tl.Pooling(3, method="mean", name="pooled"),
        tl.Conv(3, 1, name="side"),
        tl.Concat(["pooled", "side"]),
        tl.Linear(4),
    ],
    "unequal channels": lambda: [
        tl.Input((3, 8, 8)),
        tl.Conv(4, 3),
        tl.Scale(name="apart"),
        tl.Nonlinear("relu"),
        tl.Pooling(2),
        tl.Conv(4, 1),
    ],
    "thin": lambda: [tl.Input(600), tl.Linear(2)],
    "large": lambda: [tl.Input(600), tl.Linear(500), tl.Nonlinear("tanh"), tl.Linear(9)],
    "transposed": lambda: [
        tl.Input((4, 5, 5)),
        tl.ConvTranspose(6, 3, stride=2, groups=2),
        tl.ConvTranspose(6, 2, groups=6),
        tl.GroupNorm(2),
    ],
    "lstm": lambda: [tl.Input((6, 5)), tl.LSTM(7, peephole=True, projection=4), tl.FinalState("cell")],
    "gru": lambda: [
        tl.Input((6, 5)),
        tl.GRU(9, reset_after=False, sequence=True),
        tl.LayerNorm(),
        tl.Linear(3),
    ],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_it_starts_as_the_integer_network_and_hands_back_what_it_learns(name):
    net = tl.Network(NETWORKS[name](), max_batch_size=32, threads=2, seed=0)
    if "apart" in net:
        net["apart"].weight = [1, 0.1, 5, 0.02]
    x = np.random.default_rng(0).normal(size=(32, *net.layers[0]._shape)).astype(np.float32)
    small = net.quantize(x, weights="int4", tolerance=None)
    student, before, wanted = student_of(small), small.predict(x), net.predict(x)

    def distance(first, second):
        return np.sqrt(np.square(first - second).mean()) / wanted.std()

    assert distance(predictions(student, x), before) < 0.02
    student.begin(0.1, 20)
    for _ in range(20):
        student.trainer.step(Batch((x,), (-wanted,), slice(0, 32), 32))
    learned, trained = predictions(student, x), small.copy()
    student.hand_over(trained.layers)
    assert distance(learned, -wanted) < distance(before, -wanted) - 0.1
    assert distance(learned, trained.predict(x)) < 0.03
    assert [layer._quantized for layer in trained.layers] == [layer._quantized for layer in small.layers]


def test_a_step_draws_weights_toward_their_nearest_integers(isa):
    x = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    student = student_of(tl.Network([tl.Input(4), tl.Linear(3)], seed=0).quantize(x, tolerance=None))
    steps, before = student.trainer.session.parameters["linear1.weight"], np.tile([-3.4, 6.7, 2, 0.2], (3, 1))
    steps.write(before)
    student.trainer.step(Batch((0 * x,), (x[:, :3],), slice(0, 8), 8))  # zeros give the weights no gradient
    np.testing.assert_allclose(steps.read(), before - 0.3 * 0.01 * 4 * (before - before.round()), rtol=1e-6)
