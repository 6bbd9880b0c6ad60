"""Lists the confirmed leaks in the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpu_suite.diagnosis.policy import Leaks, Policy
from gpu_suite.model.findings import Finding
from gpu_suite.model.records import Change, Entry
from gpu_suite.model.text import count, cut, inert

_MOST_STATES = 20
_MOST_TESTS = 3
_LONGEST = 70


def write(
    reporter: Any, findings: Sequence[Finding], entries: Sequence[Entry], policy: Policy
) -> None:
    leaking = [pair for pair in zip(findings, entries, strict=True) if pair[0].leaks]
    if not leaking:
        if policy.leaks is not Leaks.OFF and any(each.shown for each in findings):
            reporter.write_line("gpu-suite: no leaks.")
        return
    known = sum(finding.excused for finding, _ in leaking)
    title = f"leaks in {count(len(leaking), 'test')}" + f" ({known:,} quarantined)" * bool(known)
    reporter.write_sep("=", f"gpu-suite: {title}", bold=True)
    for line in _lines(leaking, reporter.config.rootpath):
        reporter.write_line(inert(line), bold=line.startswith("LEAK"))
    if policy.leaks is Leaks.FAIL and (counted := len(leaking) - known):
        why = f"--gpu-leaks fail: the run fails for the leaks of {count(counted, 'test')}."
        reporter.write_line(why, red=True, bold=True)


def _lines(leaking: Sequence[tuple[Finding, Entry]], root: Path) -> Iterator[str]:
    states: dict[str, dict[str, list[str]]] = {}
    for finding, entry in sorted(leaking, key=lambda pair: pair[0].excused):
        for (_, fixture), leak in zip(finding.leaks, entry["leaks"], strict=True):
            who = entry["nodeid"] + f", by {fixture}" * bool(fixture)
            who += " (quarantined)" * finding.excused
            path = leak["what"].removeprefix("file:")
            state = "files" if path != leak["what"] else path
            text = path.removeprefix(f"{root}/") if state == "files" else _values(leak)
            states.setdefault(state, {}).setdefault(who, []).append(text)
    for state, tests in list(states.items())[:_MOST_STATES]:
        yield f"LEAK  {state}"
        for who, texts in list(tests.items())[:_MOST_TESTS]:
            yield f"  {who}  {texts[0]}" + f" and {len(texts) - 1:,} more" * (len(texts) > 1)
        if len(tests) > _MOST_TESTS:
            yield f"  and {count(len(tests) - _MOST_TESTS, 'more test')}"
    if len(states) > _MOST_STATES:
        yield f"The report has {count(len(states) - _MOST_STATES, 'more state')}."


def _values(leak: Change) -> str:
    texts = ("unset" if text is None else text for text in (leak["before"], leak["after"]))
    return " -> ".join(cut(text, _LONGEST) for text in texts)
