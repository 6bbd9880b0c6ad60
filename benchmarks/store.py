"""Measures the store: ending a run as the history grows, and loading as the rows grow.

Usage: python benchmarks/store.py. Takes about two minutes. Times are CPU time, the best of five.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu_suite.history.frames import load
from gpu_suite.history.regressions import Baseline
from gpu_suite.history.steps import COLUMNS, find_steps
from gpu_suite.history.store import Store
from gpu_suite.history.tables import write_run


def record(night: int) -> Any:
    started = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night)
    return {"id": f"{started:%Y%m%d}", "started": started.isoformat(), "complete": True}


def begin(store: Store, night: int, tests: int) -> tuple[Any, Any, list[Any]]:
    """A run up to its end: each test in sequence and alone."""
    journal = store.begin(run := record(night))
    nodeids = [f"tests/test_m{n // 200}.py::test_case[{n}]" for n in range(tests)]
    for phase in ("sequence", "isolated"):
        times = 0.1 * (1 + 0.03 * np.random.default_rng(night).standard_t(3, tests))
        for nodeid, seconds in zip(nodeids, times.tolist(), strict=True):
            row: Any = {"nodeid": nodeid, "phase": phase, "outcome": "passed", "worker": 0}
            row |= {"seconds": seconds, "call_seconds": seconds, "gpu_source": "pool"}
            journal.add_execution(row | {"gpu_peak_bytes": 2**24, "gpu_retained_bytes": 0})
    return journal, run, [{"nodeid": nodeid, "verdict": "passed"} for nodeid in nodeids]


def grow(store: Store, nights: int, tests: int) -> None:
    """Thirty different runs, and then the same again."""
    store.prepare()
    for night in range(len(store.finished_ids()), nights):
        if night < 30:
            journal, run, entries = begin(store, night, tests)
            journal.finish(run, entries)
        else:
            write_run(store, record(night), load(store, runs=record(night % 30)["id"]).stored[0][1])


def ending(store: Store, tests: int) -> float:
    """All that a run asks of the history after its last test."""
    journal, run, entries = begin(store, len(store.finished_ids()), tests)
    start = time.process_time()
    baseline = Baseline.choose(store, run)
    assert baseline is not None
    so_far = journal.frames(run, [])
    baseline.suspected(so_far)
    baseline.controls(so_far)
    baseline.compare(journal.finish(run, entries))
    seconds = time.process_time() - start
    store.remove(run["id"])
    return seconds


def best(measure: Callable[[], float]) -> float:
    return min(measure() for _ in range(5))


def loading(store: Store, last: int) -> float:
    start = time.process_time()
    frames = load(store, last=last)
    assert len(frames.executions) == 2 * len(frames.tests)
    return time.process_time() - start


def stepping(store: Store) -> float:
    frames = load(store, last=365, columns={"executions": COLUMNS, "tests": [], "kernels": []})
    start = time.process_time()
    find_steps(frames)
    return time.process_time() - start


def show(case: str, target: str, measured: str) -> None:
    print(f"| {case} | {target} | {measured} | |", flush=True)


def main() -> None:
    print("| Case | Target | Measured | Peer |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "store"))
        for nights in (10, 100, 1000):
            grow(store, nights, 5000)
            seconds = best(partial(ending, store, 5000))
            show(f"end a run of 5,000 tests after {nights:,} runs", "no slower", f"{seconds:.2f} s")
        few, many = (best(partial(loading, store, last)) for last in (36, 360))
        show("load 360 runs of 5,000 tests", "", f"{many:.2f} s")
        show("the same, against 36 runs", "12 times", f"{many / few:.1f} times")
        show("find the steps in 365 runs of 5,000 tests", "", f"{stepping(store):.1f} s")
        size = sum(file.stat().st_size for file in store.folder(record(0)["id"]).iterdir())
        show("a run of 5,000 tests on disk", "", f"{size / 1e3:.0f} kB")
        ends = []
        for tests in (5000, 50000):
            shutil.rmtree(store.path)
            grow(store, 10, tests)
            ends.append(best(partial(ending, store, tests)))
        show("end a run of 50,000 tests", "", f"{ends[1]:.2f} s")
        show("the same, against 5,000 tests", "12 times", f"{ends[1] / ends[0]:.1f} times")


if __name__ == "__main__":
    main()
