"""Alone means what it means in plain pytest, however much a template holds."""

import pytest

from support.hasty import hasten

# A slow library that reads a variable once. It notes each import, and looks installed.
LIBRARY = """
    import os, time
    MODE = os.environ.get("MODE", "fast")
    with open(os.environ["IMPORTS"], "a") as log:
        log.write(".")
    time.sleep(0.1)
    import colorsys
"""
CASES = "import pytest\n@pytest.mark.parametrize('n', range(6))\ndef test(n): pass"


@pytest.fixture
def imports(suite, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    suite.write({"../site-packages/heavy.py": LIBRARY})
    suite.environ |= {"PYTHONPATH": str(site), "IMPORTS": str(log := tmp_path / "imports")}
    return lambda: len(log.read_text())


@pytest.mark.slow
def test_a_variable_that_a_file_sets_before_its_import_counts(suite, imports):
    hasten(suite)
    suite.write(
        test_a="import heavy\ndef test_a(): pass",
        test_b="""
        import os
        os.environ["MODE"] = "exact"
        import heavy

        def test_b(): assert heavy.MODE == "exact"
        """,
    )
    entry = suite.run().tests["test_b"]
    assert (entry["verdict"], entry["culprits"]) == ("victim", ["test_a.py"])
    assert suite.shell(entry["reproduce"]).counts["failed"] == 1


@pytest.mark.slow
def test_a_library_that_a_file_would_not_import_is_not_there(suite, imports):
    hasten(suite)
    suite.write(
        {"kit/__init__.py": "", "kit/backend.py": "import heavy"},
        test_a="from kit import backend\ndef test_a(): pass",
        test_b="import sys, kit\ndef test_b(): assert 'heavy' in sys.modules",
    )
    assert suite.run().verdicts == {"test_a": "passed", "test_b": "brittle"}


def test_files_that_begin_alike_share_a_slow_import(suite, imports):
    suite.write({f"test_{n}.py": f"import math\nimport heavy\n{CASES}" for n in range(4)})
    assert suite.run("--gpu-mode=isolated").counts == {"passed": 24}
    assert imports() == 2  # the main process, and one template


@pytest.mark.parametrize("file", ["conftest", "test_a"])
def test_an_import_is_shared_although_what_follows_it_cannot_be_forked(suite, imports, file):
    head = "import os\nos.environ['MODE'] = 'exact'\nimport heavy\nFILE = open(__file__)\n"
    suite.write(**{"test_a": CASES} | {file: head + CASES * (file == "test_a")})
    assert suite.run("--gpu-mode=isolated").counts == {"passed": 6}
    assert imports() == 3  # also the worker that found that out


def test_an_import_that_starts_a_thread_is_never_shared(suite, imports):
    threaded = (
        "import threading, time\nT = threading.Thread(target=time.sleep, args=(60,), daemon=True)"
    )
    suite.write(
        {"../site-packages/pool.py": f"{threaded}\nT.start()\ntime.sleep(0.1)"},
        test_a=f"import pool\n{CASES.replace('pass', 'assert pool.T.is_alive()')}",
    )
    result = suite.run("--gpu-mode=isolated", "--gpu-jobs=1")
    assert result.counts == {"passed": 6}
