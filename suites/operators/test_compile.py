"""Every kernel compiles, for every dtype, and fits its block. No GPU needed."""

import re

import pytest

from gpu_suite_kernels.sources import FOLDER, OPTIONS, source_text

try:
    import cupy
except ImportError:
    cupy = None

BLOCK = 256
REGISTERS_IN_A_BLOCK = 65_536

ACCUMULATORS = "f32 f64"
DTYPES = "f16 f32 f64"
ACCESSES = "f16 f16x8 f32 f32x4 f64 f64x2"


def named(stems, suffixes, prefix=""):
    return {f"{prefix}{stem}_{suffix}" for stem in stems.split() for suffix in suffixes.split()}


KERNELS = {
    "batch_norm.cu": (
        named("moments forward", ACCESSES, "batch_norm_")
        | named("sums input", ACCESSES, "batch_norm_backward_")
        | named("statistics backward_parameters", ACCUMULATORS, "batch_norm_")
    ),
    "broadcast.cu": named("broadcast_add", ACCESSES),
    "convolution.cu": named("extract_patches fold_patches", DTYPES),
    "cross_entropy.cu": named("cross_entropy cross_entropy_backward", DTYPES),
    "elementwise.cu": (
        named("fill add sgd relu sigmoid square tanh", DTYPES)
        | named("relu_backward sigmoid_backward square_backward tanh_backward", DTYPES)
    ),
    "reduction.cu": named("sum_bands sum_finish", DTYPES),
    "residual.cu": named("forward backward_sums", ACCESSES, "residual_"),
    "roi_pool.cu": named("roi_pool roi_pool_backward", DTYPES),
}


@pytest.mark.parametrize("file", sorted(path.name for path in FOLDER.glob("*.cu")))
def test_every_kernel_compiles_and_fits_its_block(file):
    """With a card, CuPy builds for that card and may use its cache. Without, NVRTC for sm_90."""
    registers = registers_on_the_card(file) if card_present() else registers_from_nvrtc(file)
    assert registers.keys() == KERNELS[file]
    assert max(registers.values()) * BLOCK <= REGISTERS_IN_A_BLOCK


def card_present():
    try:
        return cupy is not None and cupy.cuda.runtime.getDeviceCount() > 0
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def registers_on_the_card(file):
    from gpu_suite_kernels.operators.launch import kernel

    kernels = {name: kernel(file, name) for name in KERNELS[file]}
    assert {each.max_threads_per_block for each in kernels.values()} == {BLOCK}
    return {name: each.num_regs for name, each in kernels.items()}


def registers_from_nvrtc(file):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    pathfinder = pytest.importorskip("cuda.pathfinder")
    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
        headers = pathfinder.find_nvidia_header_directory("cudart")
    except pathfinder.DynamicLibNotFoundError:
        headers = None
    if headers is None:
        pytest.skip("needs NVRTC and CUDA's headers: install the extra cuda12 or cuda13")

    options = [*OPTIONS, "-arch=sm_90", "--ptxas-options=-v", f"-I{headers}"]
    _, program = nvrtc.nvrtcCreateProgram(source_text(file).encode(), file.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        buffer = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, buffer)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

    log = buffer.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert "warning" not in log
    entries = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL)
    return {name: int(count) for name, count in entries}
