"""Processes in which OpenMP, left to itself, would use one CPU, hang, or exit."""

import os
import sys

import pytest
from helpers.classifier import X, Y, classifier
from helpers.processes import output_of

from timlpy._backends.cpu import processor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's limits")

THREADS = "import timlpy as tl; print(tl.cpu_info().threads)"
# Enough work for every thread. NumPy's own threads are kept out of the count.
NETWORK = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np
import timlpy as tl
net = tl.Network([tl.Input((16, 32, 32)), tl.Conv(16, 3)], max_batch_size=16, threads=7, seed=0)
x = np.random.default_rng(0).standard_normal((16, 16, 32, 32), np.float32)
net.state_dict()
def threads(): return len(os.listdir("/proc/self/task"))
"""


@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({"OMP_PROC_BIND": "true"}, 2),
        ({"OMP_PROC_BIND": "spread", "OMP_PLACES": "cores"}, 2),
        ({"OMP_PLACES": "threads"}, 2),
        ({"OMP_PLACES": "{{{0}}},{{{0},{1}}},{{{1}}}"}, 2),
        ({"GOMP_CPU_AFFINITY": "{0} {1}"}, 2),
        ({"OMP_PLACES": "{{{1}}}"}, 1),
        ({"OMP_PROC_BIND": "master", "OMP_PLACES": "threads"}, 1),
        ({"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "1"}, 1),
    ],
    ids=str,
)
def test_the_default_thread_count_is_that_of_the_cpus_to_which_threads_are_bound(variables, used):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if min(len(cpus), processor.cgroup_cpus()) < 2:
        pytest.skip("binding needs two CPUs")
    variables = {name: value.format(*cpus) for name, value in variables.items()}
    assert output_of(f"import os; os.sched_setaffinity(0, {cpus}); {THREADS}", **variables) == str(used)


def in_a_fork(before, inside):
    """A script that fails unless its forked child ends well, and that leaves no hung child behind."""
    return f"""if True:
        import os, signal, sys
        {before}
        assert "timlpy" not in sys.modules
        if os.fork() == 0:
            signal.alarm(60)
            exec({inside!r})
            sys.stdout.flush()
            os._exit(0)
        assert os.wait()[1] == 0"""


def test_a_child_may_import_timlpy_after_its_parent_ran_pytorch():
    pytest.importorskip("torch")
    parent = "import torch; torch.set_num_threads(2); torch.ones(1 << 20).exp().sum()"
    child = "from helpers.classifier import *; net = classifier(threads=2); net.fit(X, Y)"
    net = classifier(threads=2)
    net.fit(X, Y)
    printed = output_of(in_a_fork(parent, f"{child}; print(net.predict(X).tobytes().hex())"))
    assert printed == net.predict(X).tobytes().hex()


def test_a_child_that_is_the_first_to_load_openmp_keeps_its_threads():
    assert int(output_of(in_a_fork("", f"{NETWORK}\nnet.predict(x); print(threads())"))) > 1


@pytest.mark.parametrize(
    ("limit", "spare_mib", "stack", "expected"),
    [
        ("AS", 8, "8M", range(1, 2)),
        ("AS", 34, "8M", range(2, 5)),
        ("AS", 34, "1 m", range(5, 8)),
        ("AS", 100, "65536", range(2, 3)),
        ("DATA", 34, "8M", range(2, 5)),
        ("AS", 8, None, range(1, 7)),
    ],
)
def test_a_call_takes_as_many_threads_as_there_is_room_for(limit, spare_mib, stack, expected):
    script = f"""{NETWORK}
import resource, zlib
field = {{"AS": "VmSize:", "DATA": "VmData:"}}["{limit}"]
used = 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field))
planned = net.memory().planned
resource.setrlimit(resource.RLIMIT_{limit}, (used + planned + ({spare_mib} << 20), resource.RLIM_INFINITY))
limited = zlib.crc32(net.predict(x))
print(threads())
assert zlib.crc32(net.predict(x)) == limited
resource.setrlimit(resource.RLIMIT_{limit}, (resource.RLIM_INFINITY,) * 2)
assert zlib.crc32(net.predict(x)) == limited"""
    assert int(output_of(script, **({"OMP_STACKSIZE": stack} if stack else {}))) in expected
