"""What the benchmarks of whole pytest runs share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

ROOT = Path(__file__).absolute().parents[1]
PYTEST = (sys.executable, "-m", "pytest", "-q")
_PEERS = ("pytest==8.4.2", "pytest-forked", "pytest-bisect-tests", "detect-test-pollution")


class Measured(NamedTuple):
    seconds: float
    output: str
    peak_bytes: int  # of all its processes together, shared pages counted once; 0 unless asked for


@contextmanager
def suite(files: Mapping[str, str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        for name, text in {"pytest.ini": "[pytest]\n", **files}.items():
            Path(folder, name).write_text(text)
        yield Path(folder)


def cases(files: int, each: int, body: str, head: str = "import time") -> dict[str, str]:
    text = f"import pytest\n{head}\n@pytest.mark.parametrize('n', range({each}))\n"
    return {f"test_{n:04}.py": f"{text}def test(n):\n    {body}\n" for n in range(files)}


def _memory(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (leader := psutil.Process(pid), *leader.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(
    command: Sequence[str],
    folder: Path,
    plugins: str | None = "",
    status: int = 0,
    memory: bool = False,
) -> Measured:
    """Only `plugins` are loaded, so that no side pays for what else is installed. None: all."""
    environ = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    if plugins is not None:
        environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": plugins}
    environ["PATH"] = os.path.dirname(command[0]) + os.pathsep + environ["PATH"]
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5 if memory else None)
            peak = max(peak, _memory(process.pid)) if memory else 0
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    assert process.returncode == status, f"{command} exited {process.returncode}:\n{output[-3000:]}"
    return Measured(seconds, output, peak)


def ours(folder: Path, *options: str, python: str = sys.executable, **how) -> Measured:
    """With a store of its own each time, so that no run times another's slow tests again."""
    with tempfile.TemporaryDirectory() as store:
        command = [python, *PYTEST[1:], "--gpu-suite", f"--gpu-store={store}", *options]
        return measure(command, folder, **{"plugins": "gpu_suite.plugin"} | how)


def medians(rounds: int, *sides) -> list[float]:
    """Of each side's seconds. They take turns, so that all meet the same machine."""
    times = [[side().seconds for side in sides] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def peers() -> str:
    """The Python of an environment with this checkout and its peers, which need pytest 8."""
    folder = ROOT / ".gpu-suite" / "peers"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_PEERS, "-e", ROOT], check=True)
        (folder / "ready").touch()
    return str(python)


def table() -> None:
    print("| Case | Target | Measured | Beside it |\n|---|---|---|---|", flush=True)


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
