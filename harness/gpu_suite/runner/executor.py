"""A worker's test loop. One message goes out for each test, when that test is over."""

import faulthandler
import os
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any
from warnings import WarningMessage

import pytest

from gpu_suite.launch.catalogue import from_code
from gpu_suite.runner import junit, packing, timings
from gpu_suite.runner.channel import Channel
from gpu_suite.runner.instruments import Instruments
from gpu_suite.runner.matching import Finder
from gpu_suite.runner.model import Ref
from gpu_suite.runner.muting import forget_passes
from gpu_suite.runner.outputs import STACK_SIGNAL, Outputs
from gpu_suite.secrets import Masker

# A test as the main process sends it: reference, whether `maxfail` spares it, limit, usage.
Job = tuple[tuple[Any, ...], bool, float | None, Mapping[str, int]]


class Executor:
    def __init__(self, session: pytest.Session, channel: Channel, instruments: Instruments) -> None:
        self._session = session
        self._channel = channel
        self._instruments = instruments
        self._reports: list[pytest.TestReport] = []
        self._warnings: list[tuple[Any, ...]] = []
        self._raised: dict[str, Any] | None = None
        self._wide_errors = 0
        self._failures_left = 0
        self._spared = False
        self._masker = Masker({})

    def run(self, finder: Finder, orders: Mapping[str, Any], outputs: Outputs) -> None:
        queue: deque[tuple[Job, pytest.Item | None]] = deque()
        jobs: list[Job] = orders["jobs"]
        more: bool = orders["more"]
        self._failures_left = orders["maxfail"]
        self._instruments.begin(orders["probes"], orders["watch"])
        self._channel.send("running", outputs.sizes())
        try:
            while True:
                items = finder.find([Ref(*job[0]) for job in jobs], orders["exact"])
                queue.extend(zip(jobs, items, strict=True))
                jobs.clear()  # so that each gives its memory back when it has run
                # `nextitem` must be what really runs next, so the last test waits for a successor.
                while queue:
                    job, item = queue.popleft()
                    following = next((other for _, other in queue if other is not None), None)
                    if item is None:
                        self._channel.send("missing", None)
                    elif following is None and more:
                        queue.appendleft((job, item))
                        break
                    elif not self._execute(item, following, job, orders["reported"], outputs):
                        return
                if not more:
                    return
                self._channel.send("hungry", None)
                (jobs,) = self._channel.receive()
                more = bool(jobs)
        except pytest.exit.Exception as stop:
            self._channel.send("halt", ("exit", stop.msg, stop.returncode))
        except KeyboardInterrupt as stop:
            self._channel.send("halt", ("interrupt", str(stop), None))
        finally:
            with suppress(Exception):  # after an early end, wide fixtures are still up
                self._session._setupstate.teardown_exact(None)

    def _execute(
        self, item: pytest.Item, following: Any, job: Job, reported: bool, outputs: Outputs
    ) -> bool:
        """Run one test and send its result. False if this process should run no more."""
        _, self._spared, limit, usage = job
        self._reports, self._warnings, self._raised, self._wide_errors = [], [], None, 0
        if STACK_SIGNAL is None and limit:
            faulthandler.dump_traceback_later(limit, file=outputs.stack_descriptor)
        if following is item:
            following = item.parent  # or the function's fixtures would not be torn down
        with self._instruments.around(item, usage) as seen:
            if not self._instruments.unavailable:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            seen["failed"] = any(report.failed for report in self._reports)
        if self._instruments.unavailable:
            self._channel.send("unavailable", self._instruments.unavailable)
            return False
        if len(self._reports) > 3:
            # A test whose subtests failed turns failed only in this hook.
            for report in self._reports:
                item.config.hook.pytest_report_teststatus(report=report, config=item.config)
        self._judge(seen)
        if self._reports:
            junit.attach(item.config, self._reports[0])
            timings.attach(item.config, self._reports[0])
        seen["name"] = item.nodeid.partition("::")[2]
        seen["outcome"] = outcome = packing.outcome_of(self._reports)
        seen["row"]["call_seconds"] = packing.call_seconds(self._reports)
        seen["sizes"] = outputs.sizes()
        if outcome == "failed":
            seen["failure"] = account = packing.describe_failure(self._reports, self._raised)
            for key in account.keys() & {"message", "chain", "details"}:
                account[key] = self._masker.deep(account[key])
            failed = [report.when for report in self._reports if report.failed]
            seen["failure"]["shared"] = failed == ["teardown"] and self._wide_errors > 0
        if reported or outcome == "failed":
            seen["reports"] = packing.pack_reports(item.config, self._reports, self._warnings)
        self._channel.send("result", seen)
        self._reports = []
        forget_passes(item.config)
        if self._session.shouldfail or self._session.shouldstop:
            how = "fail" if self._session.shouldfail else "stop"
            reason = str(self._session.shouldfail or self._session.shouldstop)
            self._channel.send("halt", (how, reason, None))
            return False
        return seen["fatal"] is None

    def _judge(self, seen: dict[str, Any]) -> None:
        """Fail a test for what pytest cannot see, but never hide a failure of its own."""
        if any(report.failed for report in self._reports) or not self._reports:
            return
        if seen["fatal"] is not None:
            if packing.outcome_of(self._reports) == "xfailed":
                return
            error = from_code(seen["fatal"])
            name = f"CUDA error {seen['fatal']}"
            complaint = (
                error["kind"],
                name,
                f"the test left a fatal error behind: {error['message']}",
            )
        elif seen["complaint"] is not None and packing.outcome_of(self._reports) == "passed":
            complaint = seen["complaint"]
        else:
            return
        kind, name, message = complaint
        report = packing.main_report(self._reports)
        report.outcome, report.longrepr = "failed", f"{name}: {message}"
        vars(report).pop("wasxfail", None)
        self._raised = {"kind": kind, "type": name, "message": message, "places": ()}
        self._count_failure()

    def _count_failure(self) -> None:
        if self._failures_left and not self._spared:
            self._failures_left -= 1
            if not self._failures_left:
                self._session.shouldfail = "maxfail"

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if report.outcome == "rerun":  # type: ignore[comparison-overlap]
            self._raised = None
        elif report.failed and not hasattr(report, "wasxfail"):
            self._count_failure()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and self._raised is None and call.excinfo is not None:
            self._raised = packing.describe_exception(call.excinfo.value, str(item.path))
            self._masker.learn(os.environ)  # now, while a secret that the test set is still there
        if call.when == "call":
            self._instruments.check()  # while the test's fixtures still hold their arrays
        return report

    def pytest_warning_recorded(self, warning_message: WarningMessage, when: str) -> None:
        if when == "runtest":
            self._warnings.append(packing.describe_warning(warning_message))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Notice when it is a wide fixture's teardown that fails, and not the test's own."""
        if nextitem is not None and nextitem.parent is item.parent:
            return
        staying = nextitem.listchain() if nextitem is not None else []
        for node, (finalizers, _) in self._session._setupstate.stack.items():
            if node is not item and node not in staying:
                finalizers[:] = map(self._counting, finalizers)

    def _counting(self, finalizer: Callable[[], object]) -> Callable[[], object]:
        def finalize() -> None:
            __tracebackhide__ = True
            try:
                finalizer()
            except BaseException:
                self._wide_errors += 1
                raise

        return finalize

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        value = yield
        watcher = self._instruments.watcher
        if watcher is not None and fixturedef.scope != "function":
            watcher.watch_fixture(fixturedef.argname, value)
            fixturedef.addfinalizer(lambda: watcher.forget_fixture(fixturedef.argname))
        return value
