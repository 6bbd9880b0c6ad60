"""Facts about this machine that only trying can give. They are tried in a process of their own.

That process writes a line for each fact as it learns it, so a crash loses only the rest.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpu_suite.device import context
from gpu_suite.device.footprint import Footprint

_MARK = "gpu-suite fact: "
_TIMEOUT_SECONDS = 90


class Fact(NamedTuple):
    value: Any = None
    error: str | None = None


def survey(with_card: bool) -> dict[str, Fact]:
    """What was tried, by name. Kernel caches are neither read nor written."""
    command = [sys.executable, "-P", "-m", __name__, *(["card"] if with_card else [])]
    with tempfile.TemporaryDirectory() as cache:
        environ = {**os.environ, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        try:
            done = subprocess.run(
                command, capture_output=True, env=environ, timeout=_TIMEOUT_SECONDS
            )
            output, ending = done.stdout, f"the process died (status {done.returncode})"
        except subprocess.TimeoutExpired as expired:
            output, ending = expired.stdout or b"", f"no answer in {_TIMEOUT_SECONDS} s"
    facts = {}
    for line in output.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            name, *answer = json.loads(line.removeprefix(_MARK))
            facts[name] = Fact(*answer) if answer else Fact(error=ending)
    return facts


def _learn(name: str, attempt: Callable[[], object]) -> bool:
    def tell(*answer: object) -> None:
        print(f"\n{_MARK}{json.dumps([name, *answer])}", flush=True)

    tell()
    try:
        tell(attempt(), None)
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
        tell(None, " ".join(lines)[:300] or type(error).__name__)
        return False
    return True


def _create_context() -> None:
    cuda = import_module("cuda.bindings.driver")
    context.checked(cuda.cuInit(0))
    context.checked(cuda.cuCtxSetCurrent(context.checked(cuda.cuDevicePrimaryCtxRetain(0))))


def _fork(then: Callable[[], object]) -> None:
    if not hasattr(os, "fork"):
        raise RuntimeError("this system has no fork")
    if context.cuda_started():
        raise RuntimeError("CUDA is started before any test code, perhaps by sitecustomize")
    if (child := os.fork()) == 0:
        try:
            then()
        except BaseException:
            os._exit(1)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        raise RuntimeError("a forked process could not create a CUDA context")


def _cupy_runtime(cupy: Any) -> int:
    """The runtime is linked into CuPy, but tells its version only where there is a driver."""
    built_with = getattr(cupy.cuda.driver, "get_build_version", cupy.cuda.runtime.runtimeGetVersion)
    return int(built_with())


def _run_kernel(cupy: Any) -> None:
    kernel = cupy.RawKernel('extern "C" __global__ void one(int* p) { *p = 1; }', "one")
    kernel((1,), (1,), (cupy.empty(1, "i4"),))
    cupy.cuda.runtime.deviceSynchronize()


def _main(with_card: bool) -> None:
    warnings.simplefilter("ignore")
    cupy = None
    if find_spec("cupy") and _learn("cupy", lambda: import_module("cupy").__version__):
        cupy = sys.modules["cupy"]
    _learn("fork", lambda: _fork(_create_context if with_card else lambda: None))
    if cupy:
        _learn("runtime", lambda: _cupy_runtime(cupy))
        _learn("nvrtc", lambda: cupy.cuda.nvrtc.getVersion())
    if with_card and _learn("context", _create_context):
        _learn("footprint", lambda: Footprint().read(context.active_devices()))
        if cupy:
            _learn("kernel", lambda: _run_kernel(cupy))


if __name__ == "__main__":
    _main(with_card=sys.argv[1:] == ["card"])
