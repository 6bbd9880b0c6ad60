"""A run as GitHub workflow commands, which pin each finding to its guilty line or its test."""

import posixpath
import re

from gpu_suite_reports import findings, regressions
from gpu_suite_reports.rows import Comparison, Frames, Results, Row
from gpu_suite_reports.text import cut, name

PER_LEVEL = 10  # GitHub shows this many errors, and as many warnings, for one step
LONGEST_MESSAGE = 3_800  # it cuts a message at 4,096 characters, without saying so
LONGEST_TITLE = 200
# A frame as pytest writes it, or as Python does for a crash, a hang or --tb=native.
_FRAME = re.compile(r'^(?:(\S[^:\n]{0,300}):(\d{1,9}):| +File "(.{1,300}?)", line (\d{1,9}))', re.M)


def render_annotations(
    frames: Frames,
    run_id: str,
    comparison: Comparison | None = None,
    prefix: str = "",
    started_in: str | None = None,
) -> list[str]:
    """One line each. ``prefix`` is pytest's rootdir, relative to the repository.

    ``started_in`` is likewise the folder where pytest was started, if that is another.
    """
    started_in = prefix if started_in is None else started_in
    causes = findings.by_cause(Results.of(frames, run_id).findings)
    # New ones first. One test of every cause comes before the second of any, so none is hidden.
    ranked = sorted(
        ((rank, entry) for cause in causes for rank, entry in enumerate(cause.entries)),
        key=lambda pair: (pair[1].get("new") is False, pair[0]),
    )
    errors = [entry for _, entry in ranked if "quarantined" not in entry]
    warnings = regressions.beyond_findings(comparison)
    lines = [_finding(entry, prefix, started_in) for entry in errors[:PER_LEVEL]]
    lines += [
        _command(
            "warning", "regression", each, _test_place(each, prefix), regressions.describe(each)
        )
        for each in warnings[:PER_LEVEL]
    ]
    if more := len(errors[PER_LEVEL:]) + len(warnings[PER_LEVEL:]):
        lines.append(f"::notice title=gpu-suite::{more:,} more are not annotated; see the report.")
    return lines


def _finding(entry: Row, prefix: str, started_in: str) -> str:
    lines = [cut(findings.sentence(entry), 400)]
    if culprits := [each for each in entry.get("culprits", []) if each not in lines[0]]:
        lines.append(f"Culprits: {cut(', '.join(culprits), 400)}")
    lines += [f"{label}: {cut(text, 300)}" for label, text in findings.facts(entry)]
    if fix := entry.get("fix"):
        does = "only contains the harm" if fix["kind"] == "contain" else "cures it"
        lines.append(f"Fix: the report has a patch that {does}.")
    command = findings.command(entry, longest=LONGEST_MESSAGE // 2)
    message = cut("\n".join(lines), LONGEST_MESSAGE - 100 - len(command))
    message += f"\nReproduce: {command}" if command else ""
    place = _test_place(entry, prefix)
    if why := entry.get("why"):
        place = {"file": _file(started_in, why["file"]), "line": str(why["line"])}
    kind = entry["verdict"] + ", in the baseline too" * (entry.get("new") is False)
    return _command("error", kind, entry, place, message)


def _file(folder: str, path: str) -> str:
    return name(posixpath.normpath(posixpath.join(folder, path)))


def _test_place(about: Row, prefix: str) -> dict[str, str]:
    path = about["nodeid"].partition("::")[0]
    properties = {"file": _file(prefix, path)}
    for frame in _FRAME.finditer(about.get("details", "")):
        place, line = filter(None, frame.groups())
        if posixpath.basename(place) == posixpath.basename(path):
            properties["line"] = line
            break
    return properties


def _command(level: str, kind: str, about: Row, place: dict[str, str], message: str) -> str:
    properties = place | {"title": name(f"{kind}: {about['nodeid']}", LONGEST_TITLE)}
    listed = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {listed}::{_escape(cut(message, LONGEST_MESSAGE))}"


def _escape(text: str) -> str:
    """``text`` has been cleaned, so a newline is the only way left to start another command."""
    return text.replace("%", "%25").replace("\n", "%0A")
