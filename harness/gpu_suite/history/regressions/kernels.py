"""Growth in a kernel's registers or local memory, between traced runs. Both are exact."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from gpu_suite.history.frames import StoredRun
from gpu_suite.history.regressions.entries import Shift, Since
from gpu_suite.launch.occupancy import max_registers
from gpu_suite.model.records import Run

_METRICS = ("registers", "local_bytes")
COLUMNS = ("nodeid", "kernel", "block", *_METRICS)
Row = Mapping[str, Any]


def compare_kernels(stored: Sequence[StoredRun]) -> Iterator[Shift]:
    """Each growth once, at the test that launches the kernel with the largest block."""
    run, tables = stored[-1]
    if not tables["kernels"].num_rows:
        return
    known: dict[tuple[str, str], tuple[Run, Row]] = {}
    for other, old in stored[:-1]:
        known |= {(row["nodeid"], row["kernel"]): (other, row) for row in _largest(old["kernels"])}
    told = set()
    for row in sorted(_largest(tables["kernels"]), key=lambda row: -(row["block_max"] or 0)):
        other, old_row = known.get((row["nodeid"], row["kernel"]), (run, row))
        for metric in _METRICS:
            before, after = old_row[f"{metric}_max"], row[f"{metric}_max"]
            growth = (row["kernel"], metric, before, after)
            if None in (before, after) or after <= before or growth in told:
                continue
            told.add(growth)
            shift = Shift(
                nodeid=row["nodeid"],
                metric=metric,
                before=before,
                after=after,
                confirmed=True,
                since=Since(good=other.get("commit"), bad=run.get("commit")),
                kernel=row["kernel"],
            )
            arch = run["devices"][0].get("compute_capability") if run.get("devices") else None
            if metric == "registers" and arch and row["block_max"]:
                shift["headroom"] = max_registers(row["block_max"], arch) - after
            yield shift


def _largest(kernels: pa.Table) -> list[Row]:
    """Kernels that share a name, such as a template's instances, count as their largest."""
    groups = kernels.group_by(["nodeid", "kernel"], use_threads=False)
    rows: list[Row] = groups.aggregate([(name, "max") for name in ("block", *_METRICS)]).to_pylist()
    return rows
