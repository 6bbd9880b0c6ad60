"""A worker's test loop. One result goes out for each test, when that test is over."""

import faulthandler
import gc
import os
import signal
from _signal import signal as set_handler  # type: ignore[import-not-found]
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from warnings import WarningMessage

import pytest

from gpu_suite import hashing
from gpu_suite.device import generators, problems
from gpu_suite.launch.catalogue import from_code
from gpu_suite.model.executions import MAXFAIL, Halt
from gpu_suite.model.seeds import HASH, RANDOMLY
from gpu_suite.runner import compat, junit, messages, packing, timings
from gpu_suite.runner.channel import Channel, Closed
from gpu_suite.runner.instruments import Instruments
from gpu_suite.runner.matching import Finder
from gpu_suite.runner.messages import Measured, Order, Raised
from gpu_suite.runner.outputs import STACK_SIGNAL, STOP_SIGNAL, Outputs

_NO_TEARDOWN = pytest.Collector.teardown


class _Queued(NamedTuple):
    order: Order
    item: pytest.Item | None
    note: str | None


class Executor:
    """Also a plugin of the worker's pytest."""

    def __init__(
        self,
        session: pytest.Session,
        channel: Channel,
        instruments: Instruments,
        outputs: Outputs,
        official: bool,
    ) -> None:
        self._session = session
        self._channel = channel
        self._instruments = instruments
        self._outputs = outputs
        self._official = official
        self._seeds = {} if (seed := hashing.take_seed()) is None else {HASH: seed}
        if isinstance(seed := session.config.getoption("randomly_seed", None), int):
            self._seeds[RANDOMLY] = seed
        self._failures_left = 0
        self.unexplained = False  # a plugin has counted a failure that no report has
        self.halted = False
        self._counted = 0
        self._stopping = self._interruptible = self._interrupted = False
        # Of the running test:
        self._reports: list[pytest.TestReport] = []
        self._warnings: list[tuple[Any, ...]] = []
        self._raised: Raised | None = None
        self._excused = self._collects = self._in_wide_teardown = self._wide_error = False

    def run(self, finder: Finder, run: messages.Run) -> int:
        """Returns the status that plain pytest would end with, before any hook."""
        if run.strict and not all(finder.has(order.ref) for order in run.orders):
            self._channel.send(messages.Mismatch())
            return 0
        self._failures_left, self._counted = run.maxfail, self._session.testsfailed
        if STOP_SIGNAL is not None:
            set_handler(STOP_SIGNAL, self._stop)
        if run.collect_in is not None:  # first, or the watcher would put it down to a test
            gc.disable()
        self._instruments.begin(run.watching)
        seeds = self._seeds | generators.in_force
        self._channel.send(messages.Running(self._outputs.sizes(), seeds))
        try:
            halt = self._work_through(finder, run)
        except pytest.exit.Exception as stop:
            halt = Halt("exit", stop.msg, stop.returncode)
        except KeyboardInterrupt as stop:
            halt = Halt("interrupt", str(stop))
        if halt is None:
            self.unexplained = not self._counted and self._session.testsfailed > 0
            return int(self._session.testsfailed > 0)
        self.halted = True
        self._channel.send(halt)
        if halt.returncode is not None:
            return int(halt.returncode)
        return int(
            pytest.ExitCode.TESTS_FAILED if halt.how == "fail" else pytest.ExitCode.INTERRUPTED
        )

    def _work_through(self, finder: Finder, run: messages.Run) -> Halt | None:
        queue: deque[_Queued] = deque()
        orders, more, session = run.orders, run.more, self._session
        while True:
            queue.extend(_Queued(order, *finder.find(order.ref)) for order in orders)
            orders.clear()  # so that each gives its memory back when it has run
            while queue:
                turn = queue.popleft()
                following = next((other.item for other in queue if other.item is not None), None)
                if turn.item is None:
                    self._channel.send(messages.Missing())
                elif following is None and more:  # `nextitem` must be what really runs next
                    queue.appendleft(turn)
                    break
                else:
                    self._collects = turn.order.ref == run.collect_in
                    usable = self._execute(turn, turn.item, following)
                    if reason := session.shouldfail or session.shouldstop:
                        return Halt("fail" if session.shouldfail else "stop", str(reason))
                    if not usable:
                        return None
            if not more:
                return None
            self._channel.send(messages.Hungry())
            orders = messages.More(*self._channel.receive()).orders
            more = bool(orders)

    def _stop(self, number: int, frame: object) -> None:
        """What Ctrl-C does to plain pytest, except that a teardown may finish."""
        self._stopping = True
        self._outputs.append("stopping", b".")
        if self._interruptible:
            self._interrupted = True
            os.killpg(0, signal.SIGINT)

    def _execute(self, turn: _Queued, item: pytest.Item, following: Any) -> bool:
        """Run one test and send its result. False if this process can run no more."""
        config, order = item.config, turn.order
        self._reports, self._warnings, self._raised = [], [], None
        self._excused, self._in_wide_teardown, self._wide_error = order.excused, False, False
        if STACK_SIGNAL is None and order.limit:
            faulthandler.dump_traceback_later(order.limit, file=self._outputs.stack_descriptor)
        run = partial(
            self._rounds if self._instruments.repeats else self._protocol, item, following
        )
        measured = self._instruments.measure(item, order.usage or {}, following is None, run)
        if self._interrupted:  # the test swallowed it, so its outcome means nothing
            raise KeyboardInterrupt
        for problem in problems.take():
            self._channel.send(problem)
        if self._instruments.unavailable:
            self._channel.send(messages.Unavailable(self._instruments.unavailable))
            return False
        reports = self._reports
        if len(reports) > 3:
            if reruns := sum(str(report.outcome) == "rerun" for report in reports):
                measured.row["reruns"] = reruns
            # A test whose subtests failed turns failed only in this hook.
            for report in reports:
                failed = report.failed
                config.hook.pytest_report_teststatus(report=report, config=config)
                if report.failed and not failed:
                    setattr(report, packing.UNCOUNTED, True)
        self._add_complaint(measured)
        if reports:
            junit.attach(config, reports[0])
            timings.attach(config, reports[0])
        outcome, account, packed = packing.outcome_of(reports), None, b""
        measured.row["call_seconds"] = packing.call_seconds(reports)
        if outcome == "failed":
            account = packing.describe_failure(reports, self._raised, self._wide_error)
        if self._official or account is not None:
            packed = packing.pack_reports(config, reports, self._warnings)
        unmarked = outcome == "xfailed" and item.get_closest_marker("xfail") is None
        gave_up = outcome == "skipped" or unmarked
        reason = packing.reason_for(outcome, reports)
        result = outcome, measured, account, packed, gave_up, self._wide_error, turn.note
        self._channel.send(messages.Result(*result, reason, self._outputs.sizes()))
        self._reports = []
        return not measured.spent

    def _rounds(self, item: pytest.Item, following: Any) -> bool:
        """Run it as often as the state asks, with its wide fixtures kept. The last run counts."""
        failed = self._protocol(item, item)
        while not self._interrupted and self._instruments.another(failed):
            self._channel.send(messages.Again())
            self._reports, self._warnings, self._raised = [], [], None
            failed = self._protocol(item, item)
        if following is None or following.parent is not item.parent:
            self._channel.send(messages.WideTeardown(failed))
            # What goes wrong there is not this test's own, and has shown without the state.
            with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
                compat.tear_down(self._session, following)
        return failed

    def _protocol(self, item: pytest.Item, following: Any) -> bool:
        if following is item:  # as its own next item, its fixtures would not be torn down
            with compat.repeatable(item):
                return self._protocol(item, item.parent)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        return any(report.failed for report in self._reports)

    def _add_complaint(self, measured: Measured) -> None:
        """Fail a test for what pytest cannot see, but never hide a failure of its own."""
        if any(report.failed for report in self._reports) or not self._reports:
            return
        if measured.fatal is not None:  # whatever its outcome: in plain pytest, later tests fail
            error = from_code(measured.fatal)
            message = f"the test left a fatal error behind: {error['message']}"
            self._raised = Raised(f"CUDA error {measured.fatal}", message, error["kind"])
        elif measured.complaint is not None and packing.outcome_of(self._reports) == "passed":
            self._raised = measured.complaint
        else:
            return
        report = packing.main_report(self._reports)
        report.outcome, report.longrepr = "failed", f"{self._raised.name}: {self._raised.message}"
        vars(report).pop("wasxfail", None)
        self._session.testsfailed += 1
        self._count_failure(report)

    def _count_failure(self, report: pytest.TestReport) -> None:
        if self._excused and not (self._wide_error and report.when != "call"):
            self._session.testsfailed -= 1  # the main process reports it as expected
            return
        self._counted += 1
        if self._failures_left:
            self._failures_left -= 1
            if not self._failures_left:
                self._session.shouldfail = MAXFAIL.reason

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        before = self._session.testsfailed
        yield
        self._reports.append(report)
        if report.outcome == "rerun":  # type: ignore[comparison-overlap]
            self._raised = None
        elif self._session.testsfailed > before and report.failed:
            self._count_failure(report)
        elif report.failed:  # it turned failed for its subtests, after pytest had looked
            setattr(report, packing.UNCOUNTED, True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo is not None:
            error = call.excinfo.value
            self._raised = self._raised or packing.describe_exception(error, str(item.path))
            self._wide_error |= call.when == "setup" and compat.from_a_finalizer(error)
        if call.when == "call":
            self._instruments.check()  # while the test's fixtures still hold their arrays
        return report

    def pytest_warning_recorded(self, warning_message: WarningMessage, when: str) -> None:
        if when == "runtest":
            self._warnings.append(packing.describe_warning(warning_message))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._interruptible = True
        if self._stopping:
            raise KeyboardInterrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        if self._collects:
            gc.enable()
            gc.collect()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """Notice when it is a wide fixture's teardown that fails, and not the test's own."""
        self._interruptible = False
        if nextitem is not None and nextitem.parent is item.parent:
            return
        staying: Iterable[object] = nextitem.listchain() if nextitem is not None else ()
        for node, finalizers in compat.finalizers(self._session):
            if node is not item and node not in staying:
                real = (
                    each
                    for each in finalizers
                    if getattr(each, "__func__", None) is not _NO_TEARDOWN
                )
                finalizers[:] = [partial(self._finalize, each) for each in real]

    def _finalize(self, finalizer: Callable[[], object]) -> None:
        __tracebackhide__ = True
        if not self._in_wide_teardown:
            self._in_wide_teardown = True
            with suppress(Closed):  # in a child that pytest-forked has made
                self._channel.send(messages.WideTeardown(any(r.failed for r in self._reports)))
        try:
            finalizer()
        except BaseException:
            self._wide_error = True
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        before = self._instruments.in_wide_fixture(True)
        try:
            value = yield
        finally:
            self._instruments.in_wide_fixture(before)
        if (watcher := self._instruments.watcher) is not None:
            watcher.watch_fixture(fixturedef.argname, value)
            fixturedef.addfinalizer(lambda: watcher.forget_fixture(fixturedef.argname))
        return value
