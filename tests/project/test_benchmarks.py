"""The benchmarks' own logic. Nothing here is timed."""

import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("matplotlib")

import timlpy as tl
from benchmarks import ROOT, page, results
from benchmarks import __main__ as command
from benchmarks.__main__ import SECTIONS
from benchmarks.engines import Job, ours
from benchmarks.newer_layers import NEWER
from benchmarks.sections import peers, shards
from benchmarks.timing import alternate
from benchmarks.workloads import WORKLOADS
from timlpy._ir import Loop, Op

MACHINE = {"cpu": "Some CPU", "isa": "avx2", "threads": 2, "versions": {"timlpy": "1"}}


def training_row(our_seconds):
    seconds = {"timlpy": our_seconds, "eager": 0.9, "channels-last": 0.4, "torch.compile": 0.5}
    return {
        "engines": {name: {"seconds": value} for name, value in seconds.items()},
        "peak": dict.fromkeys(seconds, 2**20),
        "flops": 10**9,
        "fma_peak": 100.0,
    }


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_peers_run_the_network_that_we_run(name):
    job = Job(name, threads=1)
    nodes = job.graph().nodes
    layers = [layer for layer in ours.build(job).layers if not isinstance(layer, tl.Softmax)]
    position = {layer.name: index for index, layer in enumerate(layers)}
    for layer, node in zip(layers, nodes, strict=True):
        assert (type(layer).__name__, layer._shape) == (node.kind, node.shape)
        assert sorted(position[source] for source in layer.inputs) == sorted(node.inputs)
        asked = type(layer)(**node.arguments, inputs=layer.inputs or None)._arguments()
        assert asked == layer._arguments(), layer.name


@pytest.mark.parametrize("name", ["odd_channels", *NEWER])
def test_the_pytorch_twin_computes_what_we_compute(name):
    torch = pytest.importorskip("torch")
    from benchmarks.engines import pytorch

    job = Job(name, threads=1)
    torch.manual_seed(0)
    twin, net, x = pytorch.build(job.graph()).eval(), ours.build(job), job.samples(2)
    weights = [value for key, value in twin.state_dict().items() if "num_batches" not in key]
    net.load_state_dict(dict(zip(net.state_dict(), weights, strict=True)))
    output = twin(torch.from_numpy(x)).detach()
    if WORKLOADS[name].regresses:
        np.testing.assert_allclose(net.predict(x), output, atol=1e-4 * output.abs().max().item())
    else:
        np.testing.assert_allclose(net.predict(x), output.softmax(1), rtol=1e-4)


def test_flops_of_lenet():
    first, rest = 24 * 24 * 20 * 25, 8 * 8 * 50 * 500 + 800 * 500 + 500 * 10
    assert ours.flops(Job("lenet", 1), training=False) == 2 * (first + rest)
    assert ours.flops(Job("lenet", 1), training=True) == 64 * 2 * (2 * first + 3 * rest)


def test_the_busiest_thread_has_the_longest_lane_and_its_share_of_each_op():
    op = Op("conv", "conv1", {}, shards=2, flops=100)
    strands = Loop(1, [op, Loop(3, [op])], sliced=True, strands=4, team=2)
    assert shards.arithmetic([strands, op], 10) == (10 * 500, 3 * 200 + 10 * 50)


def test_turns_alternate_and_only_a_straggling_peer_sits_out():
    order = []
    seconds = {"us": 9.0, "fast": 1.0, "close": 1.2, "slow": 2.0}
    turns = {name: lambda name=name: order.append(name) or [seconds[name]] for name in seconds}
    times = alternate(turns, 3, peers=["fast", "close", "slow"])
    assert order == [*seconds, *seconds, "us", "fast", "close"]
    assert {name: time["seconds"] for name, time in times.items()} == seconds


def test_the_page_shows_losses_and_keeps_its_other_text(tmp_path):
    path = tmp_path / "performance.md"
    path.write_text((ROOT / "docs" / "performance.md").read_text("utf-8") + "Another section.\n", "utf-8")
    for case, seconds in (("lenet", 0.1), ("alexnet", 0.8)):
        results.store(tmp_path, peers.TRAINING, MACHINE, case, training_row(seconds))
    mean, worst, *_ = page.write([path], tmp_path, SECTIONS)
    assert (mean.value, mean.met) == (pytest.approx(2**0.5), False)
    assert (worst.value, worst.where) == (0.5, "alexnet")

    text = path.read_text("utf-8")
    for expected in ("| 4.00 |", "**0.50 (loss)**", "Some CPU", "Not measured: cifar10_quick"):
        assert expected in text
    assert text.endswith("Another section.\n")
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "missed" not in text
    both = "".join(each.read_text("utf-8") for each in command.PAGES)
    assert [section.name for section in SECTIONS if both.count(f"<!-- bench:{section.name} -->") != 1] == []


def test_rows_from_another_machine_are_dropped(tmp_path):
    results.store(tmp_path, peers.TRAINING, MACHINE, "lenet", training_row(1))
    results.store(tmp_path, peers.TRAINING, {**MACHINE, "threads": 8}, "alexnet", training_row(1))
    assert list(results.load(tmp_path, peers.TRAINING).rows) == ["alexnet"]


def test_a_run_keeps_other_results_and_outlives_a_failing_section(tmp_path, monkeypatch):
    def measured(seconds):
        return peers.TRAINING._replace(measure=lambda cases, _: ((c, training_row(seconds)) for c in cases))

    path = tmp_path / "performance.md"
    path.write_text((ROOT / "docs" / "performance.md").read_text("utf-8"), "utf-8")
    options = ["--results", str(tmp_path), "--pages", str(path)]
    monkeypatch.setattr(command, "SECTIONS", [measured(0.1)])
    command.main(options)
    broken = peers.INFERENCE._replace(measure=lambda cases, _: 1 / 0)
    monkeypatch.setattr(command, "SECTIONS", [broken, measured(0.2)])
    with pytest.raises(SystemExit, match="inference"):
        command.main([*options, "--models", "lenet"])
    rows = results.load(tmp_path, peers.TRAINING).rows
    assert [peers.speedup(row) for row in rows.values()] == [2, 4, 4, 4, 4, 4]
    assert "| 2.00 |" in path.read_text("utf-8")


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, ROOT / "examples" / name, *arguments], text=True)


def test_the_example_that_compares_memory():
    header, row = run_example("compare_memory.py", "lenet").splitlines()
    figures = dict(zip(re.split(" {3,}", header), row.split(), strict=True))
    assert figures["TI-style estimate"] == "13.0"
    assert float(figures["measured"]) == pytest.approx(float(figures["planned"]), abs=4)
    if find_spec("torch"):
        assert float(figures["PyTorch, measured"]) > 2 * 4 * 431_080 / 2**20, "its weights and momentum"


def test_the_example_that_draws_the_readmes_picture(tmp_path):
    run_example("plot_plan.py", tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
