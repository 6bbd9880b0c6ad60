"""Run the test once at a commit, in the worktree, and say how it went."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

from gpu_suite.bisecting import loading, pruning, redirect
from gpu_suite.bisecting.narrowing import Attempt, Fault
from gpu_suite.bisecting.worktree import Repository, Worktree, environment
from gpu_suite.errors import BadInput
from gpu_suite.masking import Mask
from gpu_suite.model.seeds import HASH, Seeds, with_seeds
from gpu_suite.orders.lists import write_ids
from gpu_suite.runner import sightings
from gpu_suite.runner.guardian import kill_group

_PACKAGE = re.compile(r"((?:(?:src|python|lib)/)?(\w+))/__init__\.py")
_GRACE_SECONDS = 5
_SEARCH_PATHS = frozenset({"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"})


class OutOfTime(Exception):
    """The search's time limit has passed."""


@dataclass(frozen=True)
class Recipe:
    """How to make the test fail."""

    nodeid: str
    pytest_args: Sequence[str]
    before: Sequence[str]
    state: str | None
    mode: str
    build: str | None = None
    # For a failure that takes luck. Its seeds may mean other data at another commit, so a commit
    # that passes with them is tried again, each time with this many runs that draw their own.
    seeds: Seeds = field(default_factory=dict)
    repeat: int = 1


class Attempts:
    def __init__(
        self,
        repository: Repository,
        worktree: Worktree,
        scratch: Path,
        recipe: Recipe,
        deadline: float,
        logs: Path | None,
    ) -> None:
        """The output of commits that cannot answer is kept under `logs`."""
        self.executions = 0
        self.processes = 0
        self.lent: list[Path] = []  # untracked files of the checkout that every commit gets
        self._repository = repository
        self._worktree = worktree
        self._scratch = scratch
        self._recipe = recipe
        self._nodeid, self._state = recipe.nodeid, recipe.state
        self._deadline = deadline
        self._logs = logs
        self._limit = float("inf")  # for one run of the test
        self._tried: Counter[str] = Counter()
        self._built: tuple[str, set[str]] | None = None  # a commit, and the files made for it
        self._output = ""
        self._folder = worktree.path / Path.cwd().resolve().relative_to(repository.top)
        self._result = scratch / "result.json"
        self._seen = scratch / "sightings"
        self._borrowed = scratch / "borrowed.txt"
        self._environ = self._redirected(repository)
        self._order = scratch / "order.txt"
        self._own_options = [
            *("--continue-on-collection-errors", "--maxfail=0", "--color=no"),
            *("-p", pruning.__name__, "--gpu-suite", f"--gpu-order=@{self._order}"),
            "--gpu-bisect-time=0",  # this search does its own repeating
            f"--gpu-store={scratch / 'store'}",
            f"--gpu-report={scratch / 'report.html'}",
            f"--gpu-json={self._result}",
            *("-p", sightings.__name__),
        ]

    def _moved(self, text: str) -> str:
        """An argument or a list of paths, with those in the checkout turned to the worktree."""
        top = re.escape(str(self._repository.top))
        inside = re.compile(rf"(^|[=:]|^-\w){top}(?=[/:]|$)(?![^:]*-packages/)")
        return inside.sub(lambda match: f"{match[1]}{self._worktree.path}", text)

    def borrowed(self) -> list[str]:
        """Modules that git does not track, such as built extensions, and came from the checkout."""
        if not self._borrowed.exists():
            return []
        return sorted(set(self._borrowed.read_text(encoding="utf-8").split()))

    def __call__(self, commit: str) -> Attempt:
        self._output = ""
        obstacle = self.prepare(commit)
        attempt = self._test(commit) if obstacle is None else Attempt(obstacle=obstacle)
        if attempt.obstacle is None:
            return attempt
        mask = Mask(os.environ).text
        return Attempt(obstacle=mask(attempt.obstacle) + self._keep(commit, mask(self._output)))

    def _keep(self, commit: str, output: str) -> str:
        if self._logs is None or not output:
            return ""
        path = self._logs / f"{commit[:10]}.log"
        try:
            self._logs.mkdir(parents=True, exist_ok=True)
            path.write_text(output, encoding="utf-8")
        except OSError as error:
            return f"; its output could not be kept in {path}: {error.strerror}"
        return f"; see {os.path.relpath(path)}"

    def prepare(self, commit: str) -> str | None:
        """Make the worktree that commit, built. Returns what went wrong."""
        if monotonic() >= self._deadline:
            raise OutOfTime
        worktree, build = self._worktree, self._recipe.build
        if self._built is not None and self._built[0] == commit:
            for name in worktree.untracked() - self._built[1]:
                with suppress(OSError):
                    (worktree.path / name).unlink()
            return None
        self._built = None
        try:
            worktree.reset(commit)
        except BadInput as error:
            return f"it cannot be checked out ({error})"
        if not self._folder.is_dir():
            return "the current folder does not exist there"
        for path in self.lent:
            with suppress(OSError):  # this commit has a file of that name
                link = worktree.path / path.relative_to(self._repository.top)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        if build is not None:
            environ = environment() | {"PWD": str(self._folder)}
            if status := self._run(build, self._folder, environ, float("inf")):
                return f"it does not build (exit code {status}: {_build_error(self._output)})"
            self._built = commit, worktree.untracked()
        return None

    def loaded(self, in_checkout: bool) -> list[Path]:
        """The binaries that the test and those before it use, there or in the prepared worktree."""
        log = self._scratch / "loaded.txt"
        log.write_bytes(b"")
        extra = {loading.LOG: str(log)}
        options = "-p", loading.__name__, "--gpu-mode=isolated", "--gpu-states="
        if in_checkout:
            ours = {name: self._environ[name] for name in (sightings.LOG, pruning.PARENT)}
            environ = {k: v for k, v in os.environ.items() if k != "GITHUB_STEP_SUMMARY"}
            arguments = [*self._recipe.pytest_args, *options]
            self._pytest(arguments, Path.cwd(), environ | ours | extra, self._limit)
        else:
            arguments = [*map(self._moved, self._recipe.pytest_args), *options]
            self._pytest(arguments, self._folder, self._environ | extra, self._limit)
        return [Path(os.fsdecode(line)) for line in {*log.read_bytes().splitlines()}]

    def _pytest(
        self, arguments: Sequence[str], folder: Path, environ: Mapping[str, str], limit: float
    ) -> int | None:
        self._order.write_bytes(write_ids([*self._recipe.before, self._nodeid]))
        self._seen.unlink(missing_ok=True)
        self._result.unlink(missing_ok=True)
        shutil.rmtree(self._scratch / "store", ignore_errors=True)
        command = [sys.executable, "-m", "pytest", *arguments, *self._own_options]
        return self._run(command, folder, environ, limit)

    def _test(self, commit: str) -> Attempt:
        recipe, environ = self._recipe, dict(self._environ)
        arguments = [*map(self._moved, recipe.pytest_args), f"--gpu-mode={recipe.mode}"]
        arguments.append(f"--gpu-states={self._state or ''}")
        seeds = recipe.seeds if commit == self._repository.head or not self._tried[commit] else {}
        self._tried[commit] += 1
        repeat = 1 if seeds else recipe.repeat
        arguments = with_seeds(arguments, seeds) + [f"--gpu-repeat={repeat}"] * (repeat > 1)
        if HASH in seeds:
            environ["PYTHONHASHSEED"] = str(seeds[HASH])
        started, limit = monotonic(), self._limit * repeat
        if self._pytest(arguments, self._folder, environ, limit) is None:
            return Attempt(obstacle=f"pytest was still running after {limit:.0f} s")
        if self._limit == float("inf"):
            # A commit that hangs for another reason must not use up the whole search.
            self._limit = 60 + 10 * (monotonic() - started) / repeat
        output = self._output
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
        if entry.get("cause") == "machine":
            return Attempt(obstacle="the test failed during a fault of its card")
        if self._state and verdict == "failed":
            return Attempt(obstacle=f"the test also fails without {self._state}")
        name = self._nodeid.partition("::")[2]
        seen = [each.signature for each in sightings.read(str(self._seen), 0) if each.name == name]
        if error is None or (signature := next(filter(None, reversed(seen)), None)) is None:
            why = error["message"] if error else next(iter(entry.get("notes", ())), "")
            why = why.strip().partition("\n")[0][:200]
            return Attempt(obstacle=f"the test's verdict is {verdict}" + f" ({why})" * bool(why))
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

    def _run(
        self, command: str | list[str], folder: Path, environ: Mapping[str, str], limit: float
    ) -> int | None:
        """Its exit code, or None if it took too long. A string is for the shell."""
        log = self._scratch / "output.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes += 1
        try:
            return process.wait(min(limit, self._deadline - monotonic(), 1e6))
        except subprocess.TimeoutExpired:
            if monotonic() >= self._deadline:
                raise OutOfTime from None
            return None
        finally:
            _stop(process)
            self._output = log.read_text(encoding="utf-8", errors="replace")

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
        if self._recipe.build is not None:  # the checkout's folders stay, for what is not built
            for name in _SEARCH_PATHS & environ.keys():
                paths = [self._moved(environ[name]), environ[name]]
                environ[name] = os.pathsep.join(dict.fromkeys(paths))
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
    errors = errors or output.strip().splitlines()
    return f" ({errors[-1][:300]})" if errors else ""


def _build_error(output: str) -> str:
    """A compiler's first error is the one that counts."""
    lines = output.strip().splitlines() or ["it printed nothing"]
    return next((line for line in lines if re.search(r"(?i)\berror\b:?\s", line)), lines[-1])[:300]
