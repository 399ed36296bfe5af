"""Estimates what a network's C file takes on a microcontroller. benchmarks/README.md has the method."""

from benchmarks.cycles.cores import CORES
from benchmarks.cycles.measuring import Estimate, estimate, random_samples

__all__ = ["CORES", "Estimate", "estimate", "random_samples"]
