"""Writes a file so that a reader finds the old content or the new, and never a part."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """A link is followed, and the file keeps its mode. A pipe or a device is written to."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = path.resolve()
    scratch = target.with_name(f".tmp-{os.urandom(8).hex()}")
    try:
        scratch.write_bytes(data)
        with suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
