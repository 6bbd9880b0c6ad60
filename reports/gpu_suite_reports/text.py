"""Makes text from tests fit to show. Each output format adds its own escaping on top."""

import re
import zlib

_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Controls, lone surrogates, and the marks that reorder text or break a line without showing.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
)


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def clean(text: str) -> str:
    """Drop terminal colours, and spell out what cannot be shown, as in ``\\x00``."""
    if text.isprintable():
        return text
    return _INVISIBLE.sub(_spell, _ANSI.sub("", text).replace("\r\n", "\n"))


def name(text: str, limit: int = 1_000) -> str:
    """An id on one line. Ids that differ still look different, since links depend on that."""
    if len(text) > limit:
        text = f"{_shortened(text, limit)} #{zlib.crc32(text.encode('utf-8', 'replace')):08x}"
    if text.isprintable():
        return text
    return re.sub(r"[\t\n]", _spell, _INVISIBLE.sub(_spell, text))


def cut(text: str, limit: int) -> str:
    return clean(_shortened(text, limit) if len(text) > limit else text)


def _shortened(text: str, limit: int) -> str:
    """Keep both ends: a traceback starts with the test and ends with the error."""
    half = limit // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters cut …] {text[-half:]}"


def first_line(text: str, limit: int = 200) -> str:
    return cut(text.strip().partition("\n")[0].strip(), limit)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(words: list[str], most: int = 3) -> str:
    """``a, b, c and 4 more``."""
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
