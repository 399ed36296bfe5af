"""A pytest plugin that fails the run on a skip: CI installs everything that a test can need."""

import pytest

_excuses = ["outside files:"]  # third-party data, which the repository does not hold
_unexcused = []


def pytest_addoption(parser):
    parser.addoption("--may-lack", action="append", default=[], help="a module that this run is without")


def pytest_configure(config):
    _excuses.extend(f"could not import {module!r}" for module in config.getoption("--may-lack"))


def _note(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(tuple(_excuses)):
            _unexcused.append(f"{report.nodeid}: {reason}")


def pytest_collectreport(report):
    _note(report)


def pytest_runtest_logreport(report):
    _note(report)


def pytest_terminal_summary(terminalreporter):
    for skip in _unexcused:
        terminalreporter.write_line(f"SKIP NOT ALLOWED {skip}", red=True)


def pytest_sessionfinish(session):
    if _unexcused and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
