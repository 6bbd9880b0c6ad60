"""Find the root GPU error in a log, an exception's text or a crashed process's output."""

from collections.abc import Iterable
from typing import NamedTuple, cast

from gpu_suite.launch.logs.scan import scan
from gpu_suite.launch.logs.stream import CHUNK
from gpu_suite.launch.logs.tally import LogError
from gpu_suite.model.records import Error


class Reading(NamedTuple):
    errors: list[LogError]  # the root first
    notes: list[str]  # what looks like a GPU error and is none


def read_log(chunks: Iterable[bytes]) -> Reading:
    tally = scan(chunks)
    return Reading(tally.errors(), tally.notes())


def root_error(text: str) -> Error | None:
    """The root GPU error of a text, without what only a log has: its line, rank and echoes."""
    data = text.encode(errors="replace")
    errors = read_log(data[at : at + CHUNK] for at in range(0, len(data), CHUNK)).errors
    if not errors:
        return None
    return cast(Error, {k: v for k, v in errors[0].items() if k not in ("line", "rank", "echoes")})
