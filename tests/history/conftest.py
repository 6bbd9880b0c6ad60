import json

import pytest

from gpu_suite.commands.main import main
from support.nights import Nights


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "store")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs ``gpu-suite``. Gives its exit code, its output (parsed, for --json) and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words and out else out, err

    return run
