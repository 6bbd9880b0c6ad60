"""Tells pytest of each test once, when its verdict is final."""

import os
import time
from typing import Any
from warnings import WarningMessage

import pytest

from gpu_suite.diagnosis.wording import entry_of
from gpu_suite.history.journal import Journal
from gpu_suite.lab.suite import Test
from gpu_suite.model.findings import Finding
from gpu_suite.model.records import Entry
from gpu_suite.runner import junit, sightings, timings
from gpu_suite.runner.packing import UNCOUNTED, unpack_reports
from gpu_suite.session.commands import Commands
from gpu_suite.session.context import Context
from gpu_suite.session.excerpts import with_source


class Reporter:
    def __init__(
        self, session: pytest.Session, context: Context, journal: Journal, commands: Commands
    ) -> None:
        self._session = session
        self._context = context
        self._journal = journal
        self._commands = commands
        # With the size of its evidence. A plain pass is quick to word again, and large to keep.
        self._told: dict[Test, tuple[int, Finding, Entry] | None] = {}
        self.collection_errors = session.testsfailed
        self.failures = 0  # that pytest has counted in the reports given to it here

    def judged(self, test: Test) -> tuple[Finding, Entry]:
        """Its finding, and its entry as the world may see it."""
        if (told := self._told.get(test)) is not None and told[0] == len(test.evidence):
            return told[1:]
        context = self._context
        finding = context.finding(test)
        entry = entry_of(test.nodeid, finding, test.evidence, context.name)
        entry["leaks"] = [change for change, _ in finding.leaks]
        if (error := entry["error"]) is not None:
            here = os.path.join(self._session.config.invocation_params.dir, "")
            for field in ("source", "kernel_source"):
                if isinstance(place := error.get(field), str):
                    error[field] = place.removeprefix(here)
        if why := entry.get("why"):
            entry["why"] = with_source(why, self._session.config.invocation_params.dir)
        if finding.is_finding:
            entry["reproduce"] = self._commands.reproduce(test, finding)
            if resume := self._commands.resume(test, finding):
                entry["resume"] = resume
        if (slot := test.slot) is not None and slot.lane is not None:
            entry["lane"] = slot.lane
        return finding, context.lab.recorder.mask.entry(entry)

    def report(self, test: Test) -> None:
        if test in self._told:
            return
        finding, entry = self.judged(test)
        plain = test.evidence.only_a_pass() is not None
        self._told[test] = None if plain else (len(test.evidence), finding, entry)
        self._journal.add_test(entry)
        if finding.shown is not None:
            self._tell_pytest(test, finding, entry)

    def _tell_pytest(self, test: Test, finding: Finding, entry: Entry) -> None:
        item, session, shown = test.item, self._session, finding.shown
        assert shown is not None
        warnings: list[WarningMessage] = []
        if shown.reports:
            reports, warnings = unpack_reports(item, bytes(shown.reports))
            shown.reports.clear()
        else:
            reports = _made_up(item, entry.get("details"), shown.seconds, shown.wide_error)
        location = reports[0].location if reports else item.location
        hook, before, node = item.ihook, session.testsfailed, getattr(test.slot, "node", None)
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=location)
        for report in reports:
            _annotate(report, finding, entry)
            if node is not None:
                vars(report).update(node=node, worker_id=node.gateway.id)
            junit.deliver(item.config, report)
            timings.deliver(item.config, report)
            # An xdist controller gets the report after it has turned failed, and so counts it.
            if vars(report).pop(UNCOUNTED, False) and report.failed and node is None:
                session.testsfailed -= not hasattr(report, "wasxfail")
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=location)
        for warning in warnings:
            where: dict[str, Any] = {"when": "runtest", "nodeid": item.nodeid, "location": None}
            hook.pytest_warning_recorded.call_historic(kwargs={"warning_message": warning, **where})
        self.failures += session.testsfailed - before


def _made_up(
    item: pytest.Item, details: str | None, seconds: float, in_teardown: bool
) -> list[pytest.TestReport]:
    """Reports for a test that has none of its own. JUnit needs all three to close the case."""
    reports = [
        pytest.TestReport(
            item.nodeid, item.location, dict.fromkeys(item.keywords, 1), "passed", None, when
        )
        for when in ("setup", "call", "teardown")
    ]
    for report in reports:
        report.start = report.stop = time.time()
    reports[1].duration = seconds
    if details is not None:
        failed = reports[1 + in_teardown]
        failed.outcome, failed.longrepr = "failed", details
    return reports


def _annotate(report: pytest.TestReport, finding: Finding, entry: Entry) -> None:
    if report.when == "teardown":  # JUnit takes a case's properties from this one
        report.user_properties.append(("gpu_suite.verdict", entry["verdict"]))
        for name, values in (("culprits", entry["culprits"]), ("states", entry["states"])):
            if values:
                report.user_properties.append((f"gpu_suite.{name}", "\n".join(values)))
    if not report.failed:
        return
    reason = finding.quarantine
    if not finding.is_finding:
        report.outcome, report.longrepr = "passed", None
    elif reason is not None and (finding.excused or report.when == "call"):
        report.outcome = "skipped"
        report.wasxfail = f"quarantined ({entry['verdict']}): {reason}"
    else:
        if finding.shown is not None and finding.shown.failure is not None:
            setattr(report, sightings.SIGNATURE, tuple(finding.shown.failure.signature))
        if entry["verdict"] != "failed":
            report.sections.append((f"gpu-suite: {entry['verdict']}", entry.get("summary", "")))
