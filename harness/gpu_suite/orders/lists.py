"""Files with one test id a line, as users type them and as we write them."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpu_suite.errors import BadInput
from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.texts import COLOUR, read_text

_COLLECTED = re.compile(r"(\d+(/\d+)?|no) tests? collected\b")  # the end of --collect-only -q
_COMMENT = re.compile(r"\s+#[^\]]*$")
_ESCAPED = re.compile(
    r'\s*json:("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")\s*(?:#.*)?'
)
_COLOUR_OR_PARAMETERS = re.compile(rf"{COLOUR.pattern}|(\[.*\])")


def read_ids(path: Path, ids: KnownIds | None = None) -> list[str]:
    """One id a line. Blank lines and ``#`` comments are skipped, and so is a repeated id.

    A line gives the collected ids that it means, or else its own text.
    """
    return ids_in("\n".join(read_lines(path)), ids or KnownIds([]))


def read_lines(path: Path) -> list[str]:
    if "\0" in (text := read_text(path)):
        raise BadInput(f"{path} is not a text file: it should hold one test id a line")
    return text.removesuffix("\n").split("\n") if text else []


def write_ids(ids: Iterable[str]) -> bytes:
    """What ``read_ids`` reads back. An id that a plain line would change becomes ``json:"…"``."""
    return "".join(f"{as_line(nodeid)}\n" for nodeid in ids).encode()


def as_line(nodeid: str, quote: bool = False) -> str:
    plain = nodeid.isprintable() and _cleaned(nodeid) == nodeid and not _ESCAPED.fullmatch(nodeid)
    if nodeid and plain and not quote:
        return nodeid
    # Not as ASCII, where JSON would join two lone surrogates to look like one character.
    quoted = json.dumps(nodeid, ensure_ascii=False)
    return "json:" + "".join(
        char if char.isprintable() or char > "\uffff" else f"\\u{ord(char):04x}" for char in quoted
    )


def is_id(line: str, ids: KnownIds) -> bool:
    return bool(ids.exactly(line) or _ESCAPED.fullmatch(line))


def ids_in(text: str, ids: KnownIds) -> list[str]:
    return list(dict.fromkeys(each for line in text.split("\n") for each in meant(line, ids)))


def meant(line: str, ids: KnownIds) -> list[str]:
    if escaped := _ESCAPED.fullmatch(line):
        nodeid = _unescaped(escaped[1])
        return ids.exactly(nodeid) or [nodeid]
    for reading in _readings(line, ids) if ids.all else ():
        if found := ids.exactly(reading):
            return found
    text = _cleaned(line)
    return ids.exactly(text) or ([text] if text else [])


def _unescaped(quoted: str) -> str:
    """Escape by escape, so that lone surrogates stay apart."""
    return re.sub(r"\\u....|\\.", lambda match: json.loads(f'"{match[0]}"'), quoted[1:-1])


def _readings(line: str, ids: KnownIds) -> Iterator[str]:
    """What a line may mean, taking away as little as possible first."""
    yield line
    for text in dict.fromkeys((line, ids.strip_colour(line))):
        comments = [match.start() for match in re.finditer(r"(?<!\s)\s+#", text)]
        for end in (len(text), *reversed(comments)):
            if text.count("[", end) >= text.count("]", end):  # else the cut is in the parameters
                yield text[:end].strip()
                yield _unquoted(text[:end].strip())


def _cleaned(line: str) -> str:
    """A line's id, or "". In parameters, a spelled-out colour code is pytest's own escape."""
    line = COLOUR.sub(lambda match: "" if match[0][0] == "\x1b" else match[0], line)
    line = _COLOUR_OR_PARAMETERS.sub(lambda match: match[1] or "", line)
    line = _unquoted(_COMMENT.sub("", line).strip())
    return "" if line.startswith("#") or _COLLECTED.match(line) else line


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
