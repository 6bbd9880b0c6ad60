"""Orders read from what a real pytest wrote, and from the forms that CI systems give it."""

import gzip
import json
import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpu_suite.errors import BadInput
from gpu_suite.orders.ids import KnownIds, near_matches
from gpu_suite.orders.lists import read_ids, write_ids
from gpu_suite.orders.reading import read_order

FILES = {
    "pytest.ini": "",
    "base.py": "class Base:\n    def test_inherited(self): pass",
    "conftest.py": """
        import os
        def pytest_collection_modifyitems(items):
            items.reverse()
        def pytest_runtest_protocol(item):
            with open("ran-" + os.environ.get("PYTEST_XDIST_WORKER", "main"), "ab") as file:
                file.write(item.nodeid.encode() + b"\\n")
    """,
    "my tests/v1.2/test_a.py": """
        import pytest
        from base import Base

        def test_last(): pass
        def test_victim():
            print("test_b.py::test_chatty PASSED")
            assert False

        @pytest.mark.parametrize("x", ["1.5", "a::b", "a] PASSED [b", "a", "a] b", "é #1", "<&>"])
        def test_odd(x): pass

        @pytest.mark.parametrize("x", ["red", "\\x1b[31mred\\x1b[0m", "\\x1b[32mred", "^[[1m a"])
        def test_colour(x): pass

        class TestOuter(Base):
            class TestInner:
                def test_größe(self): pass
    """,
    "test_b.py": """
        import pytest

        @pytest.fixture
        def broken():
            yield
            raise OSError

        def test_teardown(broken): pass
        @pytest.mark.skip(reason="see test_b.py::test_teardown")
        def test_skipped(): pass
        def test_chatty():
            print("waiting for my tests/v1.2/test_a.py::test_last", "in ops::launch", sep="\\n")
            print("cuda::memory error")
    """,
}
VICTIM = "my tests/v1.2/test_a.py::test_victim"
IDS = ["t/a.py::test_one", "t/a.py::test_two[1]", "t/a.py::test_two[2]", "t/b.py::T::test_end"]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    root = tmp_path_factory.mktemp("suite")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text), encoding="utf-8")
    return root


def run(suite, *arguments):
    """The log, and the ids that really ran in the victim's process."""
    for old in suite.glob("ran-*"):
        old.unlink()
    environ = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "pytest", *arguments]
    done = subprocess.run(command, cwd=suite, env=environ, capture_output=True, encoding="utf-8")
    lanes = [path.read_text("utf-8").splitlines() for path in suite.glob("ran-*")]
    return done.stdout, next(lane for lane in lanes if VICTIM in lane)


@pytest.fixture(scope="module")
def real(suite):
    log, ran = run(suite, "-vv", "--color=yes", "-rA", "--durations=0", "--junitxml=out.xml")
    return {"log": log, "ran": ran, "known": sorted(ran), "xml": (suite / "out.xml").read_text()}


@pytest.fixture
def read(tmp_path):
    def read(content, nodeid=IDS[-1], known=IDS):
        path = tmp_path / "order"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_order(path, nodeid, known)

    return read


@pytest.mark.parametrize(
    "margin",
    ["", "2026-03-01T02:03:04.1234567Z ", "gpu\tRun tests\t2026-03-01T02:03:04.12Z ", "#12 3.456 ",
     "[2026-03-01T02:03:04.123Z] ", "02:03:04  ", "tests-1  | ", "2026-03-01T02:03:04.1Z 01O "],
)  # fmt: skip
def test_a_log_with_a_margin(real, read, margin):
    log = "".join(margin + line for line in real["log"].splitlines(keepends=True))
    order = read(log, VICTIM, real["known"])
    assert (order.nodeids, order.unknown, order.source) == (real["ran"], [], "pytest log")


@pytest.mark.parametrize("form", ["log", "xml", "list", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "gz"])
def test_every_format_as_windows_or_an_archive_saves_it(real, read, form, encoding):
    entries = [{"nodeid": nodeid} for nodeid in real["ran"]]
    texts = {"list": "\n".join(real["ran"]), "json": json.dumps({"tests": entries}), **real}
    text = texts[form].replace("\n", "\r\n")
    data = gzip.compress(text.encode()) if encoding == "gz" else text.encode(encoding)
    order = read(data, VICTIM, real["known"])
    assert (order.nodeids, order.unknown) == (real["ran"], [])


def test_output_between_an_id_and_its_outcome(suite, real, read):
    log, ran = run(suite, "-v", "-s")
    order = read(log, VICTIM, real["known"])
    assert (order.nodeids, order.unknown) == (ran, [])


def test_only_the_victims_worker(suite, real, read):
    log, ran = run(suite, "-v", "-p", "xdist", "-n2", "--color=yes")
    assert len(ran) < len(real["ran"])
    order = read(log, VICTIM, real["known"])
    assert (order.nodeids, order.unknown, order.note) == (ran, [], None)


def test_a_log_that_ends_before_the_worker_is_named(read):
    order = read(f"{IDS[0]}\n{IDS[3]}\n[gw1] [ 25%] PASSED {IDS[0]}@group\n")
    assert order.nodeids == [IDS[0], IDS[3]]
    assert "which worker" in order.note


def test_of_two_runs_in_a_log_the_failing_one_counts(read):
    def session(*lines):
        return "\n".join(["=== test session starts ===", *lines, "=== 1 passed in 0.1s ===", ""])

    passing = session(f"{IDS[0]} PASSED", f"{IDS[3]} PASSED")
    failing = session(f"{IDS[2]} hello", passing, "PASSED", f"{IDS[3]} output", "FAILED")
    assert read(passing + failing + passing).nodeids == [IDS[2], IDS[3]]


def test_ids_from_another_folder_and_tests_that_are_gone(read):
    log = "repo\\t\\a.py::test_one PASSED\nt/a.py::test_gone[a b] PASSED\nb.py::T::test_end FAILED"
    order = read(log)
    assert (order.nodeids, order.unknown) == ([IDS[0], IDS[3]], ["t/a.py::test_gone[a b]"])


def test_junit_with_a_prefix_and_a_collection_error(read):
    order = read(
        '<testsuite><testcase classname="" name="t.c"><error/></testcase>'
        '<testcase classname="gpu.t.a" name="test_two[2]"/>'
        '<testcase classname="gpu.t.b.T" name="test_end"/></testsuite>'
    )
    assert (order.nodeids, order.unknown, order.source) == ([IDS[2], IDS[3]], [], "JUnit XML")


def test_a_result_gives_the_victims_lane(read):
    tests = [{"nodeid": nodeid, "lane": n % 2} for n, nodeid in enumerate(IDS)]
    assert read(json.dumps({"format": 1, "tests": tests})).nodeids == [IDS[1], IDS[3]]


def test_a_list_as_people_type_it(read):
    order = read('# before\n\n  t/a.py::test_two  # both\n"./t/a.py::test_one"\n')
    assert (order.nodeids, order.unknown) == ([IDS[1], IDS[2], IDS[0], IDS[3]], [])


def test_read_ids_keeps_what_is_in_brackets(tmp_path):
    path = tmp_path / "ids"
    path.write_text("a.py::t[x #1]\r\n\r\nb.py::t  # slow\r\na.py::t[x #1]", encoding="utf-16")
    assert read_ids(path) == ["a.py::t[x #1]", "b.py::t"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no tests"),
        ('{"tests": [{"nodeid": "t/a', "incomplete JSON"),
        ('{"errors": []}', 'no list of "tests"'),
        ('{"tests": [{}]}', 'has no "nodeid"'),
        ("<testsuites><testsuite>", "incomplete XML"),
        (b"PK\x03\x04", "not a zip file"),
        (bytes(range(32)) * 9, "not a text file"),
        ("Dear all,", "no test that was collected here"),
        (f"t/a.py ..F\n=== short test summary info ===\nFAILED {IDS[3]} - boom", "pytest -v"),
        (f"{IDS[0]} PASSED", "is not among"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        read_order(tmp_path / "absent", IDS[0], IDS)


@pytest.mark.parametrize(
    ("typed", "likeliest"),
    [
        ("t/a.py::test_oen", IDS[:1]),
        ("t/a.py::test_two", IDS[1:3]),
        ("test_end", IDS[3:]),
        ("t/b.py::test_end", IDS[3:]),
        ("/home/me/t/a.py::test_one", IDS[:1]),
    ],
)
def test_near_matches(typed, likeliest):
    assert near_matches(typed, IDS)[: len(likeliest)] == likeliest


def test_nothing_is_near():
    assert near_matches("benchmarks/speed.py::measure", IDS) == []


@pytest.mark.parametrize("options", [[], ["--color=yes"], ["--color=yes", "-p", "xdist", "-n1"]])
def test_ids_with_raw_escape_characters(suite, read, options):
    unescaped = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support=true"
    log, ran = run(suite, "-v", "-o", unescaped, "--junitxml=raw.xml", *options)
    assert sum("\x1b" in nodeid for nodeid in ran) == 2
    for text in (log, (suite / "raw.xml").read_text(), "\n".join(ran), json.dumps(ran)):
        order = read(text, VICTIM, sorted(ran))
        assert (order.nodeids, order.unknown) == (ran, [])


@pytest.mark.parametrize(
    "nodeid",
    [r"a.py::t[\x1b[31mred\x1b[0m]", "a.py::t[\x1b[31mred\x1b[0m]", "a.yaml::case #2", "'a.sql'"],
)
@pytest.mark.parametrize("form", ["{}", "  {}  # see [1]", '"{}"', "\x1b[1m{}\x1b[0m"])
def test_a_line_means_the_id_that_it_holds_whole(tmp_path, nodeid, form):
    path = tmp_path / "ids"
    path.write_text(f"# {IDS[0]}\n{form.format(nodeid)}\n./{IDS[1]}\n")
    ids = KnownIds(["a.py::t[red]", "a.yaml::case", "a.sql", nodeid, *IDS])
    assert read_ids(path, ids) == [nodeid, f"./{IDS[1]}"]


def test_an_escaped_colour_needs_no_collected_ids(tmp_path):
    nodeid = r"a.py::t[\x1b[31mred\x1b[0m]"
    (tmp_path / "ids").write_text(f"\\x1b[1m{nodeid}\x1b[0m\n")
    assert read_ids(tmp_path / "ids") == [nodeid]


def mask(nodeid):
    return re.sub(r"hunter\d", "***", nodeid)


SECRET = ["t/a.py::test_key[hunter1]", "t/a.py::test_key[hunter2]"]


@pytest.mark.parametrize(
    "text",
    [
        f"t/a.py::test_key[***]\n{IDS[3]}",
        json.dumps({"tests": [{"nodeid": "t/a.py::test_key[***]"}, {"nodeid": IDS[3]}]}),
        f"repo/t/a.py::test_key[***] PASSED\n{IDS[3]} FAILED",
        f"[gw0] [ 50%] PASSED t/a.py::test_key[***]\n[gw0] [100%] FAILED {IDS[3]}",
        '<testsuite><testcase classname="t.a" name="test_key[***]"/>'
        '<testcase classname="t.b.T" name="test_end"/></testsuite>',
    ],
)
def test_a_masked_id_finds_its_tests(tmp_path, text):
    (tmp_path / "order").write_text(text)
    order = read_order(tmp_path / "order", IDS[3], [*IDS, *SECRET], mask)
    assert (order.nodeids, order.unknown) == ([*SECRET, IDS[3]], [])


def test_an_exact_id_comes_before_a_masked_one(tmp_path):
    path, stars = tmp_path / "ids", "t/a.py::test_key[***]"
    path.write_text(f"{stars}  # known")
    assert read_ids(path, KnownIds(SECRET, mask)) == SECRET
    assert read_ids(path, KnownIds([*SECRET, stars], mask)) == [stars]
    path.write_text(SECRET[1])
    assert read_ids(path, KnownIds(SECRET, mask)) == SECRET[1:]


def test_ordinary_ids_are_written_one_a_line():
    nodeids = [*IDS, "é.py::t[a #1]", r"a.py::t[\x1b[31mred\n]"]
    assert write_ids(nodeids).decode().split("\n") == [*nodeids, ""]


PIECES = [*"\n\r\0\x1a\ufeff\ud83d\udcff \t#'\"[]{\\a", "\x1b[0m", r"\x1b[0m", "::", " PASSED "]


@given(st.lists(st.text() | st.lists(st.sampled_from(PIECES)).map("".join), unique=True))
@example(['json:"a"', "a", "3 tests collected", "", "\ud83d\ude00", "\U0001f600"])
@example(['{"a', "<testsuite", "=== test session starts ==="])
def test_any_ids_are_read_as_they_were_written(tmp_path_factory, nodeids):
    path = tmp_path_factory.getbasetemp() / "written"
    path.write_bytes(write_ids(nodeids))
    assert read_ids(path) == read_ids(path, KnownIds(nodeids)) == nodeids
    if nodeids:
        assert read_order(path, nodeids[-1], nodeids).nodeids == nodeids
