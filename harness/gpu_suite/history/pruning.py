"""Which runs a store can do without."""

import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpu_suite.history.journal import TABLES
from gpu_suite.history.store import Damaged, Store, card_of, discard, started_at
from gpu_suite.history.tables import read_tables

_DAY = 86400


def outdated(store: Store, keep: int | None, days: int | None, problems: list[str]) -> list[str]:
    """The runs before the latest ``keep`` readable ones of their card, or older than ``days``."""
    finished = set(store.finished_ids())
    # A journal that was written today may be of a run that still goes on.
    run_ids = [i for i in store.run_ids() if i in finished or _is_stale(store.journal(i))]
    seen: Counter[str] = Counter()
    old: list[str] = []
    kept: list[str] = []
    now = datetime.now(UTC)
    for run in store.records(run_ids[::-1], problems):
        too_many = keep is not None and seen[card_of(run)] >= keep
        if keep is not None and not too_many:
            seen[card_of(run)] += _is_readable(store, run["id"], problems)
        too_old = days is not None and (now - started_at(run)).total_seconds() > days * _DAY
        (old if too_many or too_old else kept).append(run["id"])
    # A run with a damaged record has no card or date, so it goes once a later run goes.
    last_to_go = max(old, default="")
    old += [i for i in set(run_ids).difference(kept, old) if i < last_to_go]
    return sorted(run_id for run_id in old if not store.is_linked(run_id))


def _is_readable(store: Store, run_id: str, problems: list[str]) -> bool:
    try:
        read_tables(store, run_id, dict.fromkeys(TABLES))
    except Damaged as damage:
        problems.append(str(damage))
        return False
    return True


def sweep(store: Store) -> None:
    """Remove what killed writers left behind."""
    for path in filter(_is_stale, store.leftovers()):
        discard(path)


def _is_stale(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > _DAY
    return False
