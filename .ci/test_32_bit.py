"""What a 32-bit build must do besides arithmetic. Run it with .ci/32-bit."""

import sys

import numpy as np
import pytest
from helpers.classifier import X, Y, classifier
from helpers.compare import assert_same_bits
from helpers.layer_checks import LayerCase, check_on_every_path
from helpers.paths import assert_plan_holds

import timlpy as tl


def test_this_python_is_32_bit():
    assert sys.maxsize == 2**31 - 1


def test_a_network_learns_as_planned_and_goes_on_from_its_file(tmp_path):
    net = classifier(dropout=0.2, threads=3, optimizer=tl.Adam(0.02))
    net.fit(X, Y, epochs=10)
    assert_plan_holds(net, training=True)
    assert net.evaluate(X, Y).accuracy == 1
    net.save(tmp_path / "net.timl")
    loaded = tl.load(tmp_path / "net.timl", threads=3)
    for each in net, loaded:
        each.fit(X, Y)
    assert_same_bits(loaded.state_dict(), net.state_dict())


def test_winograd():
    check_on_every_path(LayerCase((16, 12, 12), [tl.Conv(16, size, padding=size // 2) for size in (3, 5)]))


def test_a_plan_beyond_the_address_space_is_forecast_and_refused():
    net = tl.Network([tl.Input((2**15,)), tl.Linear(2**15 + 16)], max_batch_size=1)
    assert net.memory().planned > 2**32
    with pytest.raises(MemoryError):
        net.predict(np.zeros((1, 2**15), np.float32))
