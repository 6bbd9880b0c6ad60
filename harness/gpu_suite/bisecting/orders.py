"""The order in which tests ran, from whichever file a CI job left."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

from gpu_suite.bisecting.ids import KnownIds, Listed, near_matches
from gpu_suite.bisecting.junit import read_junit
from gpu_suite.bisecting.logs import is_log, read_log, strip_colour
from gpu_suite.bisecting.texts import read_text
from gpu_suite.errors import BadInput
from gpu_suite.model.records import FINDINGS

__all__ = ["Order", "near_matches", "read_ids", "read_order"]

_LIST, _JSON, _JUNIT, _LOG = "list of ids", "result JSON", "JUnit XML", "pytest log"
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{\]])')
_XML_START = re.compile(r"\s*<(\?xml|!--|(\w+:)?testsuite)")
_COLLECTED = re.compile(r"(\d+(/\d+)?|no) tests? collected\b")  # the end of --collect-only -q
_OURS = re.compile(r'gpu-suite: sequence|"gpu_suite\.verdict"|"verdict": ?"')
_COMMENT = re.compile(r"\s+#[^\]]*$")


@dataclass(frozen=True)
class Order:
    nodeids: list[str]  # the test's own process, in order: the test itself and later ones included
    unknown: list[str]  # listed, but not collected here
    source: str
    note: str | None = None  # what the user should know about how the file was read
    ours: bool = False  # from a run with --gpu-suite, which lists tests that it kept out too


def read_ids(path: Path) -> list[str]:
    """One id a line. Blank lines and ``#`` comments are skipped, and so is a repeated id."""
    text = strip_colour(read_text(path))
    if "\0" in text:
        raise BadInput(f"{path} is not a text file: it should hold one test id a line")
    return _lines(text)


def read_order(path: Path, nodeid: str, known: Sequence[str]) -> Order:
    """The tests that shared a process with ``nodeid``. The file's format is told by its content."""
    ids = KnownIds(known)
    content = read_text(path)
    source, runs = _parse(path, content, ids)
    if source == _LIST and any(test.text in ids.all for test in runs[0]):
        runs[0].append(Listed(nodeid))  # a list may name only the tests to run before it
    # A job that retries its failures has the test twice: the run where it failed is the one.
    sightings = [(run, test) for run in runs for test in run if test.text == nodeid]
    if not sightings:
        raise BadInput(_absence(path, source, nodeid, [t.text for run in runs for t in run], ids))
    run, sighting = max(sightings, key=lambda pair: pair[1].failed)

    note = None
    if sighting.lane is not None:
        run = [test for test in run if test.lane == sighting.lane]
    elif any(test.lane is not None for test in run):
        note = f"{path} does not say which worker ran the test, so all workers' tests are used."
    listed = dict.fromkeys(test.text for test in run)
    return Order(
        nodeids=[text for text in listed if text in ids.all],
        unknown=[text for text in listed if text not in ids.all],
        source=source,
        note=note,
        ours=bool(_OURS.search(content)),
    )


def _parse(path: Path, text: str, ids: KnownIds) -> tuple[str, list[list[Listed]]]:
    if _XML_START.match(text):
        try:
            return _JUNIT, [read_junit(text, ids)]
        except ParseError as error:
            raise BadInput(f"{path} is damaged or incomplete XML: {error}") from None
    if _JSON_START.match(text):
        try:
            return _JSON, [_read_result(path, json.loads(text), ids)]
        except json.JSONDecodeError as error:
            if not is_log(text):
                raise BadInput(f"{path} is damaged or incomplete JSON: {error}") from None
    text = strip_colour(text)
    if is_log(text):
        return _LOG, read_log(text, ids)
    return _LIST, [[Listed(each) for line in _lines(text) for each in _selected(line, ids)]]


def _lines(text: str) -> list[str]:
    found: dict[str, None] = {}
    for whole in text.split("\n"):
        line = _COMMENT.sub("", whole).strip()
        if len(line) > 1 and line[0] == line[-1] and line[0] in "'\"":
            line = line[1:-1]
        if line and not line.startswith("#") and not _COLLECTED.match(line):
            found[line] = None
    return list(found)


def _selected(line: str, ids: KnownIds) -> list[str]:
    """What pytest would run for a line: one test, those under it, or several given side by side."""
    if found := ids.find(line):
        return [found]
    words = [ids.find(word.strip("'\",")) for word in line.split()]
    if all(words):
        return [word for word in words if word]
    return ids.under(line) or [line]


def _read_result(path: Path, data: object, ids: KnownIds) -> list[Listed]:
    entries = data.get("tests") if isinstance(data, dict) else data
    if not isinstance(entries, list):
        raise BadInput(f'{path} has no list of "tests": give the file that --gpu-json wrote')
    listed = []
    for number, item in enumerate(entries, 1):
        entry = item if isinstance(item, dict) else {"nodeid": item}
        text = entry.get("nodeid")
        if not isinstance(text, str):
            raise BadInput(f'test {number} in {path} has no "nodeid"')
        failed = entry.get("verdict") in FINDINGS
        listed.append(Listed(ids.find(text) or text, entry.get("lane"), failed))
    return listed


def _absence(path: Path, source: str, nodeid: str, listed: list[str], ids: KnownIds) -> str:
    if not listed and source == _LOG:
        return f"{path} does not show which tests ran: it must come from pytest -v (without -q)"
    if not listed:
        return f"{path} lists no tests"
    if not any(text in ids.all for text in listed):
        return (
            f"{path} (read as a {source}) names no test that was collected here; it starts with "
            f"{listed[0][:120]!r}. Give a list of ids, a result JSON, JUnit XML or a pytest -v log "
            "of this suite"
        )
    near = near_matches(nodeid, listed)
    hint = f"; the nearest there: {', '.join(near)}" if near else ""
    return f"{nodeid} is not among the {len(set(listed)):,} tests in {path}{hint}"
