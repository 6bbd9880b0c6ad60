import os
import subprocess
import sys
import time

import pytest

from gpu_suite.watch import host
from gpu_suite.watch.host import HostMeter

MIB = 2**20
pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")


def measure(meter, action):
    meter.start()
    kept = action()
    return meter.stop(), kept


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="cannot reset the peak")
def test_each_test_has_its_own_peak():
    meter = HostMeter()
    large, _ = measure(meter, lambda: len(b"x" * (160 * MIB)))
    small, _ = measure(meter, lambda: len(b"x" * (60 * MIB)))
    idle, _ = measure(meter, lambda: None)
    base = idle["host_peak_bytes"]
    assert large["host_peak_bytes"] - base == pytest.approx(160 * MIB, abs=10 * MIB)
    assert small["host_peak_bytes"] - base == pytest.approx(60 * MIB, abs=10 * MIB)


def test_grown_is_what_the_test_kept():
    meter = HostMeter()
    measure(meter, lambda: b"x" * (60 * MIB))
    assert meter.grown == pytest.approx(60 * MIB, abs=10 * MIB)


def test_cpu_time_counts_children_but_not_sleep():
    meter = HostMeter()
    spin = "import time\nwhile time.process_time() < 0.2: pass"
    busy, _ = measure(meter, lambda: subprocess.run([sys.executable, "-c", spin], check=True))
    asleep, _ = measure(meter, lambda: time.sleep(0.2))
    assert busy["cpu_seconds"] >= 0.19
    assert asleep["cpu_seconds"] < 0.15


def test_without_proc_what_is_unknown_is_missing(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "_PROC", str(tmp_path / "absent"))
    len(b"x" * (60 * MIB))  # so that the next test sets no record
    meter = HostMeter()
    row, _ = measure(meter, lambda: None)
    assert (row["host_peak_bytes"], meter.grown) == (None, None)
    assert row["cpu_seconds"] >= 0
