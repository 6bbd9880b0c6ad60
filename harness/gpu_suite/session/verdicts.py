"""Gives tests their verdicts, and reports each to pytest once, when its verdict is final."""

import os
import time
from collections.abc import Iterable
from typing import Any, cast
from warnings import WarningMessage

import pytest

from gpu_suite.history.journal import Journal
from gpu_suite.model.records import FINDINGS, Entry, Tally
from gpu_suite.runner import junit, timings
from gpu_suite.runner.model import Execution
from gpu_suite.runner.packing import unpack_reports
from gpu_suite.session.masking import Mask
from gpu_suite.session.reproduce import Commands
from gpu_suite.session.suite import Test

_OF_OUTCOME = {"xpassed": "passed"}


def tally(executions: Iterable[Execution]) -> Tally:
    failures = [execution.failed for execution in executions if execution.ran]
    return {"failed": sum(failures), "runs": len(failures)}


def in_doubt(test: Test) -> bool:
    """Whether its normal runs leave anything to diagnose."""
    alone = test.alone
    if test.failing_turn is not None:
        return alone is not None and alone.ran and alone.outcome != "skipped"
    return alone is not None and alone.failed and not _gave_up(test)


def _gave_up(test: Test) -> bool:
    """In the sequence it skipped itself, or called `pytest.xfail`: that is no pass to rely on."""
    outcome = test.turns[0].execution.outcome if test.turns else None
    return outcome == "skipped" or (
        outcome == "xfailed" and not test.item.get_closest_marker("xfail")
    )


def decide(test: Test, verdict: str, shown: Execution | None, **fields: Any) -> Entry:
    """Set the verdict, for now. `shown` is the execution that pytest will report."""
    failure = shown.failure if shown is not None and verdict in FINDINGS else None
    entry = {
        "nodeid": test.nodeid,
        "verdict": verdict,
        "culprits": [],
        "confirmed": False,
        "suspects": [],
        "states": [],
        "evidence": {},
        "error": failure and failure.error.copy(),
        "changed": [],
        "reproduce": None,
    }
    if failure is not None:
        entry["details"] = failure.details
    test.entry, test.shown = cast(Entry, entry | fields), shown
    return test.entry


class Verdicts:
    def __init__(
        self, session: pytest.Session, journal: Journal, commands: Commands, mask: Mask
    ) -> None:
        self._session = session
        self._journal = journal
        self._commands = commands
        self._mask = mask
        self._teardown_errors: set[tuple[object, ...]] = set()
        self.failures_counted = 0  # by pytest, from the reports that were given to it here

    def at_face_value(self, test: Test) -> None:
        """The verdict that its normal runs give without a replay."""
        runs = [turn.execution for turn in test.turns]
        if not runs and test.alone is not None and test.alone.ran:
            runs = [test.alone]
        if not runs:
            decide(test, "not-run", None)
            return
        shown = next((run for run in runs if run.failed), runs[0])
        if shown.note is not None:
            test.note(f"Its parameters differ from one collection to the next: it {shown.note}.")
        if shown.failure is None:
            decide(test, _OF_OUTCOME.get(shown.outcome, shown.outcome), shown)
        elif not shown.failure.shared:
            self._failed(test, shown, runs)
        elif test.turns or shown.failure.signature not in self._teardown_errors:
            self._teardown_errors.add(shown.failure.signature)
            summary = "A fixture of wider scope failed in its teardown, after this test."
            before = [turn.test for turn in test.turns[0].earlier] if test.turns else []
            same_file = [other for other in before if other.ref.path == test.ref.path]
            command = self._commands.showing([*same_file, test], shown.failure)
            decide(test, "failed", shown, summary=summary, reproduce=command)
        else:
            test.note("A wide fixture's teardown failed after it; that is reported once.")
            decide(test, "passed", shown)

    def _failed(self, test: Test, shown: Execution, runs: list[Execution]) -> None:
        evidence = {"suite" if test.turns else "alone": tally(runs)}
        alone = test.alone if test.turns and test.alone is not None and test.alone.ran else None
        if alone is not None:
            evidence["alone"] = tally([alone])
        if not all(run.failed for run in runs):
            verdict, summary = "flaky", "Passed and failed in the same order."
        elif alone is None or alone.outcome == "skipped":
            verdict, summary = "failed", "Fails in the suite." if test.turns else "Fails alone."
        elif alone.failed:
            verdict, summary = "failed", "Fails in the suite, and alone after the suite ran."
        else:
            verdict, summary = "unresolved", "Failed in the suite and passed alone; not replayed."
        if verdict == "failed" and ((alone is not None and alone.failed) or not test.turns):
            command = self._commands.showing([test], shown.failure)
        else:
            assert test.failing_turn is not None
            command = self._commands.up_to(test.failing_turn, repeat=len(runs))
        decide(test, verdict, shown, summary=summary, evidence=evidence, reproduce=command)

    def so_far(self, test: Test) -> Entry:
        """Its entry: at face value, unless a replay has given it one."""
        if test.entry is None:
            self.at_face_value(test)
        assert test.entry is not None
        return test.entry

    def final(self, test: Test) -> Entry:
        """Its entry as the world may see it."""
        entry = self.so_far(test)
        if entry["error"] is not None and "source" in entry["error"]:
            here = os.path.join(self._session.config.invocation_params.dir, "")
            entry["error"]["source"] = entry["error"]["source"].removeprefix(here)
        if test.notes:
            entry["notes"] = list(test.notes)
        if test.quarantine is not None:
            entry["quarantined"] = test.quarantine
        if (seat := test.seat) is not None and seat.lane is not None:
            entry["lane"] = seat.lane
        return self._mask.entry(entry)

    def report(self, test: Test) -> None:
        """Make the verdict final, and tell pytest."""
        if test.reported:
            return
        test.reported = True
        test.entry = entry = self.final(test)
        self._journal.add_test(entry)
        if test.shown is not None:
            seat = test.seat
            self._tell_pytest(test, test.shown, entry, seat and seat.node)
            test.shown.reports = b""

    def _tell_pytest(self, test: Test, shown: Execution, entry: Entry, node: Any) -> None:
        item, session = test.item, self._session
        warnings: list[WarningMessage] = []
        if shown.reports:
            reports, warnings = unpack_reports(item.config, shown.reports, item.nodeid)
        else:
            reports = _made_up(item, shown)
        location = reports[0].location if reports else item.location
        hook, before = item.ihook, session.testsfailed
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=location)
        for report in reports:
            _annotate(report, entry)
            if node is not None:
                vars(report).update(node=node, worker_id=node.gateway.id)
            junit.deliver(item.config, report)
            timings.deliver(item.config, report)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=location)
        for warning in warnings:
            hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": warning,
                    "when": "runtest",
                    "nodeid": item.nodeid,
                    "location": None,
                }
            )
        self.failures_counted += session.testsfailed - before


def _made_up(item: pytest.Item, lost: Execution) -> list[pytest.TestReport]:
    """Reports for a test whose worker died. JUnit needs all three to close the case."""
    assert lost.failure is not None
    now, seconds = time.time(), lost.row.get("seconds") or 0.0
    reports = [
        pytest.TestReport(
            item.nodeid, item.location, dict.fromkeys(item.keywords, 1), "passed", None, when
        )
        for when in ("setup", "call", "teardown")
    ]
    for report in reports:
        report.start = report.stop = now
    call = reports[1]
    call.outcome, call.longrepr, call.duration = "failed", lost.failure.details, seconds
    return reports


def _annotate(report: pytest.TestReport, entry: Entry) -> None:
    if report.when == "teardown":  # JUnit takes a case's properties from this one
        report.user_properties.append(("gpu_suite.verdict", entry["verdict"]))
        for name, values in (("culprits", entry["culprits"]), ("states", entry["states"])):
            if values:
                report.user_properties.append((f"gpu_suite.{name}", "\n".join(values)))
    if not report.failed:
        return
    if entry["verdict"] not in FINDINGS:
        report.outcome, report.longrepr = "passed", None
    elif "quarantined" in entry:
        report.outcome = "skipped"
        report.wasxfail = f"quarantined ({entry['verdict']}): {entry['quarantined']}"
    elif entry["verdict"] != "failed":
        report.sections.append((f"gpu-suite: {entry['verdict']}", entry.get("summary", "")))
