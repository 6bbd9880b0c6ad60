"""Run a piece of code in a new interpreter, as the probes of a process's CUDA state need."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

FAKE_GPU = Path(__file__).parent / "fake_gpu"

PROBES = """
from gpu_suite.device import context
from gpu_suite.device.meter import Meter
from gpu_suite.device.settings import gpu_settings

MiB = 1 << 20
meter = Meter()

def measure(test):
    meter.start()
    test()
    assert meter.settle() is None
    return meter.stop()
"""


def run_script(*parts, prefix=(), **environ):
    """Run the joined parts with warnings as errors. Fails unless they succeed; returns stdout."""
    done = subprocess.run(
        [*prefix, sys.executable, "-W", "error", "-c", "\n".join(map(dedent, parts))],
        env={**os.environ, **environ},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fake_gpu_path():
    return os.pathsep.join(filter(None, [str(FAKE_GPU), os.environ.get("PYTHONPATH")]))


def run_on_fake_gpu(*parts, **environ):
    return run_script(*parts, PYTHONPATH=fake_gpu_path(), **environ)
