"""Time and memory over the nights: the suite's totals, and each test's series for the browser."""

import hashlib
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from gpu_suite_reports.nights import Nights
from gpu_suite_reports.page import deflate
from gpu_suite_reports.rows import Row, compact
from gpu_suite_reports.text import name

TESTS_PER_FILE = 100
_TOTALS = {
    "call_seconds": ("Time in tests", np.add),
    "gpu_peak_bytes": ("Largest peak of GPU memory", np.maximum),
    "gpu_retained_bytes": ("Retained GPU memory, all tests", np.add),
    "host_peak_bytes": ("Largest peak of host memory", np.maximum),
}


def totals(nights: Nights, steps: list[Row]) -> list[Row]:
    """A chart for each total, marked where some test's step began.

    A run of part of the suite has no total: it would look like a sudden improvement.
    """
    selection = nights.runs[-1].get("selection")
    whole = np.array(
        [
            run.get("complete", True) and not run.get("shard") and run.get("selection") == selection
            for run in nights.runs
        ]
    )
    charts = []
    for metric, (title, combine) in _TOTALS.items():
        if metric not in nights.figures:
            continue
        values = nights.figures[metric]
        counted = _with_usual_times(nights, values) if metric.endswith("seconds") else values
        total = combine.reduce(np.nan_to_num(counted), axis=0, dtype=np.float64)
        total[~whole | np.isnan(values).all(axis=0)] = np.nan
        moved: dict[int, float] = defaultdict(float)
        for step in steps:
            if step["metric"] == metric:
                moved[step["night"]] += abs(step["after"] - step["before"])
        largest = sorted(sorted(moved, key=moved.__getitem__)[-6:])
        marks = [{"at": night, "label": commit_label(nights.runs[night])} for night in largest]
        if not np.isnan(total).all():
            charts.append(
                {"title": title, "metric": metric, "values": compact(total, metric), "marks": marks}
            )
    return charts


def _with_usual_times(nights: Nights, times: NDArray[np.float32]) -> NDArray[np.float32]:
    """A test that passed while a kernel compiled has no time, and must not leave a dip."""
    gaps = np.isnan(times) & nights.good()
    tests = np.flatnonzero(gaps.any(axis=1) & ~np.isnan(times).all(axis=1))
    usual = np.nanmedian(times[tests], axis=1, keepdims=True)
    filled = times.copy()
    filled[tests] = np.where(gaps[tests], usual, times[tests])
    return filled


def commit_label(run: Row) -> str:
    return name(run.get("commit", "")[:8])


def step_history(nights: Nights, test: int, step: Row) -> list[Row]:
    """A step's series, in the shape that a regression's history has."""
    if step["metric"] not in nights.figures:
        return []
    values = compact(nights.figures[step["metric"]][test].astype(np.float64), step["metric"])
    start = max(0, min(step["night"] - 20, len(values) - 60))
    return [{**run, "value": v} for run, v in zip(nights.runs[start:], values[start:], strict=True)]


def series_files(nights: Nights, order: list[int]) -> tuple[list[str], dict[str, str]]:
    """The file for each hundred tests of ``order``, and the text of each file.

    They are scripts because a page opened from a folder may load nothing else. Each holds
    little-endian floats, by metric, then test, then night. Its name is a hash of its content, so
    that a cached file from last night is never read with tonight's page.
    """
    paths, texts = [], {}
    for start in range(0, len(order) if nights.figures else 0, TESTS_PER_FILE):
        tests = order[start : start + TESTS_PER_FILE]
        block = np.stack([values[tests] for values in nights.figures.values()]).astype("<f4")
        packed = deflate(block.tobytes())
        paths.append(f"data/{hashlib.sha256(packed.encode()).hexdigest()[:16]}.js")
        texts[paths[-1]] = f'document.currentScript.series = "{packed}";\n'
    return paths, texts
