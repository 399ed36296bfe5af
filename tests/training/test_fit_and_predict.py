"""What fit, evaluate, predict and the state dict do."""

import tracemalloc

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_close, assert_same_bits, assert_small, gradient_errors, update_errors
from helpers.draws import normal, randomised
from helpers.paths import assert_plan_holds
from helpers.reference import Trace
from numpy.testing import assert_array_equal

import timlpy as tl


def batches(size=8):
    return [(X[start : start + size], Y[start : start + size]) for start in range(0, len(X), size)]


@pytest.mark.parametrize("size", [None, 6])
def test_fit_in_order_is_a_loop_of_train_steps(size):
    fitted, stepped = classifier(dropout=0.3), classifier(dropout=0.3)
    history = fitted.fit(X, Y, epochs=2, batch_size=size, shuffle=False)
    for epoch in range(2):
        total = sum(stepped.train_step(x, y) * len(x) for x, y in batches(size or 8))
        assert history.loss[epoch] == pytest.approx(total / len(X), rel=1e-5)
    assert_same_bits(fitted.state_dict(), stepped.state_dict())


def test_fit_and_evaluate_take_batches():
    whole, streamed = classifier(), classifier()
    expected = whole.fit(X, Y, epochs=2, shuffle=False, validation=(X, Y))
    history = streamed.fit(batches(), epochs=2, shuffle=False, validation=batches())
    assert_same_bits(streamed.state_dict(), whole.state_dict())
    assert history.validation_loss == pytest.approx(expected.validation_loss)
    assert streamed.evaluate(batches()).accuracy == pytest.approx(whole.evaluate(X, Y).accuracy)


def test_fit_learns_and_reports_each_epoch():
    net = classifier()
    history = net.fit(X, Y, epochs=12, validation=(X[:9], Y[:9]))
    lists = history.loss, history.accuracy, history.validation_loss, history.validation_accuracy
    assert [len(values) for values in lists] == [12] * 4
    assert history.loss[-1] < history.loss[0] / 3
    assert history.accuracy[-1] > 0.9
    last = net.evaluate(X[:9], Y[:9])
    assert (history.validation_loss[-1], history.validation_accuracy[-1]) == (last.loss, last.accuracy)
    assert_plan_holds(net, training=True)


def test_fit_goes_on_from_where_it_stood():
    once, twice = classifier(dropout=0.3), classifier(dropout=0.3)
    once.fit(X, Y, epochs=3)
    twice.fit(X, Y, epochs=1)
    twice.fit(X, Y, epochs=2)
    assert_same_bits(twice.state_dict(), once.state_dict())


def orders_seen(seed, epochs):
    """Sample n owns weight n, which a learning rate of step + 1 marks with the step that saw it."""
    optimizer = tl.SGD(lambda step: step % 12 + 1.0)
    net = tl.Network(
        [tl.Input((12,)), tl.Linear(1, bias=False)], max_batch_size=1, optimizer=optimizer, seed=seed
    )
    for _ in range(epochs):
        net["linear1"].weight = np.zeros((1, 12))
        net.fit(np.eye(12), np.full((12, 1), 0.5))
        yield net["linear1"].weight.ravel().tolist()


def test_shuffling_shows_each_sample_once_in_a_new_order():
    orders = [*orders_seen(0, epochs=2), *orders_seen(1, epochs=1)]
    assert all(sorted(order) == list(range(1, 13)) for order in orders)
    assert len({tuple(order) for order in [*orders, sorted(orders[0])]}) == 4
    assert list(orders_seen(0, epochs=2)) == orders[:2]


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    net, seen = classifier(), []

    def callback(given, history):
        seen.append((given is net, len(history.loss), given.predict(X[:1]).shape))
        return len(history.loss) == 2

    assert len(net.fit(X, Y, epochs=5, callback=callback).loss) == 2
    assert seen == [(True, 1, (1, 3)), (True, 2, (1, 3))]


def test_fit_is_quiet_away_from_a_terminal(capfd):
    classifier().fit(X, Y)
    assert capfd.readouterr() == ("", "")


def test_the_callers_arrays_are_left_alone():
    x, y, net = X.copy(), Y.copy(), classifier(dropout=0.5)
    net.fit(x, y)
    net.train_step(x[:8], y[:8])
    first = net.predict(x)
    kept = first.copy()
    net.predict(-x)
    assert_same_bits({"x": x, "y": y, "output": first}, {"x": X, "y": Y, "output": kept})


def test_inputs_are_never_converted_as_a_whole():
    x, y = np.zeros((4000, 1, 32, 32), np.uint8), np.arange(4000) % 2
    net = tl.Network([tl.Input((1, 32, 32)), tl.Linear(2), tl.Softmax()])
    net.fit(x[:32], y[:32])
    tracemalloc.start()
    try:
        net.fit(x, y), net.predict(x), net.evaluate(x, y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("top", [1, 2, 3])
def test_evaluate_weighs_every_sample_alike(top):
    net = classifier()
    trace, result = Trace(net, X), net.evaluate(X, Y, top=top)
    best = np.argsort(-trace.output)[:, :top]
    assert result.accuracy == pytest.approx(np.mean((best == Y[:, None]).any(1)))
    assert result.loss == pytest.approx(trace.loss(Y), rel=1e-5)
    assert net.evaluate(X, np.eye(3)[Y], top=top).accuracy == result.accuracy
    assert_plan_holds(net, training=False)


def test_evaluate_with_class_weight_does_not_depend_on_the_batches():
    net, labels = classifier(class_weight=[0.2, 1, 5]), np.sort(Y)
    assert net.evaluate(X, labels).loss == pytest.approx(Trace(net, X).loss(labels), rel=1e-5)


def test_binary_accuracy_is_by_the_half():
    net = randomised([tl.Input(X.shape[1:]), tl.Linear(1), tl.Nonlinear("sigmoid")])
    trace, result = Trace(net, X), net.evaluate(X, Y % 2)
    assert result.accuracy == pytest.approx(np.mean((trace.output[:, 0] > 0.5) == Y % 2))
    assert result.loss == pytest.approx(trace.loss(Y % 2), rel=1e-5)


def test_a_label_for_every_pixel():
    net = randomised([tl.Input(X.shape[1:]), tl.Conv(4, 3), tl.Softmax()], class_weight=[1, 2, 3, 4])
    labels = np.random.default_rng(0).integers(0, 4, (len(X), 5, 4))
    assert_small(gradient_errors(net.gradients(X, labels), Trace(net, X, training=True).gradients(labels)))


def test_a_label_of_soft_probabilities():
    net, labels = classifier(), np.random.default_rng(0).dirichlet([1, 1, 1], 8)
    expected = Trace(net, X[:8], training=True).gradients(labels)
    assert_small(gradient_errors(net.gradients(X[:8], labels), expected))


@pytest.mark.parametrize("count", [1, 7, 8, 9, 22])
def test_predict_takes_any_number_of_samples(count):
    net = classifier()
    output = net.predict(X[:count])
    assert output.dtype == np.float32
    assert_close(output, Trace(net, X[:count]).output)


def test_predict_gives_any_layer_even_one_that_is_fused():
    net = classifier()
    for name, expected in Trace(net, X).maps.items():
        assert_close(net.predict(X, layer=name), expected, what=name)
    assert_plan_holds(net, training=False)


def test_an_input_alone_is_a_network():
    net = tl.Network([tl.Input(X.shape[1:], mean=1, scale=2)])
    assert_array_equal(net.predict(X), (X - 1) * 2)


def test_the_seed_decides_the_first_weights():
    def weights(seed):
        return tl.Network([tl.Input((9,)), tl.Linear(7)], seed=seed)["linear1"].weight.tobytes()

    assert weights(3) == weights(3)
    assert len({weights(3), weights(4), weights(None), weights(None)}) == 4


def test_the_state_dict_is_a_copy_that_restores_a_network():
    net, other = classifier(), classifier(seed=1)
    state, expected = net.state_dict(), net.predict(X)
    statistics = ["bn.running_mean", "bn.running_var"]
    assert list(state) == ["conv.weight", "bn.weight", "bn.bias", *statistics, "head.weight", "head.bias"]
    net.fit(X, Y)
    other.predict(X)
    other.load_state_dict(state | {"bn.num_batches_tracked": np.array(7)})
    assert_array_equal(other.predict(X), expected)


def test_load_state_dict_skips_layers_even_of_another_shape():
    net, given = classifier(), classifier(seed=1).state_dict()
    head = {key: value for key, value in net.state_dict().items() if key.startswith("head")}
    net.load_state_dict(given | {"head.weight": np.ones((9, 9))}, skip=["head"])
    assert_same_bits(net.state_dict(), given | head)


OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.05}),
    ("SGD", {"lr": lambda step: 0.1 / (step + 1), "momentum": 0.5, "nesterov": True}),
    ("Adam", {"lr": 0.01}),
    ("Adam", {"lr": 0.01, "weight_decay": 0.01, "betas": (0.5, 0.6)}),
    ("AdamW", {"lr": 0.01}),
]


@pytest.mark.parametrize("inputs", [7, 16001], ids=["small", "over a mebibyte"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers_match_pytorch(optimizer, inputs):
    """Positive inputs and distant targets keep every gradient far from zero, so Adam's usual eps is safe."""
    from helpers.torch_twin import Twin

    name, settings = optimizer
    layers = [tl.Input((inputs,), scale=inputs**-0.5), tl.Linear(19)]
    net = randomised(layers, optimizer=getattr(tl, name)(**settings), max_batch_size=4)
    twin, before, rng = Twin(net, optimizer), net.state_dict(), np.random.default_rng(0)
    for _ in range(6):
        x, y = rng.uniform(0.5, 1.5, (4, inputs)), 500 + normal(rng, 4, 19)
        assert net.train_step(x, y) == pytest.approx(twin.train_step(x, y), rel=1e-4)
    assert_small(update_errors(net.state_dict(), twin.state_dict(), before, steps=6))


def one_step(net):
    """How far a step moves the head's weight, and its gradient."""
    before, gradient = net["head"].weight, net.gradients(X[:8], Y[:8])["head.weight"]
    assert isinstance(net.train_step(X[:8], Y[:8]), float)
    assert_plan_holds(net, training=True)
    return before - net["head"].weight, gradient


def test_a_new_rate_keeps_the_momentum_and_a_new_optimizer_drops_it():
    net = classifier()
    moved, first = one_step(net)
    assert_close(moved, 0.01 * first)
    net.optimizer.lr = 0.05
    moved, second = one_step(net)
    assert_close(moved, 0.05 * (0.9 * first + second))
    net.optimizer = tl.SGD(0.05, momentum=0.9)
    moved, third = one_step(net)
    assert_close(moved, 0.05 * third)


def test_a_new_adam_starts_its_bias_correction_afresh():
    net = classifier()
    net.fit(X, Y)
    net.optimizer = tl.Adam(0.01, eps=1e-3)
    moved, gradient = one_step(net)
    assert_close(moved, 0.01 * gradient / (np.abs(gradient) + 1e-3), 1e-3)
