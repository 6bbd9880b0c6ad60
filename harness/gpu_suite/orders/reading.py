"""The order in which tests ran, from whichever file a CI job left."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

from gpu_suite.errors import BadInput
from gpu_suite.model.records import FINDINGS
from gpu_suite.orders.ids import KnownIds, Listed, near_matches, unmasked
from gpu_suite.orders.junit import read_junit
from gpu_suite.orders.lists import ids_in, is_id
from gpu_suite.orders.logs import failures_in_summary, is_log, read_log
from gpu_suite.orders.texts import COLOUR, read_text
from gpu_suite.orders.unittest_logs import is_unittest_log, read_unittest_log

_LIST, _JSON, _JUNIT, _LOG = "list of ids", "result JSON", "JUnit XML", "pytest log"
_UNITTEST = "unittest log"
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{\]])')
_XML_START = re.compile(r"\s*<(\?xml|!--|(\w+:)?testsuite)")
_OURS = re.compile(r'gpu-suite: sequence|"gpu_suite\.verdict"|"verdict": ?"')


@dataclass(frozen=True)
class Order:
    nodeids: list[str]  # the test's own process, in order: the test itself and later ones included
    unknown: list[str]  # listed, but not collected here
    source: str
    note: str | None = None  # what the user should know about how the file was read
    ours: bool = False  # from a run with --gpu-suite, which lists tests that it kept out too


def read_order(
    path: Path, nodeid: str, known: Sequence[str], mask: Callable[[str], str] = unmasked
) -> Order:
    """The tests that shared a process with ``nodeid``. The file's format is told by its content."""
    ids = KnownIds(known, mask)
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


def first_failure(
    path: Path, known: Sequence[str], mask: Callable[[str], str] = unmasked
) -> tuple[str, bool]:
    """Its id, as collected here if it was, and whether the file tells what ran before it."""
    ids, text = KnownIds(known, mask), read_text(path)
    source, runs = _parse(path, text, ids)
    if source == _LIST:
        raise BadInput(
            f"{path} is no log of pytest or unittest, result JSON or JUnit XML, so it shows no "
            "failure: name the test"
        )
    listed = [test for run in runs for test in run]
    # A run that died, or that was ended for hanging, leaves its last test without an outcome.
    failed = [t for run in runs for t in run if t.failed or (t is run[-1] and not t.settled)]
    plain = COLOUR.sub("", text)
    if source == _LOG:
        failed += failures_in_summary(plain, ids)
    elif source == _UNITTEST:
        failed += read_unittest_log(plain, ids)[1]
    if not failed:
        raise BadInput(f"{path} (read as a {source}) shows no test that failed: name the test")
    # Tests may print the output of a pytest of their own, whose ids are not the suite's.
    first = min(failed, key=lambda test: (test.retried, test.text not in ids.all)).text
    return first, any(test.text == first for test in listed)


def _parse(path: Path, text: str, ids: KnownIds) -> tuple[str, list[list[Listed]]]:
    # An id may look like anything, so the lines that are ids say nothing about the format.
    rest = "\n".join(line for line in text.split("\n") if not is_id(line, ids))
    if _XML_START.match(rest):
        try:
            return _JUNIT, [read_junit(text, ids)]
        except ParseError as error:
            raise BadInput(f"{path} is damaged or incomplete XML: {error}") from None
    if _JSON_START.match(rest):
        try:
            return _JSON, [_read_result(path, json.loads(text), ids)]
        except json.JSONDecodeError as error:
            if not is_log(text):
                raise BadInput(f"{path} is damaged or incomplete JSON: {error}") from None
    plain = COLOUR.sub("", rest)
    if is_unittest_log(plain) and not (is_log(plain) and ".py::" in plain):
        return _UNITTEST, read_unittest_log(plain, ids)[0]
    if is_log(plain):
        return _LOG, read_log("\n".join(map(ids.strip_colour, text.split("\n"))), ids)
    return _LIST, [[Listed(each) for line in ids_in(text, ids) for each in _selected(line, ids)]]


def _selected(line: str, ids: KnownIds) -> list[str]:
    """What pytest would run for a line: one test, those under it, or several given side by side."""
    if found := ids.find(line):
        return found
    words = [ids.find(word.strip("'\",")) for word in line.split()]
    if all(words):
        return [nodeid for word in words for nodeid in word]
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
        listed += [Listed(each, entry.get("lane"), failed) for each in ids.find(text) or [text]]
    return listed


def _absence(path: Path, source: str, nodeid: str, listed: list[str], ids: KnownIds) -> str:
    if not listed and source == _LOG:
        return f"{path} does not show which tests ran: it must come from pytest -v (without -q)"
    if not listed and source == _UNITTEST:
        return f"{path} does not show which tests ran: it must come from unittest -v"
    if not listed:
        return f"{path} lists no tests"
    if not any(text in ids.all for text in listed):
        return (
            f"{path} (read as a {source}) names no test that was collected here; it starts with "
            f"{listed[0][:120]!r}. Give a list of ids, a result JSON, JUnit XML, or a log of "
            "pytest -v or unittest -v, of this suite"
        )
    near = near_matches(nodeid, listed)
    hint = f"; the nearest there: {', '.join(near)}" if near else ""
    return f"{nodeid} is not among the {len(set(listed)):,} tests in {path}{hint}"
