"""What the probes at a test's boundary cost, for projects of several sizes."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from time import process_time

from gpu_suite.secrets import Masker
from gpu_suite.watch.changes import Watcher
from gpu_suite.watch.host import HostMeter

MODULE = (
    "".join(f"V{n} = {n}\n" for n in range(10))
    + "".join(f"def f{n}(): pass\n" for n in range(15))
    + "CONFIG = {'a': 1, 'b': [1, 2]}\nclass Kernel:\n    size = 1\n    def run(self): pass\n"
)


def each(action: Callable[[], object], times: int) -> float:
    """CPU seconds for one call."""
    started = process_time()
    for _ in range(times):
        action()
    return (process_time() - started) / times


def measure(count: int, root: Path) -> None:
    """Print one row. In a process of its own, since modules and audit hooks stay."""
    for number in range(count):
        (root / f"part{number}.py").write_text(MODULE)
    tests = "".join(f"def test_{n}(): pass\n" for n in range(500))
    (root / "test_parts.py").write_text(f"import numpy, part0, part1, part2\n{tests}")
    sys.path.insert(0, str(root))
    for number in range(count):
        importlib.import_module(f"part{number}")
    near = importlib.import_module("test_parts")

    data = [{"a": [n]} for n in range(1000)]
    plain_copy = min(each(lambda: deepcopy(data), 1) for _ in range(50))
    started = process_time()
    quick = Watcher(root, False, dict)
    start_up = process_time() - started
    watched_copy = min(each(lambda: deepcopy(data), 1) for _ in range(50))

    def alter() -> None:
        near.part1.V0 += 1
        assert quick.changes(near)

    quick.changes(near)
    healthy, changed = each(lambda: quick.changes(near), 2000), each(alter, 500)
    deep = Watcher(root, True, dict)
    print(
        f"| {count:,} | {healthy * 1e6:.0f} µs | {changed * 1e6:.0f} µs | {start_up * 1e3:.0f} ms "
        f"| {each(deep.changes, 3) * 1e3:.0f} ms | {watched_copy / plain_copy:.2f} times |"
    )


def main() -> None:
    print("| Modules | Quick (target: about 100 µs) | With a change | Start-up | Deep | deepcopy |")
    print("|---|---|---|---|---|---|", flush=True)
    for count in (5, 300, 3000):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-B", __file__, str(count), folder], check=True)
    meter = HostMeter()
    print(f"\nHost meter: {each(lambda: (meter.start(), meter.stop()), 2000) * 1e6:.0f} µs a test")
    masker = Masker({f"TOKEN_{n}": os.urandom(20).hex() for n in range(50)})
    text = Path(os.__file__).read_text() * 25
    print(f"Masking 50 secrets: {len(text) / each(lambda: masker(text), 3) / 1e6:.0f} MB/s")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]), Path(sys.argv[2]))
    else:
        main()
