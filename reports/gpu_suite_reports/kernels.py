"""The kernels of a traced run, with how close each came to a launch that is refused."""

import pandas as pd

from gpu_suite_reports.rows import Row, records

TIGHT = 8  # registers: one step of the allocation, which a compiler upgrade easily adds


def register_limit(block: int, compute_capability: str | None) -> int:
    """The most registers a thread with which a block of this size launches.

    Warps count in fours, and a thread's registers in eights. A test holds this equal to the
    harness's launch arithmetic, which this package may not import.
    """
    registers = 32768 if compute_capability in ("5.3", "6.2") else 65536
    threads = -(-block // 128) * 128
    return min(255, registers // threads // 8 * 8)


def by_headroom(kernels: pd.DataFrame, run: Row) -> list[Row]:
    """One row for each kernel and block size, the least headroom first."""
    capability = run["devices"][0].get("compute_capability") if run.get("devices") else None
    merged: dict[tuple[object, ...], Row] = {}
    for row in records(kernels):
        key = (row.get("kernel"), row.get("block"), row.get("registers"))
        total = merged.setdefault(key, {**row, "launches": 0, "seconds": None, "tests": 0})
        total["tests"] += 1
        total["launches"] += int(row.get("launches", 0))
        if "seconds" in row:
            total["seconds"] = (total["seconds"] or 0) + row["seconds"]
    for row in merged.values():
        if row.get("block") and "registers" in row:
            row["limit"] = register_limit(int(row["block"]), capability)
            row["headroom"] = row["limit"] - int(row["registers"])
            # At 255 the compiler spills instead, so the launch is never refused.
            row["tight"] = row["headroom"] < TIGHT and row["limit"] < 255
    return sorted(merged.values(), key=lambda row: (not row.get("tight"), row.get("headroom", 256)))
