"""A plugin for runs at old commits: takes the tests that did not exist yet out of the order.

The bad commit may be the one that added the culprit, so before it the test must run without. A
commit where a culprit's file exists but fails to import cannot answer, so nothing runs there.
"""

import os
from pathlib import Path

import pytest

from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.lists import read_ids, write_ids

PARENT = "GPU_SUITE_BISECT_PID"


class _Pruning:
    def __init__(self, order: Path) -> None:
        self._order = order
        self._broken: list[str] = []
        self._errors: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken += f"{report.nodeid}::", f"{report.nodeid}/"
            self._errors[report.nodeid] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        known = {item.nodeid for item in items}
        *before, test = read_ids(self._order, KnownIds([*known]))
        broken = [n for n in before if f"{n}::".startswith(tuple(self._broken))]
        if broken or test not in known:
            lost = [*broken, test][0]
            errors = [text for path, text in self._errors.items() if lost.startswith(path)]
            last = (
                f": {errors[0].strip().splitlines()[-1].removeprefix('E').strip()}"
                if errors
                else ""
            )
            raise pytest.UsageError("\n".join([*errors, f"ERROR: {lost} was not collected{last}"]))
        kept = [nodeid for nodeid in before if nodeid in known]
        self._order.write_bytes(write_ids([*kept, test]))


def pytest_configure(config: pytest.Config) -> None:
    if os.environ.get(PARENT) == str(os.getppid()):  # workers load this plugin too
        config.pluginmanager.register(_Pruning(Path(config.getoption("gpu_order")[1:])))
