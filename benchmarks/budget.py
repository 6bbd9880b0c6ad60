"""How long ``gpu-suite budget`` takes on a real library, and on the project's own kernels.

pip download --no-deps mxnet-cu90==1.3.1
python benchmarks/budget.py mxnet_cu90-1.3.1-*.whl
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def row(label: str, target: str, *words: str | Path) -> str:
    command = [sys.executable, "-m", "gpu_suite", "budget", "--json", *map(str, words)]
    started, before = time.perf_counter(), os.times()
    done = subprocess.run(command, capture_output=True, check=False)
    wall, after = time.perf_counter() - started, os.times()
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    cpu = sum(after[2:4]) - sum(before[2:4])
    count = len(json.loads(done.stdout)["kernels"])
    return f"| {label} | {count:,} | {target} | {wall:.1f} s | {cpu:.1f} s |"


def main() -> None:
    print("| Input | Kernels | Target | Wall | CPU |\n|---|---|---|---|---|")
    for wheel in map(Path, sys.argv[1:]):
        print(row(wheel.name, "60 s", wheel), flush=True)
    print(row("`kernels/`, compiled", "none", ROOT / "kernels"))
    if not sys.argv[1:]:
        print("\nNo wheel was given. Fetch one with `pip download --no-deps mxnet-cu90==1.3.1`.")


if __name__ == "__main__":
    main()
