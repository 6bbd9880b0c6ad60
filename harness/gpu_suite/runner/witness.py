"""Records what a `reproduce` command really does, when it is run to check it.

This is a pytest plugin, slipped in through the environment so that the command stays as printed.
"""

import json
import os
import shlex
import sys
from collections.abc import Generator, Sequence
from typing import NamedTuple

import pytest

from gpu_suite.gating import WORKER
from gpu_suite.runner.model import Origin
from gpu_suite.runner.muting import NO_FILES, override, spare_cache

_LOG = "GPU_SUITE_WITNESS"


class Sighting(NamedTuple):
    name: str  # the id after the file
    outcome: str  # "passed" (or skipped), "failed", "crashed" or "hung"
    raised: str | None  # the exception's type, where this process saw it


def prepare(
    as_module: bool, args: Sequence[str], origin: Origin, stem: str
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. It leaves the user's cache and store as they are."""
    environ = dict(origin.environ)
    extra = ["-p", __name__, f"--gpu-store={stem}.store", f"--gpu-report={stem}.html"]
    extra += [f"--gpu-json={stem}.json", f"--basetemp={stem}.tmp"]
    environ["PYTEST_ADDOPTS"] = f"{environ.get('PYTEST_ADDOPTS', '')} {shlex.join(extra)}"
    environ["COVERAGE_FILE"] = f"{stem}.coverage"
    environ[_LOG] = f"{stem}.witness"
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        environ.pop(name, None)
    safe_path = [] if as_module else ["-P"]  # which makes `python -m pytest` the same as `pytest`
    return [sys.executable, *safe_path, "-m", "pytest", *args], environ


def read(stem: str, finished: bool) -> list[Sighting]:
    sightings: list[Sighting] = []
    try:
        with open(f"{stem}.witness", encoding="utf-8") as file:
            lines = [json.loads(line) for line in file]
    except (OSError, ValueError):
        return []
    for event, name, raised in lines:
        if event == "start":
            sightings.append(Sighting(name, "crashed" if finished else "hung", None))
        elif event == "uncollected":
            sightings.append(Sighting(name, "failed", None))
        elif sightings[-1].outcome != "failed":
            sightings[-1] = Sighting(name, event, raised)
    return sightings


class _Witness:
    def __init__(self, path: str) -> None:
        self._path = path
        self._raised: str | None = None

    def _write(self, event: str, nodeid: str) -> None:
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps([event, nodeid.partition("::")[2], self._raised]) + "\n")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write("uncollected", "")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._raised = None
        self._write("start", nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo is not None:
            self._raised = call.excinfo.typename
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or report.when == "teardown":
            self._write("failed" if report.failed else "passed", report.nodeid)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if _LOG in os.environ:
        override(config.option, NO_FILES)


def pytest_configure(config: pytest.Config) -> None:
    # Only the command's own process: not its workers, nor a pytest that a test starts.
    path = os.environ.pop(_LOG, None)
    if path is not None and not config.pluginmanager.has_plugin(WORKER):
        config.pluginmanager.register(_Witness(path))
        spare_cache(config)
