"""The list of known findings: `PATTERN  # reason only-error=AssertionError only-card=H100`."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpu_suite.errors import BadInput
from gpu_suite.model.excuses import Excuse
from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.lists import as_line, meant, read_lines

_CONDITION = re.compile(
    r"""(?<![\w-])only[-_](\w+)\s*=\s*("[^"]*"|'[^']*'|[^\s,]*(?:,\s?[^\s,=]+(?![^\s,]))*)""", re.I
)
_QUOTED = re.compile(r'\s*json:"(?:[^"\\]|\\.)*"')


class Line(NamedTuple):
    text: str  # as it stands in the file
    pattern: str = ""  # empty if the line is no entry
    tests: tuple[str, ...] = ()  # the collected ids that it covers
    exact: bool = False
    excuse: Excuse = Excuse("")


def read_known(path: Path, ids: KnownIds) -> list[Line]:
    lines = []
    for number, text in enumerate(read_lines(path), 1):
        try:
            lines.append(_line(text, ids))
        except BadInput as error:
            raise BadInput(f"{path}, line {number}: {error}") from None
    return lines


def _line(text: str, ids: KnownIds) -> Line:
    if not (found := meant(text, ids)):
        return Line(text)
    quoted, exact = _QUOTED.match(text), found[0] in ids.all
    if quoted or (exact and text.lstrip().startswith(found[0])):
        cut = quoted.end() if quoted else text.index(found[0]) + len(found[0])
    else:
        cut = next(_comments(text), len(text))
    excuse = _excuse(text[cut:].partition("#")[2])
    if exact or quoted:
        return Line(text, found[0], tuple(found) * exact, exact, excuse)
    pattern = meant(text[:cut], ids)[0]
    return Line(text, pattern, tuple(_covered(pattern, ids)), False, excuse)


def _comments(text: str) -> Iterator[int]:
    """Where one may begin: not among a test's parameters."""
    for match in re.finditer(r"\s#", text):
        start = match.start()
        if text.count("[", 0, start) <= text.count("]", 0, start) or "]" not in text[start:]:
            yield start


def _excuse(comment: str) -> Excuse:
    """A condition that was mistyped must not pass for a reason, and so excuse everything."""
    conditions: dict[str, tuple[str, ...]] = {"error": (), "card": ()}
    for name, value in _CONDITION.findall(comment):
        values = tuple(filter(None, map(str.strip, value.strip("'\"").split(","))))
        if name.lower() not in conditions or not values:
            raise BadInput(f"expected only-error=NAME or only-card=NAME, not only-{name}={value}")
        conditions[name.lower()] += values
    reason = " ".join(_CONDITION.sub("", comment).split()).strip(",; ")
    return Excuse(reason or "listed as known", conditions["error"], conditions["card"])


def _covered(pattern: str, ids: KnownIds) -> list[str]:
    if "*" not in pattern:
        return ids.under(pattern) if "::" in pattern else []
    plain = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    endings = ("", "[[]*", "::*") if "::" in pattern else ("",)
    whole = re.compile("|".join(fnmatch.translate(plain + ending) for ending in endings))
    return list(filter(whole.match, ids.all))


def excuses_in(lines: Sequence[Line]) -> dict[str, tuple[Excuse, ...]]:
    """By id. A test that has lines of its own goes by those alone."""
    found: dict[bool, dict[str, tuple[Excuse, ...]]] = {False: {}, True: {}}
    for line in lines:
        for nodeid in line.tests:
            found[line.exact][nodeid] = (*found[line.exact].get(nodeid, ()), line.excuse)
    return found[False] | found[True]


def new_line(nodeid: str, errors: Sequence[str]) -> str:
    """Quoted if it has a star: in a run without that test, it would be a pattern."""
    return as_line(nodeid, "*" in nodeid) + f"  # only-error={','.join(errors)}" * bool(errors)
