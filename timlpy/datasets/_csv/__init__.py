"""CSV files with a label column, as people and spreadsheets write them."""

from .table import read

__all__ = ["read"]
