"""Replay a test under compute-sanitizer, to get the kernel and source line of a bad access."""

import functools
import os
import re
import shutil
import sysconfig
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_suite.device.imports import when_imported
from gpu_suite.model.records import Error

_SOURCES = "GPU_SUITE_KERNEL_SOURCES"
_KEPT_SOURCE = re.compile(r"(cupy-[0-9a-f]{8}\.cu):(\d+)")


def find() -> str | None:
    """The program: on PATH, in the CUDA toolkit, or from NVIDIA's wheel."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        *os.get_exec_path(),
        *(Path(toolkit, "bin") for toolkit in toolkits if toolkit),
        *Path(sysconfig.get_path("platlib"), "nvidia").glob("*/bin"),
    ]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(map(str, folders)))


def missing() -> str | None:
    """Why the sanitizer cannot be used, and how to get it."""
    if find():
        return None
    return (
        "compute-sanitizer was not found: install the CUDA toolkit or its package "
        "cuda-sanitizer-api, and put it on PATH or set CUDA_HOME"
    )


def command(log: Path) -> tuple[list[str], dict[str, str]]:
    """What to put before a worker's interpreter, and what to add to its environment."""
    log = log.absolute()
    prefix = [
        find() or "compute-sanitizer",
        *("--tool", "memcheck"),
        *("--log-file", str(log).replace("%", "%%")),
        *("--padding", "512"),  # or an overrun lands in the next allocation, which is allowed
        *("--report-api-errors", "no"),  # libraries provoke harmless ones, and so do our probes
        *("--show-backtrace", "device"),
        *("--print-limit", "3"),
    ]
    return prefix, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", _SOURCES: f"{log}.sources"}


def disable_pools() -> None:
    """In the worker: inside a pool's block every access is legal, so CuPy must do without."""
    when_imported("cupy", _prepare_cupy)


def _prepare_cupy(cupy: Any) -> None:
    with suppress(AttributeError):
        cupy.cuda.set_allocator(None)
        compile_module = cupy.cuda.compiler._compile_module_with_cache
        folder = os.environ.get(_SOURCES)

        @functools.wraps(compile_module)
        def with_lines(source: str, options: tuple[str, ...] = (), *rest: Any, **named: Any) -> Any:
            if not {"-G", "--device-debug", "-lineinfo", "--generate-line-info"} & set(options):
                options = (*options, "-lineinfo")
            return compile_module(_kept(source, folder), options, *rest, **named)

        cupy.cuda.compiler._compile_module_with_cache = with_lines


def _kept(source: str, folder: str | None) -> str:
    """CuPy compiles from a temporary file. Keep a copy, and have the line numbers point to it."""
    if folder is None:
        return source
    content = source.encode(errors="replace")
    name = f"cupy-{zlib.crc32(content):08x}.cu"
    with suppress(OSError):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, name).write_bytes(content)
    return f'#line 1 "{name}"\n{source}'


def read(log: Path) -> Error | None:
    """The first error in the log, or None if it has none."""
    from gpu_suite.launch.reader import root_error

    error = root_error(_text(log))
    if error is not None and (kept := _KEPT_SOURCE.search(error.get("source", ""))):
        name, line = kept[1], int(kept[2])
        error["source"] = f"<source of {error['kernel']}>:{line}"
        for text in _text(Path(f"{log}.sources", name)).split("\n")[line - 1 : line]:
            if text.strip():
                error["detail"] = f"line {line}: {text.strip()[:200]}"
    return error


def refusal(log: Path) -> str | None:
    """Why the sanitizer checked nothing, so that an empty result is not taken for a clean one."""
    text = _text(log)
    if stated := re.search(
        r"^=+ (?:Error|Internal Sanitizer Error): (?!process didn)(.+)", text, re.M
    ):
        return f"compute-sanitizer: {stated[1].strip()}"
    return None if "COMPUTE-SANITIZER" in text else "compute-sanitizer did not start"


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
