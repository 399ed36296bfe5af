"""Bad batches, labels and weights raise clear errors before anything changes."""

import contextlib

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits

import timlpy as tl


@contextlib.contextmanager
def refused(error, match=None, **options):
    """Gives a network that must raise, and then train on exactly as one that was never disturbed."""
    net, undisturbed = (classifier(dropout=0.3, **options) for _ in range(2))
    for each in (net, undisturbed):
        each.train_step(X[:8], Y[:8])
    with pytest.raises(error, match=match):
        yield net
    assert_same_bits(net.state_dict(), undisturbed.state_dict())
    for each in (net, undisturbed):
        each.fit(X, Y)
    assert_same_bits(net.state_dict(), undisturbed.state_dict())


def with_last(array, value):
    array = array.astype(np.result_type(array, value))
    array[-1] = value
    return array


BAD_SAMPLES = {
    "channels last": (lambda x: x.transpose(0, 2, 3, 1), ValueError, r"7, 6, 2"),
    "flattened": (lambda x: x.reshape(len(x), -1), ValueError, r"2, 7, 6"),
    "too narrow": (lambda x: x[..., :5], ValueError, r"2, 7, 6"),
    "complex": (lambda x: x.astype(complex), (TypeError, ValueError), "complex"),
    "text": (lambda x: np.full(x.shape, "a"), (TypeError, ValueError), None),
    "nothing": (lambda x: None, (TypeError, ValueError), None),
}
BAD_LABELS = {
    "too large": (lambda y: with_last(y, 3), "3"),
    "negative": (lambda y: with_last(y, -1), "-1"),
    "wraps to a class in 32 bits": (lambda y: with_last(y, 2**32 + 1), "4294967297"),
    "fraction": (lambda y: with_last(y, 0.5), None),
    "nan": (lambda y: with_last(y, np.nan), None),
    "too few": (lambda y: y[:-1], None),
    "too many classes": (lambda y: np.eye(4)[y], "4"),
    "absent": (lambda y: None, None),
}
COUNTS = {"fit": len(X), "evaluate": len(X), "train_step": 8, "gradients": 8}


@pytest.mark.parametrize("method", [*COUNTS, "predict"])
@pytest.mark.parametrize("name", BAD_SAMPLES)
def test_bad_samples(name, method):
    spoil, error, match = BAD_SAMPLES[name]
    with refused(error, match) as net:
        getattr(net, method)(spoil(X[:8]), *[] if method == "predict" else [Y[:8]])


@pytest.mark.parametrize("method", COUNTS)
@pytest.mark.parametrize("name", BAD_LABELS)
def test_a_bad_label_even_in_the_last_batch(name, method):
    (spoil, match), count = BAD_LABELS[name], COUNTS[method]
    with refused((ValueError, TypeError), match) as net:
        getattr(net, method)(X[:count], spoil(Y[:count]))


@pytest.mark.parametrize("method", COUNTS)
def test_no_samples(method):
    with refused(ValueError) as net:
        getattr(net, method)(X[:0], Y[:0])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 9},
        {"batch_size": 0},
        {"epochs": -1},
        {"epochs": 1.5},
        {"callback": "print"},
        {"validation": (X[..., :5], Y)},
        {"validation": (X, Y + 1)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_fit_options(options):
    with refused((ValueError, TypeError)) as net:
        net.fit(X, Y, **options)


def test_a_batch_above_the_largest():
    with refused(ValueError, "max_batch_size") as net:
        net.train_step(X[:9], Y[:9])


def test_an_iterator_that_cannot_give_a_second_epoch():
    with refused((ValueError, TypeError)) as net:
        net.fit(iter([(X[:8], Y[:8])]), epochs=2)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_loss_that_is_not_finite(value, threads):
    with refused(FloatingPointError, threads=threads) as net:
        net.train_step(with_last(X[:8], value), Y[:8])


def test_a_loss_that_is_not_finite_in_the_last_slice_of_a_batch():
    net = tl.Network(
        [tl.Input((2, 7, 6)), tl.Conv(8, 3), tl.Linear(2000), tl.Linear(3), tl.Softmax()], seed=0
    )
    before = net.state_dict()
    with pytest.raises(FloatingPointError):
        net.train_step(with_last(X, np.nan), Y)
    assert_same_bits(net.state_dict(), before)


def test_an_unknown_layer_and_a_bad_top():
    with refused((KeyError, ValueError), "nowhere") as net:
        net.predict(X, layer="nowhere")
    with refused(ValueError, "top") as net:
        net.evaluate(X, Y, top=0)


@pytest.mark.parametrize(
    ("spoil", "key"),
    [
        (lambda state: state | {"head.bias": np.ones(4)}, "head.bias"),
        (lambda state: state | {"head.weight": state["head.weight"].T}, "head.weight"),
        (lambda state: state | {"head.bias": np.array(["a", "b", "c"])}, "head.bias"),
        (lambda state: state | {"tail.weight": np.ones(4)}, "tail.weight"),
        (lambda state: {key: state[key] for key in list(state)[:-1]}, "head.bias"),
    ],
    ids=["shape", "transposed", "text", "unknown", "missing"],
)
def test_a_bad_state_dict_loads_nothing(spoil, key):
    with refused((ValueError, TypeError), key) as net:
        net.load_state_dict(spoil(classifier(seed=1).state_dict()))


def test_skipping_an_unknown_layer():
    with refused(ValueError, "tail") as net:
        net.load_state_dict(classifier(seed=1).state_dict(), skip=["tail"])


def test_integer_labels_need_a_loss_that_was_chosen():
    layers = [tl.Input(X.shape[1:]), tl.Linear(1)]
    with pytest.raises(ValueError, match=r"Softmax|cross_entropy"):
        tl.Network(layers).train_step(X, Y)
    assert tl.Network(layers, loss="mse").train_step(X, Y[:, None]) > 0


def test_targets_are_never_broadcast():
    with pytest.raises(ValueError, match="3"):
        tl.Network([tl.Input(X.shape[1:]), tl.Linear(3)]).train_step(X, np.ones((len(X), 1)))


def test_several_outputs_need_a_dict_of_targets():
    heads = [tl.Linear(3, name=name, inputs=["x"]) for name in ("left", "right")]
    with pytest.raises(ValueError, match="a dict with an array for each output, 'left', 'right'"):
        tl.Network([tl.Input(X.shape[1:], name="x"), *heads]).train_step(X, np.ones((len(X), 3)))


def test_float16_is_for_inference():
    with pytest.raises(ValueError, match="float16"):
        classifier(dtype="float16").train_step(X[:8], Y[:8])


@pytest.mark.parametrize(
    "options",
    [
        {"max_batch_size": 0},
        {"threads": 0},
        {"loss": "hinge"},
        {"dtype": "int8"},
        {"optimizer": "sgd"},
        {"class_weight": [1, 2]},
        {"class_weight": [1, -2, 1]},
        {"memory_budget": "plenty"},
        {"memory_budget": -1},
        {"momentum": 0.9},
    ],
    ids=str,
)
def test_bad_network_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        classifier(**options)
