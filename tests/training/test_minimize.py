"""Losses that are made of layers. Those of examples/own_losses.py face their formulas in PyTorch."""

import pickle

import numpy as np
import pytest
from helpers.compare import assert_same_bits, assert_small, gradient_errors, update_errors
from helpers.data_files import write_colour_folder
from helpers.exported import Program

import timlpy as tl
from examples import own_losses

torch = pytest.importorskip("torch")
F = torch.nn.functional

from helpers.torch_twin import Twin  # noqa: E402

COUNT = 6
RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(0, 16, (COUNT, 1, 8, 8)).astype(np.float32)
LABELS = RNG.integers(10, size=COUNT)
SOFT = RNG.dirichlet(np.ones(10), COUNT)
MASKS = (IMAGES > 8).astype(np.float32)
ROWS = RNG.normal(size=(COUNT, 3)).astype(np.float32)


def focal(twin):
    log_p = -F.cross_entropy(_map(twin, "logits"), torch.tensor(LABELS), reduction="none")
    return -((1 - log_p.exp()) ** 2) * log_p


def dice(twin):
    p, mask = _map(twin, "p").flatten(1), torch.tensor(MASKS).flatten(1)
    return 1 - 2 * (p * mask).sum(1) / (p**2 + mask**2).sum(1)


def distilled(twin):
    logits, heat = _map(twin, "logits"), own_losses.TEMPERATURE
    hard = F.cross_entropy(logits, torch.tensor(LABELS), reduction="none")
    return hard + heat**2 * F.cross_entropy(logits / heat, torch.tensor(SOFT), reduction="none")


def _map(twin, name):
    return twin._maps(dict.fromkeys(twin.net.inputs, IMAGES), [name], training=True)[name]


CASES = {
    "focal": (focal, {"image": IMAGES, "one_hot": np.eye(10)[LABELS]}, None),
    "dice": (dice, {"image": IMAGES, "mask": MASKS}, None),
    "distilled": (distilled, {"image": IMAGES, "teacher": SOFT}, LABELS),
}
every_case = pytest.mark.parametrize("name", CASES)


def case(name, **options):
    options = {"seed": 0, "threads": 2, "max_batch_size": COUNT, "optimizer": tl.SGD(0.1)} | options
    return getattr(own_losses, name)(**options), *CASES[name]


def pytorch_steps(net, formula, count):
    twin, losses = Twin(net), []
    optimizer = torch.optim.SGD(twin.learned.values(), 0.1)
    for _ in range(count):
        optimizer.zero_grad()
        (loss := formula(twin).mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    return twin.state_dict(), losses


def squares(shape=3, **options):
    layers = [tl.Input(shape), tl.Linear(2, name="out"), tl.Multiply(["out", "out"], name="loss")]
    return tl.Network(layers, **{"loss": "minimize", "seed": 0} | options)


@every_case
def test_gradients_with_sample_weights(name, isa):
    net, formula, x, y = case(name)
    twin, weights = Twin(net), np.arange(COUNT) / 2
    (loss := (formula(twin) * torch.tensor(weights)).mean()).backward()
    expected = {key: each.grad.numpy() for key, each in twin.learned.items()}
    assert_small(gradient_errors(net.gradients(x, y, sample_weight=weights), expected))
    result = net.evaluate(x, y, sample_weight=weights)
    assert result.loss == pytest.approx(loss.item(), rel=1e-5)
    assert (result.accuracy is None) == (y is None)


@every_case
@pytest.mark.parametrize("how", ["plain", "least budget", "parts", "saved"])
def test_fit_follows_pytorch_in_its_plan(name, how, tmp_path):
    net, formula, x, y = case(name, micro_batch=4 if how == "parts" else None)
    if how == "least budget":
        net = net.copy(memory_budget=net.memory(training=True).minimum)
    elif how == "saved":
        net.save(tmp_path / "net.timl")
        net = pickle.loads(pickle.dumps(tl.load(tmp_path / "net.timl")))
    before, (weights, losses) = net.state_dict(), pytorch_steps(net, formula, 3)
    history = net.fit(x, y, epochs=3, validation=(x, y))
    assert history.loss == pytest.approx(losses, rel=1e-5)
    assert history.validation_loss[:2] == pytest.approx(losses[1:], rel=1e-5)
    assert_small(update_errors(net.state_dict(), weights, before, steps=3))
    assert net.allocated == net.memory(training=True).planned


@pytest.mark.parametrize(
    ("name", "machine", "target"),
    [("focal", "quick", "portable"), ("dice", "m4", "cortex-m4"), ("distilled", "quick", "avx2")],
)
def test_exported_c_follows_pytorch(name, machine, target, tmp_path):
    net, formula, x, y = case(name)
    before, (weights, losses) = net.state_dict(), pytorch_steps(net, formula, 3)
    program = Program(net, tmp_path, machine, training=True, target=target).selftest()
    for _ in losses:
        program.train(x, {} if y is None else y, 0.1, COUNT)
    passed, *found, learned = program.learned().results()
    assert passed == 0 and found == pytest.approx(losses, rel=1e-4)
    net.load_learned(learned)
    assert_small(update_errors(net.state_dict(), weights, before, steps=3))


def test_exported_targets_are_numbered_without_the_minimized_output(tmp_path):
    layers = [*squares().layers, tl.Softmax(inputs="out")]
    net, y = tl.Network(layers, loss={"loss": "minimize"}, class_weight=[1, 3]), LABELS % 2
    program = Program(net, tmp_path, training=True).train(ROWS, y, 0.01).train(ROWS, y, 0.01)
    assert len(program.tensors["Target"]) == 1
    assert program.results() == pytest.approx([net.train_step(ROWS, y) for _ in range(2)], rel=1e-5)


@every_case
def test_a_gpu_evaluates(name, gpu):
    net, formula, x, y = case(name)
    expected = formula(Twin(net)).mean().item()
    assert net.copy(device=gpu).evaluate(x, y).loss == pytest.approx(expected, rel=1e-4)


def test_float16_and_int8_evaluate_their_own_mean():
    net, x = squares(), np.random.default_rng(1).normal(size=(200, 3))
    for other in net.copy(dtype="float16"), net.quantize(x), net.quantize((x, x[:, 0] > 0), epochs=1):
        assert other.evaluate(x).loss == pytest.approx(other.predict(x).mean(), rel=1e-5)


def test_a_negative_loss_after_a_softmax_and_a_relu():
    layers = [tl.Input(3), tl.Linear(5), tl.Nonlinear("relu"), tl.Softmax(log=True)]
    net = tl.Network(layers, loss="minimize", seed=0)
    assert net.predict(ROWS).mean() == pytest.approx(net.train_step(ROWS), rel=1e-5)
    assert net.evaluate(ROWS).loss < 0


def test_every_way_to_give_samples_without_y():
    first, second = ROWS[:3], ROWS[3:]
    expected = squares().predict(ROWS).mean()
    arrays = [ROWS, ROWS.tolist(), list(ROWS), {"input1": ROWS}, torch.tensor(ROWS)]
    streams = [[first, second], [(first,), [second]], [(first, None), (second, None, np.ones(3))]]
    streams.append(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(ROWS)), 4))
    for data in *arrays, *streams:
        net = squares(optimizer=tl.SGD(0))
        history = net.fit(data, validation=data)
        found = [*history.loss, *history.validation_loss, net.evaluate(data).loss]
        assert found == pytest.approx([expected] * 3, rel=1e-5) and history.accuracy == []


def test_a_folders_labels_are_left_out(tmp_path):
    pytest.importorskip("PIL")
    write_colour_folder(tmp_path, 2)
    folder, net = tl.datasets.ImageFolder(tmp_path, (3, 4, 4)), squares((3, 4, 4), optimizer=tl.SGD(0))
    expected = np.concatenate([net.predict(x) for x, _ in folder]).mean()
    assert net.fit(folder).loss == pytest.approx([expected], rel=1e-5) and net.classes is None


def test_a_training_step_is_profiled_and_measured():
    net = squares()
    assert "backward" in {row["phase"] for row in net.profile(ROWS, {}).layers}
    assert net.memory(training=True, measure=True).measured is not None


def test_refusals_change_nothing():
    net = squares()
    before = net.state_dict()
    for y in ROWS[:, :2], {"loss": ROWS[:, :2]}:
        with pytest.raises(ValueError, match="loss: the loss 'minimize' takes no y"):
            net.fit(ROWS, y)
    with pytest.raises(FloatingPointError, match="loss: the loss is inf"):
        net.train_step(1e30 * ROWS)
    with pytest.raises(FloatingPointError, match="sample 0 of x"):
        net.fit(np.nan * ROWS)
    assert_same_bits(net.state_dict(), before)
    mixed, _, x, _ = case("distilled")
    with pytest.raises(TypeError, match="expected y, the labels or targets of 'answer'"):
        mixed.train_step(x)
    with pytest.raises(ValueError, match="class_weight needs the loss 'cross_entropy'"):
        squares(class_weight=[1, 2])


@pytest.mark.parametrize("moves", [{"mirror": True}, {"padding": 2, "crop": 8}])
def test_a_mask_must_move_with_its_image(moves):
    def difference(*mask):
        image = [tl.Input((1, 8, 8), name="image", **moves), tl.Scale(name="same")]
        layers = [*image, *mask, tl.Add(["same", "mask"]), tl.Nonlinear("abs")]
        return tl.Network(layers, loss="minimize", seed=0)

    together = difference(tl.Input((1, 8, 8), scale=-1, name="mask", **moves))
    assert together.train_step({"image": IMAGES, "mask": IMAGES}) == 0
    assert difference(tl.Input(1, name="mask")).train_step({"image": IMAGES, "mask": ROWS[:, :1]}) > 0
    flat = [tl.Input(64), tl.Reshape((1, 8, 8), name="mask")]
    for mask in [tl.Input((1, 8, 8), name="mask")], flat:
        with pytest.raises(ValueError, match=r"add1: the random \w+ of image moves its pixels away"):
            difference(*mask).memory(training=True)
