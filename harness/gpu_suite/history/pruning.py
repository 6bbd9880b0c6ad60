"""Which runs a store can do without."""

import shutil
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpu_suite.history.store import Store, card_of, started_at

_DAY = 86400


def outdated(store: Store, keep: int | None, days: int | None, problems: list[str]) -> list[str]:
    """The runs beyond the latest ``keep`` of their card, or older than ``days``. Oldest first."""
    finished = set(store.finished_ids())
    # A journal that was written today may be of a run that still goes on.
    run_ids = [i for i in store.run_ids() if i in finished or _is_stale(store.journal(i))]
    seen: Counter[str] = Counter()
    old: list[str] = []
    kept: list[str] = []
    now = datetime.now(UTC)
    for run in store.records(run_ids[::-1], problems):
        seen[card_of(run)] += 1
        too_many = keep is not None and seen[card_of(run)] > keep
        too_old = days is not None and (now - started_at(run)).total_seconds() > days * _DAY
        (old if too_many or too_old else kept).append(run["id"])
    # A damaged run has no card or date, so it goes once a later run goes.
    last_to_go = max(old, default="")
    return sorted(set(old) | {i for i in set(run_ids).difference(kept) if i < last_to_go})


def sweep(store: Store) -> None:
    """Remove what killed writers left behind."""
    for path in filter(_is_stale, store.leftovers()):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _is_stale(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > _DAY
    return False
