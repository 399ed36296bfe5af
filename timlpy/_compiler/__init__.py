"""From layers to a plan: fuse them, order their ops, pick the kernels, and fit a budget."""

from timlpy._compiler.plan.search import Plan, lower_whole_batch, make_plan
from timlpy._compiler.request import Request

__all__ = ["Plan", "Request", "lower_whole_batch", "make_plan"]
