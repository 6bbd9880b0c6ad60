"""No state raises a false alarm. `make demo` shows that each catches its fault."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_suite.device.states import BUILT_IN

pytestmark = pytest.mark.gpu_required

# Compiling everything again would take longer than all the other states together.
RECOMPILING = {"cold-start", "debug-build"}
CASES = {
    "cupy": [name for name in BUILT_IN if name not in RECOMPILING],
    "torch": ["dirty-memory", "side-stream", "slow-streams", "few-sms", "gc-storm"],
}


@pytest.mark.parametrize("library", CASES)
def test_healthy_tests_stay_green(library, tmp_path):
    pytest.importorskip(library)
    suite = Path(__file__).with_name(f"healthy_{library}.py")
    command = [sys.executable, "-m", "pytest", suite, "--gpu-suite", "--gpu-mode=triage"]
    command += [f"--gpu-states={','.join(CASES[library])}"]
    command += [f"--gpu-store={tmp_path / 'store'}", f"--gpu-json={tmp_path / 'result.json'}"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr

    result = json.loads((tmp_path / "result.json").read_bytes())
    assert {entry["verdict"] for entry in result["tests"]} == {"passed"}
    not_run = {item["what"] for item in result["run"]["not_run"]}
    assert not_run <= {"other-device", "low-memory"}  # one card; a card that others are using
    ran = 1 + len(CASES[library]) - len(not_run)
    assert result["cost"]["executions"] >= ran * len(result["tests"])
