"""CSV files, as people, spreadsheets and loggers write them."""

from .request import MISSING_POLICIES, Request, by_name, checked, find_name, is_delimiter
from .table import read

__all__ = ["MISSING_POLICIES", "Request", "by_name", "checked", "find_name", "is_delimiter", "read"]
