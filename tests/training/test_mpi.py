"""Data-parallel training. One job of three ranks runs every case of helpers/mpi_cases.py."""

import importlib.util
import itertools
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import processes, two_ends
from helpers.classifier import X, Y
from helpers.compare import assert_same_bits, assert_small, update_errors
from helpers.mpi_cases import fit_with_weights, plain, segmenter, with_a_recipe, with_its_own_loss

import timlpy as tl
from benchmarks.mpi import mpiexec

RANKS = 3

# Importing mpi4py.MPI here would start MPI in the test process.
pytestmark = pytest.mark.skipif(
    not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)


def launch(ranks, command):
    return subprocess.run(
        [*mpiexec(ranks, processes.PATIENCE), *command],
        env=processes.environment(),
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    job = launch(RANKS, [sys.executable, "-m", "helpers.mpi_cases", folder])
    assert job.returncode == 0, job.stderr
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    """Each case's outcomes, by rank."""
    outcomes = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(RANKS)]
    return {case: [outcome[case] for outcome in outcomes] for case in outcomes[0]}


def assert_as_one_process(outcome, net, history):
    before = plain().state_dict()
    assert_small(update_errors(outcome["weights"], net.state_dict(), before, steps=net._progress.step))
    for name, values in vars(history).items():
        assert getattr(outcome["history"], name) == pytest.approx(values, rel=1e-5)


@pytest.mark.parametrize("case", ["arrays", "resumed", "stream", "batch_norm"])
def test_ranks_stay_bit_identical(ranks, case):
    first, *others = ranks[case]
    for other in others:
        assert_same_bits(other["weights"], first["weights"])
        assert other["history"] == first["history"]


def test_ranks_equal_one_process_from_rank_0s_weights_and_checkpoint(ranks):
    """Batches of 7 split unevenly, and the last one has a sample for only one rank."""
    net = plain(max_batch_size=7)
    assert_as_one_process(ranks["arrays"][1], net, net.fit(X, Y, epochs=2, validation=(X, Y)))
    assert_as_one_process(ranks["resumed"][1], net, net.fit(X, Y))


def test_ranks_move_labels_with_their_images_as_one_process_does(ranks):
    net = segmenter(7)
    before, history = net.state_dict(), net.fit(X, X[:, 0] > 0)
    assert_small(update_errors(ranks["masks"][1]["weights"], net.state_dict(), before, net._progress.step))
    assert ranks["masks"][1]["history"].loss == pytest.approx(history.loss, rel=1e-5)


def test_ranks_share_sample_weights_and_a_minimized_output(ranks):
    net = with_its_own_loss(7)
    assert_as_one_process(ranks["weighted"][1], net, fit_with_weights(net))


def test_ranks_share_the_batches_of_a_stream(ranks):
    net = plain(max_batch_size=9, optimizer=tl.Adam(0.01))
    history = net.fit([(X[:9], Y[:9]), (X[9:11], Y[9:11])], epochs=2)
    assert_as_one_process(ranks["stream"][2], net, history)


def test_ranks_share_several_inputs_and_outputs(ranks):
    net, data = two_ends.two_ends(batch_norm=False, max_batch_size=9), (two_ends.X, two_ends.Y)
    before, history = net.state_dict(), net.fit(*data, validation=data)
    assert_small(update_errors(ranks["dicts"][1]["weights"], net.state_dict(), before, steps=3))
    for name, values in vars(history).items():
        assert getattr(ranks["dicts"][1]["history"], name) == pytest.approx(values, rel=1e-5)


@pytest.mark.parametrize(("count", "cuts"), [(9, [3, 6]), (5, [2])])
def test_running_statistics_are_averaged_over_the_ranks_that_have_samples(ranks, count, cuts):
    shares, found = np.split(np.arange(count) ** 2, cuts), ranks["statistics"][2][count]
    assert found["bn.running_mean"] == pytest.approx(np.mean([share.mean() for share in shares]))
    assert found["bn.running_var"] == pytest.approx(np.mean([share.var(ddof=1) for share in shares]))


def test_a_rank_allocates_its_forecast(ranks):
    assert all(rank["allocated"] == rank["planned"] for rank in ranks["arrays"])


def test_only_rank_0_saves(folder):
    assert [path.name for path in folder.glob("*.timl")] == ["rank0.timl"]


def test_patience_gives_every_rank_the_best_weights_also_when_only_rank_0_resumes(ranks):
    first = ranks["patient"][0]
    losses = first["history"].validation_loss
    assert len(losses) == np.argmin(losses) + 4 < 9
    for rank in ranks["patient"]:
        assert_same_bits(rank["weights"], first["best"])
        assert_same_bits(rank["again"]["weights"], first["best"])
        assert rank["again"]["history"].validation_loss == losses[-1:]


def test_any_ranks_callback_stops_all(ranks):
    assert [len(history.loss) for history in ranks["stopped"]] == [1] * RANKS


@pytest.mark.parametrize(
    ("case", "culprit", "error"),
    [
        ("bad_labels", 1, ValueError),
        ("bad_callback", 1, ZeroDivisionError),
        ("bad_schedule", 1, ZeroDivisionError),
        ("bad_checkpoint", 0, FileNotFoundError),
        ("over_budget", 1, tl.MemoryBudgetError),
        ("interrupted", 1, KeyboardInterrupt),
    ],
)
def test_an_error_on_one_rank_is_raised_on_all(ranks, case, culprit, error):
    for rank, outcome in enumerate(ranks[case]):
        assert type(outcome) is (error if rank == culprit else RuntimeError)
        assert rank == culprit or f"rank {culprit} failed with {error.__name__}" in str(outcome)


@pytest.mark.parametrize(
    ("case", "error", "text"),
    [
        ("not_finite", FloatingPointError, "step 0"),
        ("other_network", ValueError, "trainable"),
        ("shorter_stream", ValueError, "same data"),
    ],
)
def test_what_all_ranks_refuse_together(ranks, case, error, text):
    assert all(type(outcome) is error and text in str(outcome) for outcome in ranks[case])


def test_only_rank_0_prints_and_a_rank_that_dies_ends_the_job():
    script = """
        import os, sys
        from mpi4py import MPI
        from helpers.mpi_cases import X, Y, plain
        class Terminal:
            isatty = flush = lambda self: True
            write = lambda self, text: print(f"rank {MPI.COMM_WORLD.rank} wrote", flush=True)
        sys.stderr = Terminal()
        die = lambda net, history: len(history.loss) == 2 and MPI.COMM_WORLD.rank == 1 and os._exit(7)
        plain().fit(X, Y, epochs=3, callback=die, comm=MPI.COMM_WORLD)"""
    job = launch(2, processes.command(script))
    assert (job.returncode, "rank 0 wrote" in job.stdout, "rank 1 wrote" in job.stdout) == (7, True, False)


def test_a_recipe_is_that_of_one_process(ranks):
    """But for the running statistics, which each rank moves by its own parts."""
    net, (first, *others) = with_a_recipe(max_batch_size=12), ranks["recipe"]
    before, history = net.state_dict(), net.fit(X[:12], Y[:12])
    errors = update_errors(first["weights"], net.state_dict(), before)
    assert_small({key: error for key, error in errors.items() if "running" not in key}, 1e-3)
    assert first["history"].loss + first["history"].accuracy == pytest.approx(
        history.loss + history.accuracy, rel=1e-5
    )
    for other, part in itertools.product(others, ("weights", "compact")):
        assert_same_bits(other[part], first[part])
