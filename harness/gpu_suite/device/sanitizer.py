"""Runs a worker under compute-sanitizer, and reads what that reports."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

from gpu_suite.device import libraries
from gpu_suite.device.launches import plain_name
from gpu_suite.model.failures import plain_error
from gpu_suite.model.records import Error

_LOG = "GPU_SUITE_SANITIZER_LOG"
_UNPOOLED = ("memcheck", "initcheck")  # inside a pool's block every access is legal
_KEPT_SOURCE = re.compile(r"(kernel-[0-9a-f]{8}\.cu):(\d+)")
_REFUSAL = r"(?:Error|Internal Sanitizer Error): (?!process didn|Race reported)(.+)"
_NO_REPORT = re.compile(
    rf"COMPUTE-SANITIZER|\w+ SUMMARY|Warning|Target application|Error: process didn|{_REFUSAL}"
)
_FRAME = re.compile(r" at (?:0x\w+ in )?(.+?)\+0x[0-9a-f]+(?: in (.+?:\d+))?")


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


def command(tool: str, log: Path) -> tuple[list[str], dict[str, str]]:
    """What to put before a worker's interpreter, and what to add to its environment."""
    log = log.absolute()
    prefix = [
        find() or "compute-sanitizer",
        *("--tool", tool),
        *("--log-file", str(log).replace("%", "%%")),
        *("--launch-timeout", "0"),  # imports can take minutes before CUDA starts
        *("--report-api-errors", "no"),  # libraries provoke harmless ones, and so do our probes
        *("--show-backtrace", "device"),
        *("--strip-paths", "no"),
        *("--print-level", "error"),
        *("--print-limit", "3"),
    ]
    if tool == "memcheck":
        prefix += "--padding", "512"  # or an overrun lands in the next allocation, which is allowed
    kinds = libraries.KINDS if tool in _UNPOOLED else ()
    return prefix, {_LOG: str(log)} | {k: v for kind in kinds for k, v in kind.unpooled.items()}


def own_log(_environ: dict[str, str] = dict(os.environ)) -> Path:  # noqa: B006
    """In the worker, whatever a test has done to the environment since."""
    return Path(_environ[_LOG])


def prepare(tool: str) -> None:
    """In the worker, before any conftest."""
    sources = Path(f"{own_log()}.sources")
    libraries.for_each(lambda library: library.under_sanitizer(sources, tool in _UNPOOLED))


def read(log: Path) -> Error | None:
    """The first report in the log, or None if it has none."""
    from gpu_suite.launch.reader import root_error

    text = _text(log)
    heads = re.finditer(r"^=+ (\S.*)((?:\n=+  +\S.*)*)", text, re.M)
    if (report := next((head for head in heads if not _NO_REPORT.match(head[1])), None)) is None:
        return None
    error = root_error(report[0])
    if error is None or error["kind"] == "other":  # CUDA has no error for it
        words = _FRAME.sub("", " ".join([report[1], *re.findall(r"and \w+ access", report[2])]))
        error = plain_error("sanitizer", words.removeprefix("Error: "))
    if frame := _FRAME.search(report[0]):
        error["kernel"] = error["kernel"] or plain_name(frame[1])
        error.update({"source": frame[2]} if frame[2] else {})
    if kept := _KEPT_SOURCE.search(error.get("source", "")):
        name, line = kept[1], int(kept[2])
        error["source"] = f"<source of {error['kernel']}>:{line}"
        for code in _text(Path(f"{log}.sources", name)).split("\n")[line - 1 : line]:
            if code.strip():
                error["detail"] = f"line {line}: {code.strip()[:200]}"
    if "source" in error:
        error["kernel_source"] = error["source"]
        error["source"] = os.path.basename(error["source"])
    return error


def refusal(log: Path) -> str | None:
    """Why the sanitizer checked nothing, so that an empty result is not taken for a clean one."""
    text = _text(log)
    if stated := re.search(rf"^=+ {_REFUSAL}", text, re.M):
        return f"compute-sanitizer: {stated[1].strip()}"
    return None if "COMPUTE-SANITIZER" in text else "compute-sanitizer did not start"


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
