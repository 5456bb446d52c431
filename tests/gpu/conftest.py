"""A run on a GPU ends with one report: each test's result, and the logs of every trtbake command in it."""

import os
import time

import pytest

from lab.daemon import Daemon
from trtbake.diagnostics import report
from trtbake.diagnostics.journal import journal, logs_folder
from trtbake.failures import record_failure
from trtbake_server.driver import NoDriver, visible_devices

STARTED = time.time()


@pytest.fixture(scope="module")
def devices():
    if not os.environ.get("TRTBAKE_TEST_GPU"):
        pytest.skip("these pull NVIDIA's image and need a GPU; run them with tests/gpu/run")
    try:
        return visible_devices()
    except NoDriver as error:
        pytest.skip(f"there is no GPU here: {error}")


@pytest.fixture(scope="module")
def docker(tmp_path_factory):
    return Daemon({}, tmp_path_factory.mktemp("docker"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session, exitstatus):
    """Around pytest's own summary, so that the path is the last line."""
    yield
    if os.environ.get("TRTBAKE_TEST_GPU"):
        _write_report(session.config.pluginmanager.get_plugin("terminalreporter"), exitstatus)


def _write_report(terminalreporter, exitstatus):
    kinds = ("failed", "error", "skipped", "passed")
    results = [(kind, one) for kind in kinds for one in terminalreporter.getreports(kind)]
    lines = [f"pytest ended with status {int(exitstatus)}", *(f"{kind} {one.nodeid}" for kind, one in results)]
    lines += [f"\n--- {one.nodeid}\n{one.longreprtext}" for kind, one in results if kind != "passed"]
    try:
        commands = sorted(run for run in logs_folder().glob("*/") if run.stat().st_mtime >= STARTED)
        if exitstatus:
            record_failure("\n".join(lines))
        else:
            journal.keep("results", "\n".join(lines))
        report.record_run()
        logs = [path for run in commands for path in sorted(run.rglob(report.JOURNAL_FILES))]
        path = report.write_report(journal.folder, [*report.files_of(journal.folder), *logs])
    except OSError as error:
        terminalreporter.write_line(f"warning: no report could be written: {error}")
    else:
        terminalreporter.write_line(f"To report these results, attach {path}")
