"""Named cases for every layer, and for the ways in which the compiler joins them.

`CASES` are those that every device runs, and `ALL_CASES` those of the CPU.
"""

from . import classifiers, deployed, routes, table
from .table import ACTIVATIONS, CHANNEL_EDGES, LSTM_ACTIVATIONS, NORM_REGIONS

__all__ = ["ACTIVATIONS", "ALL_CASES", "CASES", "CHANNEL_EDGES", "LSTM_ACTIVATIONS", "NORM_REGIONS"]

classifiers.add_cases()
CASES = dict(table.CASES)
deployed.add_cases()
routes.add_cases()
ALL_CASES = table.CASES
