"""Clipping, decay, rates, smoothing, ignored labels, losses and micro-batches, against PyTorch's own."""

import pickle

import numpy as np
import pytest
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors, update_errors
from helpers.exported import Program
from helpers.paths import cpu_paths, on_path, smallest_budget

import timlpy as tl

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(7, 3, 9, 9)).astype(np.float32), np.array([0, 4, 2, 2, 1, 3, 4])
WEIGHTS = [0.5, 1, 2, 0.1, 3]
RULES = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1},
    "Adam": {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.1},
    "AdamW": {"lr": 0.01, "eps": 1e-3, "weight_decay": 2},
}
RECIPES = {
    "clipped": {"clip_norm": 0.3},
    "within the clip": {"clip_norm": 1000},
    "spared": {"decay": "weights"},
    "rates": {"rates": {"conv": 0.25, "head": 3, "norm": 0}},
    "smoothed": {"label_smoothing": 0.2, "class_weight": WEIGHTS},
    "ignored": {"ignore_label": 2, "class_weight": WEIGHTS},
    "parts": {"micro_batch": 3},
    "all": {
        "clip_norm": 0.3,
        "decay": "weights",
        "rates": {"conv": 0.5},
        "label_smoothing": 0.1,
        "ignore_label": 1,
        "micro_batch": 2,
    },
}


def network(rule="SGD", clip_norm=None, decay="all", rates=(), **options):
    layers = [
        tl.Input(X.shape[1:]),
        tl.Conv(21, 3, bias=False, name="conv"),
        tl.BatchNorm(name="norm"),
        tl.Nonlinear("tanh"),
        tl.Linear(19, name="wide"),
        tl.Nonlinear("tanh"),
        tl.Linear(5, name="head"),
        tl.Softmax(),
    ]
    optimizer = getattr(tl, rule)(**RULES[rule], clip_norm=clip_norm, decay=decay)
    net = tl.Network(layers, max_batch_size=7, optimizer=optimizer, seed=0, **options)
    for name in rates:
        net[name].lr_scale = rates[name]
    return net


def pytorch_steps(net, rule, steps):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    model = nn.Sequential()
    for name, module in {
        "conv": nn.Conv2d(3, 21, 3, bias=False),
        "norm": nn.BatchNorm2d(21),
        "first": nn.Tanh(),
        "flat": nn.Flatten(),
        "wide": nn.Linear(21 * 49, 19),
        "second": nn.Tanh(),
        "head": nn.Linear(19, 5),
    }.items():
        model.add_module(name, module)
    model.load_state_dict({key: torch.tensor(value) for key, value in net.state_dict().items()}, strict=False)
    model.double()
    settings, groups = RULES[rule], []
    for key, tensor in model.named_parameters():
        decay = settings["weight_decay"] * (net.optimizer.decay == "all" or tensor.ndim > 1)
        lr = settings["lr"] * net[key.partition(".")[0]].lr_scale
        groups.append({"params": [tensor], "lr": lr, "weight_decay": decay})
    optimizer, losses = getattr(torch.optim, rule)(groups, **settings), []
    loss = nn.CrossEntropyLoss(
        net.class_weight and torch.tensor(net.class_weight).double(),
        ignore_index=-100 if net.ignore_label is None else net.ignore_label,
        label_smoothing=net.label_smoothing,
    )
    for _ in range(steps):
        optimizer.zero_grad()
        parts = torch.tensor(X).double().split(net.micro_batch or len(X))
        losses.append(loss(torch.cat([model(part) for part in parts]), torch.tensor(Y)))
        losses[-1].backward()
        if net.optimizer.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), net.optimizer.clip_norm)
        optimizer.step()
    state = model.state_dict()
    return [each.item() for each in losses], {key: state[key].numpy() for key in net.state_dict()}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_option_equals_pytorch(recipe, rule):
    for index, (isa, threads) in enumerate(cpu_paths()):
        with on_path(isa):
            options = {"threads": threads, **RECIPES[recipe]}
            if index % 2:
                least = smallest_budget(lambda o=options, **more: network(rule, **o, **more), training=True)
                options["memory_budget"] = least
            net = network(rule, **options)
            before, (losses, after) = net.state_dict(), pytorch_steps(net, rule, 3)
            assert_close([net.train_step(X, Y) for _ in losses], losses)
            assert_small(update_errors(net.state_dict(), after, before, 3), 1e-3)
            assert net.allocated == net.memory(training=True).planned


@pytest.mark.parametrize("rule", ["SGD", "AdamW"])
@pytest.mark.parametrize("compact", [False, True])
def test_a_recipe_resumes_bit_for_bit(rule, compact, tmp_path):
    net = network(rule, compact=compact, **RECIPES["all"])
    net.fit(X, Y, epochs=2)
    net.save(tmp_path / "net.timl")
    others = tl.load(tmp_path / "net.timl"), pickle.loads(pickle.dumps(net))
    net.fit(X, Y, epochs=2)
    for other in others:
        other.fit(X, Y, epochs=2)
        assert_same_bits(other.state_dict(), net.state_dict())
    assert net.copy()["conv"].lr_scale == pickle.loads(pickle.dumps(net["conv"])).lr_scale == 0.5


@pytest.mark.parametrize(
    ("rule", "target", "machine"), [("SGD", "portable", "sanitized"), ("AdamW", "cortex-m4", "m4")]
)
def test_a_recipe_trains_in_exported_c(rule, target, machine, tmp_path):
    net, taught = (network(rule, **RECIPES["all"]) for _ in range(2))
    program, before = Program(net, tmp_path, machine, target=target, training=True), net.state_dict()
    for size in 7, 4:
        program.train(X[:size], Y[:size], net.optimizer.lr)
    *losses, learned = program.learned().results()
    taught.load_learned(learned)
    assert_close(losses, [net.train_step(X[:size], Y[:size]) for size in (7, 4)])
    assert_small(update_errors(taught.state_dict(), net.state_dict(), before, 2), 1e-3)


def test_a_rate_can_change_between_steps():
    net = network()
    net.train_step(X, Y)
    before, net["wide"].lr_scale = net.state_dict(), 0
    net.train_step(X, Y)
    changed = {key for key, value in net.state_dict().items() if not np.array_equal(value, before[key])}
    assert changed == before.keys() - {"wide.weight", "wide.bias"}


@pytest.mark.parametrize(("ignored", "dtype"), [(-100, np.int64), (255, np.uint8), (0, np.float32)])
def test_padded_steps_count_for_nothing(ignored, dtype):
    torch = pytest.importorskip("torch")
    layers = [tl.Input((6, 4)), tl.Linear(3, name="head")]
    net = tl.Network(
        layers, loss="cross_entropy", ignore_label=ignored, max_batch_size=5, optimizer=tl.SGD(0)
    )
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(5, 6, 4)), rng.integers(0, 3, (5, 6))
    y[np.arange(6) >= np.array([6, 0, 2, 3, 5])[:, None]] = ignored
    logits, heeded = net.predict(x), y != ignored
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits).mT, torch.tensor(y), ignore_index=ignored)
    accuracy = (logits.argmax(-1) == y)[heeded].mean()
    result, history = net.copy(max_batch_size=2).evaluate(x, y.astype(dtype)), net.fit(x, y.astype(dtype))
    assert (result.loss, result.accuracy) == pytest.approx((loss.item(), accuracy), rel=1e-5)
    assert (*history.loss, *history.accuracy) == pytest.approx((loss.item(), accuracy), rel=1e-5)
    assert result.confusion.sum() == heeded.sum()
    assert net.train_step(x[1:2], y[1:2]) == 0
    with pytest.raises(ValueError, match=f"head: expected labels from 0 to 2 or {ignored}, found 7"):
        net.train_step(x, np.where(heeded, 7, y))


@pytest.mark.parametrize(("loss", "theirs"), [("mae", "l1_loss"), ("huber", "huber_loss")])
def test_robust_losses_equal_pytorch(loss, theirs):
    torch = pytest.importorskip("torch")
    net, rng = tl.Network([tl.Input((4,)), tl.Linear(19, name="fit")], loss=loss), np.random.default_rng(2)
    x, y = rng.normal(size=(6, 4)), 2 * rng.normal(size=(6, 19))
    weights = {key: torch.tensor(value).double().requires_grad_() for key, value in net.state_dict().items()}
    output = torch.tensor(x) @ weights["fit.weight"].T + weights["fit.bias"]
    (expected := getattr(torch.nn.functional, theirs)(output, torch.tensor(y))).backward()
    assert_small(gradient_errors(net.gradients(x, y), {key: w.grad.numpy() for key, w in weights.items()}))
    result = net.evaluate(x, y)
    assert (result.loss, result.accuracy) == (pytest.approx(expected.item(), rel=1e-5), None)


def test_a_step_that_fails_in_its_last_part_changes_nothing():
    layers = [tl.Input((4,)), tl.Linear(3), tl.BatchNorm(), tl.Linear(1)]
    net, y = tl.Network(layers, micro_batch=2, max_batch_size=6, seed=0), np.ones((6, 1))
    before, y[5] = net.state_dict(), 1e30
    with pytest.raises(FloatingPointError, match="changed nothing"):
        net.train_step(X[:6, 0, 0, :4], y)
    assert_same_bits(net.state_dict(), before)


def test_no_part_gives_batch_norm_a_single_value():
    net = tl.Network([tl.Input((4,)), tl.BatchNorm(name="norm")], micro_batch=2, max_batch_size=4)
    x = X[:, 0, 0, :4]
    with pytest.raises(ValueError, match="norm: micro_batch=2 leaves a part of one sample in a batch of 3"):
        net.train_step(x[:3], x[:3])
    with pytest.raises(ValueError, match=r"norm: .* use a larger micro_batch"):
        net.copy(micro_batch=1).fit(x, x)
    other = net.copy()
    net.fit(x, x, shuffle=False)
    other.fit(x[:6], x[:6], shuffle=False)
    assert_same_bits(net.state_dict(), other.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_norm": 0}, "SGD: clip_norm"),
        ({"decay": "biases"}, "SGD: decay"),
        ({"rates": {"conv": -1}}, "conv: lr_scale"),
        ({"label_smoothing": 1.5}, "Network: label_smoothing"),
        ({"label_smoothing": 0.1, "loss": "mse"}, "label_smoothing needs the loss 'cross_entropy'"),
        ({"ignore_label": 0, "loss": "huber"}, "ignore_label needs the loss 'cross_entropy'"),
        ({"micro_batch": 0}, "Network: micro_batch"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        network(**options)


def test_a_rate_outlives_quantizing_and_streaming():
    assert network(rates={"conv": 0.5}).quantize(X).copy(dtype="float32")["conv"].lr_scale == 0.5
    net = tl.Network([tl.Input((8, 3)), tl.LSTM(4, sequence=True, name="cell")])
    net["cell"].lr_scale = 0.5
    assert net.stream()["cell"].lr_scale == 0.5


def test_a_history_weighs_each_batch_by_its_heeded_labels():
    layers, rng = [tl.Input((6, 4)), tl.Linear(3), tl.Softmax()], np.random.default_rng(4)
    net = tl.Network(layers, ignore_label=-1, max_batch_size=2, optimizer=tl.SGD(0), seed=0)
    x, y = rng.normal(size=(7, 6, 4)), rng.integers(0, 3, (7, 6))
    y[np.arange(6) >= np.array([6, 5, 0, 0, 1, 2, 3])[:, None]] = -1
    history, answers = net.fit(x, y, shuffle=False), net.predict(x)[y >= 0]
    assert history.accuracy == pytest.approx([np.mean(answers.argmax(-1) == y[y >= 0])])
    assert history.loss == pytest.approx([-np.log(answers[np.arange(len(answers)), y[y >= 0]]).mean()])


def test_one_hot_targets_cannot_ignore_a_class():
    with pytest.raises(ValueError, match=r"ignore_label=2 needs labels of shape \(7,\)"):
        network(ignore_label=2).train_step(X, np.eye(5)[Y])
    assert network(ignore_label=-1).train_step(X, np.eye(5)[Y]) == pytest.approx(network().train_step(X, Y))


def test_a_lone_sample_is_neither_measured_nor_trained_on_in_c(tmp_path):
    layers, x = [tl.Input((4,)), tl.Linear(4), tl.BatchNorm(name="norm")], X[:, 0, 0, :4]
    net = tl.Network(layers, micro_batch=2, max_batch_size=5, seed=0)
    assert net.memory(training=True, measure=True).measured is not None
    with pytest.raises(ValueError, match=r"norm: .* use a larger micro_batch"):
        net.copy(micro_batch=1).memory(training=True, measure=True)
    with pytest.raises(ValueError, match="use a larger max_batch_size"):
        net.copy(max_batch_size=1).save(tmp_path / "one.c", training=True)
    program = Program(net, tmp_path, target="portable", training=True)
    for size in 1, 3, 4:
        program.train(x[:size], x[:size], net.optimizer.lr)
    *refused, loss = program.results()
    assert np.isnan(refused).all() and loss == pytest.approx(net.train_step(x[:4], x[:4]), rel=1e-4)
