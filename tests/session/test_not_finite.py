"""NaN and infinity never pass in silence."""

import numpy as np
import pytest

import timlpy as tl
from timlpy._formats.timl import dumps

SQUASHES = {
    "lstm": lambda: [tl.LSTM(4)],
    "tanh": lambda: [tl.Linear(4), tl.Nonlinear("tanh"), tl.Reshape(-1)],
    "sigmoid": lambda: [tl.Linear(4), tl.Nonlinear("sigmoid"), tl.Reshape(-1)],
}
X = np.random.default_rng(0).normal(size=(20, 5, 3)).astype(np.float32)
Y = np.arange(20) % 2


def squashing(kind, **options):
    layers = [tl.Input((5, 3), name="log"), *SQUASHES[kind](), tl.Linear(2), tl.Softmax()]
    return tl.Network(layers, max_batch_size=8, seed=0, **options)


@pytest.mark.parametrize("kind", SQUASHES)
@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
def test_a_bad_sample_is_named_before_any_change(tmp_path, kind, value):
    net, path, x = squashing(kind), tmp_path / "run.timl", X.copy()
    net.fit(X, Y, checkpoint=path)
    x[18, 2, 1] = value
    for call, sample in [
        (lambda: net.fit(x, Y, shuffle=False, checkpoint=path), 18),
        (lambda: net.fit(x.astype(">f2"), Y, checkpoint=path), 18),
        (lambda: net.fit(iter([(x[16:], Y[16:])]), checkpoint=path), 2),
        (lambda: net.train_step(x[15:], Y[15:]), 3),
        (lambda: net.gradients(x[15:], Y[15:]), 3),
    ]:
        with pytest.raises(FloatingPointError, match=f"log: sample {sample} of x holds {value}"):
            call()
        assert dumps(net) == path.read_bytes()


def test_a_bad_target_is_named():
    net, y = tl.Network([tl.Input((5, 3)), tl.LSTM(2, name="out")]), np.zeros((20, 2))
    y[7, 1] = 1e39
    with pytest.raises(FloatingPointError, match=r"out: sample 7 of y holds 1e\+39"):
        net.fit(X, y)


@pytest.mark.parametrize("saving", [True, False])
def test_weights_that_overflow_under_a_finite_loss_stop_fit(tmp_path, saving):
    net, path = squashing("tanh"), tmp_path / "run.timl"
    net.fit(X[:8], Y[:8], checkpoint=path)
    good = path.read_bytes()
    net.optimizer = tl.SGD(3e38, weight_decay=3e38)
    with pytest.raises(FloatingPointError, match=r"linear1\.weight is not finite after step 1"):
        net.fit(X[:8], Y[:8], checkpoint=path if saving else None)
    assert path.read_bytes() == good


def test_float16_refuses_a_result_beyond_its_range(isa):
    net = tl.Network([tl.Input((4,)), tl.Linear(4, name="wide"), tl.Linear(2), tl.Softmax()], dtype="float16")
    net["wide"].weight = np.full((4, 4), 100)
    x = np.full((1, 4), 200.0)
    for call in net.predict, lambda x: net.predict(x, layer="wide"), lambda x: net.evaluate(x, [0]):
        with pytest.raises(FloatingPointError, match="float16 holds at most 65,504"):
            call(x)


@pytest.mark.filterwarnings("error")
def test_float16_is_silent_in_range_and_on_nan_samples():
    net = tl.Network([tl.Input((4,)), tl.Linear(2)], dtype="float16")
    assert np.isfinite(net.predict(np.ones((1, 4)))).all()
    assert np.isnan(net.predict(np.full((1, 4), np.nan))).all()
