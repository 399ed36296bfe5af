"""A pytest plugin that runs a share of each test's cases, for builds that differ little from the main one.

TIMLPY_SAMPLE, a number in hexadecimal, says which share. variant.sh takes it from the commit.
"""

import collections
import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run one in so many of each test's cases")


def _test_of(item):
    return item.nodeid.partition("[")[0]


@pytest.hookimpl(trylast=True)  # after other choices, so that it samples what they leave
def pytest_collection_modifyitems(config, items):
    every, sample = config.getoption("--every"), int(os.environ["TIMLPY_SAMPLE"], 16)
    totals, seen = collections.Counter(map(_test_of, items)), collections.Counter()
    kept, left_out = [], []
    for item in items:
        test = _test_of(item)
        offset = sample % min(every, totals[test])  # so a test with few cases still runs one
        (kept if seen[test] % every == offset else left_out).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
