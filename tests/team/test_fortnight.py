"""A team's first two weeks, as docs/ci.md tells them, from an install outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.repositories import commit, git

ROOT = Path(__file__).parents[2]
GATE = "--gpu-mode=triage", "--gpu-known=known.txt", "--gpu-fail-on=regression"
OPS = """
    import ctypes, unittest

    def test_tolerance(): {}

    class TestPipeline(unittest.TestCase):
        def test_1_build(self): type(self).plan = 1
        def test_2_run(self): assert self.plan == 1
"""


@pytest.fixture
def suite(suite, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site-packages"
    for name in ("harness", "reports", "kernels"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"
    pip = sys.executable, "-m", "pip", "install", "-q"
    subprocess.run([*pip, *offline, "--target", site, source], check=True)
    suite.environ["PYTHONPATH"] = str(site)
    suite.write(conftest=f"import gpu_suite\nassert gpu_suite.__file__.startswith({str(site)!r})")
    return suite


def test_from_adoption_to_a_release_from_quarantine(suite, tmp_path):
    known, store = suite.path / "known.txt", suite.path / ".gpu-suite"

    # Adoption, with an old finding.
    commit(suite, test_ops=OPS.format("assert 0.1 < 0.01"), test_io="def test_io(): pass")
    assert suite.run("--gpu-mode=triage", "--gpu-write-known=known.txt").status == 1
    assert known.read_text() == "test_ops.py::test_tolerance  # only-error=AssertionError\n"
    commit(suite, {"known.txt": f"# Ask before you add one.\n{known.read_text()}"})
    assert suite.run(*GATE).status == 0

    # Main breaks in another place. That fails one night, and no pull request.
    commit(suite, test_io="def test_io(): raise OSError")
    assert suite.run(*GATE).status == 1

    # A pull request with a new finding, which a second try does not make old.
    git(suite, "switch", "-qc", "feature")
    commit(suite, test_new="def test_new(): {}['key']")
    suite.environ |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    for _ in range(2):
        result = suite.run(*GATE)
        assert result.status == 1
        assert [name for name, entry in result.tests.items() if entry["new"]] == ["test_new"]
    for text, new, old in (
        (result.out, "test_new (new)", "test_io (in the baseline too)"),
        (result.out, "title=failed%3A test_new", "title=failed%2C in the baseline too%3A test_io"),
        ((tmp_path / "summary").read_text(), "(failed, new)", "(failed, in the baseline too)"),
    ):
        assert text.index(new) < text.index(old)
    commit(suite, test_new="def test_new(): pass")
    assert suite.run(*GATE).status == 0

    # The cache is lost.
    store.rename(tmp_path / "kept")
    result = suite.run(*GATE)
    assert (result.status, result.tests["test_io"]["new"]) == (1, None)
    assert "no baseline to compare with, so every finding counts" in result.out
    shutil.rmtree(store)
    (tmp_path / "kept").rename(store)

    # Two shards, on a night when the known test fails in a new way.
    git(suite, "switch", "-q", "main")
    commit(suite, test_ops=OPS.format("ctypes.string_at(0)"))
    for number in (1, 2):
        shutil.copytree(store, own := tmp_path / f"shard-{number}")
        shard = f"--gpu-shard={number}/2", f"--gpu-store={own}", "--gpu-fail-on=none"
        assert suite.run(*GATE, *shard).status == 0
    merged = suite.command("merge", *tmp_path.glob("shard-*"), "--fail-on=regression")
    assert merged.status == 1 and "  2 findings" in merged.out
    assert "FAILED  test_ops.py::test_tolerance (new)" in merged.out
    assert "The known list excuses it only for AssertionError." in merged.out

    # The fix, and the release.
    commit(suite, test_ops=OPS.format("pass"), test_io="def test_io(): pass")
    nights = [suite.run(*GATE, "--gpu-write-known=known.txt") for _ in range(2)]
    assert [night.status for night in nights] == [0, 0]
    assert ["test_tolerance can leave the known list" in n.out for n in nights] == [False, True]
    assert known.read_text() == "# Ask before you add one.\n"
