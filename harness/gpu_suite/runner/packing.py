"""Turns pytest's reports, exceptions and warnings into plain data and back.

Nothing here keeps a traceback, and with it a test's arrays, alive.
"""

import sys
from collections.abc import Sequence
from traceback import walk_tb
from typing import Any
from warnings import WarningMessage

import pytest

from gpu_suite.runner.channel import pack, plain, unpack

_LONGEST_MESSAGE = 4_000
_LONGEST_DETAILS = 60_000
_ALIKE = ("keywords", "location")
# Fields that pytest fills with built-in types. Plugins put anything at all in the others.
_PLAIN_FIELDS = frozenset(
    {"nodeid", "location", "keywords", "outcome", "when", "sections", "duration", "start", "stop"}
)


def shorten(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[-half:]}"


def main_report(reports: Sequence[pytest.TestReport]) -> pytest.TestReport:
    """The report that decides the test: its last call, after any subtests and reruns."""
    return next((report for report in reversed(reports) if report.when != "teardown"), reports[-1])


def outcome_of(reports: Sequence[pytest.TestReport]) -> str:
    if not reports:
        return "skipped"  # another plugin took the test over and said nothing
    if any(report.failed for report in reports):
        return "failed"
    report = main_report(reports)
    if hasattr(report, "wasxfail"):
        return "xpassed" if report.passed else "xfailed"
    return "skipped" if report.skipped else "passed"


def call_seconds(reports: Sequence[pytest.TestReport]) -> float | None:
    return next((report.duration for report in reversed(reports) if report.when == "call"), None)


def _text(error: BaseException) -> str:
    try:
        return shorten(str(error), _LONGEST_MESSAGE)
    except Exception:
        return "<its str() failed>"


def describe_exception(error: BaseException, test_file: str) -> dict[str, Any]:
    """`places` are the test file's lines on the way to the error, and where it was raised."""
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    places = [frame for frame in frames[:-1] if frame[0] == test_file][:20] + frames[-1:]
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(chain) < 8:
        chain.insert(0, link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    asserted = isinstance(error, AssertionError | pytest.fail.Exception)
    return {
        "type": type(error).__name__,
        "message": _text(error),
        "places": tuple(places),
        # What to search for a GPU error. An assertion that quotes one is about something else.
        "chain": [] if asserted else [_qualified(link) for link in chain],
    }


def _qualified(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__name__}: {_text(error)}"


def describe_failure(
    reports: Sequence[pytest.TestReport], raised: dict[str, Any] | None
) -> dict[str, Any]:
    failed = [report for report in reports if report.failed]
    parts = [report.longreprtext for report in failed]
    parts += [f"--- {name} ---\n{shorten(text, 10_000)}" for name, text in failed[-1].sections]
    if raised is None:  # a strict xfail that passed, or a test that another plugin ran elsewhere
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        message = shorten(crash.message if crash else parts[0], _LONGEST_MESSAGE)
        places = ((crash.path, crash.lineno),) if crash else ()
        raised = {"type": "", "message": message, "places": places}
    details = shorten("\n".join(parts), _LONGEST_DETAILS)
    return raised | {"when": failed[0].when, "details": details}


def describe_warning(warning: WarningMessage) -> tuple[Any, ...]:
    category = warning.category
    text = _text(warning.message) if isinstance(warning.message, Warning) else str(warning.message)
    return text, category.__module__, category.__name__, str(warning.filename), warning.lineno


def _warning(text: str, module: str, name: str, filename: str, line: int) -> WarningMessage:
    known = getattr(sys.modules.get(module), name, None)
    try:
        message = known(text)  # type: ignore[misc]
        faithful = isinstance(message, Warning) and str(message) == text
    except Exception:
        faithful = False
    if not faithful:
        message = type(name, (Warning,), {"__module__": module})(text)
    return WarningMessage(message, type(message), filename, line)


def pack_reports(
    config: pytest.Config, reports: Sequence[pytest.TestReport], warnings: Sequence[tuple[Any, ...]]
) -> bytes:
    packed = []
    for report in reports:
        fields = config.hook.pytest_report_to_serializable(config=config, report=report)
        for name in fields.keys() - _PLAIN_FIELDS:
            fields[name] = plain(fields[name])
        packed.append(fields)
    return pack((packed, list(warnings)))


def unpack_reports(
    config: pytest.Config, data: bytes, nodeid: str
) -> tuple[list[pytest.TestReport], list[WarningMessage]]:
    packed, warnings = unpack(data)
    for fields in packed[1:]:  # pytest keeps every report to the end, so let them share
        fields.update({name: packed[0][name] for name in _ALIKE if fields[name] == packed[0][name]})
    reports = [_report(config, fields | {"nodeid": nodeid}) for fields in packed]
    return reports, [_warning(*warning) for warning in warnings]


def _report(config: pytest.Config, fields: dict[str, Any]) -> pytest.TestReport:
    restore = config.hook.pytest_report_from_serializable
    report: pytest.TestReport = restore(config=config, data=fields)
    if subtest := fields.get("_subtest.context"):
        # Its values are already text, and pytest has just quoted them a second time.
        vars(report)["context"].kwargs.update(subtest["kwargs"])
    return report
