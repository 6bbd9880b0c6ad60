"""Writes patches for a victim's culprit, and keeps the first that a replay shows to work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pytest

from gpu_suite.diagnosis.causes import Answer, Group
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import TrialResult
from gpu_suite.model.interventions import Handle, Intervention, Site
from gpu_suite.model.records import Fix
from gpu_suite.patching import diffs, edits
from gpu_suite.runner import compat
from gpu_suite.session.experiments import Experiments

Edit = Callable[[bytes, Handle, str], bytes | None]


class Remedy(NamedTuple):
    path: str
    source: bytes
    fix: Fix
    marked: Test | None = None


class Mender:
    def __init__(
        self, trials: Experiments, state: Group, stack: Sequence[Site], known: list[Remedy]
    ) -> None:
        """`known` has the remedies that did for other victims of this statement."""
        self._trials, self._state, self._known = trials, state, known
        self._context = trials.context
        self._outermost = stack[-1]
        steps = [*trials.imports, *(test.ref.path for test in trials.culprits)]
        self._at_import = stack[0].step < len(trials.imports)
        self._path = steps[min(stack[0].step, len(steps) - 1)]

    def run(self) -> Fix | None:
        for remedy in self._known:
            if remedy.marked in (None, *self._trials.culprits) and self._works(remedy, False):
                return remedy.fix
        for remedy in self._remedies():
            if self._works(remedy, True):
                self._known.append(remedy)
                return remedy.fix
        return None

    def _read(self, path: str) -> bytes:
        with suppress(OSError):
            return (self._trials.test.item.config.invocation_params.dir / path).read_bytes()
        return b""

    def _tests_in(self, path: str) -> list[Test]:
        """A conftest answers for its folder."""
        files = self._context.lab.files
        return [test for test in self._context.tests.values() if files.loads(test.ref.path, path)]

    def _edits(self) -> Iterator[Edit]:
        same_file = (test for test in self._tests_in(self._path) if test.ref.path == self._path)
        file = next((test.item.getparent(pytest.Module) for test in same_file), None)
        own = getattr(file and compat.imported_by(file), "__name__", "")
        if not self._at_import:
            for scope in ("function", "class", "module"):
                yield partial(edits.with_fixture, scope=scope, own_module=own)
        elif self._outermost.place.path == self._path:
            for edit in (edits.moved_into_fixture, edits.restored_after):
                yield partial(edit, line=self._outermost.place.line, own_module=own)

    def _remedies(self) -> Iterator[Remedy]:
        trials, old, seen = self._trials, self._read(self._path), set()
        handles = [each.handle for each in self._state]
        for edit in self._edits() if handles and (len(handles) == 1 or not self._at_import) else ():
            for tidy in (True, False):
                new: bytes | None = old
                for body, handle in {(tidy and h.tidier) or h.undo: h for h in handles}.items():
                    new = new and edit(new, handle, body)
                if new not in seen:
                    seen.add(new)
                    yield from self._remedy(self._path, new, "cure")
        if trials.culprits != [trials.test]:
            one = len(trials.culprits) == 1 and not trials.imports
            marked = trials.culprits[0] if one else trials.test
            new = edits.with_marker(self._read(marked.ref.path), marked.ref.name)
            yield from self._remedy(marked.ref.path, new, "contain", marked)

    def _remedy(
        self, path: str, new: bytes | None, kind: str, marked: Test | None = None
    ) -> Iterator[Remedy]:
        hides = self._context.lab.recorder.mask.hides
        patch = new and diffs.diff(path, self._read(path), new, hides)
        if new and patch:
            yield Remedy(path, new, {"patch": patch, "kind": kind}, marked)

    def _works(self, remedy: Remedy, whole_file: bool) -> bool:
        """The pair passes with it, and nothing that passed in the file does worse."""
        trials, wanted = self._trials, Intervention(sources={remedy.path: remedy.source})
        # A marked test runs alone, and so does the other one of the pair, which is known to pass.
        jobs = [trials.job([remedy.marked], (), wanted) if remedy.marked else trials.pair(wanted)]
        tests = self._tests_in(remedy.path) if whole_file else []
        if tests and tests != list(jobs[0].tests):
            jobs.append(trials.job(tests, (), wanted))
        results = trials.results(jobs)
        if remedy.marked is not None:
            if results[0].used is None or not results[0].used.marked:
                return False
        elif trials.answer(jobs[0], results[0]) is not Answer.UNDONE or (
            not trials.certain and trials.answers([wanted]) != [Answer.UNDONE]
        ):
            return False
        return all(map(self._no_worse, jobs, results))

    def _no_worse(self, job: Job, result: TrialResult) -> bool:
        if doubtful := set(range(len(job.tests))) - _passed(result):
            unpatched = self._trials.job(job.tests, job.imports, Intervention())
            (before,) = self._trials.results([unpatched])
            return not doubtful & _passed(before)
        return True


def _passed(result: TrialResult) -> set[int]:
    return {at for at, each in enumerate(result.executions) if each.outcome == "passed"}
