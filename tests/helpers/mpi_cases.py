"""What each rank of tests/test_mpi.py runs. A case's outcome, or its error, is pickled for the test."""

import pickle
import signal
import sys
from pathlib import Path

import numpy as np

import timlpy as tl

from . import two_ends
from .classifier import X, Y, classifier

CLASS_WEIGHT = [0.3, 1, 2]


def plain(seed=0, max_batch_size=3, **options):
    """Random draws of every kind, and no BatchNorm."""
    body = [tl.Conv(5, 3), tl.Nonlinear("tanh"), tl.Dropout(0.3), tl.Linear(3), tl.Softmax()]
    options = {"optimizer": tl.SGD(0.05, momentum=0.9), "class_weight": CLASS_WEIGHT, "threads": 1} | options
    first = tl.Input(X.shape[1:], crop=5, mirror=True)
    return tl.Network([first, *body], seed=seed, max_batch_size=max_batch_size, **options)


def averaging():
    layers = [tl.Input((1,)), tl.BatchNorm(momentum=1.0, name="bn")]
    return tl.Network(layers, max_batch_size=3, threads=1)


def outcome(net, history):
    return {"weights": net.state_dict(), "history": history, "allocated": net.allocated}


def arrays(comm, folder):
    net = plain(seed=comm.rank, threads=1 + comm.rank % 2)
    checkpoint = folder / f"rank{comm.rank}.timl"
    history = net.fit(X, Y, epochs=2, batch_size=7, validation=(X, Y), checkpoint=checkpoint, comm=comm)
    return outcome(net, history) | {"planned": net.memory(training=True, ranks=comm.size).planned}


def resumed(comm, folder):
    net = tl.load(folder / "rank0.timl") if comm.rank == 0 else plain(seed=5)
    return outcome(net, net.fit(X, Y, batch_size=7, comm=comm))


def stream(comm, folder):
    net = plain(optimizer=tl.Adam(0.01))
    return outcome(net, net.fit([(X[:9], Y[:9]), (X[9:11], Y[9:11])], epochs=2, comm=comm))


def batch_norm(comm, folder):
    net = classifier(seed=comm.rank, threads=1, max_batch_size=3)
    return outcome(net, net.fit(X, Y, epochs=2, comm=comm))


def with_a_recipe(**options):
    optimizer = tl.AdamW(0.01, eps=1e-3, clip_norm=0.2, decay="weights")
    net = classifier(seed=0, threads=1, optimizer=optimizer, **options)
    net = net.copy(label_smoothing=0.1, ignore_label=1, micro_batch=2)
    net.layers[1].lr_scale = 0.5
    return net


def recipe(comm, folder):
    nets = [with_a_recipe(max_batch_size=4, compact=compact) for compact in (False, True)]
    exact, compact = (outcome(net, net.fit(X[:12], Y[:12], comm=comm)) for net in nets)
    return exact | {"compact": compact["weights"]}


def segmenter(max_batch_size):
    layers = [tl.Input(X.shape[1:], padding=1, crop=X.shape[2:], mirror=True), tl.Conv(2, 3, padding=1)]
    options = {"optimizer": tl.SGD(0.5), "class_weight": [1, 3], "micro_batch": 2, "threads": 1}
    return tl.Network([*layers, tl.Softmax()], seed=0, max_batch_size=max_batch_size, **options)


def masks(comm, folder):
    net = segmenter(3)
    return outcome(net, net.fit(X, X[:, 0] > 0, batch_size=7, comm=comm))


def with_its_own_loss(max_batch_size):
    layers = [*plain().layers, tl.Softmax(log=True, inputs="linear1"), tl.Nonlinear("abs", name="own")]
    options = {"optimizer": tl.SGD(0.05), "class_weight": {"softmax1": CLASS_WEIGHT}, "threads": 1}
    return tl.Network(layers, loss={"own": "minimize"}, seed=0, max_batch_size=max_batch_size, **options)


def fit_with_weights(net, comm=None):
    weights = np.arange(len(X)) / 8
    return net.fit(X, Y, batch_size=7, sample_weight=weights, validation=(X, Y, weights[::-1]), comm=comm)


def weighted(comm, folder):
    net = with_its_own_loss(3)
    return outcome(net, fit_with_weights(net, comm))


def dicts(comm, folder):
    net = two_ends.two_ends(batch_norm=False, max_batch_size=3)
    data = two_ends.X, two_ends.Y
    return outcome(net, net.fit(*data, validation=data, comm=comm))


def statistics(comm, folder):
    found = {}
    for count in 9, 5:
        net, x = averaging(), np.arange(count).reshape(-1, 1) ** 2.0
        net.fit(x, x, shuffle=False, comm=comm)
        found[count] = net.state_dict()
    return found


def stopped(comm, folder):
    return plain().fit(X, Y, epochs=5, callback=lambda *_: comm.rank == 2, comm=comm)


def patient(comm, folder):
    """The validation labels are wrong, so learning makes their loss worse. Only rank 0 resumes."""
    settings = {"validation": (X, (Y + 1) % 3), "patience": 3, "comm": comm}
    whole, each_epoch = plain(optimizer=tl.SGD(tl.Cosine(0.05, 30, warmup=2), momentum=0.9)), []
    history = whole.fit(
        X, Y, epochs=9, callback=lambda net, _: each_epoch.append(pickle.dumps(net)), **settings
    )
    again = pickle.loads(each_epoch[-2]) if comm.rank == 0 else plain(seed=5)
    best = pickle.loads(each_epoch[np.argmin(history.validation_loss)]).state_dict()
    return outcome(whole, history) | {
        "best": best,
        "again": outcome(again, again.fit(X, Y, epochs=9, **settings)),
    }


def bad_labels(comm, folder):
    plain().fit(X, Y + (comm.rank == 1), comm=comm)


def bad_callback(comm, folder):
    plain().fit(X, Y, epochs=3, callback=lambda *_: 1 / (comm.rank - 1), comm=comm)


def bad_schedule(comm, folder):
    plain(optimizer=tl.SGD(lambda step: 0.01 / ((comm.rank, step) != (1, 2)))).fit(X, Y, comm=comm)


def bad_checkpoint(comm, folder):
    plain().fit(X, Y, checkpoint=folder / "absent" / "net.timl", comm=comm)


def over_budget(comm, folder):
    plain(memory_budget=1 if comm.rank == 1 else None).fit(X, Y, comm=comm)


def interrupted(comm, folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    press = lambda *_: comm.rank == 1 and signal.raise_signal(signal.SIGINT)  # noqa: E731
    plain().fit(X, Y, epochs=3, callback=press, comm=comm)


def not_finite(comm, folder):
    x = X.copy()
    x[4] = np.nan
    plain().fit(x, Y, shuffle=False, comm=comm)


def other_network(comm, folder):
    net = plain()
    net["conv1"].trainable = comm.rank != 1
    net.fit(X, Y, comm=comm)


def shorter_stream(comm, folder):
    plain().fit([(X[:9], Y[:9])] * (2 - (comm.rank == 1)), comm=comm)


FAULTS = [bad_labels, bad_callback, bad_schedule, bad_checkpoint, over_budget, interrupted, not_finite]
CASES = [*FAULTS, other_network, shorter_stream, arrays, resumed, stream, batch_norm, statistics, stopped]
CASES += [dicts, patient, recipe, masks, weighted]


def main():
    from mpi4py import MPI

    comm, folder, outcomes = MPI.COMM_WORLD, Path(sys.argv[1]), {}
    for case in CASES:
        try:
            outcomes[case.__name__] = case(comm, folder)
        except BaseException as error:
            outcomes[case.__name__] = error
    (folder / f"{comm.rank}.pickle").write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main()
