"""`gpu-suite fix`, and the way of `why` and `fix` through the store."""

import csv
import io
import json
import re
import shlex
import shutil
import subprocess
from itertools import permutations
from pathlib import Path

import pytest

from gpu_suite import load
from gpu_suite.history.fixes import keep_patch
from gpu_suite.history.store import Store
from gpu_suite.model.interventions import Handle
from gpu_suite.patching import edits
from gpu_suite.patching.diffs import diff
from support import sample_runs as sample

TESTS = b"def test_a():\n    pass\n\n\ndef test_b():\n    pass\n"
OLD = b'import sys\n\nsys.setrecursionlimit(99)\nKEY = "SECRET"\n\n\n' + TESTS


def handle(name, what="state"):
    body = f"saved = os.{name}\nyield\nos.{name} = saved"
    return Handle(what, ("import os", f"import {name}"), "", body)


def fixture(name, old=OLD):
    return edits.with_fixture(old, handle(name), handle(name).undo)


def patch_of(new, old=OLD, path="t.py"):
    return diff(path, old, new, lambda line: "SECRET" in line)


@pytest.fixture
def found(tmp_path):
    """Saves a run in which test_0, test_1 and so on have these patches, and gives their file."""

    def save(*versions, old=OLD, path="t.py", store=".gpu-suite"):
        entries = [sample.entry("v.py::test_fine")]
        for n, new in enumerate(versions):
            fix = {"patch": patch_of(new, old, path), "kind": "cure"}
            entries.append(sample.victim(f"v.py::test_{n}[x]") | {"fix": fix})
        sample.save(tmp_path / store, sample.run_record(), entries)
        (tmp_path / "t.py").write_bytes(old)
        return tmp_path / "t.py"

    return save


def test_it_prints_each_patch_once_and_touches_nothing(command, found):
    file = found(fixture("abc"), fixture("abc"))
    assert command("fix") == (0, patch_of(fixture("abc")), "")
    assert file.read_bytes() == OLD


def test_applying_follows_a_link_keeps_the_mode_and_happens_once(command, found, tmp_path):
    file = found(fixture("abc"))
    real = file.rename(tmp_path / "real")
    real.chmod(0o751)
    file.symlink_to(real)
    assert command("fix", "--apply") == (0, "t.py: applied 1 fix\n", "")
    assert command("fix", "--apply") == (0, "t.py: already applied\n", "")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (fixture("abc"), 0o751)


@pytest.mark.parametrize(
    "content",
    [OLD + b"# later\n", OLD.replace(b"sys\n", b"sys, re\n"), fixture("abc").replace(b"yi", b"Yi")],
    ids=["elsewhere", "in a hunk", "in the fixture"],
)
def test_a_changed_file_is_refused(command, found, content):
    file = found(fixture("abc"), fixture("re"))
    file.write_bytes(content)
    status, _, err = command("fix", "--apply")
    assert (status, file.read_bytes()) == (2, content)
    assert "t.py has changed since the run" in err
    status, out, err = command("fix", "v.py::test_0")
    assert (status, out) == (0, patch_of(fixture("abc"))) and "has changed" in err


@pytest.mark.parametrize(
    "old", [OLD, TESTS, OLD.replace(b"\n", b"\r\n")[:-2]], ids=["secret", "bare", "crlf"]
)
def test_patches_for_one_file_join_in_any_order_and_through_git(command, found, old, tmp_path):
    marked = [edits.with_marker(old, name) for name in ("test_a", "test_b")]
    file = found(fixture("abc", old), fixture("re", old), *marked, old=old)
    status, out, _ = command("fix")
    assert status == 0 and "SECRET" not in out
    subprocess.run(["git", "apply"], input=out.encode(), cwd=tmp_path, check=True)
    whole = file.read_bytes()
    text = whole.decode().replace("\r", "")
    assert text.startswith("import abc\nimport os\nimport re\n")
    assert text.count("import pytest\n") == text.count("import os\n") == 1
    assert "saved\n\n\n@pytest.fixture(autouse=True)\ndef restore_state_2():" in text
    for name in "ab":
        assert f"\n\n\n@pytest.mark.gpu_isolated\ndef test_{name}" in text
    assert "\n\n\n\n" not in text
    assert command("fix", "--apply")[1] == "t.py: already applied\n"
    for order in list(permutations(range(4)))[::5]:
        file.write_bytes(old)
        assert [command("fix", f"v.py::test_{n}", "--apply")[0] for n in order] == [0] * 4
        assert file.read_bytes() == whole


def test_patches_around_one_statement_join_unless_both_rewrite_it(command, found):
    old = b"import sys\n\nsys.setrecursionlimit(99)\n\n\n" + TESTS
    first, second = handle("abc", "a"), handle("re", "b")
    file = found(*(edits.restored_after(old, h, h.undo, 3) for h in (first, second)), old=old)
    assert command("fix", "--apply")[0] == 0
    assert (
        b"_saved_a = os.abc\n_saved_b = os.re\nsys.setrecursionlimit(99)\n"
        b"os.abc = _saved_a\nos.re = _saved_b\n"
    ) in file.read_bytes()
    wrapped = [edits.restored_after(old, first, f"with {n}():\n    yield", 3) for n in "fg"]
    found(*wrapped, old=old, store="other")
    status, _, err = command("fix", "--apply", "--store", "other")
    assert (status, file.read_bytes()) == (2, old) and "do not go together" in err


def test_no_patch_and_bad_input(command, found):
    assert "there is no store" in command("fix")[2]
    found(fixture("abc"))
    assert command("fix", "v.py::test_fine")[:2] == (1, "")
    status, _, err = command("fix", "v.py::test_9")
    assert status == 2 and "did you mean v.py::test_0[x]?" in err
    sample.save(".gpu-suite", sample.run_record(1), [sample.victim()])
    assert command("fix", "--apply")[:2] == (1, "")
    damaged = sample.victim() | {"fix": {"patch": "nonsense", "kind": "cure"}}
    sample.save(".gpu-suite", sample.run_record(2), [damaged])
    status, _, err = command("fix")
    assert status == 2 and "is damaged" in err


@pytest.mark.parametrize("path", ["../t.py", "{}/t.py", "t.txt", "absent.py"])
def test_only_python_files_of_the_project_are_written(command, found, tmp_path, monkeypatch, path):
    file = found(fixture("abc"), path=path.format(tmp_path), store="project/.gpu-suite")
    monkeypatch.chdir("project")
    Path("t.txt").write_bytes(OLD)
    assert command("fix", "--apply")[0] == 2
    assert file.read_bytes() == Path("t.txt").read_bytes() == OLD


def test_pytest_may_have_started_in_a_folder_beside_the_file(command, found, monkeypatch):
    file = found(fixture("abc"), path="../t.py")
    Path("build").mkdir()
    monkeypatch.chdir("build")
    assert (command("fix", "--apply")[0], file.read_bytes()) == (0, fixture("abc"))


def test_the_patch_of_a_search_counts_until_the_next_run(command, tmp_path):
    store = Store(".gpu-suite")
    store.prepare()
    keep_patch(store, "v.py::test", patch_of(fixture("abc")))
    assert command("fix", "v.py::test")[:2] == (0, patch_of(fixture("abc")))
    sample.save(store.path, sample.run_record(id="99990101-000000"), [sample.victim()])
    assert command("fix")[0] == 1


def test_they_survive_merge_and_export_beside_runs_from_before_them(command, tmp_path):
    entry = sample.explained() | {"leaks": [{"what": "cwd", "before": "a", "after": "b"}]}
    for k, entries in ((1, [entry]), (2, [sample.entry("a.py::b")])):
        run = sample.run_record(30, id=f"20260401-{k}", shard=f"{k}/2")
        sample.save(tmp_path / f"part{k}", run, entries)
    shutil.copytree(Path(__file__).parent / "stores/format-1", ".gpu-suite")
    assert command("fix")[0] == 1
    assert command("merge", "part1", "part2", "--store", ".gpu-suite")[0] == 0
    tests, keys = load().tests, ("why", "fix", "changed", "leaks")
    (row,) = tests[tests["why"].notna()].to_dict("records")
    (cells,) = [each for each in csv.DictReader(io.StringIO(command("export")[1])) if each["why"]]
    assert [row[key] for key in keys] == [json.loads(cells[key]) for key in keys]
    assert [row[key] for key in keys] == [entry[key] for key in keys]
    assert command("fix")[:2] == (0, sample.PATCH)


PAIR = """
    import os
    def test_polluter(): os.environ["X"] = "1"
    def test_victim(): assert "X" not in os.environ
"""
# The same patch for every victim, so that this test is about its way to the user alone.
GIVES_A_PATCH = """
    from gpu_suite.masking import Mask

    masked = Mask.entry
    fix = {{"patch": {!r}, "kind": "cure"}}
    Mask.entry = lambda self, e: masked(self, e | {{"fix": fix if e["culprits"] else None}})
"""


@pytest.mark.parametrize("search", [False, True], ids=["run", "bisect"])
@pytest.mark.slow
def test_the_command_that_the_terminal_gives_works(suite, search):
    suite.write(test_a=PAIR)
    old = (suite.path / "test_a.py").read_bytes()
    new = edits.with_fixture(old, handle("abc"), "yield\nos.environ.pop('X', None)")
    suite.write(conftest=GIVES_A_PATCH.format(patch_of(new, old, "test_a.py")))
    if search:
        result = suite.command("bisect", "test_a.py::test_victim", "--store", "my store")
    else:
        result = suite.run("--gpu-store", "my store")
    words = shlex.split(re.search(r"  fix +gpu-suite (.*?)    \(", result.out)[1])
    assert suite.command(*words).status == 0
    assert suite.plain().status == 0
