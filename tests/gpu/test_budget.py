"""``gpu-suite budget`` against the driver: the same numbers, and the same refused launches."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.cuda_sources import CROWD, capped, kernel

pytestmark = pytest.mark.gpu_required

ROOT = Path(__file__).parents[2]
# Caps on registers: some for each step of the largest block, and all around the first two.
SWEEP = sorted({24, 32, 48, *range(60, 76), 80, 81, 96, 97, 128, 129, 168, 169, 200, 255})


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


def budget(cupy, *words):
    arch = f"sm_{cupy.cuda.Device().compute_capability}"
    command = [sys.executable, "-m", "gpu_suite", "budget", "--json", "--arch", arch, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)["kernels"]


def predicted(row):
    return row["registers"], row["max_block"], row["shared_bytes"], row["local_bytes"]


def reported(function):
    return (
        function.num_regs,
        function.max_threads_per_block,
        function.shared_size_bytes,
        function.local_size_bytes,
    )


def launch_error(cupy, function, block):
    try:
        function((1,), (block,), (cupy.empty(512, "float32"), cupy.int32(0)))
    except cupy.cuda.driver.CUDADriverError as error:
        return error.status
    cupy.cuda.Device().synchronize()
    return None


def compile_all(cupy, paths, *options):
    def build(path):
        module = cupy.RawModule(code=path.read_text(), options=(f"-I{path.parent}", *options))
        module.compile()
        return str(path), module

    with ThreadPoolExecutor(8) as pool:
        return dict(pool.map(build, paths))


@pytest.mark.parametrize(
    ("folder", "debug"), [("kernels", False), ("suites/faults", False), ("suites/faults", True)]
)
def test_every_kernel_of_the_project_has_the_drivers_numbers(cupy, folder, debug):
    flags = ["-G"] if debug else []
    modules = compile_all(cupy, (ROOT / folder).rglob("*.cu"), *flags)
    rows = budget(cupy, ROOT / folder, *flags)
    ours = {(row["file"], row["name"]): predicted(row["debug"] if debug else row) for row in rows}
    drivers = {
        (row["file"], row["name"]): reported(modules[row["file"]].get_function(row["symbol"]))
        for row in rows
    }
    assert ours == drivers
    assert {row["file"] for row in rows} == set(modules)


def test_the_largest_block_launches_and_one_more_thread_does_not(cupy, tmp_path):
    source = CROWD + "".join(map(capped, SWEEP))
    (tmp_path / "sweep.cu").write_text(source)
    module = cupy.RawModule(code=source)
    rows = budget(cupy, tmp_path)
    assert len(rows) == len(SWEEP)
    assert {row["max_block"] for row in rows} == {1024, 896, 768, 640, 512, 384, 256}
    for row in rows:
        function = module.get_function(row["symbol"])
        assert predicted(row) == reported(function), row["name"]
        assert launch_error(cupy, function, row["max_block"]) is None
        if row["max_block"] < 1024:
            assert launch_error(cupy, function, row["max_block"] + 1) == 701


@pytest.mark.parametrize("block", [100, 101, 1024, 1025])
def test_a_refused_launch_gives_the_predicted_code(cupy, tmp_path, block):
    source = CROWD + kernel("bounded", 8, "__launch_bounds__(100)") + kernel("heavy", 90)
    (tmp_path / "pair.cu").write_text(source)
    module = cupy.RawModule(code=source)
    rows = budget(cupy, tmp_path, "--block", str(block))
    assert {row["name"]: row["code"] for row in rows} == {
        name: launch_error(cupy, module.get_function(name), block) for name in ("bounded", "heavy")
    }


def test_it_reads_the_cache_that_cupy_wrote(cupy, tmp_path, monkeypatch):
    script = """
import cupy
code = "template <class T> __global__ void fill(T* x) { x[threadIdx.x] = 1; }"
module = cupy.RawModule(code=code, name_expressions=["fill<double>"])
print(module.get_function("fill<double>").num_regs)
cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")(cupy.empty(4))
"""
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUPY_CACHE_SAVE_CUDA_SOURCE", "1")
    registers = int(subprocess.check_output([sys.executable, "-c", script]))
    rows = {row["name"]: row for row in budget(cupy, tmp_path)}
    assert rows["void fill<double>(double*)"]["registers"] == registers
    assert any(name.startswith("twice") for name in rows)
