"""How fast ``gpu-suite explain`` reads a gigabyte, and in how much memory.

python benchmarks/explain.py [MEGABYTES]
"""

import gzip
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = "RuntimeError: CUDA error: misaligned address\n"
ECHO = "CUDADriverError: CUDA_ERROR_MISALIGNED_ADDRESS: misaligned address\n"


def megabyte(form: str) -> str:
    rng = random.Random(1)
    lines, size = [], 0
    while size < 1_000_000:
        stamp = (
            f"2026-01-05T10:{rng.randrange(60):02}:{rng.random() * 60:010.7f}Z [rank{size % 8}]: "
        )
        word = "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(4, 12)))
        lines.append(stamp + form.format(n=rng.randrange(10**6), x=rng.random(), word=word))
        size += len(lines[-1])
    return "".join(lines)


def shapes() -> Iterator[tuple[str, str, str]]:
    """Name, a megabyte to repeat, and the encoding. The root is appended at the end."""
    training = megabyte("step {n} on cuda:0: loss {x:.5f}, kernel time {x:.2f} ms, error 0.01\n")
    yield "training lines", training, "utf-8"
    yield "a single line", training.replace("\n", " "), "utf-8"
    yield "colour", megabyte("tests/test_ops.py::test_sum[{n}] \x1b[32mPASSED\x1b[0m\n"), "utf-8"
    yield "UTF-16", training[:500_000], "utf-16-le"
    yield "gzip", training, "gzip"
    yield "every line an echo", megabyte(ECHO), "utf-8"
    yield "echoes on a single line", megabyte(ECHO).replace("\n", " "), "utf-8"
    yield "echoes that all differ", megabyte("{word}: " + ECHO).replace("\n", " "), "utf-8"
    yield "every line a near miss", megabyte("cudaMalloc for {word} returned 0\n"), "utf-8"


def measure(command: list[str]) -> tuple[bytes, float, float, float]:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    return output, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"| Log of {megabytes:,} MB | Target | Wall | CPU | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        for name, text, encoding in shapes():
            block, end = (
                gzip.compress(part.encode()) if encoding == "gzip" else part.encode(encoding)
                for part in (text, " " + ROOT)
            )
            with path.open("wb") as file:
                file.writelines([block] * megabytes + [end])
            command = [sys.executable, "-m", "gpu_suite", "explain", "--json", str(path)]
            output, wall, cpu, peak = measure(command)
            (error,) = json.loads(output)["errors"]
            assert (error["code"], error["echoes"]) == (716, text.count("Driver") * megabytes), (
                error
            )
            target = f"{30 * megabytes / 1000:g} s, 200 MB"
            print(f"| {name} | {target} | {wall:.1f} s | {cpu:.1f} s | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
