"""Several patches that were all made against one file, as one change."""

import ast
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from typing import NamedTuple

from gpu_suite.patching.diffs import Edit, Patch, blob_hash, edited, edits_between, lines_of
from gpu_suite.patching.placing import fixture_position
from gpu_suite.patching.source import CannotEdit, Source, first_line, unused

_IMPORT = re.compile(rb"(import|from) ")
_NAME = re.compile(r"(?m)^def (\w+)")


class _Version(NamedTuple):
    """A changed file, as its new fixtures and its other edits."""

    fixtures: list[str]
    edits: list[Edit]

    @classmethod
    def of(cls, old: bytes, new: bytes) -> "_Version":
        file, fixtures = Source(new), []
        had = {getattr(node, "name", "") for node in Source(old).tree.body}
        for node in reversed(file.tree.body):
            if isinstance(node, ast.FunctionDef) and node.name not in had:
                span = first_line(node), node.end_lineno or 0
                fixtures.append(file.text(*span))
                file = file.without(*span)
        return cls(fixtures, edits_between(lines_of(old), lines_of(file.data)))

    @property
    def substance(self) -> set[object]:
        """What it does, whatever its names, imports and blank lines."""
        lines = [(e.start, line) for e in self.edits for line in e.lines if not _is_preface(line)]
        return {*map(_nameless, self.fixtures), *lines}


def _nameless(fixture: str) -> str:
    return _NAME.sub("", fixture)


def _is_preface(line: bytes) -> bool:
    return line.isspace() or bool(_IMPORT.match(line))


def joined(old: bytes, versions: Sequence[bytes]) -> bytes:
    """``old`` with the changes of each version. Raises CannotEdit if two change the same lines."""
    if len(versions) < 2:
        return versions[0] if versions else old
    parts = [_Version.of(old, new) for new in versions]
    edits = list(dict.fromkeys(edit for part in parts for edit in part.edits))
    file = Source(edited(lines_of(old), _merged(edits)))
    fixtures = {_nameless(text): text for part in parts for text in part.fixtures}
    at = fixture_position(file)
    for text in fixtures.values():
        name = _NAME.findall(text)[0]
        text = text.replace(f"def {name}", f"def {unused(name, file.text(0, len(file.lines)))}", 1)
        file = file.inserted(at, text, above=2, below=2)
        at = file.span(next(node for node in file.tree.body if first_line(node) >= at))[1]
    return file.data


def _merged(edits: Sequence[Edit]) -> Iterator[Edit]:
    """Insertions at one place follow each other, after the imports of them all."""
    imported: set[bytes] = set()
    done = 0
    for (start, stop), together in groupby(sorted(edits, key=lambda e: e[:2]), lambda e: e[:2]):
        preface: list[bytes] = []
        rests: dict[tuple[bytes, ...], None] = {}
        for edit in together:
            own = list(takewhile(_is_preface, edit.lines))
            preface = _union(preface, own)
            rests[edit.lines[len(own) :]] = None
        if start < done or (start < stop and len(rests) > 1):
            raise CannotEdit("they change the same lines")
        done = stop
        preface = [line for line in preface if line not in imported]
        imported.update(filter(_IMPORT.match, preface))
        yield Edit(start, stop, (*preface, *(line for rest in rests for line in rest)))


def _union(first: list[bytes], second: list[bytes]) -> list[bytes]:
    lines: list[bytes] = []
    for _, a, b, c, d in SequenceMatcher(None, first, second).get_opcodes():
        lines += first[a:b]
        lines += [
            each for each in second[c:d] if each not in (first[a:b] if each.isspace() else first)
        ]
    return lines


def original_of(current: bytes, patches: Sequence[Patch]) -> bytes | None:
    """The file that the patches were made for, if ``current`` differs only within their hunks."""
    shown = {at: line for patch in patches for at, line in patch.shown.items()}
    removed = {edit.start for patch in patches for edit in patch.edits if not edit.lines}
    rest, lines = iter(lines_of(current)), []
    for at in range(min(max(shown, default=-1) + 1, len(current) + len(shown))):
        lines.append(shown[at] if at in shown else next(rest, b""))
        if at in shown and at not in removed:
            next((line for line in rest if line == shown[at]), None)  # passes the added ones
    head = b"".join(lines)
    guesses = current, head + b"".join(rest), head
    return next((each for each in guesses if blob_hash(each) == patches[0].old), None)


def among(current: bytes, old: bytes, versions: Sequence[bytes]) -> list[bytes] | None:
    """The versions that ``current`` was joined from. None if it holds any other change."""
    if current == old or current in versions:
        return [current] * (current != old)
    try:
        has = _Version.of(old, current).substance
        found = [new for new in versions if _Version.of(old, new).substance <= has]
        return found if joined(old, found) == current else None
    except CannotEdit:
        return None
