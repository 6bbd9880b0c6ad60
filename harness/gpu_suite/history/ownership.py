"""Tells what we wrote from what a user keeps in the same folders. A name alone proves nothing."""

import json
import re
from pathlib import Path

from gpu_suite.history.journal import TABLES

RECORD = "run.json"
# In the order of removal: the tables that every run has go last, so that a rest is still ours.
RUN_FILES = (RECORD, *(f"{name}.parquet" for name in reversed(TABLES)))
_DATED = re.compile(r"\d{8}[-T]\d{6}-")
_OWN_COLUMN = {"tests.parquet": b"culprits", "executions.parquet": b"error_kind"}
_JOURNAL_START = re.compile(rb'\["run", ?\{')
_LONGEST = 1 << 20  # of a record, or a table's footer


def is_run(folder: Path) -> bool:
    """Its record names the folder. If that is damaged or gone, a table must be one of ours."""
    record = _parsed(_bytes(folder / RECORD))
    if isinstance(record, dict) and isinstance(record.get("id"), str):
        if record["id"] != folder.name:
            return False
        if "started" in record and any((folder / name).exists() for name in _OWN_COLUMN):
            return True
    return bool(_DATED.match(folder.name)) and any(
        _is_table(folder / name, column) for name, column in _OWN_COLUMN.items()
    )


def is_journal(path: Path) -> bool:
    """Its first line begins as ours do, and names no other run."""
    line = _bytes(path).partition(b"\n")[0]
    if not _JOURNAL_START.match(line):
        return False
    header = _parsed(line)
    if isinstance(header, list):
        return bool(header[1].get("id") == path.stem)
    return bool(_DATED.match(path.stem)) and path.stem.encode() in line


def _is_table(path: Path, column: bytes) -> bool:
    """By the names in its footer. An exported table has a ``run_id`` too."""
    tail = _bytes(path, from_end=True)
    footer = tail[-8 - int.from_bytes(tail[-8:-4], "little") :]
    return tail.endswith(b"PAR1") and column in footer and b"run_id" not in footer


def _bytes(path: Path, from_end: bool = False) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _LONGEST) if from_end else 0)
            return file.read(_LONGEST)
    except OSError:
        return b""


def _parsed(data: bytes) -> object:
    try:
        return json.loads(data)
    except ValueError:
        return None
