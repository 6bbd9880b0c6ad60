"""Our diffs, against the tools that users apply them with."""

import random
import shutil
import subprocess

import pytest

from gpu_suite.patching.diffs import apply, diff, size

TOOLS = [["git", "apply"], ["patch", "-p1", "--fuzz=0", "--batch"]]


def secret(line):
    return "SECRET" in line


@pytest.fixture(params=TOOLS, ids=lambda tool: tool[0])
def applied(request, tmp_path):
    """In a subfolder of a repository, where git would skip a patch with `diff --git`."""
    if not shutil.which(request.param[0]):
        pytest.skip(f"needs {request.param[0]}")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)

    def run(path, old, patch):
        file = tmp_path / "sub" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(old)
        subprocess.run(request.param, input=patch.encode(), cwd=tmp_path / "sub", check=True)
        return file.read_bytes()

    return run


@pytest.mark.parametrize("path", ["t.py", "a b/c d.py", "é/ü.py", 'q"\\\t.py', "\udcff.py"])
def test_any_path(applied, path):
    patch = diff(path, b"a\nb\n", b"a\nc\nd\n", secret)
    assert applied(path, b"a\nb\n", patch) == b"a\nc\nd\n"
    assert size(patch) == (path, 2, 1)


def test_random_edits_apply_and_show_no_secret(applied):
    chance, made = random.Random(1), 0
    words = [b"", b"", b"a", b"-- b", b"++ c", b"\\", "é\x0c\u2028".encode(), b"@@ -1,1 +1,1 @@"]
    for _ in range(150):
        old = chance.choices([*words, b"SECRET", b"\xe9"], k=chance.randrange(25))
        new = old.copy()
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(new))
            new[at : at + chance.choice([0, 0, 1])] = chance.choices(words, k=chance.randint(1, 3))
        end = chance.choice([b"\n", b"\r\n"])
        old, new = (end.join(lines) + end * chance.randrange(2) for lines in (old, new))
        if new and (patch := diff("t.py", old, new, secret)):
            made += 1
            assert "SECRET" not in patch
            assert applied("t.py", old, patch) == apply(patch, old) == new
    assert made > 75


def test_context_gives_way_to_a_secret_but_a_change_cannot():
    old = b"SECRET\n\n\ndef a():\nSECRET\n"
    patch = diff("t.py", old, old.replace(b"def", b"def b():\n\n\ndef"), secret)
    assert patch.endswith("@@ -3,2 +3,5 @@\n \n+def b():\n+\n+\n def a():\n")
    assert diff("t.py", old, old[7:], secret) is None
    assert diff("t.py", old, b"x\n" + old, secret) is None
    assert diff("t.py", old, old, secret) is None


def test_the_hashes_are_gits_and_refuse_any_other_file():
    patch = diff("t.py", b"", b"a\n", secret)
    empty, a = (
        "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
        "78981922613b2afb6025042ff6bd878ac1994e85",
    )
    assert patch.startswith(f"index {empty}..{a}\n--- a/t.py\n+++ b/t.py\n")
    assert apply(patch, b"\n") is None
    assert apply(patch.replace("+a\n", "+b\n"), b"") is None
    with pytest.raises(ValueError, match="not a patch"):
        size("--- a/t.py\n")
