"""Histories told in a few words, written through the real store."""

from gpu_suite.history.frames import load
from gpu_suite.history.regressions import REMEASURES, Baseline
from gpu_suite.history.store import Store
from support import sample_runs as sample


def ran(nodeid, seconds=0.1, phase="sequence", **fields):
    row = {"nodeid": nodeid, "phase": phase, "outcome": "passed", "worker": 0}
    return row | {"seconds": seconds, "call_seconds": seconds} | fields


def used(nodeid, peak=0, retained=0, **fields):
    """An execution with its pool memory, in MiB."""
    sizes = {"gpu_peak_bytes": max(peak, retained), "gpu_retained_bytes": retained}
    figures = {column: int(size * sample.MIB) for column, size in sizes.items()}
    return ran(nodeid, **{"gpu_source": "pool"} | figures | fields)


def again(nodeid, /, *times, **fields):
    """What measuring again records: five processes, each with a cold execution and a warm one."""
    samples = times * REMEASURES if len(times) == 1 else times
    return [
        ran(nodeid, each + 3 * cold, "remeasure", worker=worker, warmup=cold) | fields
        for worker, each in enumerate(samples, 1)
        for cold in (True, False)
    ]


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


class Nights:
    def __init__(self, path):
        self.path, self.store = path, Store(path)
        self.count = 0
        self.frames = None  # of the latest run

    def add(self, *executions, times=1, verdicts=None, kernels=(), **fields):
        """Save a night. Each executed test passes, unless ``verdicts`` has a word or an entry."""
        tests = dict.fromkeys((row["nodeid"] for row in executions), "passed") | (verdicts or {})
        entries = [sample.entry(k, v) if isinstance(v, str) else v for k, v in tests.items()]
        for _ in range(times):
            run = sample.run_record(self.count, **fields)
            self.frames = sample.save(self.path, run, entries, executions, kernels)
            self.count += 1
        return run["id"]

    def baseline(self, ref=None):
        return Baseline.choose(self.store, self.frames.stored[0][0], ref)

    def compare(self):
        return self.baseline().compare(self.frames)

    def worse(self, *keys):
        """The latest night's regressions, as tuples of ``keys``."""
        keys = keys or ("nodeid", "metric", "confirmed")
        return [tuple(each[key] for key in keys) for each in self.compare()["regressions"]]

    def load(self, **options):
        return load(self.path, **options)
