"""Brings the runs of other stores into one, and turns shards into whole runs.

A joined run with a gap keeps its shards inside its folder, as a store of their own. Each merge
joins them anew, so a shard that comes late completes its run, in whatever order stores arrive.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpu_suite.history.frames import StoredRun
from gpu_suite.history.joining import Joined, group_shards, join
from gpu_suite.history.journal import TABLES
from gpu_suite.history.ownership import RUN_FILES
from gpu_suite.history.store import PARTS, Damaged, Store
from gpu_suite.history.tables import read_tables, write_files
from gpu_suite.model.records import Run


@dataclass
class Merge:
    target: Store
    added: list[str] = field(default_factory=list)  # run ids, joined ones included
    joined: list[Joined] = field(default_factory=list)  # those that this merge had a shard of
    problems: list[str] = field(default_factory=list)
    _copies: dict[str, list[tuple[Store, Run]]] = field(default_factory=lambda: defaultdict(list))

    def take(self, sources: Sequence[Store]) -> None:
        """Raises OSError if the target cannot be written. What it already held stays whole."""
        stores = [self.target, *sources]
        for store in stores:
            self._list(store)
        given = set(self._copies)
        with_gaps = [(s, run) for s, run in self._all() if _has_parts(s, run)]
        for store, run in with_gaps:
            self._copies.pop(run["id"], None)
            self._list(_parts(store, run["id"]))

        whole = [run for run in self._best() if not run.get("shard") and self._bring(run["id"])]
        absorbed = set(_members(whole))
        shards = {
            run["id"]: found
            for run in self._best()
            if run.get("shard") and run["id"] not in absorbed and (found := self._read(run["id"]))
        }
        current = set()
        for group in group_shards([stored[0] for _, stored in shards.values()]):
            joined = self._save([shards[run["id"]] for run in group])
            current.add(joined.run["id"])
            absorbed.update(run["id"] for run in group)
            if given.intersection(_members([joined.run])):
                self.joined.append(joined)

        # Last, so that being killed at any point loses nothing.
        outdated = {run["id"] for _, run in with_gaps if absorbed.issuperset(_members([run]))}
        for run_id in (absorbed | outdated - current).intersection(self.target.run_ids()):
            self.target.remove(run_id)

    def _list(self, store: Store) -> None:
        for run in store.records(store.run_ids(), self.problems):
            self._copies[run["id"]].append((store, run))
            self._copies[run["id"]].sort(key=lambda copy: -_extent(copy[0], copy[1]["id"]))

    def _all(self) -> list[tuple[Store, Run]]:
        return [copy for copies in self._copies.values() for copy in copies]

    def _best(self) -> list[Run]:
        return [self._copies[run_id][0][1] for run_id in sorted(self._copies)]

    def _read(self, run_id: str) -> tuple[Store, StoredRun] | None:
        """The fullest copy that is not damaged."""
        for store, run in self._copies[run_id]:
            try:
                return store, (run, read_tables(store, run_id, dict.fromkeys(TABLES)))
            except Damaged as damage:
                self.problems.append(str(damage))
        return None

    def _bring(self, run_id: str) -> bool:
        """Whether the target has the run afterwards."""
        if self._copies[run_id][0][0] is self.target or self.target.is_finished(run_id):
            return True
        if (found := self._read(run_id)) and found[0] is not self.target:
            _copy(run_id, found[0], self.target)
            self.added.append(run_id)
        return found is not None

    def _save(self, shards: list[tuple[Store, StoredRun]]) -> Joined:
        joined = join([stored for _, stored in shards])
        if not self.target.is_finished(run_id := joined.run["id"]):
            with self.target.adding(run_id) as folder:
                write_files(folder, joined.run, joined.tables)
                for store, (run, _) in [] if joined.run["complete"] else shards:
                    _copy(run["id"], store, Store(folder / PARTS))
            self.added.append(run_id)
        return joined._replace(tables={})


def _parts(store: Store, run_id: str) -> Store:
    return Store(store.folder(run_id) / PARTS)


def _has_parts(store: Store, run: Run) -> bool:
    return bool(run.get("shards") and _parts(store, run["id"]).run_ids())


def _members(runs: Iterable[Run]) -> list[str]:
    return [part["id"] for run in runs for part in run.get("shards") or []]


def _extent(store: Store, run_id: str) -> float:
    """A finished run beats any journal of it, and a longer journal a shorter."""
    try:
        return float("inf") if store.is_finished(run_id) else store.journal(run_id).stat().st_size
    except FileNotFoundError:  # it ended just now
        return float("inf")


def _copy(run_id: str, source: Store, target: Store) -> None:
    if not source.is_finished(run_id):
        target.add_journal(run_id, source.journal(run_id).read_bytes())
        return
    with target.adding(run_id) as folder:
        for name in RUN_FILES:
            if (path := source.folder(run_id) / name).is_file():
                shutil.copyfile(path, folder / name)
