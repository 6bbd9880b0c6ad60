"""Without a GPU, ``budget`` foresees each refused launch of the fault suite."""

import json
import runpy
from pathlib import Path

import pytest

from gpu_suite.commands.main import main

FAULTS = Path(__file__).parents[2] / "suites" / "faults"
LAUNCHED_WITH = {
    "batch_norm_backward": 512,
    "batch_norm_half": 1024,
    "residual_fused": 1024,
    "roi_pool": 1024,
}


def test_each_701_of_the_demo_is_predicted(capsys):
    pytest.importorskip("cupy", reason="its extra brings NVRTC")
    faults = runpy.run_path(str(FAULTS / "expectations.py"))["FAULTS"]
    refused = {fault.kernel: fault for fault in faults if fault.kind == "launch-resources"}
    assert refused.keys() == LAUNCHED_WITH.keys()
    assert main(["budget", str(FAULTS), "--block", "1024", "--debug", "--json"]) == 1
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["kernels"]}
    for name, block in LAUNCHED_WITH.items():
        row = rows[name]
        if refused[name].state == "debug-build":
            assert row["max_block"] >= block
            row = row["debug"]
        assert row["max_block"] < block, name
        assert row["code"] == 701
    assert rows["broadcast_add"]["fits"]  # the witness
