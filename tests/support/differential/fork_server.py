"""A script that starts `python -m pytest` as a fork of itself, for each line of its input.

A fork saves the imports and nothing else: it ends as any interpreter does, exit handlers and all.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

from _pytest.config import default_plugins


def serve():
    """Returns only in a fork, with its request."""
    while line := sys.stdin.readline():
        if (pid := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), pid, flush=True)
    sys.exit()


def become_pytest(request):
    os.chdir(request["folder"])
    os.environ.update(request["environ"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(request["output"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.alarm(request["seconds"])
    sys.argv[1:] = request["args"]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in ("pytest", "pdb", "unittest", *(f"_pytest.{each}" for each in default_plugins)):
        importlib.import_module(name)
    gc.freeze()
    become_pytest(serve())
