"""The catalogue and the launch arithmetic, held to what NVIDIA installs."""

import shutil
import subprocess
import sys

import pytest

from gpu_suite.launch import catalogue, occupancy
from gpu_suite.launch.codes import CODES, STICKY


@pytest.fixture(scope="module")
def runtime():
    return pytest.importorskip("cuda.bindings.runtime")


def test_numbers_and_names_are_those_of_the_bindings(runtime):
    from cuda.bindings.driver import CUresult

    for enum, prefix, field in (
        (runtime.cudaError_t, "cudaError", "runtime_name"),
        (CUresult, "CUDA_ERROR_", "driver_name"),
    ):
        theirs = {int(member): member.name for member in enum}
        ours = {n: prefix + getattr(c, field) for n, c in CODES.items() if getattr(c, field)}
        shared = ours.keys() & theirs.keys()  # older bindings lack the newest codes
        assert len(shared) > 0.85 * len(ours)
        assert {n: ours[n] for n in shared} == {n: theirs[n] for n in shared}


def test_messages_are_the_runtimes(runtime):
    for member in runtime.cudaError_t:
        if int(member) in CODES:
            message = runtime.cudaGetErrorString(member)[1].decode()
            assert message.startswith(CODES[int(member)].message)


def test_fatal_codes_are_those_that_the_bindings_say_need_a_new_process(runtime):
    documented = {int(m) for m in runtime.cudaError_t if "relaunched" in (m.__doc__ or "")}
    if not documented:
        pytest.skip("these bindings do not document their errors")
    assert documented == STICKY & set(map(int, runtime.cudaError_t))


def test_every_code_is_explained_and_an_unknown_one_is_kept():
    for number in (*CODES, 12345):
        error = catalogue.from_code(number)
        assert error["code"] == number and error["meaning"] and error["advice"]
        assert str(number) in error["message"]


def test_what_workers_import_loads_nothing_heavy():
    script = (
        "import sys\nfrom gpu_suite.launch import catalogue, occupancy, reader\n"
        "heavy = {'cuda.bindings', 'numpy', 'pyarrow', 'ahocorasick_rs', 'cxxfilt'}\n"
        "print(heavy & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_sum_reads_as_a_sentence():
    words = "96 registers \N{MULTIPLICATION SIGN} 1,024 threads; at most 640 fit"
    assert occupancy.launch_sum(96, 1024, "sm_90") == words


@pytest.mark.parametrize("arch", ["sm_53", "sm_90"])
def test_the_most_registers_for_a_block_is_the_inverse_of_the_largest_block(arch):
    for block in range(1, 1025):
        most = occupancy.max_registers(block, arch)
        assert occupancy.max_block(most, arch) >= block
        assert most == 255 or occupancy.max_block(most + 1, arch) < block


CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int arch, registers;
    while (scanf("%d %d", &arch, &registers) == 2) {
        cudaOccDeviceProp card;
        card.computeMajor = arch / 10, card.computeMinor = arch % 10;
        card.maxThreadsPerBlock = card.maxThreadsPerMultiprocessor = 1024;
        card.regsPerBlock = arch == 53 || arch == 62 ? 32768 : 65536;
        card.regsPerMultiprocessor = 65536;
        card.warpSize = 32, card.numSms = 1;
        card.sharedMemPerBlock = card.sharedMemPerBlockOptin = 49152;
        card.sharedMemPerMultiprocessor = 65536;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
        cudaOccDeviceState state;
        cudaOccResult result;
        int block = 1024;
        for (; block > 0; block -= 32) {
            if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, block, 0))
                return 1;
            if (result.blockLimitRegs > 0) break;
        }
        printf("%d\\n", block);
    }
}
"""


def test_the_largest_block_is_that_of_nvidias_calculator(tmp_path):
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if not headers or not shutil.which("g++"):
        pytest.skip("needs CUDA's headers and g++")
    program = tmp_path / "calculator"
    build = ["g++", "-x", "c++", f"-I{headers}", "-", "-o", program]
    subprocess.run(build, input=CALCULATOR, text=True, check=True)
    archs = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 120)
    pairs = [(arch, registers) for arch in archs for registers in range(1, 256)]
    question = "".join(f"{arch} {registers}\n" for arch, registers in pairs)
    answer = subprocess.check_output([program], input=question, text=True)
    assert [occupancy.max_block(r, f"sm_{a}") for a, r in pairs] == list(map(int, answer.split()))
