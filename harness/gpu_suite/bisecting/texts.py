"""Read a text file as editors, shells and CI systems really save it."""

import codecs
import gzip
import zlib
from pathlib import Path

from gpu_suite.errors import BadInput

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """The file's text, with every line ending as a newline."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    if data.startswith(b"PK\x03\x04"):
        raise BadInput(f"{path} is a zip archive: unpack it, and give the file inside")
    text = _decode(data).replace("\ufeff", "").rstrip("\x1a\0")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    head = data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) // 4:
        return data.decode("utf-16-be" if even > odd else "utf-16-le", "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Line by line: one test that printed stray bytes must not spoil the others' names.
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
