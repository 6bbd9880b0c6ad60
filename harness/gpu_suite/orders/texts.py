"""Read a text file as editors, shells and CI systems really save it."""

import gzip
import re
import zlib
from pathlib import Path

from gpu_suite.errors import BadInput
from gpu_suite.launch.text import guess_encoding

# Some CI systems show the escape character as "^[" or a picture of it.
COLOUR = re.compile(
    r"(?:\x1b|\^\[|␛|\\x1b|\\033)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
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
    encoding = guess_encoding(data)
    if not encoding.startswith("utf-8"):
        return data.decode(encoding, "replace")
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
