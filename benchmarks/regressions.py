"""Measures false alarms and detection on seeded histories, through a real store.

Usage: python benchmarks/regressions.py [--histories N]. Takes about four minutes.

Each night does what a run does: choose a baseline, measure the suspects and the controls again,
compare, save. The peer is the rule of one sample: over 1.15 times the recent median.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from gpu_suite.history.frames import load
from gpu_suite.history.regressions import REMEASURES, Baseline
from gpu_suite.history.steps import find_steps
from gpu_suite.history.store import Store

FIVE_PERCENT = 0.05 / np.sqrt(3)  # the scale at which Student's t with 3 degrees deviates by 5%
SLOWDOWN = 1.3


class History:
    """Tests of 10 ms to 10 s. ``seconds`` holds their true times, which a caller may change."""

    def __init__(self, path: Path, seed: int, tests: int, scale: float = FIVE_PERCENT) -> None:
        self.store = Store(path)
        self.store.prepare()
        self.random = np.random.default_rng(seed)
        self.seconds = 10 ** self.random.uniform(-2, 1, tests)
        self.nodeids = [str(number) for number in range(tests)]
        self.samples: list[np.ndarray] = []
        self.remeasured = 0
        self._scale = scale

    def measure(self, seconds: Any) -> Any:
        noise = self._scale * self.random.standard_t(3, np.shape(seconds))
        return seconds * np.maximum(1 + noise, 0.1)

    def night(self, pace: float = 1.0, later_pace: float | None = None) -> set[int]:
        """Run once on a machine of this pace. Returns the tests that were confirmed as slower."""
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=len(self.samples))
        run: Any = {"id": f"{started:%Y%m%d}", "started": started.isoformat(), "complete": True}
        journal = self.store.begin(run)

        def record(nodeid: str, phase: str, worker: int, seconds: float) -> None:
            row: Any = {"nodeid": nodeid, "phase": phase, "worker": worker, "outcome": "passed"}
            journal.add_execution(row | {"call_seconds": float(seconds)})

        self.samples.append(self.measure(self.seconds * pace))
        for nodeid, seconds in zip(self.nodeids, self.samples[-1], strict=True):
            record(nodeid, "sequence", 0, seconds)
        if baseline := Baseline.choose(self.store, run):
            so_far = journal.frames(run, [])
            suspects = baseline.suspected(so_far)
            again = suspects and suspects + baseline.controls(so_far)
            self.remeasured += len(again)
            for worker, nodeid in enumerate(again * REMEASURES, 1):
                true = self.seconds[int(nodeid)] * (later_pace or pace)
                record(nodeid, "remeasure", worker, self.measure(true))
        frames = journal.finish(run, [])
        found = baseline.compare(frames)["regressions"] if baseline else []
        return {int(each["nodeid"]) for each in found if each["confirmed"]}

    def by_one_sample(self) -> set[int]:
        usual = np.median(self.samples[-11:-1], axis=0)
        return set(np.flatnonzero(self.samples[-1] > 1.15 * usual).tolist())

    def slow_down(self, count: int) -> set[int]:
        chosen = self.random.choice(len(self.seconds), count, replace=False)
        self.seconds[chosen] *= SLOWDOWN
        return set(chosen.tolist())


def trial(path: Path, seed: int, scale: float, tests: int = 1000, runs: int = 30) -> Counter[str]:
    """Healthy nights, two on a slow machine, and then a lasting slowdown of one test in 50."""
    history = History(path, seed, tests, scale)
    tally: Counter[str] = Counter()
    history.night()
    for night in range(1, runs):
        false = len(history.night())
        tally.update(nights=1, false=false, peer_false=len(history.by_one_sample()))
        tally.update(early=night == 1, early_false=false * (night == 1))
    tally.update(remeasured=history.remeasured, false_steps=len(find_steps(load(path))))

    for pace, later_pace in ((1.5, 1.5), (1.0, 1.5)):
        tally.update(slow_nights=1, slow_false=len(history.night(pace, later_pace)))
        tally.update(peer_slow_false=len(history.by_one_sample()))
        history.store.remove(history.store.run_ids()[-1])
        history.samples.pop()

    slowed = history.slow_down(tests // 50)
    tally.update(slowed=len(slowed), found=len(history.night() & slowed))
    tally.update(peer_found=len(history.by_one_sample() & slowed))
    first = history.store.run_ids()[-1]
    for _ in range(6):
        history.night()
    steps = find_steps(load(path))
    steps = steps[steps["nodeid"].astype(int).isin(slowed)]
    tally.update(dated=int((steps["run_id"] == first).sum()))
    return tally


def rows(noise: str, t: Counter[str], has_targets: bool) -> Iterator[tuple[str, str, str, str]]:
    def rate(name: str, of: str) -> str:
        return f"{t[name] / t[of]:.3g} ({t[name]:,} in {t[of]:,} runs)"

    def share(name: str) -> str:
        return f"{t[name] / t['slowed']:.1%} of {t['slowed']:,}"

    for case, target, measured, peer in [
        ("false alarms a run", "under 0.05", rate("false", "nights"), rate("peer_false", "nights")),
        ("the same, against a single earlier run", "", rate("early_false", "early"), ""),
        (
            "the same, on a machine 1.5 times as slow",
            "",
            rate("slow_false", "slow_nights"),
            rate("peer_slow_false", "slow_nights"),
        ),
        ("slowdowns confirmed on their first night", "90%", share("found"), share("peer_found")),
        ("tests measured again, a healthy run", "", f"{t['remeasured'] / t['nights']:.1f}", ""),
        ("steps dated to the exact run, after 7 runs", "", share("dated"), ""),
        ("false steps in the healthy histories", "", f"{t['false_steps']}", ""),
    ]:
        yield f"{noise}: {case}", target if has_targets else "", measured, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=20, help="for each size of noise")
    histories = parser.parse_args().histories
    print("| Case | Target | Measured | One sample |\n|---|---|---|---|")
    for noise, scale in (("5% deviation", FIVE_PERCENT), ("8.7% deviation", 0.05)):
        total: Counter[str] = Counter()
        for seed in range(histories):
            with tempfile.TemporaryDirectory() as folder:
                total.update(trial(Path(folder), seed, scale))
        for row in rows(noise, total, scale == FIVE_PERCENT):
            print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
