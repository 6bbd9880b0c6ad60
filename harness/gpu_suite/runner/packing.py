"""Turns pytest's reports, exceptions and warnings into plain data and back.

Nothing here keeps a traceback, and with it a test's arrays, alive.
"""

import linecache
import sys
from collections.abc import Sequence
from traceback import walk_tb
from types import FrameType
from typing import Any
from warnings import WarningMessage

import pytest

from gpu_suite.model.failures import UNRAISABLE
from gpu_suite.runner import compat
from gpu_suite.runner.channel import pack, plain, unpack
from gpu_suite.runner.messages import Account, Raised

UNCOUNTED = "gpu_suite_uncounted"  # marks a failed report that is not in `testsfailed`
_LONGEST_MESSAGE = 4_000
_LONGEST_DETAILS = 60_000
_MOST_RELATIVES = 24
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


def why_skipped(report: pytest.TestReport | pytest.CollectReport) -> str:
    told = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    text = str(getattr(report, "wasxfail", told)).removeprefix("reason: ")
    text = "" if text == "Skipped" else text.removeprefix("Skipped: ")
    return shorten(text.strip(), _LONGEST_MESSAGE) or "no reason was given"


def reason_for(outcome: str, reports: Sequence[pytest.TestReport]) -> str | None:
    """Why a test was skipped or expected to fail."""
    if outcome not in ("skipped", "xfailed"):
        return None
    return why_skipped(main_report(reports)) if reports else "another plugin took it over"


def call_seconds(reports: Sequence[pytest.TestReport]) -> float | None:
    return next((report.duration for report in reversed(reports) if report.when == "call"), None)


def _text(error: BaseException) -> str:
    try:
        return shorten(str(error), _LONGEST_MESSAGE)
    except Exception:
        return "<its str() failed>"


def _line(frame: FrameType, number: int) -> tuple[str, int]:
    """Its text, and how many equal lines come before it in its function."""
    code = frame.f_code
    lines = linecache.getlines(code.co_filename)[min(code.co_firstlineno, number) - 1 : number]
    texts = [line.strip() for line in lines] or [""]
    return texts[-1], texts[:-1].count(texts[-1])


def _relatives(error: BaseException) -> list[BaseException]:
    """The error, the errors behind it, and the members of any group among them."""
    found = [error]
    for link in found:
        behind = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        new = [each for each in (behind, *members) if each is not None]
        found += [each for each in new if not any(each is old for old in found)]
        del found[_MOST_RELATIVES:]
    return found


def describe_exception(error: BaseException, test_file: str) -> Raised:
    frames = [(frame, line or 0) for frame, line in walk_tb(error.__traceback__)]
    own = [place for place in frames if place[0].f_code.co_filename == test_file][-20:]
    relatives = _relatives(error)
    names = [type(each).__name__ for each in relatives]
    # An assertion that quotes a GPU error is about something else.
    asserted = isinstance(error, AssertionError | pytest.fail.Exception)
    raised = Raised(
        names[0],
        _text(error),
        causes=tuple(sorted(set(names[1:]))),
        chain="" if asserted else "\n".join(map(_qualified, reversed(relatives))),
    )
    if UNRAISABLE in names:  # where it strikes, and how many strike at once, is chance
        causes = set(raised.causes) - {UNRAISABLE}
        return raised._replace(name=UNRAISABLE, causes=tuple(sorted(causes)))
    if not frames:
        return raised
    (last, line), (shown, shown_line) = frames[-1], (own or frames)[-1]
    # Generated code may differ from run to run, and so may its file.
    imported = vars(sys.modules.get(last.f_globals.get("__name__", ""), sys)) is last.f_globals
    lines = [_line(*place) for place in own]
    return raised._replace(
        lines=tuple(text for text, _ in lines),
        twins=tuple(twins for _, twins in lines),
        raised_in=f"{last.f_code.co_name}: {_line(last, line)[0] * imported}",
        source=f"{shown.f_code.co_filename}:{shown_line}",
    )


def _qualified(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__name__}: {_text(error)}"


def describe_failure(
    reports: Sequence[pytest.TestReport], raised: Raised | None, wide_error: bool = False
) -> Account:
    failed = [report for report in reports if report.failed]
    parts = [report.longreprtext for report in failed]
    parts += [f"--- {name} ---\n{shorten(text, 10_000)}" for name, text in failed[-1].sections]
    if raised is None:  # a strict xfail that passed, or a test that another plugin ran elsewhere
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        raised = Raised("", shorten(crash.message if crash else parts[0], _LONGEST_MESSAGE))
        if crash:
            line = linecache.getline(crash.path, crash.lineno).strip()
            raised = raised._replace(raised_in=line, source=f"{crash.path}:{crash.lineno}")
    shared = wide_error and [report.when for report in failed] == ["teardown"]
    return Account(raised, str(failed[0].when), shorten("\n".join(parts), _LONGEST_DETAILS), shared)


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
    item: pytest.Item, data: bytes
) -> tuple[list[pytest.TestReport], list[WarningMessage]]:
    packed, warnings = unpack(data)
    for fields in packed[1:]:  # pytest keeps every report to the end, so let them share
        fields.update({name: packed[0][name] for name in _ALIKE if fields[name] == packed[0][name]})
    reports = [_report(item, fields | {"nodeid": item.nodeid}) for fields in packed]
    return reports, [_warning(*warning) for warning in warnings]


def _report(item: pytest.Item, fields: dict[str, Any]) -> pytest.TestReport:
    restore = item.config.hook.pytest_report_from_serializable
    report: pytest.TestReport = restore(config=item.config, data=fields)
    compat.share_id(report, item)
    compat.mend_subtest(report, fields)
    return report
