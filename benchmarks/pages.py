"""Measures the pages at scale: a run of 50,000 tests beside pytest-html, and a year's site.

Usage: python benchmarks/pages.py [--small]. Takes about five minutes; --small is a tenth the size.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpu_suite.history.store import Store
from gpu_suite.history.tables import to_table, write_run

# pytest-html's own time: its hooks for each test, and writing the page.
PEER_CONFTEST = """
import time
def pytest_collection_finish(session):
    spent = [0.0]
    def timed(function):
        def call(*args):
            start = time.process_time()
            function(*args)
            spent[0] += time.process_time() - start
        return call
    hooks = session.config.hook
    for hook in (hooks.pytest_runtest_logreport, hooks.pytest_sessionfinish):
        for each in hook.get_hookimpls():
            if type(each.plugin).__module__.startswith("pytest_html"):
                each.function = timed(each.function)
    session.config.add_cleanup(lambda: open("seconds", "w").write(str(spent[0])))
"""


class Usage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def measured(*command: object, cwd: Path | None = None, exit_code: int = 0) -> Usage:
    start = time.perf_counter()
    environ = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [sys.executable, "-m", *map(str, command)]
    process = subprocess.Popen(arguments, cwd=cwd, env=environ, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        sys.exit(f"{command} ended with {process.returncode}")
    return Usage(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e3
    )


def write_history(path: Path, nights: int, tests: int, failing: float, states: int) -> None:
    """Each test in sequence, alone and under the states. One in 200 slows for good."""
    store, noise, pick = Store(path), np.random.default_rng(1), random.Random(1)
    store.prepare()
    ids = [
        f"tests/ops/test_m{n // 200}.py::test_case[{pick.getrandbits(64):x}]" for n in range(tests)
    ]
    passed = [{"nodeid": nodeid, "verdict": "passed"} for nodeid in ids]
    peaks = noise.integers(1, 2**30, tests).tolist()
    phases = [("sequence", ""), ("isolated", ""), *(("state", f"s{n}") for n in range(states))]
    rows = [
        {"nodeid": nodeid, "phase": phase, "state": state, "outcome": "passed", "worker": 0}
        | {"gpu_source": "pool"}
        | {"gpu_peak_bytes": peak, "gpu_retained_bytes": 0, "gpu_held_bytes": 2**20}
        | {"gpu_process_bytes": 2**31, "host_peak_bytes": 2**28 + peak // 16}
        for phase, state in phases
        for nodeid, peak in zip(ids, peaks, strict=True)
    ]
    executions = to_table("executions", rows)
    seconds = noise.lognormal(-3, 1, tests)
    slows_on = np.where(noise.random(tests) < 0.005, noise.integers(0, nights, tests), nights)
    for night in range(nights):
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
        run: Any = {"id": f"{started:%Y%m%dT%H%M%S}", "started": started.isoformat()}
        run |= {"complete": True, "commit": f"{pick.getrandbits(160):040x}", "mode": "both"}
        run["devices"] = [{"name": "NVIDIA H100", "compute_capability": "9.0"}]
        entries: list[Any] = list(passed)
        for n in pick.sample(range(tests), int(tests * failing)):
            error = {"kind": "exception", "message": f"KeyError: 'key_{n % 50}'"}
            failure = {
                "error": error,
                "details": "frame\n" * 300,
                "reproduce": f"pytest '{ids[n]}'",
            }
            entries[n] = {"nodeid": ids[n], "verdict": "failed", **failure}
        level = np.tile(seconds * np.where(night >= slows_on, 1.5, 1), len(phases))
        for column in ("seconds", "call_seconds", "cpu_seconds"):
            values = pa.array(level * noise.normal(1, 0.03, len(level)))
            executions = executions.set_column(
                executions.column_names.index(column), column, values
            )
        write_run(store, run, {"tests": to_table("tests", entries), "executions": executions})


def seconds_until_usable(page_file: Path, first_row: str) -> str:
    """From opening the file until its table has a row and has been painted."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        return "not measured: no Chromium"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")
        start = time.perf_counter()
        try:
            page.goto(page_file.as_uri())
            page.locator(first_row).first.wait_for()
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        except Exception as error:
            return f"not usable after {time.perf_counter() - start:.0f} s ({type(error).__name__})"
        wall = time.perf_counter() - start
        metrics = {
            m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]
        }
        return f"{metrics['ProcessTime']:.2f} s CPU in the renderer, {wall:.2f} s wall"


def peer(folder: Path, tests: int) -> tuple[float, Path]:
    folder.mkdir()
    (folder / "conftest.py").write_text(PEER_CONFTEST)
    (folder / "test_many.py").write_text(
        f"import pytest\n@pytest.mark.parametrize('n', range({tests}))\ndef test(n): assert n % 100"
    )
    plugins = ["-p", "pytest_html.plugin", "-p", "pytest_metadata.plugin"]
    options = ["-q", "--tb=short", "--html=peer.html", "--self-contained-html"]
    measured("pytest", *plugins, *options, cwd=folder, exit_code=1)
    return float((folder / "seconds").read_text()), folder / "peer.html"


def report(folder: Path, nights: int, tests: int, failing: float = 0.01) -> tuple[Usage, Path]:
    """The page of a single run, or the site of nights that ran all twelve states."""
    store, output = folder / "store", folder / f"{nights}-{tests}-{failing}.html"
    write_history(store, nights, tests, failing, states=12 if nights > 1 else 0)
    option = "--site" if nights > 1 else "--output"
    usage = measured("gpu_suite", "report", "--store", store, option, output)
    shutil.rmtree(store)
    return usage, output


def table_rows(folder: Path, tests: int, nights: int) -> Iterator[tuple[str, str, str, str]]:
    def both(usage: Usage) -> str:
        return f"{usage.cpu_seconds:.1f} s CPU, {usage.wall_seconds:.1f} s wall"

    def size(path: Path) -> str:
        return f"{path.stat().st_size / 1e6:.1f} MB"

    run, page = report(folder, 1, tests)
    peer_seconds, peer_page = peer(folder / "peer", tests)
    what = f"Run of {tests:,} tests"
    yield f"{what}: whole command", "5 s", both(run), f"{peer_seconds:.1f} s CPU in its hooks"
    yield f"{what}: page", "10 MB", size(page), size(peer_page)
    ours = seconds_until_usable(page, "#tests tbody tr")
    theirs = seconds_until_usable(peer_page, "tbody.results-table-row")
    yield f"{what}: usable in Chromium", "2 s", ours, theirs
    tenth, _ = report(folder, 1, tests // 10)
    yield f"{what}: CPU against a tenth", "12", f"{run.cpu_seconds / tenth.cpu_seconds:.1f}", ""

    wreck, page = report(folder, 1, tests, failing=1)
    yield f"{what}, all failing: whole command", "5 s", both(wreck), ""
    yield f"{what}, all failing: page", "10 MB", size(page), ""
    usable = seconds_until_usable(page, "#tests tbody tr")
    yield f"{what}, all failing: usable in Chromium", "2 s", usable, ""

    site, pages = report(folder, nights, tests // 10)
    what = f"Site of {nights} nights of {tests // 10:,} tests"
    yield f"{what}: whole command", "60 s", both(site), ""
    yield f"{what}: peak memory", "2,000 MB", f"{site.megabytes:,.0f} MB", ""
    usable = seconds_until_usable(pages / "index.html", "#tests tbody tr")
    yield f"{what}: usable in Chromium", "", usable, ""
    tenth, _ = report(folder, nights, tests // 100)
    yield f"{what}: CPU against a tenth", "12", f"{site.cpu_seconds / tenth.cpu_seconds:.1f}", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    tests = 5_000 if parser.parse_known_args()[0].small else 50_000
    print("| Case | At most | Measured | pytest-html |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for row in table_rows(Path(folder), tests, 365):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
