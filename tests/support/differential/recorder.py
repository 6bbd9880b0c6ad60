"""The plugin that every generated suite carries. Each process logs what happened there.

Only the plain side is steered, through `REFERENCE`, a JSON object:

    colours   the order that the set had on the other side
    known     ids whose own failures become xfailed
    start     the index of the first test to run, with `failures` counted so far
    only      [id, n]: run nothing but the n-th test with that id

PYTEST_DONT_REWRITE: a conftest imports this before pytest loads it, which would be a warning.
"""

import json
import os
import resource

import pytest

WIDE_TEARDOWN = "a wide fixture's teardown"
STATE = {}
STEERING = json.loads(os.environ.get("REFERENCE", "{}"))
COLOURS = STEERING.get("colours") or list({"red", "green", "blue"})

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def note(event, **fields):
    with open(os.environ["SUITE_LOG"], "a", encoding="utf-8") as log:
        log.write(json.dumps({"event": event, "pid": os.getpid(), **fields}) + "\n")


def step(name):
    note("step", name=name)


def crash_at_exit():
    note("crash at exit")
    os.abort()


def set_status(session, status):
    note("status", status=status)
    session.exitstatus = status


def pytest_collection_finish(session):
    ids = [item.nodeid for item in session.items]
    note("collected", ids=ids, colours=COLOURS, hash=hash("a string"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if "start" in STEERING:
        index = item.session.items.index(item)
        if index == 0 and STEERING["failures"]:
            item.session.testsfailed = STEERING["failures"]
        if index < STEERING["start"]:
            return True
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if "only" in STEERING:
        nodeid, n = STEERING["only"]
        items[:] = [item for item in items if item.nodeid == nodeid][n : n + 1]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    step(item.nodeid)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and item.nodeid in STEERING.get("known", ()) and not _is_wide(report):
        report.outcome, report.wasxfail, report.excused = "skipped", "known", True
    return report


def _is_wide(report):
    return report.when != "call" and WIDE_TEARDOWN in report.longreprtext


@pytest.hookimpl(trylast=True)  # the terminal fails a test for its subtests first
def pytest_runtest_logreport(report):
    outcome = report.outcome
    if hasattr(report, "wasxfail") and not report.failed:
        outcome = "xpassed" if report.passed else "xfailed"
    note(
        "report",
        id=report.nodeid,
        when="subtest" if hasattr(report, "context") else report.when,
        outcome=outcome,
        wide=_is_wide(report),
        excused=hasattr(report, "excused"),
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session):
    note("finish", failures=session.testsfailed)


def pytest_collectreport(report):
    if report.failed:
        note("collection error")
