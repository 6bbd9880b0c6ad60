"""Open a log, however it was packed and encoded, as chunks of UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from gpu_suite.errors import BadInput
from gpu_suite.launch.text import guess_encoding

CHUNK = 1 << 20
_PACKINGS: list[tuple[bytes, Callable[[Any], Any]]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"BZh\d1AY&SY", bz2.open),
    (rb"\xfd7zXZ", lzma.open),
]
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


class LogFile:
    """Iterate for the chunks. A damaged archive yields what it can, and sets `damage`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.damage: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            try:
                file = (
                    sys.stdin.buffer
                    if self.name == "-"
                    else stack.enter_context(open(self.name, "rb"))
                )
            except OSError as error:
                raise BadInput(f"{self.name}: {error.strerror}") from error
            try:
                for member in _members(file):
                    yield from _as_utf8(self._chunks(member))
                    yield b"\n"
            except _DAMAGE as error:
                self.damage = str(error)

    def _chunks(self, file: Any) -> Iterator[bytes]:
        # read1, because read drops what it had unpacked when it meets the damage.
        read = getattr(file, "read1", file.read)
        chunk = bytearray()
        try:
            while piece := read(CHUNK):
                chunk += piece
                if len(chunk) >= CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
        except _DAMAGE as error:
            self.damage = str(error)
        yield bytes(chunk)


class _Rejoined(io.RawIOBase):
    """A pipe with its first bytes put back."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _members(file: IO[bytes]) -> Iterator[Any]:
    head = file.read(10)
    whole = io.BufferedReader(_Rejoined(head, file))
    unpack = next((opener for magic, opener in _PACKINGS if re.match(magic, head)), None)
    if unpack:
        with unpack(whole) as unpacked:
            yield unpacked
    elif head.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow

        yield pyarrow.CompressedInputStream(whole, "zstd")
    elif head.startswith(b"PK\x03\x04"):  # how CI services hand out a run's logs
        if not file.seekable():
            raise BadInput("a zip archive cannot be read from a pipe: give its path")
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield member
    else:
        yield whole


def _as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    decoder, first = None, True
    for chunk in chunks:
        if first:
            first, encoding = False, guess_encoding(chunk)
            if encoding.startswith("utf-8"):
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
            else:
                decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        yield decoder.decode(chunk).encode() if decoder else chunk
