"""The search over commits, on real repositories with real pytest runs."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from gpu_suite.bisecting.commits import first_bad_commit
from gpu_suite.bisecting.worktree import Repository, Worktree
from gpu_suite.diagnosis.policy import Mode, Policy
from gpu_suite.errors import BadInput

TEST = "tests/test_ops.py::test_block"
CHECK = """
    from ops import tuning
    def test_block():
        assert tuning.BLOCK > 0
        assert tuning.BLOCK == 256
"""
START = {
    "pytest.ini": "",
    ".gitignore": "__pycache__\n_version.py",
    "src/ops/__init__.py": "",
    "src/ops/tuning.py": "BLOCK = 256",
    "tests/test_ops.py": CHECK,
}


class Repo:
    def __init__(self, path):
        self.path = path
        self.said = []
        if not (path / ".git").exists():
            self.git("init", "-qb", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True)

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(dedent(text))

    def commit(self, subject, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", subject, "--allow-empty")
        return self.git("rev-parse", "HEAD").strip()

    def set_block(self, text):
        return self.commit(f"Set the block to {text}", {"src/ops/tuning.py": f"BLOCK = {text}"})

    def state(self):
        views = ("status -sb --ignored", "diff HEAD", "worktree list", "for-each-ref", "reflog")
        # git makes packed-refs whenever it deletes a reference; the views show what is in it.
        names = set(os.listdir(self.path / ".git")) - {"packed-refs"}
        return [self.git(*view.split()) for view in views], names

    def bisect(self, good, before=(), state=None, seconds=300):
        hasty = {"failures_at_head": 1, "most_passes": 1, "weakest": 1}
        policy = Policy(Mode.SEQUENCE, search_seconds=seconds, **hasty)
        return first_bad_commit(TEST, good, [], before, state, self.said.append, policy)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A project in a src layout on PYTHONPATH. Each answer takes one run, to keep this short."""
    (path := tmp_path / "project").mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("PYTHONPATH", str(path / "src"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "gpu_suite.plugin")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    repo = Repo(path)
    repo.commit("Start", START)
    repo.git("tag", "good")
    return repo


@pytest.mark.slow
def test_finds_the_commit_and_leaves_the_checkout_alone(repo):
    repo.set_block("(")
    repo.set_block("0")
    repo.set_block("2**8")
    bad = repo.set_block("512")
    repo.commit("Break another file", {"tests/test_other.py": "import absent"})
    repo.write({"src/ops/tuning.py": "BLOCK = 256  # mended", "notes.txt": "mine"})
    before = repo.state()
    found = repo.bisect("good")
    assert (found.commit, found.subject) == (bad, "Set the block to 512"), repo.said
    assert found.note == "Uncommitted changes were left out."
    assert found.processes > found.executions >= 4
    assert repo.state() == before


@pytest.mark.slow
def test_commits_that_cannot_answer_are_not_blamed(repo):
    commits = [repo.set_block(text) for text in ("(", "0", "512")]
    found = repo.bisect("good")
    assert (found.commit, found.candidates) == (None, commits)
    assert "one of 3" in found.note
    said = "\n".join(repo.said)
    assert f"{commits[0][:10]} skipped: the test is missing or does not collect" in said
    assert f"{commits[1][:10]} skipped: it fails in another way" in said


def test_a_commit_where_the_culprit_does_not_import_is_not_good(repo):
    polluter = "from ops import tuning\ndef test_tune(): tuning.BLOCK = 512"
    broken = repo.commit("Test tuning", {"tests/test_tune.py": f"import absent\n{polluter}"})
    mended = repo.commit("Mend the import", {"tests/test_tune.py": polluter})
    found = repo.bisect("good", before=["tests/test_tune.py::test_tune"])
    assert (found.commit, found.candidates) == (None, [broken, mended])


def test_a_failure_that_needs_a_state(repo):
    hook = """
        import gpu_suite
        class Wide(gpu_suite.State):
            name, exposes = "wide", "block sizes"
            def environ(self, setting): return {"OPS_BLOCK": "512"}
        def pytest_gpu_states(config): return [Wide()]
    """
    good = repo.commit("Add a state", {"conftest.py": hook})
    bad = repo.set_block("int(__import__('os').getenv('OPS_BLOCK', 256))")
    found = repo.bisect(good, state="wide")
    assert (found.commit, found.note) == (bad, None)


def test_good_is_not_good(repo):
    good = repo.set_block("512")
    repo.commit("Nothing", {})
    before = repo.state()
    with pytest.raises(BadInput, match="is not good"):
        repo.bisect(good)
    assert repo.state() == before


def test_head_is_not_bad(repo):
    repo.commit("Nothing", {})
    repo.write({"src/ops/tuning.py": "BLOCK = 512"})
    found = repo.bisect("good")
    assert (found.commit, found.candidates) == (None, [])
    assert "uncommitted changes" in found.note


def test_out_of_time_gives_what_remains_since_the_branches_parted(repo):
    repo.git("switch", "-qc", "release")
    repo.commit("Move on", {})
    repo.git("switch", "-q", "main")
    bad = repo.set_block("512")
    found = repo.bisect("release", seconds=0.01)
    assert (found.commit, found.candidates) == (None, [bad])
    assert "where they part" in found.note
    assert "--gpu-bisect-time" in found.note


@pytest.mark.parametrize(
    ("ref", "cause"),
    [("absent", "not a commit"), ("--all", "not a commit"), ("HEAD", "an earlier commit")],
)
def test_bad_refs(repo, ref, cause):
    with pytest.raises(BadInput, match=cause):
        repo.bisect(ref)


def test_outside_a_repository(repo, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(BadInput, match="needs a git checkout"):
        repo.bisect("good")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(repo, tmp_path, number):
    marker = tmp_path / "running"
    hang = f"""
        import os, time
        def test_block():
            with open({str(marker)!r}, "w") as file: print(os.getpid(), os.getcwd(), file=file)
            time.sleep(60)
    """
    repo.commit("Hang", {"tests/test_ops.py": hang})
    before = repo.state()
    script = f"""
        import signal
        from gpu_suite.bisecting.commits import first_bad_commit
        from gpu_suite.diagnosis.policy import Mode, Policy
        signal.signal(signal.SIGINT, signal.default_int_handler)
        policy = Policy(Mode.SEQUENCE)
        print(first_bad_commit({TEST!r}, "good", [], [], None, print, policy).interrupted)
    """
    with subprocess.Popen([sys.executable, "-c", dedent(script)], stdout=subprocess.PIPE) as search:
        while search.poll() is None and not (marker.exists() and marker.read_text()):
            time.sleep(0.05)
        search.send_signal(number)
        assert search.communicate(timeout=30)[0] == b"True\n"
    pid, folder = marker.read_text().split()
    assert not Path(folder).exists()
    assert not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie"
    assert repo.state() == before


def test_submodules_follow_the_commit(repo, tmp_path):
    (tmp_path / "kernels").mkdir()
    kernels = Repo(tmp_path / "kernels")
    kernels.commit("One", {"version": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(kernels.path), "lib")
    first = repo.commit("Add the kernels", {})
    Repo(repo.path / "lib").commit("Two", {"version": "2"})
    second = repo.commit("Update the kernels", {})
    before = repo.state()
    worktree = Worktree(Repository(repo.path), tmp_path / "worktree")
    worktree.create()
    for commit, version in ((second, "2"), (first, "1"), ("good", None), (second, "2")):
        worktree.reset(commit)
        path = worktree.path / "lib/version"
        assert (path.read_text() if path.exists() else None) == version
    worktree.remove()
    assert repo.state() == before
