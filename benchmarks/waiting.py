"""How long users wait where a process costs seconds, each case beside its baseline.

    python benchmarks/waiting.py [CASE ...] [--liger FOLDER]

A case whose library or card is missing says so. FOLDER is Liger-Kernel's unpacked source package.
"""

import argparse
import json
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from common import PYTEST, cases, measure, medians, ours, row, suite, table

import gpu_suite
from gpu_suite.device.inventory import inventory

JOBS = 8
STALE_MEMORY = """
import torch

SHAPE = 2048, 2048

def test_first(): assert torch.zeros(3, device="cuda").sum().item() == 0
def test_culprit(): assert torch.full(SHAPE, torch.inf, device="cuda")[0, 0].item() > 0
def test_third(): assert torch.ones(3, device="cuda").sum().item() == 3
def test_victim(): assert (torch.empty(SHAPE, device="cuda") * 0).sum().item() == 0
"""
PRECISION = {
    "test_a.py": """
import jax, jax.numpy as jnp

def test_culprit():
    jax.config.update("jax_enable_x64", True)
    assert jnp.ones(2).dtype == jnp.float64
""",
    "test_b.py": """
import jax.numpy as jnp

def test_victim(): assert jnp.ones(2).dtype == jnp.float32
""",
}
COMPILING = """
import functools, time, pytest

build = functools.cache(lambda size: time.sleep(0.1))

@pytest.mark.parametrize("use", range(2))
@pytest.mark.parametrize("size", range(20))
def test(size, use): build(size), time.sleep(0.005)
"""
# Each fails the first time. After that, by chance, or when other processes keep it waiting.
BY_CHANCE = """
import os, random, time, pytest

@pytest.fixture
def known(request):
    seen = os.path.exists(request.node.name)
    open(request.node.name, "w").close()
    return seen

def test_suspect(): os.environ["TUNED"] = "1"

@pytest.mark.parametrize("rate", [0.2, 0.5, 0.8])
def test_chance(known, rate): assert known and random.SystemRandom().random() > rate

def test_load(known):
    started, used = time.perf_counter(), time.process_time()
    while time.process_time() < used + 0.02: pass
    assert known and time.perf_counter() - started < 0.03
"""


def lacking(*modules: str, card: bool = False) -> str | None:
    absent = [name for name in modules if find_spec(name) is None]
    return f"needs {absent[0]}" if absent else inventory().problem if card else None


def diagnosis(folder: Path, *options: str) -> tuple[float, str]:
    """The seconds until a run's one victim has its culprit, and where the whole run's went."""
    started = time.time()
    run = ours(folder, *options, "--gpu-json=result.json", status=1)
    result = json.loads((folder / "result.json").read_text())
    (victim,) = [entry for entry in result["tests"] if entry["verdict"] != "passed"]
    assert victim["confirmed"], run.output
    marks = {"start": started}
    for moment, line in run.lines:
        for words, phase in PHASES.items():
            if words in line:
                marks.setdefault(phase, moment)
    ends = [*[*marks.values()][1:], started + run.seconds]
    spans = (
        f"{name} {end - begin:.1f}" for (name, begin), end in zip(marks.items(), ends, strict=True)
    )
    seconds = marks.get("why and fix", ends[-1]) - started
    return seconds, f"{result['cost']['processes']} processes; {', '.join(spans)} s"


PHASES = {
    ": sequence": "sequence",
    ": isolation": "isolation",
    ": diagnosis": "search",
    "not confirmed yet": "confirmation and check",
    "looking for the statement": "why and fix",
    "short test summary": "exit",
}


def pytorch(_: argparse.Namespace) -> str | None:
    if reason := lacking("torch", card=True):
        return reason
    with suite({"test_it.py": STALE_MEMORY}) as folder:
        pair = [*PYTEST, "test_it.py::test_culprit", "test_it.py::test_victim"]
        plain = min(measure(pair, folder, status=1).seconds for _ in range(2))
        seconds, where = diagnosis(folder)
    measured = f"{seconds:.1f} s, {seconds / plain:.1f} x; {where}"
    row("A victim among 4 PyTorch tests", "5 x its `reproduce`", measured, f"{plain:.1f} s")
    return None


def jax(_: argparse.Namespace) -> str | None:
    if reason := lacking("jax"):
        return reason
    with suite(PRECISION) as folder:
        (plain,) = medians(3, lambda: measure(PYTEST, folder, status=1))
        seconds, where = diagnosis(folder, "--gpu-mode=triage")
    measured = f"{seconds:.1f} s, {seconds / plain:.1f} x; {where}"
    row("A JAX victim, `triage`", "14 x a plain run", measured, f"{plain:.1f} s")
    return None


def liger(args: argparse.Namespace) -> str | None:
    if reason := lacking("transformers", "triton", card=True) if args.liger else "needs --liger":
        return reason
    chosen = ["test/transformers/test_softmax.py", "-k", "not row_offset"]  # those take 16 GB
    plain = measure([*PYTEST, *chosen], args.liger, status=None)  # compiles the kernels
    with tempfile.TemporaryDirectory() as store:
        options = ["--gpu-mode=isolated", f"--gpu-jobs={JOBS}", f"--gpu-store={store}"]
        run = ours(args.liger, *chosen, *options, status=None)
        runs = gpu_suite.load(store).executions
    beyond = (run.seconds - runs.call_seconds.sum() / JOBS) / len(runs)
    case = f"{len(runs)} of Liger-Kernel's tests, `isolated`, {JOBS} jobs"
    measured, beside = (each.lines[-1][1].strip("= \n") for each in (run, plain))
    measured = f"{beyond:.2f} s; {run.seconds:.1f} s in all ({measured})"
    beside = f"pytest {plain.seconds:.1f} s ({beside})"
    row(case, "0.5 s a test beyond its own time", measured, beside)
    return None


def broken(_: argparse.Namespace) -> None:
    files = cases(20, 100, "lib.work(n)", "import lib")
    with suite({**files, "lib.py": "def work(n): return {}['gone']"}) as folder:
        options = "--gpu-mode=triage", "--gpu-sample-failures=5"
        own, plain = medians(
            3, lambda: ours(folder, *options, status=1), lambda: measure(PYTEST, folder, status=1)
        )
    case = "2,000 tests with one error, `--gpu-sample-failures 5`"
    row(case, "2 x a plain run", f"{own:.1f} s, {own / plain:.2f} x", f"{plain:.1f} s")


def reordered(_: argparse.Namespace) -> None:
    with suite({"test_it.py": COMPILING}) as folder:
        options = "--gpu-mode=triage", f"--gpu-store={folder / 'store'}"
        first = ours(folder, *options).seconds
        second = ours(folder, *options, "--gpu-order=reverse").seconds
    measured = f"{second:.1f} s, {second / first:.2f} x"
    row("A green run in a new order", "1.3 x the first run", measured, f"{first:.1f} s")


def innocent(_: argparse.Namespace) -> None:
    findings = []
    for _round in range(8):
        with suite({"test_it.py": BY_CHANCE}) as folder:
            ours(folder, "--gpu-mode=triage", f"--gpu-jobs={JOBS}", "--gpu-json=r.json", status=1)
            findings += json.loads((folder / "r.json").read_text())["tests"]
    findings = [entry for entry in findings if entry["verdict"] != "passed"]
    blamed = sum(bool(entry["culprits"]) for entry in findings)
    case = f"{len(findings)} failures by chance or by load, {JOBS} jobs: blamed on another test"
    row(case, "1 in 10,000", str(blamed), "")


CASES = {case.__name__: case for case in (pytorch, jax, liger, broken, reordered, innocent)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--liger", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        sys.exit(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    table()
    for name in args.cases or CASES:
        if reason := CASES[name](args):
            row(name, "", f"Not run: {reason}", "")


if __name__ == "__main__":
    main()
