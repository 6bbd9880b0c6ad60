"""The known list: what an entry covers, and when it has had its day."""

import pytest

from gpu_suite.errors import BadInput
from gpu_suite.history.frames import load
from gpu_suite.history.releases import streaks
from gpu_suite.history.store import Store
from gpu_suite.model.excuses import Excuse
from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.known import excuses_in, new_line, read_known

IDS = ["a.py::f[1]", "a.py::f[*]", "a.py::f[x # y]", "a.py::fg", "a.py::C::m[?]", "d/b.py::f[[]"]
KNOWN = "--gpu-mode=sequence", "--gpu-known=known.txt"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "known").write_text(text)
        return excuses_in(read_known(tmp_path / "known", KnownIds(IDS)))

    return read


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        ("a.py::f", [0, 1, 2]),
        ("a.py::f[*]", [1]),
        ("a.py::f[x # y]", [2]),
        ("a.py::f[x *]", [2]),
        ("a.py::C", [4]),
        ("a.py::C::*", [4]),
        ("*::f", [0, 1, 2, 5]),
        ("*::C::m[?]", [4]),
        ("*::f[?]", []),
        ("d/*", [5]),
        ("d/b.py::f[[]", [5]),
        ("a.py", []),
        ('json:"a.py::*"', []),
    ],
)
def test_what_an_entry_covers_with_and_without_a_comment(read, pattern, covered):
    assert list(read(pattern)) == [IDS[at] for at in covered]
    comment = "  # see [it] only-error=KeyError, crash only-card='RTX 4090'\r\n"
    excuse = Excuse("see [it]", ("KeyError", "crash"), ("RTX 4090",))
    assert read(pattern + comment) == {IDS[at]: (excuse,) for at in covered}


def test_an_exact_id_comes_first_and_what_is_written_reads_back(read):
    found = read("a.py::*  # wide\na.py::fg  # narrow")
    assert (found["a.py::fg"], found[IDS[0]]) == ((Excuse("narrow"),), (Excuse("wide"),))
    for nodeid in IDS:
        assert read(new_line(nodeid, ["A", "b"])) == {
            nodeid: (Excuse("listed as known", ("A", "b")),)
        }
    assert not read(new_line("a.py::f*", []))


@pytest.mark.parametrize("condition", ["only-eror=KeyError", "only-error=", "only-card="])
def test_a_mistyped_condition_is_refused(read, condition):
    with pytest.raises(BadInput, match="line 2: expected only-error=NAME"):
        read(f"\na.py::f  # {condition}")


def test_a_card_goes_by_whole_words():
    holds = Excuse("", cards=("a10", "H100")).holds_on
    names = "NVIDIA A10", "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", None
    assert list(map(holds, names)) == [True, True, False, False]


def test_only_the_named_error_on_the_named_card_is_excused(suite):
    suite.use_fake_gpu(FAKE_GPU_NAMES="Tesla T4:7.5")
    suite.write(
        {
            "known.txt": """
            test_q.py::test_same  # issue 123 only-error=AssertionError only-card=T4
            test_q.py::test_memory  # only-error=out-of-memory
            test_q.py::test_by_name  # only-error=OutOfMemoryError
            test_q.py::test_crash  # only-error=AssertionError
            test_q.py::test_elsewhere  # only-card=H100
            """
        },
        test_q="""
        import os, cupy
        def test_same(): assert 0
        def test_memory(): cupy.empty(1 << 40, "u1")
        def test_by_name(): cupy.empty(1 << 40, "u1")
        def test_crash(): os.abort()
        def test_elsewhere(): assert 0
        """,
    )
    result = suite.run(*KNOWN)
    assert (result.status, result.counts) == (1, {"xfailed": 3, "failed": 2})
    assert result.tests["test_same"]["quarantined"] == "issue 123"
    stopped = suite.run(*KNOWN, "-x")
    assert stopped.status == 1 and stopped.verdicts["test_crash"] == "failed"


def test_an_entry_is_stale_only_if_its_tests_were_looked_for(suite):
    gone = ["test_a.py::test_gone", "test_removed.py::test", "test_a.py::Gone::*"]
    there = ["test_a.py::test_1", "test_a.py::test_2", "test_b.py::test", "test_skips.py::test"]
    suite.write(
        {"known.txt": "\n".join([*gone, *there])},
        test_a="def test_1(): assert 0\ndef test_2(): pass",
        test_b="def test(): pass",
        test_skips="import pytest\npytest.importorskip('absent')",
    )

    def stale(*args):
        return [entry["what"] for entry in suite.run(*KNOWN, *args).json["run"]["stale_known"]]

    assert stale("test_a.py::test_1") == gone[1:2]
    assert stale("-k", "test_1", "--gpu-write-known=next.txt") == gone
    assert (suite.path / "next.txt").read_text().split() == there


@pytest.mark.parametrize(
    ("nights", "enough"),
    [
        ("FPP", False),
        ("FPPP", True),
        ("PPPPPPFFFPP", True),
        ("FPPPFPPPFPPPPPP", False),
        ("FPPPFPPPFPPPPPPP", True),
        ("FFFPPF", False),
        ("R" + "P" * 16, False),
        ("R" + "P" * 17, True),
        ("BPPPP", False),
        ("P" * 58, False),
        ("P" * 59, True),
    ],
)
def test_passes_must_rule_out_the_old_rate(tmp_path, nights, enough):
    """R is a flaky night, with 2 failures in 12. B is a brittle one: no later night isolates."""
    (store := Store(tmp_path)).prepare()
    verdicts = {"P": "passed", "F": "failed", "R": "flaky", "B": "brittle"}
    for number, night in enumerate(nights):
        run = {"id": f"{number:03}", "started": "2026-01-01T00:00:00+00:00"}
        evidence = {"alone": {"failed": 2, "runs": 12}} if night == "R" else {}
        store.begin(run).finish(
            run, [{"nodeid": "t", "verdict": verdicts[night], "evidence": evidence}]
        )
    assert streaks(store, load(store, last=1).stored[0], ["t"])["t"].is_enough is enough
