"""Keeps a worker's pytest from writing what only the main process should.

A worker is otherwise plain pytest. In particular it has no `workerinput` unless xdist was asked
for, because conftests and plugins behave differently when they see one.
"""

import os
from typing import Any

import pytest

from gpu_suite.device.problems import attempt
from gpu_suite.runner import compat
from gpu_suite.runner.forking import implements

# Options of pytest and of common plugins, and their values in a worker.
_OFF: dict[str, Any] = {
    "gpu_suite": False,
    "maxfail": 0,
    "cacheclear": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "no_summary": True,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
    "tx": [],
}
_NO_REPORTS: dict[str, Any] = {
    "xmlpath": None,
    "pastebin": None,
    "debug": None,
    "cov_append": True,
    "htmlpath": None,
    "json_report": False,
    "report_log": None,
    "log_file_mode": "a",
    "benchmark_save": None,
    "benchmark_autosave": None,
    "benchmark_json": None,
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
}
_OFF_UNLESS_LIVE: dict[str, Any] = {
    "log_file": os.devnull,
    "session_timeout": float("inf"),  # pytest-timeout's would cut a replay short
}
NO_FILES = _NO_REPORTS | _OFF_UNLESS_LIVE  # for a pytest that must leave the user's reports alone
_MOST_PASSES = 5_000
_READERS = "pytest_report_teststatus", "pytest_sessionfinish", "pytest_unconfigure"


def options(live: bool, own_files: bool) -> dict[str, Any]:
    chosen = _OFF | (_NO_REPORTS if live else NO_FILES)
    return chosen | {"lf": False, "failedfirst": False, "pyargs": False} if own_files else chosen


def override(namespace: object, values: dict[str, Any]) -> None:
    for name, value in values.items():
        if hasattr(namespace, name):
            setattr(namespace, name, value)


class _Nowhere:
    encoding = "utf-8"

    def __init__(self, terminal: Any) -> None:
        self._terminal = terminal

    def write(self, text: str) -> None:
        if getattr(self._terminal, "closed", False):  # by a test, which ends plain pytest
            self._terminal.write(text)

    def flush(self) -> None: ...

    def isatty(self) -> bool:
        return False


def mute(config: pytest.Config) -> None:
    """Call once pytest is configured."""
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is not None:
        # Unregistering it would break assertion diffs.
        compat.redirect(reporter, _Nowhere(compat.stream_of(reporter)))
        compat.hide_progress(reporter)
        # `log_cli` lines and pytest-timeout's stacks go where uncaptured output goes, which the
        # main process passes on.
        stdout = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        audible = type(reporter)(config, stdout)
        vars(config)["get_terminal_writer"] = lambda: compat.writer_of(audible)
        live_log = getattr(
            config.pluginmanager.get_plugin("logging-plugin"), "log_cli_handler", None
        )
        if live_log is not None and getattr(live_log, "stream", None) is reporter:
            live_log.stream = audible
    spare_cache(config)


def spare_passes(config: pytest.Config) -> None:
    """The terminal reporter would word each and keep them all, for a summary that nobody prints.

    Call once all conftests are loaded: a hook of the project may need them all.
    """
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    hooks: Any = config.hook.pytest_runtest_logreport.get_hookimpls()
    hook = next((each for each in hooks if each.plugin is reporter), None)
    if hook is None or hook.wrapper or hook.hookwrapper or implements(config, _READERS):
        return
    tell, stream, told_of = hook.function, compat.stream_of(reporter), None

    def pytest_runtest_logreport(report: pytest.TestReport) -> None:
        nonlocal told_of  # after a failed subtest, it is the reporter that fails the test
        plain = type(report) is pytest.TestReport and not hasattr(report, "wasxfail")
        if not (plain and report.passed) or report.nodeid == told_of:
            told_of = report.nodeid
            tell(report)
            return
        stream.write("")
        if report.when == "setup" and len(reporter.stats.get("passed", ())) >= _MOST_PASSES:
            reporter.stats["passed"].clear()
            reporter.stats.get("", []).clear()
        reporter.stats.setdefault("passed" * (report.when == "call"), []).append(report)

    hook.function = pytest_runtest_logreport


def forget_interrupt(config: pytest.Config, status: int) -> None:
    """A worker ends its session with `pytest.exit`. Wording that would take 0.1 s."""
    if status == pytest.ExitCode.INTERRUPTED:
        return  # the terminal reporter then insists on it
    _silence(config.hook.pytest_keyboard_interrupt)


def skip_loop(session: pytest.Session) -> None:
    """From the innermost wrapper of `pytest_runtestloop`, which has run the tests itself."""
    _silence(session.config.hook.pytest_runtestloop)
    session.testscollected = session.testscollected or 1  # that is for the main process to judge


def _silence(hook: Any) -> None:
    for each in hook.get_hookimpls():
        if not (each.wrapper or each.hookwrapper):
            each.function = lambda *_: None


def spare_cache(config: pytest.Config) -> None:
    """`--lf` must remember what the main process reported, not what this one saw."""
    cache: Any = getattr(config, "cache", None)
    if cache is not None:
        store = cache.set
        cache.set = lambda key, value: None if key.startswith("cache/") else store(key, value)


def save_coverage(config: pytest.Config) -> None:
    """Leave this process's lines in a file of their own, for the main process to combine."""
    controller = compat.coverage_controller(config)
    if controller is not None:
        compat.skip_coverage_report(config)
        with attempt("saving coverage"):
            controller.cov.stop()
            controller.cov.save()
            if (output := getattr(config, "workeroutput", None)) is not None:
                output["cov_worker_node_id"] = controller.nodeid
                if not controller.is_collocated:
                    home = vars(config)["workerinput"]["cov_master_topdir"]
                    output["cov_worker_data"] = _sent_home(controller, home)
                    output["cov_worker_path"] = home


def _sent_home(controller: Any, home: str) -> bytes:
    """The main process cannot reach this one's file, and knows the sources by other paths."""
    own = controller.cov.get_data()
    moved = type(own)(no_disk=True)
    moved.update(own, map_path=lambda path: path.replace(controller.topdir, home, 1))
    own.erase()
    return bytes(moved.dumps())
