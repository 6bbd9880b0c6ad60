"""Writes the command that shows a failure, and checks it by running it."""

import glob
import hashlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import pytest

from gpu_suite.runner.matching import relative
from gpu_suite.runner.model import Failure
from gpu_suite.runner.witness import Sighting
from gpu_suite.session import arguments
from gpu_suite.session.lab import Lab
from gpu_suite.session.seats import Seat
from gpu_suite.session.suite import Stretch, Test, Turn

_MOST_IDS = 60  # on one command line; more go into a file
_PLAIN, _MODULE = ["pytest"], ["python", "-m", "pytest"]


def _operand(path: str) -> str:
    return os.path.join(os.curdir, path) if path.startswith(("-", "@")) else path


def _argument(test: Test) -> str:
    path = _operand(test.ref.path)
    return f"{path}::{test.ref.name}" if test.ref.name else path


def _only_loading(conftests: Sequence[str]) -> list[str]:
    """Named itself, a conftest would be collected as a test file, and clash with its namesakes."""
    folders = [os.path.dirname(path) or os.curdir for path in conftests]
    ignored = [f"--ignore-glob={os.path.join(glob.escape(folder), '*')}" for folder in folders]
    return [*map(_operand, folders), *ignored]


class Commands:
    def __init__(self, config: pytest.Config, lab: Lab) -> None:
        self._config = config
        self._lab = lab
        self._directory = str(config.invocation_params.dir)
        self._as_module = os.path.basename(sys.argv[0]) == "__main__.py"
        self._of_stretches: dict[tuple[Stretch, int], str] = {}

    @cached_property
    def _options(self) -> list[str]:
        return arguments.that_matter(self._config)

    @cached_property
    def _program(self) -> list[str]:
        """`python -m pytest` lets tests import from the current folder. Keep it if they did."""
        if not self._as_module:
            return _PLAIN
        folders = {os.path.dirname(path) for path in self._lab.files.rank}
        if self._config.getoption("importmode") != "importlib" and folders == {""}:
            return _PLAIN  # pytest puts the folder on the path by itself
        for name, module in list(sys.modules.items()):
            if name.isidentifier() and name != "conftest" and type(module) is type(sys):
                path = vars(module).get("__file__") or ""
                here = path.startswith(os.path.join(self._directory, name))
                if here and relative(Path(path), self._directory) not in self._lab.files.rank:
                    return _MODULE
        return _PLAIN

    def _order_file(self, tests: Sequence[Test]) -> str:
        text = "".join(test.nodeid + "\n" for test in tests).encode(errors="backslashreplace")
        path = self._lab.settings.store / "orders" / f"{hashlib.sha256(text).hexdigest()[:12]}.txt"
        try:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text)
        except OSError as error:
            self._lab.remarks.append(f"Could not write {path}: {error.strerror}")
        return self.shown_path(path)

    def shown_path(self, path: Path) -> str:
        near = relative(path, self._directory)
        return str(path) if near.startswith(os.pardir) else near

    def _operands(self, tests: Sequence[Test], files: Sequence[str]) -> list[str]:
        """Ids, among files that are imported but run nothing, in the order of their import."""
        rank = self._lab.files.rank
        extra = [path for path in files if all(path != test.ref.path for test in tests)]
        conftests = [path for path in extra if path not in rank]
        extra = [path for path in extra if path in rank]
        first = min(rank.get(test.ref.path, 0) for test in tests)
        words = [*_only_loading(conftests), *(_operand(p) for p in extra if rank[p] < first)]
        words += map(_argument, tests)
        words += [_operand(path) for path in extra if rank[path] >= first]
        for path in extra:
            words.append(f"--deselect={self._lab.files.nodeid(path)}::")
        return words

    def _forms(
        self,
        tests: Sequence[Test],
        failure: Failure | None,
        files: Sequence[str] = (),
        state: str | None = None,
        repeat: int = 1,
        limit: float | None = None,
    ) -> Iterator[list[str]]:
        """Arguments that should show it, the plainest first."""
        harness = ["--gpu-suite", "--gpu-mode=sequence"]
        if state is not None:
            harness += [f"--gpu-states={state}", "--gpu-bisect-time=0"]
        if repeat > 1:
            harness.append(f"--gpu-repeat={repeat}")
        if failure is not None and failure.error["kind"] == "timeout":
            harness.append(f"--gpu-timeout={limit or self._lab.settings.timeout:g}")
        if not self._lab.settings.probes:
            harness.append("--gpu-probes=off")
        paths = self._lab.files.in_order([*files, *(test.ref.path for test in tests)])
        options = [*self._options, *arguments.same_root(self._config, paths)]
        nameable = not any("[" in path or "::" in path for path in paths)  # pytest refuses those
        if nameable and len(tests) + 2 * len(files) <= _MOST_IDS:
            if state is None and repeat == 1 and not (failure is not None and failure.ours):
                yield [*options, *self._operands(tests, files)]
            if len(tests) == 1 or not any(map(_regroups, tests)):
                yield [*options, *harness, *self._operands(tests, files)]
        order = f"--gpu-order=@{self._order_file(tests)}"
        if nameable and len(paths) <= _MOST_IDS and set(paths) <= self._lab.files.rank.keys():
            yield [*options, *harness, order, *map(_operand, paths)]
        else:
            yield [*self._options, *harness, order, *self._as_given()]

    def _as_given(self) -> list[str]:
        config = self._config
        words = list(config.args) if config.args_source.name == "ARGS" else []
        words += [f"--ignore={path}" for path in config.getoption("ignore") or ()]
        words += [f"--ignore-glob={path}" for path in config.getoption("ignore_glob") or ()]
        return ["--pyargs", *words] if config.getoption("pyargs") else words

    def showing(
        self,
        tests: Sequence[Test],
        failure: Failure | None,
        files: Sequence[str] = (),
        state: str | None = None,
        repeat: int = 1,
    ) -> str:
        """The likeliest command, unchecked. The last of `tests` is the one that fails."""
        forms = self._forms(tests, failure, files, state, repeat)
        if len(tests) > 1 and any(map(_regroups, tests)):
            return shlex.join([*self._program, *list(forms)[-1]])
        return shlex.join([*self._program, *next(forms)])

    def up_to(self, turn: Turn, repeat: int = 1) -> str:
        """The sequence as far as this turn, for a failure whose cause is not known.

        It is the run's own arguments where that is the same thing: a file for each of a thousand
        failures would cost more than the run.
        """
        files = [*self._lab.files.rank]
        if turn.position < _MOST_IDS // 2:
            tests = [*(earlier.test for earlier in turn.earlier), turn.test]
            return self.showing(tests, turn.execution.failure, files, None, repeat)
        if (key := (turn.stretch, repeat)) not in self._of_stretches:
            tests = [other.test for other in turn.stretch.turns]
            forms = self._forms(tests, None, files, None, repeat)
            self._of_stretches[key] = shlex.join([*self._program, *list(forms)[-1]])
        return self._of_stretches[key]

    def checked(
        self,
        seat: Seat,
        tests: Sequence[Test],
        failure: Failure,
        files: Sequence[str] = (),
        state: str | None = None,
        tries: int = 1,
        limit: float | None = None,
        repeat: int = 1,
    ) -> str:
        """A command that was seen to run these tests in this order, and to end in this failure."""
        victim = tests[-1]
        seconds = self._lab.patience + repeat * sum(self._lab.limit_for(t) or 3600 for t in tests)
        programs = [self._program, *[_MODULE] * (self._as_module and self._program is _PLAIN)]
        command = ""
        for form in self._forms(tests, failure, files, state, repeat, limit):
            for program in programs:
                command = shlex.join([*program, *form])
                for _ in range(tries):
                    seen = self._lab.witness(seat, program is _MODULE, form, seconds)
                    if _shows(seen, tests, failure):
                        return command
                    if not _in_order(seen, tests):
                        break
        victim.note("The reproduce command did not show the failure when it was run to check it.")
        return command

    def whole_run(self) -> str:
        """The sequence on all its xdist workers, for a failure that takes a neighbour."""
        words = ["--gpu-suite", "--gpu-mode=sequence", *arguments.of_the_sequence(self._config)]
        return shlex.join([*self._program, *words])

    def resume(self, tests: Sequence[Test]) -> str:
        """The command that takes up the search from these suspects."""
        words = ["gpu-suite", "bisect", tests[-1].nodeid, "--order", self._order_file(tests)]
        rest = [*self._options, *self._as_given()]
        return shlex.join([*words, "--", *rest] if rest else words)


def _regroups(test: Test) -> bool:
    """Pytest sorts ids around the parameters of wide fixtures, whatever order they came in."""
    scopes = getattr(getattr(test.item, "callspec", None), "_arg2scope", {})
    return any(scope.value != "function" for scope in scopes.values())


def _in_order(seen: Sequence[Sighting], tests: Sequence[Test]) -> bool:
    """A sighting without a name is a file that failed to import, as a culprit may."""
    return [each.name for each in seen if each.name] == [t.ref.name for t in tests if t.ref.name]


def _shows(seen: Sequence[Sighting], tests: Sequence[Test], failure: Failure) -> bool:
    if failure.signature == ("collect",):
        # Where it is a conftest that does not import, pytest ends before anything is seen.
        return any(each.outcome == "failed" for each in seen) or (
            not seen and "conftest.py" in failure.details
        )
    if not seen or not _in_order(seen, tests):
        return False
    last = seen[-1]
    if last.outcome == "crashed":
        return failure.signature[0] == "crash"
    expected = failure.signature[1] if failure.error["kind"] == "exception" else None
    return last.outcome == "failed" and (not expected or last.raised in (None, expected))
