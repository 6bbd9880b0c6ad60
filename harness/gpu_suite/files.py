"""Writes a file so that a reader finds the old content or the new, and never a part."""

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

TEMPORARY = re.compile(r"\.tmp-[0-9a-f]{16}")
_STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/self)/fd/(\d{1,9})")
# The folder takes no new file, or the file is mounted on its own, as in a container.
_IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def temporary(folder: Path) -> Path:
    return folder / f".tmp-{os.urandom(8).hex()}"


def replace_file(path: Path, data: bytes) -> None:
    """A link is followed, and the file keeps its mode.

    What cannot be replaced is written to: a pipe, a device, a file in a read-only folder.
    """
    name = os.path.abspath(path)
    if descriptor := _DESCRIPTOR.fullmatch(_STREAMS.get(name, name)):
        with open(int(descriptor[1]), "wb", closefd=False) as stream:
            stream.write(data)
    elif path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        path.write_bytes(data)
    else:
        try:
            _swap(Path(os.path.realpath(path)), data)
        except OSError as error:
            if error.errno not in _IRREPLACEABLE or not path.exists():
                raise OSError(error.errno, error.strerror, str(path)) from None
            path.write_bytes(data)


def _swap(target: Path, data: bytes) -> None:
    scratch = temporary(target.parent)
    try:
        with scratch.open("xb") as file:
            with suppress(OSError):  # it is new, or the file system has no modes
                shutil.copymode(target, scratch)
            file.write(data)
        scratch.replace(target)
    finally:
        with suppress(OSError):
            scratch.unlink()
