"""What a run's executions say about each test: outcomes, figures, and memory along the way."""

import numpy as np
import pandas as pd

from gpu_suite_reports.rows import Row, column, compact, equals, numbers
from gpu_suite_reports.text import name

FIGURES = ("seconds", "cpu_seconds", "host_peak_bytes", "gpu_peak_bytes", "gpu_retained_bytes")
LABELLED_STEPS = 8
_OUTCOME_CODES = {"passed": "p", "xpassed": "p", "failed": "f", "skipped": "s", "xfailed": "x"}


def positions(frame: pd.DataFrame, place: dict[str, int]) -> list[int]:
    """For each row, its test's place in the table; -1 for a test that has no verdict."""
    return [place.get(nodeid, -1) for nodeid in column(frame, "nodeid")]


def figures(executions: pd.DataFrame, place: dict[str, int]) -> dict[str, list[float | None]]:
    """Each test's figures from its first execution in the sequence, or else from alone."""
    source = np.full(len(place) + 1, -1)  # the spare last slot takes the rows of position -1
    tests = np.array(positions(executions, place), dtype=np.int64)
    for phase in ("isolated", "sequence"):
        rows = np.flatnonzero(equals(executions, "phase", phase))
        found, first = np.unique(tests[rows], return_index=True)
        source[found] = rows[first]
    table = {m: np.append(numbers(executions, m), np.nan)[source[:-1]] for m in FIGURES}
    return {m: compact(values, m) for m, values in table.items() if not np.isnan(values).all()}


def outcomes(executions: pd.DataFrame, place: dict[str, int], run: Row) -> list[Row]:
    """The columns of the matrix of tests by state, each with one letter for every test.

    ``m`` is a mix of failures and other outcomes, and ``-`` is no execution. A state that was
    asked for and did not run keeps its column, so that it cannot be mistaken for a pass.
    """
    asked = [("state", state) for state in run.get("states", [])]
    cells = {key: ["-"] * len(place) for key in [("sequence", None), ("isolated", None), *asked]}
    fields = (column(executions, key) for key in ("phase", "state", "outcome"))
    for test, phase, state, outcome in zip(positions(executions, place), *fields, strict=True):
        if test < 0 or phase not in ("sequence", "isolated", "state"):
            continue
        key = (phase, state if phase == "state" else None)
        if key not in cells:
            cells[key] = ["-"] * len(place)
        old, new = cells[key][test], _OUTCOME_CODES.get(outcome, "-")
        cells[key][test] = "m" if old not in ("-", new) and {old, new} & {"f", "m"} else new
    reasons = {each["what"]: each["reason"] for each in run.get("not_run", [])}
    titles = {"sequence": "In sequence", "isolated": "Alone"}
    return [
        {
            "title": titles.get(phase) or name(str(state)),
            "state": phase == "state",
            "cells": "".join(letters),
            "ran": letters.count("-") < len(letters),
            "reason": name(reasons.get(state, "")),
        }
        for (phase, state), letters in cells.items()
        if phase == "state" or letters.count("-") < len(letters)
    ]


def memory(executions: pd.DataFrame, place: dict[str, int]) -> Row | None:
    """GPU memory test by test, one process after another; None if no test touched a GPU."""
    sequence = executions[equals(executions, "phase", "sequence")]
    worker = np.nan_to_num(numbers(sequence, "worker"))
    order = np.argsort(worker, kind="stable")  # xdist's workers report in turns
    held, peak, retained, process = (
        numbers(sequence, f"gpu_{kind}_bytes")[order]
        for kind in ("held", "peak", "retained", "process")
    )
    if np.isnan([held, peak, retained, process]).all():
        return None
    starts = np.flatnonzero(np.diff(worker[order])) + 1
    if np.isnan(held).all() and not np.isnan(retained).all():
        held = np.concatenate([np.nancumsum(part) for part in np.split(retained, starts)])
    # The process's own total shows what no pool does: a raised stack limit, a library's plans.
    outside = np.diff(process, prepend=np.nan) - np.nan_to_num(np.fmax(peak, retained)).clip(0)
    outside[starts] = np.nan
    kept = np.nan_to_num(retained)
    steps = np.where(outside > np.maximum(np.abs(kept), 64 * 2**20), outside, kept)
    largest = np.argsort(-np.abs(steps), kind="stable")[:LABELLED_STEPS]
    visible = max(np.abs(kept).max() / 100, 1024)
    return {
        "tests": np.array(positions(sequence, place))[order].tolist(),
        "held": compact(held, "bytes"),
        "peak": compact(held - kept + peak, "bytes"),
        "process": compact(process, "bytes"),
        "starts": starts.tolist(),
        "steps": [
            {"at": at, "bytes": int(steps[at]), "outside": bool(steps[at] != kept[at])}
            for at in sorted(largest.tolist())
            if abs(steps[at]) >= visible
        ],
    }
