"""What a run prints and writes: progress, uncaptured output, and text that must stay harmless."""

import os
import pty
import re
from contextlib import suppress

from gpu_suite import load

SECRET = "hunter2-0f9d8c7b6a"
RAW_IDS = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support"
LATE_SECRET = "set-by-a-test-5e4d3c2b"


def test_progress_rewrites_one_line_on_a_terminal_and_leaves_none_behind(suite):
    suite.write(
        test_x="""
        import time
        import pytest

        @pytest.mark.parametrize("number", range(3))
        def test_n(number):
            time.sleep(0.15)
        """
    )
    ours, theirs = pty.openpty()
    process = suite.start("pytest", "--gpu-suite", "--gpu-jobs=1", "--color=no", stdout=theirs)
    os.close(theirs)
    data = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            data += chunk
    assert suite.finish(process).status == 0
    text = data.decode()
    assert re.search(r"sequence: \d/3", text) and re.search(r"isolation: \d/3", text)
    screen = []
    for line in text.split("\r\n"):
        shown = ""
        for stroke in line.split("\r"):
            shown = stroke + shown[len(stroke) :]
        screen.append(shown.rstrip())
    assert [line for line in screen if "gpu-suite:" in line] == [
        "gpu-suite: sequence: 3 tests",
        "gpu-suite: isolation: 3 tests",
        "gpu-suite: no findings in 3 tests. Report: .gpu-suite/report.html",
    ]


def test_uncaptured_output_and_live_logs_appear_once_and_input_arrives(suite):
    suite.write(
        {"input.txt": "typed\n"},
        test_x="""
        import logging, os, sys

        print("at import")

        def test_talks():
            print("through Python")
            os.write(2, b"through C\\n")
            logging.warning("logged")
            print("got", sys.stdin.readline())
        """,
    )
    with open(suite.path / "input.txt") as typed:
        result = suite.run("-s", "-o", "log_cli=true", "--log-file=log.txt", stdin=typed)
    assert result.status == 0
    for text in ("at import", "through Python", "logged", "got typed"):
        assert result.out.count(text) == 1
    assert result.err.count("through C") == 1
    assert (suite.path / "log.txt").read_text().count("logged") == 1


def test_secrets_stay_out_of_what_is_written_and_hostile_text_stays_text(suite):
    suite.environ["DEPLOY_TOKEN"] = SECRET
    suite.write(
        {"pytest.ini": f"[pytest]\n{RAW_IDS} = true"},
        test_x=f"""
        import os
        import pytest

        TOKEN = os.environ["DEPLOY_TOKEN"]

        def test_prints():
            print(TOKEN)
            assert TOKEN == "other"

        def test_crashes():
            os.write(2, TOKEN.encode())
            os._exit(1)

        def test_sets_one(monkeypatch):
            monkeypatch.setenv("API_KEY", late := {LATE_SECRET[::-1]!r}[::-1])
            raise ValueError(late)

        @pytest.mark.parametrize("token", [TOKEN])
        def test_in_its_id(token):
            assert not token

        @pytest.mark.parametrize("text", ["\\x1b[2J\\n::error::forged $(touch x)"])
        def test_hostile(text):
            raise ValueError("\\x1b]0;title\\x07\\r::error::forged")
        """,
    )
    result = suite.run("--gpu-mode=sequence", "--tb=no", "-rN")
    assert result.counts == {"failed": 5}
    summary = result.out.partition("gpu-suite: 5 findings")[2]
    assert "test_hostile" in summary
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|^\s*::error", summary, re.MULTILINE)
    frames = load(store := suite.path / ".gpu-suite")
    written = [summary, repr(result.json), *(f.to_csv() for f in (frames.tests, frames.executions))]
    written += [path.read_text(errors="replace") for path in store.rglob("*") if path.is_file()]
    for text in written:
        assert SECRET not in text and LATE_SECRET not in text


def test_installed_but_off_imports_nothing_heavy_and_writes_nothing(suite):
    suite.write(
        test_x="""
        import sys

        def test_imports():
            heavy = "pandas pyarrow jinja2 numpy cuda cupy pynvml psutil rich".split()
            assert not sys.modules.keys() & heavy
        """
    )
    assert suite.plain().status == 0
    assert not (suite.path / ".gpu-suite").exists()
    suite.environ |= {"PYTHONWARNINGS": "error", "PYTHONWARNDEFAULTENCODING": "1"}
    assert suite.run().status == 0  # nor does a worker, where a test could notice
