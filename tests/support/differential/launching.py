"""Start both sides on a suite. Each command is kept in `commands.sh`, beside its output."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from support.differential.runs import Run

HASH_SEED = "1"
_SECONDS = 180
_UNSET = ("GITHUB_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "CI", "FORCE_COLOR")
_ALWAYS = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OPENBLAS_NUM_THREADS": "1",
}


class Launcher:
    """For one thread. A suite lies in `folder / "suite"`, and its results go to `folder`."""

    def __init__(self, python=sys.executable):
        self.python = python
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(_UNSET)} | _ALWAYS
        self.server = subprocess.Popen(
            [python, "-P", Path(__file__).with_name("fork_server.py")],
            env=self.environ | {"PYTHONHASHSEED": HASH_SEED},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self.server.communicate()

    def plain(self, folder, name, args, **steering):
        variables = {"PYTHONHASHSEED": HASH_SEED, "REFERENCE": json.dumps(steering)}
        return self._run(self._fork, folder, name, args, variables)

    def ours(self, folder, args, fixed_hash_seed):
        """Always in a new interpreter, as a user starts it."""
        variables = {"PYTHONHASHSEED": HASH_SEED} if fixed_hash_seed else {}
        args = ("-p", "gpu_suite.plugin", "--gpu-suite", *args)
        return self._run(self._spawn, folder, "ours", args, variables)

    def _run(self, start, folder, name, args, variables):
        log, junit = folder / f"{name}.log", folder / f"{name}.xml"
        args = [*args, f"--junitxml=../{junit.name}"]
        variables = variables | {"SUITE_LOG": f"../{log.name}"}
        words = ["env", *(f"{k}={v}" for k, v in (_ALWAYS | variables).items())]
        line = shlex.join([*words, self.python, "-P", "-m", "pytest", *args])
        with open(folder / "commands.sh", "a", encoding="utf-8") as commands:
            commands.write(f"# {name}\n(cd suite && {line})\n")
        log.touch()
        variables["PYTEST_DEBUG_TEMPROOT"] = str(folder)
        status, pid = start(folder / "suite", args, variables, folder / f"{name}.txt")
        return Run(status, pid, [json.loads(each) for each in log.read_text().splitlines()], junit)

    def _fork(self, folder, args, variables, output):
        request = {"folder": str(folder), "args": args, "environ": variables}
        request |= {"output": str(output), "seconds": _SECONDS}
        print(json.dumps(request), file=self.server.stdin, flush=True)
        return map(int, self.server.stdout.readline().split())

    def _spawn(self, folder, args, variables, output):
        with open(output, "w") as stream:
            process = subprocess.Popen(
                [self.python, "-P", "-m", "pytest", *args],
                cwd=folder,
                env=self.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait(), process.pid
