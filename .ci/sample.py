"""A pytest plugin that runs a share of each test's cases, for builds that differ little from the main one."""

import collections

import pytest


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run one in so many of each test's cases")


@pytest.hookimpl(trylast=True)  # after other choices, so that it samples what they leave
def pytest_collection_modifyitems(config, items):
    seen, kept, left_out = collections.Counter(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        (left_out if seen[test] % config.getoption("--every") else kept).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
