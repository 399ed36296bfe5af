"""The search for the groups to widen: what it finds, and which trials it spares."""

import numpy as np
import pytest

import timlpy as tl
from timlpy._quantize import trials
from timlpy._quantize.accuracy import Miss, Verdict
from timlpy._quantize.search import cheapest


@pytest.mark.parametrize("needed", [1, 2, 3, 7, 16, 20])
def test_it_widens_just_the_groups_that_are_needed(needed):
    errors = {f"g{index}": 20.0 - index for index in range(20)}
    costs = {name: error**3 for name, error in errors.items()}  # so the order by harm is the reverse
    tried = []

    def check(wide):
        tried.append(set(wide))
        miss = Miss(0 if set(list(errors)[:needed]) <= set(wide) else 2)
        return Verdict(miss, miss)

    def cost(wide):
        return sum(costs[name] for name in wide)

    found = cheapest(errors, costs, check=check, confirm=check, cost=cost, narrower="int8")
    assert set(found) == set(list(errors)[:needed])
    # Once the other order has failed at a greater cost, it is dropped.
    assert sum("g0" not in wide and cost(wide) > cost(found) for wide in tried) <= 1


def test_a_trial_starts_with_the_samples_whose_answers_changed_before(monkeypatch):
    monkeypatch.setattr("timlpy._quantize.samples._PIECE_VALUES", 1)
    net = tl.Network([tl.Input(2), tl.Linear(2), tl.Softmax()], seed=0, threads=1)
    net.load_state_dict({"linear1.weight": np.eye(2), "linear1.bias": np.zeros(2)})
    x = np.random.default_rng(0).uniform(-3, 3, (100, 2)).astype(np.float32)
    x[60:] = x[60:, :1] + np.float32([0, 1e-3])  # int8 cannot tell these apart
    judge, lengths = trials.Trials.judge, []

    def twice(self, small, *given, **options):
        if not lengths:
            lengths.extend(len(judge(self, small, hasty=True).by_piece) for _ in range(2))
        return judge(self, small, *given, **options)

    monkeypatch.setattr(trials.Trials, "judge", twice)
    net.quantize(x)
    assert lengths[0] > 60 and lengths[1] == 11, "a tenth of the answers may change"
