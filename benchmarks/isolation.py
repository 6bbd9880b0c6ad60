"""Isolating CuPy tests whose conftest starts CUDA, beside the least that it could cost.

Both pytests load every plugin that is installed, as they would for a user.
"""

import sys

from common import PYTEST, cases, measure, ours, row, suite, table

from gpu_suite.device.inventory import inventory

OPERATION = "assert int(cupy.arange(1000).sum()) == 499500"
JOBS, SAMPLE = 8, 10
BARE = f"""
import os, sys, cupy
running = 0
for _ in range(int(sys.argv[1])):
    if running == {JOBS}:
        assert os.wait()[1] == 0
        running -= 1
    if os.fork() == 0:
        {OPERATION}
        os._exit(0)
    running += 1
assert not any(os.wait()[1] for _ in range(running))
"""


def main() -> None:
    if (machine := inventory()).problem:
        print(f"Not run: {machine.problem}")
        return
    tests = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    files = cases(10, tests // 10, OPERATION, "import cupy")
    files |= {"conftest.py": "import cupy\ncupy.zeros(1)\n", "bare.py": BARE}
    table()
    with suite(files) as folder:
        measure([*PYTEST, "test_0000.py"], folder)  # compiles the kernels
        own = ours(folder, "--gpu-mode=isolated", f"--gpu-jobs={JOBS}", plugins=None).seconds
        bare = measure([sys.executable, "bare.py", str(tests)], folder).seconds
        case = f"{tests} CuPy tests, `isolated`, {JOBS} jobs"
        row(case, "1.25 x a bare fork loop", f"{own:.1f} s, {own / bare:.2f} x", f"{bare:.1f} s")
        # Only a test that has passed in the sequence gets the cheaper context.
        both = ours(folder, f"--gpu-jobs={JOBS}", plugins=None).seconds
        measured = f"{both:.1f} s, {both / bare:.2f} x"
        row("The same in `both`, sequence included", "0.7 x that loop", measured, f"{bare:.1f} s")
        one = [measure([*PYTEST, f"test_{n:04}.py::test[0]"], folder, None) for n in range(SAMPLE)]
        each = sum(run.seconds for run in one) / SAMPLE * tests
        target = "10 x faster than a pytest for each"
        row(case, target, f"{each / own:.1f} x", f"{each:.0f} s, from {SAMPLE} of them")


if __name__ == "__main__":
    main()
