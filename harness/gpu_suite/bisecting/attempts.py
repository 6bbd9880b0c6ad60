"""Run the test once at a commit, in the worktree, and say how it went."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

from gpu_suite.bisecting import pruning, redirect
from gpu_suite.bisecting.narrowing import Attempt, Fault
from gpu_suite.bisecting.worktree import Repository, Worktree, environment
from gpu_suite.errors import BadInput
from gpu_suite.orders.reading import write_ids
from gpu_suite.runner import sightings
from gpu_suite.runner.guardian import kill_group

_PACKAGE = re.compile(r"((?:(?:src|python|lib)/)?(\w+))/__init__\.py")
_GRACE_SECONDS = 5


class OutOfTime(Exception):
    """The search's time limit has passed."""


class Attempts:
    def __init__(
        self,
        repository: Repository,
        worktree: Worktree,
        scratch: Path,
        nodeid: str,
        pytest_args: Sequence[str],
        before: Sequence[str],
        state: str | None,
        deadline: float,
        mode: str,
    ) -> None:
        self.executions = 0
        self.processes = 0
        self._worktree = worktree
        self._scratch = scratch
        self._nodeid = nodeid
        self._state = state
        self._deadline = deadline
        self._limit = float("inf")
        self._folder = worktree.path / Path.cwd().resolve().relative_to(repository.top)
        self._result = scratch / "result.json"
        self._seen = scratch / "sightings"
        self._borrowed = scratch / "borrowed.txt"
        self._environ = self._redirected(repository)
        self._order = scratch / "order.txt"
        self._nodeids = [*before, nodeid]
        inside = re.compile(rf"(^|=|^-\w){re.escape(str(repository.top))}(?=/|$)")
        self._command = [
            *(sys.executable, "-m", "pytest"),
            *(inside.sub(lambda match: f"{match[1]}{worktree.path}", arg) for arg in pytest_args),
            *("--continue-on-collection-errors", "--maxfail=0", "--color=no"),
            *("-p", pruning.__name__, "-p", sightings.__name__),
            *("--gpu-suite", f"--gpu-mode={mode}", f"--gpu-order=@{self._order}"),
            f"--gpu-states={state or ''}",
            "--gpu-bisect-time=0",  # this search does its own repeating
            f"--gpu-store={scratch / 'store'}",
            f"--gpu-report={scratch / 'report.html'}",
            f"--gpu-json={self._result}",
        ]

    def borrowed(self) -> list[str]:
        """Modules that git does not track, such as built extensions, and came from the checkout."""
        if not self._borrowed.exists():
            return []
        return sorted(set(self._borrowed.read_text(encoding="utf-8").split()))

    def __call__(self, commit: str) -> Attempt:
        if monotonic() >= self._deadline:
            raise OutOfTime
        try:
            self._worktree.reset(commit)
        except BadInput as error:
            return Attempt(obstacle=f"it cannot be checked out ({error})")
        if not self._folder.is_dir():
            return Attempt(obstacle="the current folder does not exist there")
        self._order.write_bytes(write_ids(self._nodeids))
        self._seen.unlink(missing_ok=True)
        self._result.unlink(missing_ok=True)
        shutil.rmtree(self._scratch / "store", ignore_errors=True)
        started = monotonic()
        output = self._run()
        if output is None:
            return Attempt(obstacle=f"pytest was still running after {self._limit:.0f} s")
        if self._limit == float("inf"):
            # A commit that hangs for another reason must not use up the whole search.
            self._limit = 60 + 10 * (monotonic() - started)
        try:
            result = json.loads(self._result.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return Attempt(obstacle=f"the test is missing or does not collect{_cause(output)}")
        self.executions += result["cost"]["executions"]
        self.processes += result["cost"]["processes"]
        return self._judge(result, output)

    def _judge(self, result: dict[str, Any], output: str) -> Attempt:
        twins = [test for test in result["tests"] if test["nodeid"] == self._nodeid]
        entry = max(twins, key=lambda test: test["error"] is not None, default=None)
        if entry is None:
            return Attempt(obstacle=f"the test is missing or does not collect{_cause(output)}")
        for skipped in result["run"].get("not_run", ()):
            if skipped["what"] == self._state:
                return Attempt(obstacle=f"{self._state} was not run: {skipped['reason']}")
        verdict, error = entry["verdict"], entry["error"]
        if verdict == "passed":
            return Attempt()
        if self._state and verdict == "failed":
            return Attempt(obstacle=f"the test also fails without {self._state}")
        name = self._nodeid.partition("::")[2]
        seen = [each.signature for each in sightings.read(str(self._seen), 0) if each.name == name]
        if error is None or (signature := next(filter(None, reversed(seen)), None)) is None:
            return Attempt(obstacle=f"the test's verdict is {verdict}")
        summary = error["message"].partition("\n")[0][:120]
        return Attempt(Fault(signature, self._lines(self._nodeid.partition("::")[0]), summary))

    def _lines(self, name: str) -> frozenset[str]:
        """Of a file whose path starts at the rootdir."""
        for folder in (self._folder, *self._folder.parents):
            if folder.is_relative_to(self._worktree.path):
                with suppress(OSError):
                    text = (folder / name).read_text(encoding="utf-8", errors="replace")
                    return frozenset(line.strip() for line in text.split("\n"))
        return frozenset()

    def _run(self) -> str | None:
        """What pytest printed, or None if it took too long."""
        log = self._scratch / "pytest.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes += 1
        try:
            process.wait(min(self._limit, self._deadline - monotonic(), 1e6))
        except subprocess.TimeoutExpired:
            if monotonic() >= self._deadline:
                raise OutOfTime from None
            return None
        finally:
            _stop(process)
        return log.read_text(encoding="utf-8", errors="replace")

    def _redirected(self, repository: Repository) -> dict[str, str]:
        """The environment in which imports of the project's code find the worktree's."""
        site = self._scratch / "site"
        site.mkdir()
        shutil.copyfile(redirect.__file__, site / "sitecustomize.py")
        tracked = [name for name in repository.tracked() if name.endswith(".py")]
        harness = filter(None, map(find_spec, ("gpu_suite", "gpu_suite_reports")))
        plan = {
            "checkout": str(repository.top),
            "worktree": str(self._worktree.path),
            "tracked": tracked,
            "packages": {m[2]: m[1] for m in map(_PACKAGE.fullmatch, tracked) if m},
            "harness": {spec.name: str(Path(str(spec.origin)).parents[1]) for spec in harness},
            "borrowed": str(self._borrowed),
        }
        (site / "redirect.json").write_text(json.dumps(plan), encoding="utf-8")
        environ = environment()
        environ.pop("GITHUB_STEP_SUMMARY", None)
        inherited = filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))
        environ["PYTHONPATH"] = os.pathsep.join([str(site), *map(os.path.abspath, inherited)])
        environ["PWD"] = str(self._folder)
        environ[sightings.LOG] = str(self._seen)
        environ[pruning.PARENT] = str(os.getpid())
        return environ


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask first, so that pytest can end its workers."""
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        kill_group(process.pid)
        process.kill()
        process.wait()


def _cause(output: str) -> str:
    errors = re.findall(r"^(?:E  +|ERROR: |\S+: error: )(\S.*)", output, re.MULTILINE)
    return f" ({errors[-1][:200]})" if errors else ""
