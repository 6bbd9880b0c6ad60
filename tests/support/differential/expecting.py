"""From plain pytest's runs, work out what `--gpu-suite` may do."""

from dataclasses import dataclass, field

from support.differential.differences import Difference
from support.differential.runs import Outcome

_NO_FINDING = {"passed", "skipped", "xfailed"}


@dataclass
class ExpectedTest:
    """Each set has the answers that are right. None among them: there need be no answer."""

    id: str
    sequence: set = field(default_factory=lambda: {None})
    alone: set = field(default_factory=lambda: {None})
    reported: set = field(default_factory=lambda: {None})
    verdict: set = field(default_factory=lambda: {"not-run"})
    phases: str | None = None  # every report, where they must be plain pytest's own


@dataclass
class Expected:
    tests: list[ExpectedTest] = field(default_factory=list)
    statuses: set[int] = field(default_factory=set)
    differences: set[Difference] = field(default_factory=set)


def _executed(outcome):
    """The store may keep a known test's failure as it was."""
    return {outcome.word, "failed"} if outcome.fails_itself else {outcome.word}


def _verdicts(outcome):
    return {"failed"} if "failed" in _executed(outcome) else _NO_FINDING


def _finished(run):
    return next((each for each in run.outcomes if each.ended), None) if run else None


def _is_stopped(run):
    """By `pytest.exit`, an interrupt, `shouldstop` or `shouldfail`."""
    return bool(run.events("stop"))


class _Expecter:
    def __init__(self, case, reference):
        self.case, self.reference, self.expected = case, reference, Expected()
        self.differs = self.expected.differences.add
        self.red = self.may_be_red = False
        first, alone = reference.runs[0], reference.alone.values()
        going_on = "--continue-on-collection-errors" in case.settings
        errors = len(first.events("collection error"))
        self.refused = errors > 0 and (not going_on or 0 < case.maxfail <= errors)
        runs = [*reference.runs, *alone]
        failing = errors or any(each.word == "failed" for run in runs for each in run.outcomes)
        self.stopped = any(map(_is_stopped, runs)) or bool(case.maxfail and failing)
        if self.stopped and case.mode != "sequence":
            self.differs(Difference.STOPPED)

    def expect(self):
        waiting = [each for each in self.reference.sequence if each.ended]
        for index, nodeid in enumerate(self.reference.selected):
            test, alone = ExpectedTest(nodeid), _finished(self.reference.alone.get(index))
            self.expected.tests.append(test)
            if self.refused:
                continue
            if self.case.mode == "isolated":
                self._only_alone(test, alone)
            elif outcome := next((each for each in waiting if each.id == nodeid), None):
                waiting.remove(outcome)
                self._report(test, outcome)
                test.sequence = _executed(outcome)
                if alone:
                    self._also_alone(test, outcome, alone)
        self.expected.statuses = self._statuses()
        return self.expected

    def _report(self, test, outcome):
        test.reported, test.verdict, test.phases = {outcome.word}, _verdicts(outcome), None
        if outcome.crashed:
            self.differs(Difference.CRASH)
        if outcome.fails_itself and test.id in self.reference.known:
            self.differs(Difference.KNOWN)
            test.reported = {"failed" if outcome.fails_in_wide_teardown else "xfailed"}
        elif not outcome.crashed:
            test.phases = outcome.phases
        self.red |= test.reported == {"failed"}

    def _only_alone(self, test, alone):
        self.differs(Difference.ONE_PHASE)
        if not alone:
            return
        self._report(test, alone)
        test.alone = _executed(alone)
        if alone.fails_in_wide_teardown:  # the run is red, whichever test reports it
            self.differs(Difference.WIDE_TEARDOWN)
            rest = Outcome(alone.id, [each for each in alone.reports if not each["wide"]])
            test.reported, test.phases = test.reported | {rest.word}, None
            test.verdict = test.verdict | _verdicts(rest)
        if self.stopped:
            test.alone, test.reported = test.alone | {None}, test.reported | {None}
            test.verdict = test.verdict | {"not-run"}

    def _also_alone(self, test, outcome, alone):
        test.alone = _executed(alone)
        if outcome.word == "skipped" and not outcome.fails_itself:
            self.differs(Difference.SKIPPED)
            test.alone.add(None)
            return
        due = outcome.fails_itself or (self.case.mode == "both" and outcome.word != "failed")
        if self.stopped or not due:
            test.alone.add(None)
        if any(each["wide"] and each["when"] == "setup" for each in outcome.reports):
            test.verdict = {
                "failed",
                "victim",
                "unresolved",
            }  # it met the last parameter's teardown
        elif outcome.fails_itself:
            test.verdict = {"failed"} if alone.fails_itself else {"victim", "unresolved"}
            if alone.word == "skipped" or alone.fails_in_wide_teardown:
                test.verdict |= {"failed"}
        elif alone.fails_itself and (self.case.mode == "both" or outcome.word == "failed"):
            self._brittle(test, certain=None not in test.alone)
        elif alone.fails_in_wide_teardown:
            self.differs(Difference.WIDE_TEARDOWN)

    def _brittle(self, test, certain):
        self.differs(Difference.BRITTLE)
        word = "xfailed" if test.id in self.reference.known else "failed"
        settled = certain and test.reported != {"failed"}
        test.reported = {word} if settled else test.reported | {word}
        test.verdict = {"brittle", "unresolved"} | (set() if settled else test.verdict)
        test.phases = None
        self.red |= certain and word == "failed"
        self.may_be_red |= word == "failed"

    def _statuses(self):
        reference, last = self.reference, self.reference.runs[-1]
        if self.refused or not reference.selected:
            return {last.status}
        alone = list(reference.alone.values())
        deciding = [last, *alone] if self.case.mode == "isolated" else [last]
        set_by_hook = {
            each["status"]
            for run in deciding
            for each in run.events("status", run.main)
            if not self.case.dist or run is last  # xdist ignores a worker's status
        }
        ended = {run.status for run in deciding if _is_stopped(run) and run.status > 0}
        crashed_at_exit = any(run.events("crash at exit") for run in deciding)
        if crashed_at_exit:
            self.differs(Difference.EXIT_CODES)
        red = self.red or crashed_at_exit or bool(reference.runs[0].events("collection error"))
        statuses = set_by_hook | ended or {int(red)}
        if crashed_at_exit or (red and self.stopped and self.case.mode == "isolated"):
            statuses.add(1)
        # What only a run alone met counts too, where that run took place.
        if self.may_be_red or any(run.events("crash at exit") for run in alone):
            statuses.add(1)
        if red or not self.case.dist:
            statuses |= {each["status"] for run in alone for each in run.events("status")}
        if self.case.dist and (by_workers := last.events("status")):
            self.differs(Difference.MAIN_COLLECTS)  # so it has conftests that xdist's would not
            statuses |= {each["status"] for each in by_workers}
        if reference.after_failure and (self.red or self.may_be_red):
            statuses |= {each["status"] for each in reference.after_failure.events("status")}
        return statuses


def expect(case, reference):
    return _Expecter(case, reference).expect()
