"""Unified diffs of one file: writing, reading and applying them.

They have git's ``index`` line but not ``diff --git``. With that line, `git apply` would take the
path from the top of the repository, and in a subfolder would skip the patch without a word.
"""

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

_CONTEXT = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_HEADER = re.compile(rb"index (\w{40})\.\.(\w{40})\n--- .*\n\+\+\+ (.*?)\t?\n")
_HUNK = re.compile(rb"@@ -(\d{1,9}),(\d{1,9}) \+\d+,\d+ @@\n")


class Edit(NamedTuple):
    """The old lines from ``start`` up to ``stop`` give way to ``lines``."""

    start: int
    stop: int
    lines: tuple[bytes, ...]


class Patch(NamedTuple):
    path: str
    old: str  # the blob hashes
    new: str
    edits: list[Edit]  # one for each line that is added or removed
    shown: dict[int, bytes]  # the old lines that it holds, by position


def blob_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def lines_of(data: bytes) -> list[bytes]:
    """As git counts them: a lone carriage return ends none."""
    return io.BytesIO(data).readlines()


def edits_between(old: Sequence[bytes], new: Sequence[bytes]) -> list[Edit]:
    """Where equal lines leave a choice, an insertion is as high as can be, but below blanks."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    found = [
        Edit(head + a, head + b, tuple(new[head + c : head + d]))
        for tag, a, b, c, d in matcher.get_opcodes()
        if tag != "equal"
    ]
    for n, (at, stop, lines) in enumerate(found):
        if at == stop:
            floor = found[n - 1].stop + 1 if n else 0
            ceiling = found[n + 1].start - 1 if found[n + 1 :] else len(old)
            while at > floor and old[at - 1] == lines[-1]:
                at, lines = at - 1, (lines[-1], *lines[:-1])
            while at < ceiling and old[at] == lines[0] and lines[0].isspace():
                at, lines = at + 1, (*lines[1:], lines[0])
            found[n] = Edit(at, at, lines)
    return found


def _shared_start(old: Sequence[bytes], new: Sequence[bytes]) -> int:
    return len(list(takewhile(bool, map(bytes.__eq__, old, new))))


def edited(old: Sequence[bytes], edits: Iterable[Edit]) -> bytes:
    """The edits are in the order of the file."""
    parts: list[bytes] = []
    done = 0
    for start, stop, lines in edits:
        parts += *old[done:start], *lines
        done = stop
    return b"".join([*parts, *old[done:]])


def diff(path: str, old: bytes, new: bytes, hides: Callable[[str], bool]) -> str | None:
    """None if nothing changed, or if it takes a line that holds a secret or is not UTF-8."""

    def showable(line: bytes) -> bool:
        try:
            return not hides(line.decode())
        except UnicodeDecodeError:
            return False

    lines, text, growth = lines_of(old), b"", 0
    for group in _groups(lines, edits_between(lines, lines_of(new)), showable):
        start, stop = group[0].start, group[-1].stop
        below = len(list(takewhile(showable, lines[stop : stop + _CONTEXT])))
        # Less context below than above, or none, tells the tools that the file ends there.
        ends = stop + below == len(lines)
        most = _CONTEXT if ends else below
        above = len(list(takewhile(showable, reversed(lines[max(0, start - most) : start]))))
        start, stop = start - above, stop + below
        rows = list(_rows(lines, group, start, stop))
        placed = (ends or below) and (start < stop or not lines)
        if not placed or not all(showable(line) for _, line in rows):
            return None
        length = sum(sign != b"-" for sign, _ in rows)
        ranges = start + (start < stop), stop - start, start + growth + bool(length), length
        text += b"@@ -%d,%d +%d,%d @@\n" % ranges
        text += b"".join(s + line + _NO_NEWLINE * (line[-1:] != b"\n") for s, line in rows)
        growth += length - (stop - start)
    names = f"--- {_quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"
    return f"index {blob_hash(old)}..{blob_hash(new)}\n{names}{text.decode()}" if text else None


def _groups(
    old: Sequence[bytes], edits: Iterable[Edit], showable: Callable[[bytes], bool]
) -> list[list[Edit]]:
    """The edits of each hunk."""
    groups: list[list[Edit]] = []
    for edit in edits:
        gap = old[groups[-1][-1].stop : edit.start] if groups else None
        if gap is None or len(gap) > 2 * _CONTEXT or not all(map(showable, gap)):
            groups.append([])
        groups[-1].append(edit)
    return groups


def _rows(
    old: Sequence[bytes], edits: Iterable[Edit], done: int, stop: int
) -> Iterator[tuple[bytes, bytes]]:
    for edit in (*edits, Edit(stop, stop, ())):
        yield from ((b" ", line) for line in old[done : edit.start])
        yield from ((b"-", line) for line in old[edit.start : edit.stop])
        yield from ((b"+", line) for line in edit.lines)
        done = edit.stop


def _quoted(name: str) -> str:
    if name.isprintable() and not re.search(r'["\\]', name):
        return name + "\t" * (" " in name)
    octal = re.sub(rb"[^\w ./-]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(name))
    return f'"{octal.decode()}"'


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), name[1:-1])
    return os.fsdecode(name)


def read(text: str) -> Patch:
    """Raises ValueError unless it is a patch as ``diff`` writes them."""
    data = text.encode()
    if not (header := _HEADER.match(data)) or not _HUNK.match(data, header.end()):
        raise ValueError("it is not a patch of gpu-suite's")
    path = _unquoted(header[3]).removeprefix("b/")
    patch, at = Patch(path, header[1].decode(), header[2].decode(), [], {}), 0
    rows = lines_of(data[header.end() :])
    for row, following in zip(rows, [*rows[1:], b""], strict=True):
        sign, line = row[:1], row[1:-1] if following.startswith(b"\\") else row[1:]
        if hunk := _HUNK.fullmatch(row):
            at = int(hunk[1]) - bool(int(hunk[2]))
        elif sign == b"+":
            patch.edits.append(Edit(at, at, (line,)))
        elif sign in b" -":
            patch.edits.extend([Edit(at, at + 1, ())] * (sign == b"-"))
            patch.shown[at] = line
            at += 1
        elif sign != b"\\":
            raise ValueError("it has a line that belongs to no hunk")
    return patch


def size(patch: str) -> tuple[str, int, int]:
    """The file, and how many lines are added and removed."""
    path, _, _, edits, _ = read(patch)
    added = sum(len(edit.lines) for edit in edits)
    return path, added, len(edits) - added


def apply(patch: str, old: bytes) -> bytes | None:
    """None unless ``old`` is what the patch was made for, and the result is what it promises."""
    parsed = read(patch)
    new = edited(lines_of(old), parsed.edits)
    return new if (blob_hash(old), blob_hash(new)) == (parsed.old, parsed.new) else None
