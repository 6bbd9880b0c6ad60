"""A store as pandas frames."""

import json
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpu_suite.errors import BadInput
from gpu_suite.history.store import Damaged, Store, card_of
from gpu_suite.history.tables import COLUMNS, read_tables, to_table
from gpu_suite.model.records import Run

ROW_FRAMES = ("tests", "executions", "kernels")
StoredRun = tuple[Run, dict[str, pa.Table]]


class Frames:
    """The runs of a store, oldest first. Each frame is built when it is first used.

    Attributes:
        problems: one sentence for each damaged file, whose run was left out.
        stored: each run's record and Arrow tables, which the frames are made from.
    """

    def __init__(self, stored: Sequence[StoredRun], problems: Sequence[str] = ()) -> None:
        self.stored = list(stored)
        self.problems = list(problems)

    def __repr__(self) -> str:
        return f"<Frames of {len(self.stored)} runs: .runs, .tests, .executions, .kernels>"

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        frame = _to_frame("runs", self.table("runs"))
        for column in ("started", "finished"):
            frame[column] = pd.to_datetime(
                frame[column], utc=True, format="ISO8601", errors="coerce"
            )
        return frame

    @cached_property
    def tests(self) -> pd.DataFrame:
        """A row for each run and test, with its verdict."""
        return _to_frame("tests", self.table("tests"))

    @cached_property
    def executions(self) -> pd.DataFrame:
        """A row for each execution of a test, with its measurements."""
        return _to_frame("executions", self.table("executions"))

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """A row for each traced run, test, kernel and block size."""
        return _to_frame("kernels", self.table("kernels"))

    def table(self, name: str) -> pa.Table:
        """One of the frames as an Arrow table, with nested values as JSON text."""
        if name == "runs":
            table = to_table(name, [{**run, "card": card_of(run)} for run, _ in self.stored])
            return table.add_column(0, "run_id", table["id"])
        parts = [
            tables[name].add_column(0, "run_id", pa.repeat(run["id"], tables[name].num_rows))
            for run, tables in self.stored
            if name in tables
        ]
        return pa.concat_tables(
            parts or [to_table(name, []).add_column(0, "run_id", pa.array([], pa.string()))]
        )


def load(
    store: str | os.PathLike[str] | Store = ".gpu-suite",
    *,
    runs: Collection[str] | None = None,
    last: int | None = None,
    columns: Mapping[str, Collection[str]] | None = None,
    phases: Collection[str] | None = None,
    warn: bool = True,
) -> Frames:
    """Read a store's history.

    Args:
        store: the store's folder.
        runs: only the runs with these ids.
        last: only this many, the most recent.
        columns: for "tests", "executions" or "kernels", the only columns to read besides
            ``run_id`` and ``nodeid``. An empty list leaves that frame without rows.
        phases: only the executions of these phases.
        warn: whether to warn of each damaged file. They are in ``problems`` either way.

    Raises:
        BadInput: there is no store there, it has a newer format, or it lacks one of ``runs``.
    """
    store = store if isinstance(store, Store) else Store(store)
    store.require()
    wanted = _wanted(columns or {}, phases is not None)
    run_ids = store.run_ids()
    if runs is not None:
        chosen = {runs} if isinstance(runs, str) else set(runs)
        if unknown := chosen.difference(run_ids):
            raise BadInput(f"the store {store.path} has no run {min(unknown)!r}")
        run_ids = sorted(chosen)
    if last is not None and last < 0:
        raise BadInput(f"the number of runs cannot be {last}")

    stored: list[StoredRun] = []
    problems: list[str] = []
    for run in store.records(run_ids[::-1], problems):
        if len(stored) == last:
            break
        try:
            tables = read_tables(store, run["id"], wanted)
        except Damaged as damage:
            problems.append(str(damage))
            continue
        if phases is not None and "executions" in tables:
            kept = pc.is_in(tables["executions"]["phase"], pa.array(list(phases), pa.string()))
            tables["executions"] = tables["executions"].filter(kept)
        stored.append((run, tables))
    for problem in problems if warn else ():
        warnings.warn(problem, stacklevel=2)
    stored.sort(key=lambda pair: (pair[0]["started"], pair[0]["id"]))
    return Frames(stored, problems)


def _wanted(
    columns: Mapping[str, Collection[str]], needs_phase: bool
) -> dict[str, Collection[str] | None]:
    wanted: dict[str, Collection[str] | None] = dict.fromkeys(ROW_FRAMES)
    for name, chosen in columns.items():
        if name not in ROW_FRAMES:
            raise BadInput(f"columns can be chosen for {', '.join(ROW_FRAMES)}, not for {name!r}")
        if unknown := set(chosen).difference(COLUMNS[name], ["run_id"]):
            raise BadInput(
                f"{name} has no column {min(unknown)!r}; it has {', '.join(COLUMNS[name])}"
            )
        wanted[name] = {"nodeid", *chosen, *(["phase"] if needs_phase else [])}
        if not chosen:
            del wanted[name]
    return wanted


def _to_frame(name: str, table: pa.Table) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for column, values in zip(table.column_names, table.columns, strict=True):
        if COLUMNS[name].get(column) is object:
            columns[column] = pd.Series(_decoded(values), dtype=object, copy=False)
        elif values.type == pa.int64():
            columns[column] = pd.Int64Dtype().__from_arrow__(values)  # type: ignore[attr-defined]
        elif column in ("dirty", "new", "forked", "repository"):
            columns[column] = pd.array(values.to_pylist(), dtype="boolean")
        else:
            columns[column] = values.to_pandas(use_threads=False)
    return pd.DataFrame(columns, copy=False)


def _decoded(texts: pa.ChunkedArray) -> np.ndarray[Any, Any]:
    """Equal values share one object: a million empty lists would take 60 MB a column."""
    distinct = pc.unique(texts)
    objects = np.empty(len(distinct), object)
    for index, text in enumerate(distinct.to_pylist()):
        objects[index] = None if text is None else json.loads(text)
    decoded: np.ndarray[Any, Any] = objects[pc.index_in(texts, distinct).to_numpy()]
    return decoded
