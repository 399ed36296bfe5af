"""Starting Open MPI ranks on this machine alone."""

from __future__ import annotations


def mpiexec(ranks: int, seconds: int) -> list[str]:
    """The start of a command line. Ranks talk through shared memory, and are ended after `seconds`."""
    settings = {"plm": "isolated", "pml": "ob1", "btl": "self,vader", "oob_tcp_if_include": "lo"}
    settings["btl_vader_single_copy_mechanism"] = "none"  # containers often forbid the other ways
    words = [word for pair in settings.items() for word in ("--mca", *pair)]
    # CI runs as root, and may have fewer cores than ranks.
    words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return ["mpiexec", *words, "--timeout", str(seconds), "-n", str(ranks)]
