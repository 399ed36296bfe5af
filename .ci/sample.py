"""A pytest plugin that runs a share of each test's cases, where all of them would take too long.

TIMLPY_SAMPLE, a number in hexadecimal, says which share. variant.sh takes it from the commit.
"""

import collections
import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run one in so many of each test's cases")
    parser.addoption(
        "--among", action="append", help="a file's name: sample only its tests, and run the others"
    )


def _test_of(item):
    return item.nodeid.partition("[")[0]


@pytest.hookimpl(trylast=True)  # after other choices, so that it samples what they leave
def pytest_collection_modifyitems(config, items):
    every, sample = config.getoption("--every"), int(os.environ["TIMLPY_SAMPLE"], 16)
    totals, seen = collections.Counter(map(_test_of, items)), collections.Counter()
    among, kept, left_out = config.getoption("--among"), [], []
    for item in items:
        test = _test_of(item)
        offset = sample % min(every, totals[test])  # so a test with few cases still runs one
        is_sampled = not among or item.path.name in among
        (left_out if is_sampled and seen[test] % every != offset else kept).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
