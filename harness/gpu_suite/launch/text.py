"""Text from files of unknown origin: guess its encoding, and make it safe for a terminal."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def guess_encoding(head: bytes) -> str:
    """By the byte order mark, or by a zero in every other byte; else UTF-8."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:4096:2], head[1:4096:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and others.count(0) < len(others) / 4:
            return encoding
    return "utf-8"


def decode(data: bytes) -> str:
    """With plain line ends: to the compiler, a lone CR does not end a comment."""
    return re.sub(r"\r\n?", "\n", data.decode(guess_encoding(data), errors="replace"))


def printable(text: str) -> str:
    """Replace what a terminal would obey, or could not encode."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)
