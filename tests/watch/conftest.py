import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def watch(tmp_path_factory):
    """Run a green suite in a new process, under a quick or a deep watcher."""

    def run(depth, files, *arguments):
        root = tmp_path_factory.mktemp("project")
        for name, text in {"pytest.ini": "", **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(dedent(text))
        plugins = ["-p", "gpu_suite.plugin", "-p", "support.watching"]
        environ = {"WATCH_DEPTH": depth, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-W", "error", *plugins, *arguments],
            cwd=root,
            env={**os.environ, **environ, "PYTHONPATH": str(TESTS)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads((root / "seen.json").read_text().replace(str(root), "ROOT"))

    return run
