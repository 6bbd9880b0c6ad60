"""From a red suite to its culprit, beside pytest-bisect-tests and detect-test-pollution."""

import json
import os
import sys
from pathlib import Path

from common import PYTEST, cases, measure, ours, peers, row, suite, table

VICTIM = "test_victim.py::test"
# No probe looks into `builtins`; all see the environment.
PLACES = {"no hint": "vars(builtins)", "the probes point at it": "os.environ"}


def red_suite(tests: int, place: str) -> tuple[dict[str, str], str]:
    """The polluter stands at 37% of the order, and the victim last."""
    head, files = "import builtins, os, time", tests // 50
    suite = cases(files, 50, "time.sleep(0.05)", head)
    file, case = divmod(tests * 37 // 100, 50)
    suite[f"test_{file:04}.py"] += f"    if n == {case}: {place}['TUNED'] = '1'\n"
    suite["test_victim.py"] = f"{head}\ndef test():\n    time.sleep(0.05)\n"
    suite["test_victim.py"] += f"    assert 'TUNED' not in {place}\n"
    return suite, f"test_{file:04}.py::test[{case}]"


def main() -> None:
    tests, python = int(sys.argv[1]) if len(sys.argv) > 1 else 1000, peers()
    table()
    for (hint, place), most in zip(PLACES.items(), (2.5, 1.3), strict=True):
        files, polluter = red_suite(tests, place)
        with suite(files) as folder:
            plain = measure([python, *PYTEST[1:]], folder, status=1).seconds
            own = ours(folder, "--gpu-mode=triage", "--gpu-json=r.json", python=python, status=1)
            result = json.loads((folder / "r.json").read_text())
            assert result["tests"][-1]["culprits"] == [polluter], result["tests"][-1]
            executions = result["cost"]["executions"] - len(result["tests"])
            target = "about n, plus confirmation" if most > 2 else "at most 40"
            row(
                f"Executions after the sequence, n = {tests:,}, {hint}",
                target,
                f"{executions:,}",
                "",
            )
            beside = ", ".join(
                f"{name} {plain + seconds:.0f} s"
                for name, seconds in _peers(python, folder, polluter)
            )
            measured = f"{own.seconds:.0f} s, {own.seconds / plain:.2f} x"
            beside = f"pytest {plain:.0f} s; with that run: {beside}"
            row(f"{tests:,} tests of 50 ms, {hint}", f"{most} x pytest", measured, beside)


def _peers(python: str, folder: Path, polluter: str) -> list[tuple[str, float]]:
    times = []
    for name, options, plugin in (
        ("pytest-bisect-tests", [], "pytest_bisect_tests.pytest_plugin"),
        ("detect-test-pollution", ["--tests", "."], ""),
    ):
        program = os.path.join(os.path.dirname(python), name)
        run = measure([program, "--failing-test", VICTIM, *options], folder, plugin)
        assert polluter in run.output, run.output
        times.append((name, run.seconds))
    return times


if __name__ == "__main__":
    main()
