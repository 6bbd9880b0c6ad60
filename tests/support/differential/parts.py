"""The awkward parts that suites are made of. In a part's text, `_N` stands for its number."""

from dataclasses import dataclass
from textwrap import dedent, indent

from hypothesis import strategies as st

HEAD = """\
import atexit, os, signal, sys, unittest, warnings
import pytest
from recorder import COLOURS, STATE, WIDE_TEARDOWN, crash_at_exit, note, set_status, step
"""
# What a part needs, for `-n` to leave its outcomes the same in every run.
ANY_DIST, LOAD, LOADFILE, SERIAL = {"load", "loadfile"}, {"load"}, {"loadfile"}, set()


@dataclass(frozen=True)
class Part:
    """`pieces` go into test files, each maybe into another. `conftest` goes above the first."""

    name: str
    pieces: tuple[str, ...]
    dists: set[str]
    conftest: str = ""


def _part(name, *pieces, dists=ANY_DIST, conftest=""):
    if any("\\udc80" in each for each in pieces):  # xdist cannot send a lone surrogate
        dists = SERIAL
    return Part(name, tuple(dedent(each) for each in pieces), dists, dedent(conftest))


def weighted(weights):
    return st.sampled_from([value for value, n in weights.items() for _ in range(n)])


def one(*values):
    return st.sampled_from(values)


def _test(body, name="test_N", args="", marks=""):
    return f"{marks}\ndef {name}({args}):\n{indent(body, '    ')}\n"


_PASSES = (
    "pass",
    "print('\\x1b[31m\\x00 \\u2603'); sys.stderr.write('noise')",
    "pytest.skip('not here')",
    "pytest.xfail('not yet')",
    "pytest.importorskip('no_such_module')",
    "raise unittest.SkipTest('not here')",
    "warnings.warn('old', DeprecationWarning)",
    "with pytest.raises(SystemExit):\n    sys.exit(1)",
)
_FAILS = (
    "assert 1 == 2",
    "raise ValueError('\\x1b[31m\\x00 \\u2603 \\udc80')",
    "pytest.fail('no', pytrace=False)",
    "sys.exit(0)",
    "sys.exit(3)",
    "raise ExceptionGroup('two', [KeyError(1), OSError(2)])",
    "raise MemoryError",
)
_MARKS = (
    "@pytest.mark.slow",
    "@pytest.mark.skip",
    "@pytest.mark.skipif('sys.maxsize > 1', reason='wide')",
    "@pytest.mark.xfail",
    "@pytest.mark.xfail(strict=True)",
    "@pytest.mark.xfail(run=False)",
    "@pytest.mark.xfail(raises=KeyError)",
    "@pytest.mark.filterwarnings('error')",
)
_IDS = (
    *("a b", "a::b", "a[0]", "]", "", "é☃", "a/b.py", "-k", "@file", "a # b", "*", "a\nb"),
    *("\x1b[31m", "'\"", "$HOME", "a\\b", "same", "same", "x" * 300, " "),
)
_CRASHES = (
    "os.abort()",
    "os._exit(0)",
    "os._exit(3)",
    "os.kill(os.getpid(), signal.SIGKILL)",
    "os.kill(os.getpid(), signal.SIGSEGV)",
)

# Each function below takes Hypothesis's `draw`, and whether the part should hold a failure.


def _body(draw, red):
    return draw(one(*(_FAILS if red else _PASSES)))


def simple(draw, red):
    return _part("simple", _test(_body(draw, red)))


def marked(draw, red):
    return _part("marked", _test(_body(draw, red), marks=draw(one(*_MARKS))))


def odd_ids(draw, red):
    ids = [draw(one(*_IDS)), draw(one(*_IDS))]
    marks = f"@pytest.mark.parametrize('n', [0, 1], ids={ids!a})"
    bad = draw(one(0, 1)) if red else None
    return _part("odd ids", _test(f"assert n != {bad}", args="n", marks=marks))


def one_id_twice(draw, red):
    rename = """
        @pytest.fixture
        def twin_N(): pass

        def pytest_itemcollected(item):
            if "twin_N" in item.fixturenames:
                item._nodeid = item.nodeid.partition("[")[0]
    """
    marks = "@pytest.mark.parametrize('n', [0, 1])"
    bad = draw(one(0, 1)) if red else None
    test = _test(f"assert n != {bad}", args="n, twin_N", marks=marks)
    return _part("one id twice", test, dists=LOAD, conftest=rename)


def from_a_set(draw, red):
    check = f"assert colour != {'red' if red else 'pink'!r}"
    ids = _test(check, args="colour", marks="@pytest.mark.parametrize('colour', COLOURS)")
    values = ids.replace("COLOURS", "COLOURS, ids='abc'")
    names = f"""
        class TestNames_N(unittest.TestCase):
            pass

        for index, colour in enumerate(COLOURS):
            def method(self, colour=colour):
                {check}
            setattr(TestNames_N, f"test_{{index}}_{{colour}}", method)
    """
    return _part("from a set", draw(one(ids, values, names)))


def fixture(draw, red):
    scope = draw(one("function", "class", "module", "package", "session"))
    params = draw(one(None, None, [1, 2]))
    fault = draw(one("set-up", "teardown", "teardown") if red else one(None, None, None, "skip"))
    before = {"set-up": "raise OSError('set-up')", "skip": "pytest.skip('no')"}.get(fault, "pass")
    wide = scope != "function"
    error = "WIDE_TEARDOWN" if wide else "'its own teardown'"
    definition = f"""
        @pytest.fixture(scope={scope!r}, params={params})
        def thing_N(request):
            step(f"set up thing_N {{getattr(request, 'param', '')}}")
            {before}
            yield
            step("tear down thing_N")
            {f"raise OSError({error})" if fault == "teardown" else "pass"}
    """
    last = draw(one("pass", "pass", "assert 0")) if red else "pass"
    users = f"""
        class TestUsers_N:
            def test_first(self, thing_N): pass
            def test_last(self, thing_N): {last}
    """
    dists = ANY_DIST
    if wide and fault == "teardown":
        dists = LOADFILE if scope in ("class", "module") else SERIAL
    name = f"{scope} fixture" + f" with a failing {fault}" * red
    if draw(st.booleans()):
        return _part(name, definition + users, dists=dists)
    return _part(name, users, dists=dists, conftest=definition)


def unittest_case(draw, red):
    faults = ("setUpClass", "tearDownClass", "setUp", "tearDown", "cleanup", "test", "success")
    fault = draw(one(*faults)) if red else None
    mark = draw(one("", "@unittest.skip('no')", "@unittest.expectedFailure"))
    mark = "@unittest.expectedFailure" if fault == "success" else mark
    text = f"""
        class TestCase_N(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                step("setUpClass_N")
                assert {fault != "setUpClass"}
            @classmethod
            def tearDownClass(cls):
                step("tearDownClass_N")
                assert {fault != "tearDownClass"}, WIDE_TEARDOWN
            def setUp(self):
                self.addCleanup(self.assertTrue, {fault != "cleanup"})
                assert {fault != "setUp"}
            def tearDown(self):
                assert {fault != "tearDown"}
            def test_a(self):
                self.assertTrue({fault != "test"})
            {mark}
            def test_b(self):
                self.assertTrue({fault == "success" or not mark})
    """
    return _part("unittest", text, dists=LOADFILE if fault == "tearDownClass" else ANY_DIST)


def subtests(draw, red):
    check = draw(one("assert n", "assert n > 1") if red else one("pass", "n or pytest.skip()"))
    own = f"""
        def test_N(subtests):
            for n in range(2):
                with subtests.test(n=n):
                    {check}
    """
    standard = f"""
        class TestSub_N(unittest.TestCase):
            def test_sub(self):
                for n in range(2):
                    with self.subTest(n=n):
                        {check}
    """
    return _part("subtests", draw(one(own, standard)))


def pair(draw, red):
    """One piece changes the process, and the other depends on that."""
    change, changed = draw(
        one(
            ("STATE['key_N'] = 1", "'key_N' in STATE"),
            ("os.environ['KEY_N'] = '1'", "'KEY_N' in os.environ"),
            ("sys.path.append('nowhere_N')", "'nowhere_N' in sys.path"),
        )
    )
    changer = draw(one(_test(change, "test_changes_N"), _test(change, "test_changes_N"), change))
    checks = [f"assert not {changed}", f"assert {changed}"]
    if not red:
        checks = [f"if {no}{changed}:\n    pytest.skip()" for no in ("", "not ")]
    return _part("pair", changer, _test(draw(one(*checks)), "test_depends_N"), dists=SERIAL)


def crash(draw, red):
    how = draw(one(*_CRASHES))
    steps = draw(one(("", how, ""), ("", how, ""), (how, "", ""), ("", "", how)))
    before, during, after = (each or "pass" for each in steps)
    text = f"""
        @pytest.fixture
        def around_N():
            {before}
            yield
            {after}

        def test_N(around_N):
            {during}
    """
    return _part("crash", text, dists=LOAD)


def crashes_at_exit(draw, red):
    return _part("crash at exit", _test("atexit.register(crash_at_exit)"))


def stop(draw, red):
    how = one(
        "pytest.exit('enough')",
        "pytest.exit('enough', returncode=6)",
        "raise KeyboardInterrupt",
        "request.session.shouldstop = 'enough'",
        "request.session.shouldfail = 'enough'",
    )
    return _part("stop", _test(f"note('stop')\n{draw(how)}", args="request"), dists=SERIAL)


def bad_import(draw, red):
    faults = ("import no_such_module", "raise ValueError", "def broken(:")
    skips = ("pytest.skip('no', allow_module_level=True)", "pytestmark = pytest.mark.skip")
    others = (*skips, "print('imported')", "warnings.warn('at import')")
    return _part("import", draw(one(*(faults if red else others))), dists=SERIAL)


def exit_status(draw, red):
    when = draw(one("'seen_N' in STATE", "'seen_N' in STATE", "True", "session.testsfailed"))
    hook = f"""
        def pytest_sessionfinish(session):
            if {when}:
                set_status(session, {draw(one(1, 7))})
    """
    return _part("exit status", _test("STATE['seen_N'] = 1"), conftest=hook)


def hook(draw, red):
    rewritten = ("failed", "no") if red else ("passed", None)
    choices = {
        "def pytest_collection_modifyitems(items):\n    items.reverse()": "pass",
        "def pytest_generate_tests(metafunc):\n"
        "    if metafunc.function.__name__ == 'test_N':\n"
        "        metafunc.parametrize('tmp_path', [1, 2])": "assert tmp_path in (1, 2)",
        "def pytest_runtest_setup(item):\n"
        "    if item.name == 'test_N':\n"
        "        pytest.skip('by a hook')": "assert 0",
        "def pytest_configure(config):\n    STATE['ready_N'] = 1": "assert STATE['ready_N']",
        "@pytest.hookimpl(wrapper=True)\n"
        "def pytest_runtest_makereport(item, call):\n"
        "    report = yield\n"
        "    if item.name == 'test_N' and call.when == 'call':\n"
        f"        report.outcome, report.longrepr = {rewritten}\n"
        "    return report": f"assert {red}",
        "@pytest.fixture(autouse=True)\n"
        "def always_N(monkeypatch):\n"
        "    monkeypatch.setenv('ALWAYS_N', '1')": "assert os.environ['ALWAYS_N']",
    }
    conftest = draw(one(*choices))
    return _part("hook", _test(choices[conftest], args="tmp_path"), conftest=conftest)


_EITHER = {simple: 3, marked: 3, odd_ids: 3, fixture: 6, unittest_case: 3, subtests: 2, pair: 2}
_EITHER |= {one_id_twice: 1, from_a_set: 2, bad_import: 1, hook: 3}
_RED = _EITHER | {pair: 6, crash: 4, crashes_at_exit: 2, stop: 2, exit_status: 3}


@st.composite
def parts(draw, red, two_phases):
    """Where a run has two phases, it meets more of the pairs that tell them apart."""
    weights = _RED | ({pair: 20} if two_phases else {}) if red else _EITHER
    return draw(weighted(weights))(draw, red)
