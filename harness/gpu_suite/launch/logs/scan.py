"""Run through a log of any size in fixed memory, and hand each mention to the tally.

Nothing here depends on line breaks: phrases are searched in chunks that overlap, and only the
text around a hit is looked at.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from gpu_suite.launch.logs.mentions import read_mention
from gpu_suite.launch.logs.phrases import PHRASES, Form, Phrase
from gpu_suite.launch.logs.place import REACH, Place
from gpu_suite.launch.logs.tally import Group, Tally

Hits = list[tuple[int, int, int]]  # the phrase's index, start and end

_TEXTS = [text.encode() for text in PHRASES]
_PHRASES = list(PHRASES.values())
_NUMBERED = [phrase.form is Form.NUMBER for phrase in _PHRASES]
_SMALL = 1 << 16

_ESCAPE = re.compile(rb"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_CALL_HINT = re.compile(rb"cu(?:da(?!:\d)|[A-Z])|C(?:UDA|uda)|ernel launch")
_HINT = re.compile(_CALL_HINT.pattern + rb"|\.cu|GPU|Gpu|gpu[A-Z]|NCCL|nccl|ernel exec|ErrStr")

# A broken run repeats itself millions of times, and reading a hit takes a fifth of a millisecond.
# So after the first reads, a hit that looks like an earlier one, but for its numbers and addresses,
# is taken to mean the same. If that still leaves many reads, less of its line is compared.
_READ_IN_FULL = 1000
_READ_WITH_CARE = 5000
_WIDE, _NARROW = (96, 96), (8, 24)  # bytes before and after the hit
_VARYING = b"0123456789abcdef"
_MASK = bytes.maketrans(_VARYING, b"0" * len(_VARYING))
_REMEMBERED = 50_000

Meaning = tuple[Group | None, int]  # what a hit counts towards, and the length of its mention


def scan(chunks: Iterable[bytes]) -> Tally:
    scanner = _Scanner()
    for chunk in _without_colour(chunks):
        scanner.feed(chunk, last=False)
    scanner.feed(b"", last=True)
    return scanner.tally


class _Scanner:
    def __init__(self) -> None:
        self.tally = Tally()
        self._buffer = b""
        self._offset = 0  # of the buffer in the log
        self._done = 0  # in the buffer: hits before this have been read
        self._lines = 1  # the line that the buffer begins in
        self._reads = 0
        self._by_window: dict[bytes, Meaning] = {}  # quick, while the nearby lines repeat too
        self._by_line: dict[bytes, Meaning] = {}

    def feed(self, chunk: bytes, last: bool) -> None:
        buffer = self._buffer = self._buffer + chunk
        limit = len(buffer) if last else len(buffer) - REACH
        if limit <= self._done and not last:
            return
        self._read_hits(buffer, limit)
        if last:
            self.tally.finish(buffer, self._offset)
            return
        cut = max(0, limit - REACH)
        self._lines += buffer.count(b"\n", 0, cut)
        self._buffer, self._offset, self._done = buffer[cut:], self._offset + cut, self._done - cut

    def _read_hits(self, buffer: bytes, limit: int) -> None:
        """The loop runs ten million times on a log of nothing but echoes, so it calls little."""
        done, offset = self._done, self._offset
        hits = find_phrases(buffer.lower())
        masked = buffer.translate(_MASK) if hits else b""
        by_window = self._by_window
        for index, start, end in hits:
            if start < done:
                continue
            if start >= limit:
                break
            window = masked[start - 64 : end + 32] if start >= 64 else b""
            if _NUMBERED[index]:
                window += buffer[end : end + 8]
            meaning = by_window.get(window)
            if meaning is None:
                meaning = self._meaning(index, start, end)
                if start >= 64 and self._reads >= _READ_IN_FULL:
                    _remember(by_window, window, meaning)
            group, length = meaning
            done = start + length
            if group is not None:
                group.count += 1
                group.last = offset + start
        self._done = max(done, limit)

    def _meaning(self, index: int, start: int, end: int) -> Meaning:
        buffer, phrase = self._buffer, _PHRASES[index]
        if _is_everyday(buffer, start, phrase):
            return None, end - start
        before, after = _WIDE if self._reads < _READ_WITH_CARE else _NARROW
        head = buffer[max(0, start - before) : start].rpartition(b"\n")[2]
        tail = buffer[end : end + after].partition(b"\n")[0]
        key = (head + tail).translate(None, _VARYING) + _TEXTS[index]
        if _NUMBERED[index]:
            key += tail[:8]
        if self._reads >= _READ_IN_FULL and key in self._by_line:
            return self._by_line[key]
        self._reads += 1
        meaning: Meaning = None, end - start
        if mention := read_mention(Place(buffer, start, end), phrase):
            group = self.tally.group_of(
                mention, lambda: self._lines + buffer.count(b"\n", 0, start)
            )
            meaning = group, mention.length
        _remember(self._by_line, key, meaning)
        return meaning


def _remember(memory: dict[bytes, Meaning], key: bytes, meaning: Meaning) -> None:
    if len(memory) >= _REMEMBERED:
        memory.clear()
    memory[key] = meaning


def _is_everyday(buffer: bytes, start: int, phrase: Phrase) -> bool:
    """A quick way out for words that any log is full of."""
    if phrase.form is Form.HOST:
        return buffer.startswith(b"killed", start)  # the system's has a capital
    if not phrase.common or phrase.code == 716:
        return False
    line = buffer[max(0, start - 600) : start].rpartition(b"\n")[2]
    line += buffer[start : start + 48]
    return not (_CALL_HINT if phrase.form is Form.NUMBER else _HINT).search(line)


def find_phrases(lower: bytes) -> Hits:
    """From the left, the longest at each place. Small texts need no import and no automaton."""
    automaton = _automaton() if len(lower) > _SMALL else None
    return automaton(lower) if automaton else _find_one_by_one(lower)


@cache
def _automaton() -> Callable[[bytes], Hits] | None:
    try:
        import ahocorasick_rs as ac
    except ImportError:  # judging a test must not depend on a compiled helper
        return None
    finder = ac.BytesAhoCorasick(_TEXTS, ac.MatchKind.LeftmostLongest, ac.Implementation.DFA)
    return finder.find_matches_as_indexes


def _find_one_by_one(lower: bytes) -> Hits:
    found = []
    for index, text in enumerate(_TEXTS):
        at = lower.find(text)
        while at >= 0:
            found.append((at, -len(text), index))
            at = lower.find(text, at + 1)
    hits, end = [], 0
    for start, shortness, index in sorted(found):
        if start >= end:
            end = start - shortness
            hits.append((index, start, end))
    return hits


def _without_colour(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Drop terminal escapes, and the zeros of UTF-16 that a shell appended to a UTF-8 log."""
    held = b""
    for chunk in chunks:
        chunk, held = held + chunk.replace(b"\0", b""), b""
        if b"\x1b" in chunk:
            chunk = _ESCAPE.sub(b"", chunk)
            if (split := chunk.rfind(b"\x1b", -34)) >= 0:  # the next chunk may complete it
                chunk, held = chunk[:split], chunk[split:]
        yield chunk
    yield held
