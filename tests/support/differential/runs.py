"""What one pytest command left behind: its status, the suite's log, and its files."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

_RESULTS = ("failure", "error", "skipped")


@dataclass
class Outcome:
    """The reports of one test."""

    id: str
    reports: list[dict] = field(default_factory=list)
    crashed: bool = False

    @property
    def ended(self):
        return self.crashed or any(each["when"] == "teardown" for each in self.reports)

    @property
    def fails_itself(self):
        """Whether or not it is known."""
        own = (each for each in self.reports if not each["wide"])
        return self.crashed or any(each["outcome"] == "failed" or each["excused"] for each in own)

    @property
    def fails_in_wide_teardown(self):
        return any(each["wide"] and each["outcome"] == "failed" for each in self.reports)

    @property
    def word(self):
        if self.crashed or any(each["outcome"] == "failed" for each in self.reports):
            return "failed"
        reports = (r for r in self.reports if (r["when"], r["outcome"]) != ("subtest", "skipped"))
        words = {each["outcome"] for each in reports}
        return next((w for w in ("xfailed", "xpassed", "skipped") if w in words), "passed")

    @property
    def phases(self):
        return ", ".join(f"{each['when']} {each['outcome']}" for each in self.reports)


@dataclass
class Run:
    status: int
    pid: int
    log: list[dict]
    junit: Path

    def events(self, name, pid=None):
        return [e for e in self.log if e["event"] == name and pid in (None, e["pid"])]

    @property
    def main(self):
        """The last process to finish its session."""
        return self.events("finish")[-1]["pid"] if self.events("finish") else self.pid

    @property
    def first_to_test(self):
        return next((each["pid"] for each in self.events("step")), None)

    @property
    def collected(self):
        return next((each["ids"] for each in self.events("collected")), [])

    @property
    def steps(self):
        """Each test and fixture that the first process to run a test went through."""
        return [each["name"] for each in self.events("step", self.first_to_test)]

    @property
    def junit_cases(self):
        """Without the nameless case that pytest writes for a test that it was stopped in."""
        cases = ElementTree.parse(self.junit).iter("testcase") if self.junit.exists() else ()
        return Counter(
            (case.get("classname"), case.get("name"), *(c.tag for c in case if c.tag in _RESULTS))
            for case in cases
            if case.get("name") is not None
        )

    def failures(self, pid):
        """`session.testsfailed`, as that process's `pytest_sessionfinish` saw it."""
        return next((each["failures"] for each in self.events("finish", pid)), None)

    @cached_property
    def outcomes(self):
        """What the main process heard of each test, ended or not."""
        outcomes, under_way = [], {}
        for report in self.events("report", self.main):
            if report["id"] not in under_way or under_way[report["id"]].ended:
                outcomes.append(Outcome(report["id"]))
                under_way[report["id"]] = outcomes[-1]
            under_way[report["id"]].reports.append(report)
            under_way[report["id"]].crashed |= report["when"] == "???"  # xdist's word for it
        return outcomes
