"""The sanitizer's states, with a stand-in for the tool and reports in the real one's words."""

import os

import pytest

from gpu_suite.device import sanitizer
from gpu_suite.launch.reader import root_error

TOOL = """#!/bin/sh
echo '========= COMPUTE-SANITIZER' > "$GPU_SUITE_SANITIZER_LOG"
while [ "${1#--}" != "$1" ]; do shift 2; done
exec "$@"
"""
# Numba's names have the module before them, and a tag of its options behind.
AT = "at ops::k[abi:v1,cw51cXTLSUwv1sDUaKthqaNgoKmjgMVu](Array<int, (int)1, C>, long long)+0x2b0"
THREAD = f"=========     {AT} in /src/ops.py:13\n=========     by thread (1,0,0) in block (8,0,0)\n"
REPORTS = {
    "Invalid __global__ read of size 4 bytes": "illegal-address",
    "Uninitialized __global__ memory read of size 4 bytes": "sanitizer",
    "Barrier error detected. Divergent thread(s) in warp.": "sanitizer",
}


def read(folder, report):
    (log := folder / "log").write_text(f"========= COMPUTE-SANITIZER\n========= {report}")
    error = sanitizer.read(log)
    return error["kind"], error["kernel"], error["kernel_source"], error["message"]


@pytest.mark.parametrize("head", REPORTS)
def test_a_report_gives_its_kernel_and_line(head, tmp_path):
    assert read(tmp_path, f"{head}\n{THREAD}") == (REPORTS[head], "k", "/src/ops.py:13", head)
    assert sanitizer.read(tmp_path / "log")["source"] == "ops.py:13"


def test_a_race_gives_its_first_access(tmp_path):
    report = (
        f"Error: Race reported between Write access {AT} in ops.py:14\n"
        f"=========     and Read access {AT} in ops.py:20 [16384 hazards]\n"
    )
    words = "Race reported between Write access and Read access"
    assert read(tmp_path, report) == ("sanitizer", "k", "ops.py:14", words)


def test_explain_knows_numbas_names_too():
    assert root_error(f"========= {next(iter(REPORTS))}\n{THREAD}")["kernel"] == "k"


def test_a_report_goes_to_its_test_once(suite):
    report = f"========= Barrier error detected. Invalid arguments.\n{THREAD}"
    suite.write(
        {"bin/compute-sanitizer": TOOL},
        test_a=f"""
        import os

        def test_before(): pass
        def test_reported():
            with open(os.environ.get("GPU_SUITE_SANITIZER_LOG", os.devnull), "a") as log:
                log.write({report!r} * 3)
        def test_after(): pass
        """,
    )
    (suite.path / "bin" / "compute-sanitizer").chmod(0o755)
    suite.use_fake_gpu()
    suite.environ["PATH"] = f"{suite.path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    result = suite.run("--gpu-mode=sequence", "--gpu-bisect-time=0", "--gpu-states=synccheck")
    before, reported, after = result.json["tests"]
    assert (before["verdict"], after["verdict"], result.status) == ("passed", "passed", 1)
    assert (reported["states"], reported["error"]["kernel"]) == (["synccheck"], "k")
    assert reported["summary"].endswith("under synccheck. No replay has told that from chance.")
