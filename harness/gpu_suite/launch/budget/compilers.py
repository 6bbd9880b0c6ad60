"""Turn CUDA C++ and PTX into cubins, with no driver and no card."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from gpu_suite.errors import BadInput
from gpu_suite.launch.budget.headers import STAND_INS

CARRIER = "gpu_suite_carrier"  # a kernel of ours, which `assemble` may add to the PTX's own

_INSTALL = "pip install 'pytest-gpu-suite[cuda13]' (or [cuda12])"
_HOST_CODE = re.compile(r"<<<|\bint\s+main\s*\(|\bcuda(?:Malloc|Memcpy|Stream_t|Error_t)")
_MISSING_HEADER = re.compile(r'cannot open source file "([^"]+)"')


class CompileError(Exception):
    """The compiler refused its input. The message holds its log, unchanged."""


class NeedsHostCompiler(CompileError):
    """NVRTC refused a source that has host code or needs the host's C++ library."""


class NoCompiler(BadInput):
    """No file can be compiled as asked, so it is said once."""


def compile_nvrtc(
    source: str, name: str, arch: str, options: Sequence[str], instances: Sequence[str]
) -> bytes:
    """Compile as CuPy's RawKernel does, since its options change the registers too."""
    nvrtc = _nvrtc()
    _check_arch(nvrtc, arch)
    words = [f"--gpu-architecture={arch}", *options, *_header_options()]
    for spellings, default in (
        (("ftz",), "-ftz=true"),
        (("std",), "--std=c++17"),
        (("default-device", "device-as-default-execution-space"), "-default-device"),
    ):
        if not any(option.lstrip("-").startswith(spellings) for option in options):
            words.append(default)
    headers: dict[bytes, bytes] = {}
    while True:
        try:
            return _compile(nvrtc, source, name, words, instances, headers)
        except CompileError as error:
            missing = "".join(_MISSING_HEADER.findall(str(error))[:1])
            # Only what is not found: a project's own header of that name comes first.
            if missing in STAND_INS and missing.encode() not in headers:
                headers[missing.encode()] = STAND_INS[missing].encode()
            elif _HOST_CODE.search(source) or missing.isidentifier():
                raise NeedsHostCompiler(str(error)) from None
            else:
                raise


def _compile(
    nvrtc: Any,
    source: str,
    name: str,
    words: Sequence[str],
    instances: Sequence[str],
    headers: dict[bytes, bytes],
) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(), os.fsencode(name), len(headers), list(headers.values()), list(headers)
    )
    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(words), list(map(os.fsencode, words)))
        if status:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise CompileError(log.decode(errors="replace").rstrip("\0\n") or status.name)
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def has_nvcc() -> bool:
    return _find_tool("nvcc") is not None


def compile_nvcc(path: Path, arch: str, options: Sequence[str], instances: Sequence[str]) -> bytes:
    nvcc = _find_tool("nvcc")
    if nvcc is None:
        raise NoCompiler("--nvcc needs the CUDA toolkit's nvcc on PATH or under CUDA_HOME")
    command = [nvcc, "-cubin", f"-arch={arch}", *options]
    # Naming a template's instance in host code makes nvcc emit it.
    uses = "".join(f"void* gpu_suite_{i} = (void*){name};\n" for i, name in enumerate(instances))
    return _run(command, "input.cu", f'#include "{path.resolve()}"\n{uses}'.encode())


def assemble(ptx: bytes, arch: str) -> bytes:
    """Assemble PTX with the toolkit's ptxas, or else with the one inside NVRTC."""
    ptx = ptx.rstrip(b"\0")
    ptxas = _find_tool("ptxas")
    if ptxas is None:
        return _assemble_with_nvrtc(ptx, arch)
    try:
        return _run([ptxas, f"-arch={arch}"], "input.ptx", ptx)
    except CompileError as refusal:
        try:  # the toolkit may be older than the PTX or the card, where pip's NVRTC is not
            return _assemble_with_nvrtc(ptx, arch)
        except (CompileError, BadInput):
            raise refusal from None


def _assemble_with_nvrtc(ptx: bytes, arch: str) -> bytes:
    """NVRTC takes PTX only as inline assembly, so it rides in a kernel that it closes early.

    nvJitLink takes PTX directly, but as relocatable code: a kernel that calls a function then
    gets other registers than the driver gives it.
    """
    module = re.sub(r"(?m)^[ \t]*\.(version|target|address_size)\b.*", "", ptx.decode("latin-1"))
    text = re.sub(r"[^ -~\n\t]", " ", f"ret;\n}}\n{module}\n.func {CARRIER}_end()\n{{\n")
    source = f'extern "C" __global__ void {CARRIER}() {{ asm volatile({json.dumps(text)}); }}'
    debug = re.search(rb"(?m)^\s*\.target.*\bdebug\b", ptx)
    return compile_nvrtc(source, "input.ptx", arch, ["--ptxas-options=-g"] if debug else [], [])


def _run(command: list[str], name: str, content: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gpu-suite-") as folder:
        given, made = Path(folder, name), Path(folder, "output.cubin")
        given.write_bytes(content)
        done = subprocess.run(
            [*command, str(given), "-o", str(made)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if done.returncode or not made.exists():
            log = done.stdout.decode(errors="replace").replace(folder + os.sep, "").rstrip()
            raise CompileError(log or f"{command[0]} ended with status {done.returncode}")
        return made.read_bytes()


def _find_tool(name: str) -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    if not any(homes):
        homes = ["/usr/local/cuda"]
    folders = os.pathsep.join(os.path.join(home, "bin") for home in homes if home)
    return shutil.which(name) or shutil.which(name, path=folders)


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except Exception as error:  # the bindings' versions differ in what they raise
        other = ", or add --nvcc" if has_nvcc() else ""
        raise NoCompiler(f"compiling needs NVRTC: {_INSTALL}{other}") from error
    return nvrtc


def _check_arch(nvrtc: Any, arch: str) -> None:
    known = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    if arch.rstrip("af") not in known:
        _, major, minor = nvrtc.nvrtcVersion()
        raise NoCompiler(
            f"NVRTC {major}.{minor} cannot compile for {arch}, only for {', '.join(known)}. "
            "NVRTC 12 (the extra `cuda12`) goes back to sm_50, and binaries need no compiler."
        )


@cache
def _header_options() -> list[str]:
    """CuPy's headers and CUDA's, found without importing CuPy."""
    folders: list[str | Path | None] = []
    cupy = importlib.util.find_spec("cupy")
    if cupy and cupy.origin:
        own = Path(cupy.origin).parent / "_core" / "include"
        folders += [own / "cupy" / "_cccl" / part for part in ("cub", "thrust", "libcudacxx")]
        folders.append(own)
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:  # old bindings come without it
        folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    else:
        folders += map(find_nvidia_header_directory, ("cudart", "cccl"))
    return [f"-I{folder}" for folder in folders if folder and os.path.isdir(folder)]


def _fetch(measure: Any, copy: Any, program: Any) -> bytes:
    buffer = bytearray(measure(program)[1])
    if buffer:
        copy(program, buffer)
    return bytes(buffer)
