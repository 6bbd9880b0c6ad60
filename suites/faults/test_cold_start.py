"""A broken header goes unnoticed, because CuPy's cache is keyed on the source and not on what it
includes. The test passes on a machine that once built the good header, and fails on a new one."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.gpu_required, pytest.mark.gpu_states("cold-start")]

HERE = Path(__file__).absolute().parent
SOURCE = (HERE / "kernels" / "amplify.cu").read_text()
GOOD, BROKEN = "#define GAIN 2\n", "#define GAIN 20\n"


def amplified(source, header):
    x = cupy.asarray([1, 2, 3], "f")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("gain.cuh").write_text(header)
        cupy.RawKernel(source, "amplify", options=("-I.",))((1,), (3,), (x,))
    return x.tolist()


def included(header):
    return amplified('#include "gain.cuh"\n' + SOURCE, header)


def test_fault():
    assert included(BROKEN) == [2, 4, 6]


def test_fixed():
    """The header is repaired, and is now part of the source, so that the cache sees it change."""
    assert amplified(GOOD + SOURCE, header="") == [2, 4, 6]


def play_yesterday():
    """Build the good header into the cache of the first process that collects this file."""
    record = HERE / "__pycache__" / "stale-cache"
    if record.exists() and Path(record.read_text()).exists():
        return
    cache = Path(os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy" / "kernel_cache")
    if subprocess.run([sys.executable, __file__], capture_output=True).returncode == 0:
        stamp = cache.absolute() / "gpu-suite-stale-fault"
        stamp.touch()
        record.parent.mkdir(exist_ok=True)
        record.write_text(str(stamp))


if __name__ == "__main__":
    included(GOOD)
else:
    play_yesterday()
