"""What each release saved still opens and gives the same results, and what it offered is still there.

Each folder here was made by record.py from one release, and is never edited. New names, optional arguments
and fields pass. When a pickle of 0.1.0 fails because a class or function has moved, add its old name to
timlpy/_support/moved.py; when a class has gained a field, give the field a default.
"""

import copy
import functools
import io
import json
import pickle
from pathlib import Path

import pytest
from helpers.observations import differences, observed, opened
from helpers.processes import output_of
from helpers.public_interface import breaks, interface

import timlpy as tl

RELEASES = sorted(path.parent for path in Path(__file__).resolve().parent.glob("*/expected.json"))
# The changes that CHANGELOG.md has an upgrade step for.
ANNOUNCED = {
    f"{module}.Network.save: the default of state is no longer False"
    for module in ("timlpy", "timlpy.network")
}


@functools.cache
def recorded(release, name="expected"):
    return json.loads((release / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def current():
    return interface()


FILES = [release / name for release in RELEASES for name in recorded(release)]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def faults(value, path):
    return list(differences(observed(value), recorded(path.parent)[path.name]))


@pytest.fixture
def saved(path, monkeypatch):
    """Opens the file."""
    if path.stem == "image_folder":
        pytest.importorskip("PIL")
        monkeypatch.chdir(path.parent)
    return functools.partial(opened, path)


@each(FILES)
def test_a_saved_object_behaves_as_it_did(path, saved, isa):
    assert faults(saved(), path) == []


@each(FILES)
def test_it_can_be_pickled_again(path, saved):
    assert faults(pickle.loads(pickle.dumps(saved())), path) == []


def modules_named_by(value):
    found = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Watching(io.BytesIO(pickle.dumps(value))).load()
    return {module for module in found if module.startswith("timlpy")}


@each(FILES)
def test_a_new_pickle_names_no_private_module(path, saved):
    assert [module for module in modules_named_by(saved()) if "._" in module] == []


def test_nor_does_one_of_a_table_or_of_an_imported_layer(tmp_path):
    pytest.importorskip("onnx")
    tl.Network([tl.Input(2), tl.Linear(2)]).save(tmp_path / "net.onnx")
    values = tl.datasets.read(RELEASES[1] / "table.csv", label="state"), tl.load(tmp_path / "net.onnx").layers
    assert modules_named_by(values) == {"timlpy", "timlpy.datasets", "timlpy.layers"}


@each_release
def test_each_pickle_opens_before_timlpy_is_imported(release):
    script = """
        import os, pathlib, pickle, sys
        import numpy

        for path in map(pathlib.Path, sys.argv[1:]):
            if os.fork() == 0:
                assert "timlpy" not in sys.modules
                pickle.loads(path.read_bytes())
                print(path.name, flush=True)
                os._exit(0)
            assert os.wait()[1] == 0, path.name
    """
    paths = sorted(release.glob("*.pickle"))
    assert output_of(script, *paths).split() == [path.name for path in paths]


@each_release
def test_every_name_argument_and_flag_is_still_there(release, current):
    assert set(breaks(recorded(release, "interface"), current)) <= ANNOUNCED


@pytest.mark.parametrize(
    ("name", "lose"),
    [
        ("windows_sgd", lambda net: setattr(net, "optimizer", copy.copy(net.optimizer))),
        ("norms_adam", lambda net: setattr(net, "optimizer", copy.copy(net.optimizer))),
        ("stateful", lambda net: net.reset_state()),
        ("frozen", lambda net: setattr(net["batch_norm1"], "trainable", True)),
    ],
)
def test_a_loss_of_state_shows_in_the_results(name, lose):
    path = RELEASES[0] / f"{name}.timl"
    net = opened(path)
    lose(net)
    assert any(fault.startswith("/computed") for fault in faults(net, path))


FIT = "timlpy.Network.fit"


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        (lambda now: now.update({"timlpy.New": {}, "timlpy train --new": {"values": 0}}), False),
        (lambda now: now[FIT]["arguments"].update(new={"kind": "KEYWORD_ONLY", "default": 0}), False),
        (lambda now: now["timlpy memory --isa"]["choices"].append("new"), False),
        (lambda now: now.pop("timlpy.load"), True),
        (lambda now: now.pop("timlpy train -o"), True),
        (lambda now: now[FIT]["arguments"].update(new={"kind": "KEYWORD_ONLY"}), True),
        (lambda now: now[FIT]["arguments"].pop("shuffle"), True),
        (lambda now: now[FIT]["arguments"].update(x=now[FIT]["arguments"].pop("x")), True),
        (lambda now: now[FIT]["arguments"]["y"].update(kind="KEYWORD_ONLY"), True),
        (lambda now: now[FIT]["arguments"]["epochs"].update(default=2), True),
        (lambda now: now["timlpy.Network.classes"].update(assignable=False), True),
        (lambda now: now["timlpy.FormatError"]["bases"].remove("ValueError"), True),
        (lambda now: now["timlpy memory --isa"]["choices"].remove("neon"), True),
        (lambda now: now["timlpy train"]["required"].append("--output"), True),
    ],
)
def test_additions_pass_and_other_changes_do_not(change, is_break):
    released = recorded(RELEASES[0], "interface")
    changed = copy.deepcopy(released)
    change(changed)
    assert any(breaks(released, changed)) == is_break
