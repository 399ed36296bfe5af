"""No integer stands for a NaN, so a network with int8 layers refuses the sample that holds one."""

import numpy as np
import pytest
from helpers.draws import normal
from helpers.streams import fed

import timlpy as tl
from timlpy._formats.timl import dumps

SHAPE = 3, 10, 7
X = normal(np.random.default_rng(0), 21, *SHAPE)
LAYOUTS = {
    "float32": lambda x: x,
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "swapped": lambda x: x.astype(">f4"),
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1, ::-1].copy()[::-1, :, ::-1, ::-1],
    "among NaN": lambda x: np.pad(x, 1, constant_values=np.nan)[1:-1, 1:-1, 1:-1, 1:-1],
    "every other": lambda x: np.stack([x, x * np.nan], -1)[..., 0],
}


def int8_network(layers, x, *, float_input=False, **options):
    small = tl.Network(layers, seed=0).quantize(x, tolerance=None)
    first = layers[0] if float_input else small.layers[0]
    return tl.Network([first, *small.layers[1:]], **options)


def classifier(**options):
    layers = [tl.Input(SHAPE, name="photo"), tl.Conv(4, 3), tl.Linear(2), tl.Softmax()]
    return int8_network(layers, X, max_batch_size=8, **options)


def spoiled(x, place, value=np.nan):
    x = x.copy()
    x[place] = value
    return x


@pytest.mark.parametrize("float_input", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_sample_is_named_in_any_layout(isa, layout, float_input):
    net, arrange = classifier(float_input=float_input, threads=2), LAYOUTS[layout]
    expected = net.predict(np.array(arrange(X), np.float32))
    for place in (0, 0, 0, 0), (7, 2, 9, 6), (12, 1, 4, 3), (20, 2, 9, 6):
        for options in {}, {"layer": "conv1"}:
            with pytest.raises(ValueError, match=f"^photo: sample {place[0]} of x holds nan"):
                net.predict(arrange(spoiled(X, place)), **options)
    assert np.array_equal(net.predict(arrange(X)), expected)


def test_every_value_of_a_lone_sample_is_looked_at(isa):
    net = classifier()
    net.predict(X[:1])  # which opens the quick way for this shape
    for place in np.ndindex(SHAPE):
        with pytest.raises(ValueError, match="sample 0 of x holds nan"):
            net.predict(spoiled(X[:1], (0, *place), -np.nan))


@pytest.mark.parametrize("float_input", [False, True])
def test_a_large_sample_that_threads_share_or_that_is_read_in_place(float_input):
    x = normal(np.random.default_rng(0), 2, 100_003)
    net = int8_network([tl.Input(x.shape[1]), tl.Linear(2)], x, float_input=float_input, threads=3)
    for place in 0, 33_334, 100_002:
        with pytest.raises(ValueError, match="sample 0 of x holds nan"):
            net.predict(spoiled(x[:1], (0, place)))


def test_evaluate_names_it():
    x, y = spoiled(X, (18, 1, 2, 3)), np.arange(21) % 2
    for data in (x, y), ([(x[:5], y[:5]), (x[5:], y[5:])],):
        with pytest.raises(ValueError, match=r"^photo: sample 18 of x holds nan"):
            classifier().evaluate(*data)


def test_an_infinity_saturates_unless_float_layers_would_take_it():
    far, infinite = (spoiled(X, (9, 0, 1, 2), value) for value in (-1e9, -np.inf))
    assert np.array_equal(classifier().predict(infinite), classifier().predict(far))
    with pytest.raises(ValueError, match="sample 9 of x holds -inf"):
        classifier(float_input=True).predict(infinite)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("float_input", [False, True])
def test_a_stream_keeps_its_state(float_input, threads):
    x = normal(np.random.default_rng(0), 6, 8, 3)
    layers = [tl.Input((8, 3)), tl.Pad((2, 0)), tl.Conv(4, 3), tl.LSTM(4, sequence=True)]
    net = int8_network(layers, x, float_input=float_input, threads=threads)
    live, answers = net.stream(2), []
    for part in np.split(x, 4, axis=1):
        before = dumps(live)
        with pytest.raises(ValueError, match="sample 5 of x holds nan"):
            live.predict(spoiled(part, (5, 1, 2)))
        assert dumps(live) == before
        answers.append(live.predict(part))
    assert np.array_equal(answers, fed(net.stream(2), x, 2))


def test_a_later_input_is_looked_at_before_any_state_moves():
    rng = np.random.default_rng(0)
    x = {"log": normal(rng, 3, 5, 2), "gain": normal(rng, 3, 4)}
    first = [tl.Input((5, 2), name="log"), tl.LSTM(4, stateful=True, name="lstm")]
    net = int8_network([*first, tl.Input(4, name="gain"), tl.Add(["lstm", "gain"])], x)
    net.predict(x)
    before = dumps(net)
    with pytest.raises(ValueError, match=r"^gain: sample 1 of x holds nan"):
        net.predict(x | {"gain": spoiled(x["gain"], (1, 3))})
    assert dumps(net) == before
