"""Run `pytest --gpu-suite` on a small CuPy suite, on the real card or on the fake one."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import gpu_suite
from gpu_suite.device.inventory import inventory

AS_THEY_COME = ("--gpu-mode=sequence", "--gpu-bisect-time=0")  # no replays

# Real code for a card. The comments make the fake one act alike.
KERNELS = '''
import cupy, pytest

def kernel(name, body):
    return cupy.RawKernel('extern "C" __global__ void %s(int* p) {\\n%s\\n}' % (name, body), name)

def launch(k, threads=1):
    k((1,), (threads,), (memory := cupy.zeros(128, "i4"),))
    return memory

fine = kernel("fine", "*p = 1;")
wild = kernel("wild", "p[1LL << 40] = 1;  // fault: 700")
naps = kernel("naps", """unsigned long long start, now;  // milliseconds: 2
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 2000000);""")
'''


@dataclass
class Finished:
    folder: Path
    status: int
    output: str
    result: dict

    def __repr__(self):
        return self.output

    def __getitem__(self, name):
        return next(entry for entry in self.result["tests"] if _name(entry["nodeid"]) == name)

    @property
    def findings(self):
        """The verdict of every test that did not pass."""
        entries = [entry for entry in self.result["tests"] if entry["verdict"] != "passed"]
        return {_name(entry["nodeid"]): entry["verdict"] for entry in entries}

    @property
    def not_run(self):
        return {item["what"]: item["reason"] for item in self.result["run"]["not_run"]}

    @property
    def frames(self):
        return gpu_suite.load(self.folder / "store")

    def executions(self, phase):
        """That phase's rows, by the test's name."""
        rows = self.frames.executions
        rows = rows[rows["phase"] == phase]
        return rows.set_index(rows["nodeid"].astype(str).map(_name))

    def line(self, place):
        """The text at a place such as `test_it.py:12`."""
        path, _, number = place.rpartition(":")
        return (self.folder / path).read_text().splitlines()[int(number) - 1]


def _name(nodeid):
    return nodeid.partition("::")[2]


def write_suite(folder, *parts):
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text("\n".join(map(dedent, parts)))


def start(folder, *options, **environ):
    """Start a run in `folder`. No other plugin is loaded, which keeps each worker quick."""
    command = [sys.executable, "-m", "pytest", "--gpu-suite", "--gpu-store=store"]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "gpu_suite.plugin"}
    return subprocess.Popen(
        [*command, "--gpu-json=result.json", *map(str, options)],
        cwd=folder,
        env=kept | plugins | {"OPENBLAS_NUM_THREADS": "1"} | environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(folder, *options, **environ):
    answer = folder / "result.json"
    answer.unlink(missing_ok=True)
    with start(folder, *options, **environ) as process:
        output = process.communicate()[0]
    print(output)  # pytest shows it if the test fails
    result = json.loads(answer.read_bytes()) if answer.exists() else {}
    return Finished(folder, process.returncode, output, result)


def on_workers(folder, workers, *options, **files):
    """Each file runs on a worker of its own, and all on the first card."""
    (folder / "pytest.ini").write_text("[pytest]\n")
    for name, parts in files.items():
        (folder / f"{name}.py").write_text("\n".join(map(dedent, [KERNELS, *parts])))
    options = "-p", "xdist.plugin", f"-n{workers}", "--dist=loadfile", *options
    return run(folder, *options, CUDA_VISIBLE_DEVICES=inventory().cards[0].selector)
