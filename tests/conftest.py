import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

TESTS = Path(__file__).resolve().parent

sys.path.insert(0, str(TESTS))  # so that tests in any folder can import `helpers`
sys.path.append(str(TESTS.parent))  # for `benchmarks`; last, so that an installed timlpy comes first
os.environ.setdefault("MPLBACKEND", "Agg")  # no test opens a window
os.environ.setdefault("GALLIVM_PERF", "nopt")  # llvmpipe spends far longer building shaders than running them

pytest_plugins = ["helpers.fixtures", "helpers.gpu"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party models, photos and published numbers, which the repository does not hold."""
    folder = Path(os.environ.get("TIMLPY_TEST_DATA", "")).absolute()
    if not os.environ.get("TIMLPY_TEST_DATA") or not folder.is_dir():
        pytest.skip("outside files: TIMLPY_TEST_DATA names no folder")
    return folder


def pytest_addoption(parser):
    parser.addoption("--isa", help="hide every other instruction set from the tests")


def pytest_configure(config):
    if chosen := config.getoption("--isa"):
        from timlpy._runtime import ISAS

        if chosen not in ISAS or not ISAS[chosen].runs_here:
            raise pytest.UsageError(f"--isa: {chosen} does not run here")
        ISAS.update({name: isa._replace(runs_here=name == chosen) for name, isa in ISAS.items()})


def pytest_collection_modifyitems(config, items):
    """The `isa` fixture lists its instruction sets before --isa can hide any."""
    if chosen := config.getoption("--isa"):
        items[:] = [
            item
            for item in items
            if not hasattr(item, "callspec") or item.callspec.params.get("isa", chosen) == chosen
        ]
