"""Write a small suite in a folder of its own, and run the real commands on it."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

from support.scripts import fake_gpu_path

# What would make a run here behave unlike one on a user's machine.
_UNSET = ("GITHUB_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "CI", "FORCE_COLOR", "PY_COLORS")


@dataclass
class Result:
    status: int
    out: str
    err: str
    json: dict | None = None

    @property
    def text(self):
        return self.out + self.err

    @property
    def tests(self):
        """The entries of the JSON, by the last part of their ids."""
        assert self.json is not None, self.text
        return {entry["nodeid"].split("::", 1)[-1]: entry for entry in self.json["tests"]}

    @property
    def verdicts(self):
        return {name: entry["verdict"] for name, entry in self.tests.items()}

    @property
    def counts(self):
        """pytest's last line, as {"passed": 3}."""
        last = self.out.strip().splitlines()[-1]
        return {word: int(n) for n, word in re.findall(r"(\d+) ([a-z]+(?: passed| failed)?)", last)}


class Suite:
    """Only our plugin and those in `plugins` are loaded: the others would triple each start."""

    def __init__(self, path: Path):
        self.path = path
        path.mkdir()
        self.plugins = ["gpu_suite.plugin"]
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(_UNSET)}
        self.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUDA_VISIBLE_DEVICES": ""}
        self.environ["PYTEST_DEBUG_TEMPROOT"] = str(path.parent)
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files=(), /, **modules):
        """`write(test_a="...")` for a Python file at the top; a dictionary for any other path."""
        for name, text in {**dict(files), **{f"{k}.py": v for k, v in modules.items()}}.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")

    def use_fake_gpu(self, **machine):
        """See `fake_card.py` for the variables that describe the machine."""
        self.environ.pop("CUDA_VISIBLE_DEVICES")
        self.environ |= {"PYTHONPATH": fake_gpu_path(), **machine}

    def start(self, *words, **options):
        environ = self.environ | {"PYTEST_PLUGINS": ",".join(self.plugins)}
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen(
            [sys.executable, "-P", "-m", *map(str, words)],
            **{"cwd": self.path, "env": environ, "text": True, "errors": "replace"}
            | streams
            | options,
        )

    def finish(self, process, seconds=300):
        try:
            out, err = process.communicate(timeout=seconds)
        finally:
            process.kill()
        print(out, err)  # pytest shows it if the test fails
        return Result(process.returncode, out, err)

    def plain(self, *args, **options):
        return self.finish(self.start("pytest", *args, **options))

    def run(self, *args, **options):
        """`pytest --gpu-suite`, with its JSON."""
        path = self.path.parent / "result.json"
        path.unlink(missing_ok=True)
        result = self.plain("--gpu-suite", f"--gpu-json={path}", *args, **options)
        result.json = json.loads(path.read_bytes()) if path.exists() else None
        return result

    def command(self, *args, **options):
        """`gpu-suite`."""
        result = self.finish(self.start("gpu_suite", *args, **options))
        if "--json" in args and result.out:
            result.json = json.loads(result.out)
        return result

    def shell(self, line):
        """A command that a finding printed."""
        program, *args = shlex.split(line)
        if program.startswith("PYTHONHASHSEED="):
            with patch.dict(self.environ, [program.split("=")]):
                return self.shell(shlex.join(args))
        if program == "gpu-suite":
            return self.command(*args)
        assert program == "pytest" or args[:2] == ["-m", "pytest"]
        return self.plain(*args[2 * (program != "pytest") :])
