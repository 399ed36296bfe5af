"""The loss "minimize", which needs no labels."""

import json

import numpy as np
import pytest

import timlpy as tl

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def test_targets_are_inputs_and_are_never_normalised(run):
    layers = [tl.Input(3, name="x"), tl.Linear(2, name="out"), tl.Input(2, scale=-1, name="wanted")]
    tl.Network([*layers, tl.Add(["out", "wanted"]), tl.Nonlinear("abs")], seed=0).save("net.timl")
    data = {"x": X + 5, "wanted": X[:, :2] * [1, 100]}
    np.savez("data.npz", **data)
    run("train net.timl data.npz --loss minimize --normalize --holdout 0.2 --epochs 2 -o out.timl")
    net = tl.load("out.timl")
    assert net.loss == "minimize" and net._progress.step == 2
    assert np.allclose(net.predict(data, layer="wanted"), -data["wanted"])
    assert abs(net.predict(data, layer="x").mean()) < 0.5
    found = json.loads(run("evaluate out.timl data.npz --json").out)
    assert found == {"samples": 40, "loss": pytest.approx(net.predict(data).mean()), "accuracy": None}
    assert "backward" in run("profile out.timl --training").out
    assert "Target" not in run("convert out.timl out.c --training").out


@pytest.mark.parametrize("data", ["rows.npz", "rows.csv --label none", "labelled.csv"])
def test_one_input_takes_any_file(run, data):
    layers = [tl.Input(3, name="x"), tl.Linear(3, name="out"), tl.Add(["x", "out"]), tl.Nonlinear("abs")]
    tl.Network(layers, loss="minimize", seed=0).save("net.timl")
    np.savez("rows.npz", x=X)
    np.savetxt("rows.csv", X, delimiter=",", header="a,b,c", comments="")
    np.savetxt("labelled.csv", np.c_[X, X[:, 0] > 0], "%g", ",", header="a,b,c,label", comments="")
    run(f"train net.timl {data} --holdout 0.2 -o out.timl")
    found = json.loads(run(f"evaluate out.timl {data} --json").out)
    assert found["loss"] == pytest.approx(tl.load("out.timl").predict(X).mean(), rel=1e-4)
    assert "would change the loss" in run(f"train net.timl {data} --normalize", status=1).err
