from types import SimpleNamespace

import pytest

import timlpy as tl


@pytest.fixture(scope="session")
def digits():
    """A trained network, its int8 form and their data. No test may change them."""
    pytest.importorskip("sklearn")
    (x, y), test = tl.datasets.digits()
    layers = [
        tl.Input((1, 8, 8), scale=1 / 16),
        tl.Conv(16, 3, bias=False),
        tl.BatchNorm(),
        tl.Nonlinear("relu"),
    ]
    net = tl.Network([*layers, tl.Linear(10), tl.Softmax()], seed=0, threads=1)
    net.fit(x, y, epochs=4, progress=False)
    return SimpleNamespace(net=net, small=net.quantize(x[:300]), x=x[:300], y=y[:300], test=test)
