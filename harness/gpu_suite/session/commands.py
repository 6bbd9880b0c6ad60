"""Writes the command that shows a failure, and checks it by running it."""

import glob
import hashlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pytest

from gpu_suite.diagnosis import evidence
from gpu_suite.diagnosis.evidence import Lead, Purpose
from gpu_suite.files import replace_file
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Test, Turn, WorkerLog
from gpu_suite.model.failures import Failure
from gpu_suite.model.findings import Count, Finding, Reason
from gpu_suite.model.seeds import HASH, NO_SEEDS, Seeds, with_seeds
from gpu_suite.model.steps import Step, Under, imports_in, state_in, tests_in
from gpu_suite.orders.lists import write_ids
from gpu_suite.runner import compat
from gpu_suite.runner.failures import UNCOLLECTED
from gpu_suite.runner.matching import relative
from gpu_suite.runner.sightings import Command, Seen
from gpu_suite.session import arguments
from gpu_suite.session.context import Context
from gpu_suite.session.trials import hang_limit

_MOST_IDS = 60  # on one command line; more go into a file
_TO_START = 300  # seconds, beyond what this process took
_BY_ITSELF = (Reason.FAILS_EVERYWHERE, Reason.OUTSIDE, Reason.BRITTLE, Reason.CHANGED_FOR_GOOD)


class _Demo(NamedTuple):
    """What a command has to run. The last of its tests is the one that fails."""

    tests: Sequence[Test]
    failure: Failure | None
    files: Sequence[str] = ()
    state: str | None = None
    repeat: int = 1
    limit: float | None = None  # for a hang
    seeds: Seeds = NO_SEEDS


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
    def __init__(self, config: pytest.Config, context: Context, hash_seed: int | None) -> None:
        self._config = config
        self._context = context
        self._lab = context.lab
        self._hash_seed = hash_seed
        self._directory = str(config.invocation_params.dir)
        self._as_module = os.path.basename(sys.argv[0]) == "__main__.py"
        self._of_logs: dict[tuple[WorkerLog, int], str] = {}

    @cached_property
    def _options(self) -> list[str]:
        return arguments.that_matter(self._config)

    @cached_property
    def _needs_module(self) -> bool:
        """`python -m pytest` lets tests import from the current folder. Keep it if they did."""
        if not self._as_module:
            return False
        folders = {os.path.dirname(path) for path in self._lab.files.rank}
        if self._config.getoption("importmode") != "importlib" and folders == {""}:
            return False  # pytest puts the folder on the path by itself
        for name, module in list(sys.modules.items()):
            if name.isidentifier() and name != "conftest" and type(module) is type(sys):
                path = vars(module).get("__file__") or ""
                here = path.startswith(os.path.join(self._directory, name))
                if here and relative(Path(path), self._directory) not in self._lab.files.rank:
                    return True
        return False

    def _order_file(self, tests: Sequence[Test]) -> str:
        text = write_ids(self._lab.recorder.mask.nodeid(test.nodeid) for test in tests)
        name = f"{hashlib.sha256(text).hexdigest()[:12]}.txt"
        path = self._context.settings.store / "orders" / name
        try:
            path.parent.mkdir(exist_ok=True)
            replace_file(path, text)
        except OSError as error:
            self._lab.recorder.remarks.append(f"Could not write {path}: {error.strerror}")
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

    def _forms(self, demo: _Demo) -> Iterator[Command]:
        """Commands that should show it, the plainest first."""
        tests, failure, files, state, repeat, limit, seeds = demo
        settings, mask = self._context.settings, self._lab.recorder.mask
        harness = ["--gpu-suite", "--gpu-mode=sequence"]
        if state is not None:
            harness += [f"--gpu-states={state}", "--gpu-bisect-time=0"]
        if repeat > 1:
            harness.append(f"--gpu-repeat={repeat}")
        if failure is not None and failure.kind == "timeout":
            harness.append(f"--gpu-timeout={limit or settings.timeout or 0:g}")
        if not settings.probes:
            harness.append("--gpu-probes=off")
        paths = self._lab.files.in_order([*files, *(test.ref.path for test in tests)])
        seed = None if self._lab.files.seed_bound.isdisjoint(paths) else self._hash_seed
        seed = seeds.get(HASH, seed)

        def command(*args: str) -> Command:
            return Command(args, self._needs_module, seed)

        given = with_seeds(self._options, seeds)
        options = [*given, *arguments.same_root(self._config, paths)]
        nameable = not any("[" in path or "::" in path for path in paths)  # pytest refuses those
        short = nameable and len(tests) + 2 * len(files) <= _MOST_IDS
        if short and all(mask.nodeid(test.nodeid) == test.nodeid for test in tests):
            if state is None and repeat == 1 and not (failure is not None and failure.ours):
                yield command(*options, *self._operands(tests, files))
            if not _regroup(tests):
                yield command(*options, *harness, *self._operands(tests, files))
        order = f"--gpu-order=@{self._order_file(tests)}"
        if nameable and len(paths) <= _MOST_IDS and set(paths) <= self._lab.files.rank.keys():
            yield command(*options, *harness, order, *map(_operand, paths))
        else:
            yield command(*given, *harness, order, *self._as_given())

    def _as_given(self) -> list[str]:
        config = self._config
        words = list(config.args) if config.args_source.name == "ARGS" else []
        words += [f"--ignore={path}" for path in config.getoption("ignore") or ()]
        words += [f"--ignore-glob={path}" for path in config.getoption("ignore_glob") or ()]
        return ["--pyargs", *words] if config.getoption("pyargs") else words

    def _likeliest(self, demo: _Demo) -> str:
        forms = self._forms(demo)
        return str(list(forms)[-1] if _regroup(demo.tests) else next(forms))

    def _repeats(self, seen: Count) -> int:
        """A command that has been seen to pass must run often enough to fail."""
        return self._context.policy.repeats_for(*seen) if seen.failed < seen.runs else 1

    def _after(self, test: Test, failure: Failure | None, steps: Sequence[Step]) -> _Demo:
        tests = [*(self._context.tests[ref] for ref in tests_in(steps)), test]
        purposes = (Purpose.REPLAY, Purpose.CONFIRM) if steps else ()
        runs = [run for run in test.evidence.runs(*purposes) if tuple(run.after) == tuple(steps)]
        runs += [run for run in test.evidence.runs(*purposes) if run.with_cause]
        repeat = self._repeats(evidence.count(runs))
        return _Demo(tests, failure, imports_in(steps), state_in(steps), repeat)

    def reproduce(self, test: Test, finding: Finding) -> str | None:
        """The command that was seen to show the failure, or else the likeliest."""
        assert finding.shown is not None
        reason, failure = finding.reason, finding.shown.failure
        steps = finding.culprits or finding.suspects
        steps = (Under(finding.states[0]),) if finding.states else steps
        for checked in test.evidence.all(evidence.Command):
            if checked.steps == steps:
                return checked.text
        if reason in (Reason.NEIGHBOUR, Reason.NOT_COLLECTED):
            words = ["--gpu-suite", "--gpu-mode=sequence", *arguments.of_the_sequence(self._config)]
            return str(Command(tuple(words), self._needs_module))
        if reason is Reason.WIDE_TEARDOWN:
            before = [turn.test for turn in test.turns[0].earlier] if test.turns else []
            same_file = [other for other in before if other.ref.path == test.ref.path]
            return self._likeliest(_Demo([*same_file, test], failure))
        if reason in (Reason.VICTIM, Reason.STATE, Reason.RACE, Reason.STATE_OR_CHANCE):
            return self._likeliest(self._after(test, failure, steps))
        alone, turn = finding.counted("alone"), test.failing_turn
        if turn is None or alone.failed:
            certain = reason in _BY_ITSELF
            return self._likeliest(
                _Demo([test], failure, repeat=1 if certain else self._repeats(alone))
            )
        return self._up_to(turn, self._repeats(finding.counted("suite")))

    def _up_to(self, turn: Turn, repeat: int) -> str:
        """The sequence as far as this turn, for a failure whose cause is not known.

        Further on, it is the worker's whole sequence: a file for each of a thousand failures would
        cost more than the run.
        """
        files = [*self._lab.files.rank]
        if turn.position < _MOST_IDS // 2:
            tests = [*(earlier.test for earlier in turn.earlier), turn.test]
            return self._likeliest(_Demo(tests, turn.execution.failure, files, None, repeat))
        if (key := (turn.log, repeat)) not in self._of_logs:
            tests = [other.test for other in turn.log.turns]
            self._of_logs[key] = str(list(self._forms(_Demo(tests, None, files, None, repeat)))[-1])
        return self._of_logs[key]

    def check(
        self, test: Test, failure: Failure, cause: tuple[Step, ...], slot: Slot, brittle: bool
    ) -> bool:
        """Try commands until one shows the failure, and add the answer to the evidence.

        Returns whether it was the test itself that failed in it.
        """
        return self._check(self._after(test, failure, () if brittle else cause), cause, slot)

    def check_seeded(
        self, test: Test, failure: Failure, seeds: Seeds, order: Sequence[Test] | None
    ) -> None:
        """The same for seeds that decide, alone or else after the tests of `order`."""
        files = [] if order is None else [*self._lab.files.rank]
        demo = _Demo([*(order or ()), test], failure, files, seeds=seeds)
        self._check(demo, (), test.slot or self._lab.slots[0])

    def _check(self, demo: _Demo, cause: tuple[Step, ...], slot: Slot) -> bool:
        trials, test, failure = self._context.trials, demo.tests[-1], demo.failure
        assert failure is not None
        # The command has one limit for all its tests.
        limits = [hang_limit(other.seconds) for other in demo.tests[:-1]]
        demo = demo._replace(
            limit=None if demo.state else max([trials.replay_limit(test), *limits])
        )
        seconds = _TO_START + demo.repeat * sum(map(trials.limit_for, demo.tests))
        for form in self._forms(demo):
            for as_module in dict.fromkeys([form.as_module, self._as_module]):
                command = form._replace(as_module=as_module)
                for _ in range(2):
                    seen = self._lab.try_command(
                        slot, command, seconds + self._context.start_seconds
                    )
                    own = _in_order(seen, demo.tests) and _shows(seen, test, failure)
                    if own or _shows_elsewhere(seen, failure):
                        test.evidence.add(evidence.Command(cause, str(command)))
                        return own
                    if not _in_order(seen, demo.tests):
                        break
        test.evidence.add(evidence.Command(cause, None))
        return False

    def check_like(
        self, first: Test, test: Test, failure: Failure, slot: Slot, brittle: bool
    ) -> None:
        """For a test with the same cause. If the likeliest command did for the `first`, it does
        for this one, whose pair was replayed."""
        finding = self._context.finding(first)
        assert finding.shown is not None
        demo = self._after(first, finding.shown.failure, () if brittle else finding.culprits)
        if failure.ours or self.reproduce(first, finding) != self._likeliest(demo):
            self.check(test, failure, finding.culprits, slot, brittle)

    def resume(self, test: Test, finding: Finding) -> str | None:
        """The command that takes up the search from its suspects."""
        if (
            not finding.suspects
            or test.evidence.last(Lead) is None
            or finding.reason is Reason.OUTSIDE
        ):
            return None
        tests = [*(self._context.tests[ref] for ref in tests_in(finding.suspects)), test]
        words = ["gpu-suite", "bisect", test.nodeid, "--order", self._order_file(tests)]
        if self._hash_seed is not None and test.ref.path in self._lab.files.seed_bound:
            words.insert(0, f"PYTHONHASHSEED={self._hash_seed}")
        rest = [*self._options, *self._as_given()]
        return shlex.join([*words, "--", *rest] if rest else words)


def _regroup(tests: Sequence[Test]) -> bool:
    return len(tests) > 1 and any(compat.regroups(test.item) for test in tests)


def _in_order(seen: Seen, tests: Sequence[Test]) -> bool:
    """An id selects all the tests that share it. A culprit's file may fail to import."""
    names = [each.name for each in seen.tests if each.name]
    return [*dict.fromkeys(names)] == [*dict.fromkeys(t.ref.name for t in tests if t.ref.name)]


def _shows(seen: Seen, test: Test, failure: Failure) -> bool:
    return any(each[::2] == (test.ref.name, failure.signature) for each in seen.tests)


def _shows_elsewhere(seen: Seen, failure: Failure) -> bool:
    """Some failures are no test's in plain pytest: at collection, or at the last collection of
    garbage."""
    if failure.signature == UNCOLLECTED:
        # Where it is a conftest that does not import, pytest ends before anything is seen.
        failed = any(each.outcome == "failed" for each in seen.tests)
        return failed or (not seen.tests and "conftest.py" in failure.details)
    return failure.signature.drifts and seen.status == 1
