"""A run while it goes on: one line of JSON for each thing that happened.

Every line goes to the operating system at once, so it survives ``kill -9``. The same rows stay
in memory, and the run is saved from there: a journal that could not be written costs nothing as
long as there is room again at the end.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gpu_suite.model.records import Entry, ExecutionRow, KernelRow, Run

if TYPE_CHECKING:
    import pyarrow as pa

    from gpu_suite.history.frames import Frames
    from gpu_suite.history.store import Store

Rows = dict[str, list[Mapping[str, Any]]]
# "suite" lists the tests of all shards, so that a merge can name one that no shard ran.
TABLES = ("tests", "executions", "kernels", "suite")
_BATCH = 8192
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class Journal:
    """Used from one thread. ``problem`` says why the run is not (or not yet) safe on disk."""

    def __init__(self, store: "Store", run: Run) -> None:
        self.problem: str | None = None
        self._store = store
        self._rows: Rows = {name: [] for name in TABLES}
        self._executions: list[pa.Table] = []
        self._file: FileIO | None = None
        self._path = store.journal(run["id"])
        try:
            store.add_journal(run["id"], _lines("run", [run]))
            self._file = FileIO(self._path, "a")
        except OSError as error:
            self._give_up(error)

    def add_execution(self, row: ExecutionRow) -> None:
        """The row is kept, so the caller must not change it afterwards."""
        self._add("executions", [row])
        if len(self._rows["executions"]) % _BATCH == 0:
            with suppress(ImportError):  # the end of the run tells of a broken pyarrow
                self._convert_executions()

    def add_kernels(self, rows: list[KernelRow]) -> None:
        self._add("kernels", rows)

    def add_test(self, entry: Entry) -> None:
        self._write("tests", [entry])

    def add_suite(self, nodeids: Sequence[str]) -> None:
        """For a shard: every selected test, those of the other shards included."""
        self._add("suite", [{"nodeid": nodeid} for nodeid in nodeids])

    def frames(self, run: Run, tests: list[Entry]) -> "Frames":
        """This run so far, exactly as ``load`` would give it."""
        from gpu_suite.history.frames import Frames

        return Frames([(run.copy(), self._tables(tests))])

    def finish(self, run: Run, tests: list[Entry]) -> "Frames":
        """Save the run as Parquet. If that fails the journal stays, and ``problem`` says so."""
        from gpu_suite.history.frames import Frames
        from gpu_suite.history.tables import write_run

        run = run.copy()
        run["finished"] = run.get("finished") or datetime.now(UTC).isoformat()
        tables = self._tables(tests)
        self.close()
        try:
            write_run(self._store, run, tables)
            self.problem = None
        except OSError as error:
            self.problem = f"could not save the run in {self._store.path}: {_reason(error)}"
        return Frames([(run, tables)])

    def amend(self, run: Run, finished: "Frames") -> "Frames":
        """Replace the record of the run that ``finish`` gave."""
        from gpu_suite.history.frames import Frames
        from gpu_suite.history.tables import rewrite_record

        with suppress(OSError):  # it stayed a journal, and ``problem`` has said so
            rewrite_record(self._store, run)
        return Frames([(run.copy(), finished.stored[0][1])])

    def _convert_executions(self) -> None:
        """Executions are only ever added, so each is converted once, and then takes less room."""
        from gpu_suite.history.tables import to_table

        self._executions.append(to_table("executions", self._rows["executions"]))
        self._rows["executions"] = []

    def _tables(self, tests: list[Entry]) -> "dict[str, pa.Table]":
        import pyarrow as pa

        from gpu_suite.history.tables import to_table

        self._convert_executions()
        return {
            "tests": to_table("tests", tests),
            "executions": pa.concat_tables(self._executions),
            "kernels": to_table("kernels", self._rows["kernels"]),
            "suite": to_table("suite", self._rows["suite"]),
        }

    def _add(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows[table] += rows
        self._write(table, rows)

    def _write(self, kind: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._file is None or not rows:
            return
        data = _lines(kind, rows)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.problem = f"could not write the journal {self._path}: {_reason(error)}"
        self.close()

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._file = None


def _lines(kind: str, rows: Sequence[Mapping[str, Any]]) -> bytes:
    return "".join([_encode([kind, row]) + "\n" for row in rows]).encode("ascii")


def _reason(error: OSError) -> str:
    return error.strerror or str(error)


def read_header(path: Path) -> Run:
    """The run's record as it was at the start."""
    with path.open("rb") as file:
        kind, record = json.loads(file.readline())
    if kind != "run":
        raise ValueError("it does not begin with a run")
    return cast(Run, {**record, "complete": False, "finished": None})


def read_rows(path: Path) -> Rows:
    """The rows of a journal. A last line without its end is where the run was killed."""
    rows: Rows = {name: [] for name in TABLES}
    with path.open("rb") as file:
        file.readline()
        for line in file:
            if line.endswith(b"\n"):
                kind, row = json.loads(line)
                if not isinstance(row["nodeid"], str):
                    raise ValueError("a row has no test id")
                rows[kind].append(row)
    return rows
