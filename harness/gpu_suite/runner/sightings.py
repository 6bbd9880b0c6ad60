"""Records what a pytest command really does: a `reproduce` command, or a run at an old commit.

This is a pytest plugin, slipped in through the environment so that the command stays as printed.
"""

import json
import os
import shlex
import sys
from collections.abc import Generator
from typing import NamedTuple

import pytest

from gpu_suite.gating import WORKER
from gpu_suite.model.failures import Signature
from gpu_suite.model.trials import Origin
from gpu_suite.runner.muting import NO_FILES, override, spare_cache

LOG = "GPU_SUITE_SIGHTINGS"
SIGNATURE = "gpu_suite_signature"  # on the reports of a failure that happened in a worker


class Command(NamedTuple):
    args: tuple[str, ...]
    as_module: bool = False
    hash_seed: int | None = None

    def __str__(self) -> str:
        seed = [] if self.hash_seed is None else [f"PYTHONHASHSEED={self.hash_seed}"]
        program = ["python", "-m", "pytest"] if self.as_module else ["pytest"]
        return shlex.join([*seed, *program, *self.args])


class Sighting(NamedTuple):
    name: str  # the id after the file; empty for a file that failed to collect
    outcome: str  # "passed" (or skipped), "failed", "crashed" or "hung"
    signature: Signature | None = None


class Seen(NamedTuple):
    tests: list[Sighting]
    status: int | None  # None if it did not end in time


def prepare(command: Command, origin: Origin, stem: str) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. It leaves the user's cache and store as they are."""
    environ = dict(origin.environ)
    extra = ["-p", __name__, f"--gpu-store={stem}.store", f"--gpu-report={stem}.html"]
    extra += [f"--gpu-json={stem}.json", f"--basetemp={stem}.tmp"]
    environ["PYTEST_ADDOPTS"] = f"{environ.get('PYTEST_ADDOPTS', '')} {shlex.join(extra)}"
    environ["COVERAGE_FILE"] = f"{stem}.coverage"
    environ[LOG] = f"{stem}.seen"
    if command.hash_seed is not None:
        environ["PYTHONHASHSEED"] = str(command.hash_seed)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        environ.pop(name, None)
    safe_path = [] if command.as_module else ["-P"]  # `python -P -m pytest` is just like `pytest`
    return [sys.executable, *safe_path, "-m", "pytest", *command.args], environ


def read(log: str, status: int | None) -> list[Sighting]:
    found: list[Sighting] = []
    try:
        with open(log, encoding="utf-8") as file:
            lines = [json.loads(line) for line in file]
    except (OSError, ValueError):
        return []
    for event, name, fields in lines:
        signature = fields and Signature._make(tuple(f) if type(f) is list else f for f in fields)
        if event == "start" and status is None:
            found.append(Sighting(name, "hung"))
        elif event == "start":
            found.append(Sighting(name, "crashed", Signature("crash", str(status))))
        elif event == "uncollected":
            found.append(Sighting(name, "failed"))
        elif found[-1].outcome != "failed":
            found[-1] = Sighting(name, event, signature)
    return found


class _Recorder:
    def __init__(self, path: str) -> None:
        self._path = path
        self._signature: Signature | None = None

    def _write(self, event: str, nodeid: str, signature: object = None) -> None:
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps([event, nodeid.partition("::")[2], signature]) + "\n")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write("uncollected", "")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._signature = None
        self._write("start", nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and self._signature is None:
            from gpu_suite.runner import failures, packing

            raised = call.excinfo and packing.describe_exception(call.excinfo.value, str(item.path))
            account = packing.describe_failure([report], raised)
            self._signature = failures.reported(account).signature
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._write("failed", report.nodeid, getattr(report, SIGNATURE, self._signature))
        elif report.when == "teardown":
            self._write("passed", report.nodeid)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if LOG in os.environ:
        override(config.option, NO_FILES)


def pytest_configure(config: pytest.Config) -> None:
    # Only the command's own process: not its workers, nor a pytest that a test starts.
    path = os.environ.pop(LOG, None)
    if path is not None and not config.pluginmanager.has_plugin(WORKER):
        config.pluginmanager.register(_Recorder(path))
        spare_cache(config)
