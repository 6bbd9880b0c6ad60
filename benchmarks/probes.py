"""What watching the GPU costs: at a test's boundary, for an allocation, and in a forked process."""

import gc
import os
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter
from timeit import repeat

from gpu_suite.device import context
from gpu_suite.device.inventory import inventory
from gpu_suite.device.meter import Meter
from gpu_suite.device.settings import gpu_settings

JOBS, PROCESSES = 8, 16


def microseconds(work: Callable[[], object], number: int = 200) -> float:
    return min(repeat(work, number=number, repeat=3)) / number * 1e6


def boundary(meter: Meter, test: Callable[[], object] = lambda: None) -> None:
    meter.start()
    test()
    meter.settle()
    meter.stop()
    gpu_settings(deep=False)


def forked(work: Callable[[], object], processes: int = PROCESSES) -> float:
    """Milliseconds for each process, with JOBS at once."""

    def wait() -> None:
        if os.wait()[1]:
            raise RuntimeError("a forked process failed")

    start = perf_counter()
    for index in range(processes):
        if index >= JOBS:
            wait()
        if os.fork() == 0:
            status = 1
            try:
                work()
                status = 0
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(status)
    for _ in range(min(JOBS, processes)):
        wait()
    return (perf_counter() - start) / processes * 1000


def main() -> None:
    print("| Case | Target | Measured | Without the probes |\n|---|---|---|---|")
    meter = Meter()
    idle = microseconds(lambda: boundary(meter))
    print(f"| A test's boundary, no CUDA | about 100 us | {idle:.0f} us | |", flush=True)
    if not find_spec("cupy") or not inventory().cards:
        print("\nThe other cases need a GPU and CuPy.")
        return

    cupy = import_module("cupy")
    hooks = cupy.cuda.memory_hook.get_memory_hooks()
    context.preload()
    gc.freeze()

    def operation() -> None:
        cupy.ones(8).get()

    def bare() -> None:
        hooks.clear()
        operation()

    forked(bare, 1)  # fills the kernel cache
    floor, watched = forked(bare), forked(lambda: boundary(meter, operation))
    print(
        f"| Fork and one operation, {JOBS} at once | 1.25 x | {watched:.0f} ms | {floor:.0f} ms |"
    )
    operation()
    print(f"| A test's boundary, with CuPy | | {microseconds(lambda: boundary(meter)):.0f} us | |")
    hooked = microseconds(lambda: cupy.empty(8), 5000)
    hooks.clear()
    plain = microseconds(lambda: cupy.empty(8), 5000)
    print(f"| Allocate and free an array | | {hooked:.1f} us | {plain:.1f} us |")


if __name__ == "__main__":
    main()
