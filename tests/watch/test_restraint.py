"""What the watchers must not do: report healthy tests, run values' code, keep things alive."""

import pytest

from gpu_suite.watch.changes import Watcher

pytestmark = pytest.mark.parametrize("depth", ["quick", "deep"])

HEALTHY = {
    "lib/__init__.py": "",
    "lib/core.py": """
        import abc, logging, re, threading, typing, warnings
        log = logging.getLogger(__name__)
        BLOCK = 256
        NAN = float("nan")
        CONFIG = {"a": 1}
        LOCK = threading.Lock()
        WORD = re.compile("a+")
        T = typing.TypeVar("T")
        class Base(abc.ABC):
            size = 1
            @staticmethod
            def make(): ...
        def old(): warnings.warn("old", DeprecationWarning)
    """,
    "lib/plugins/__init__.py": "from . import registry, relu",
    "lib/plugins/registry.py": "ALL = []",
    "lib/plugins/relu.py": "from .registry import ALL\nALL.append('relu')",
    "tests/unit/conftest.py": "",
    "tests/unit/test_healthy.py": """
        import concurrent.futures, copy, os, shutil, sys, tempfile, unittest, warnings
        from unittest import mock
        import pytest
        from lib import core

        def test_monkeypatch(monkeypatch, tmp_path):
            monkeypatch.setenv("A", "1")
            monkeypatch.setattr(core, "BLOCK", 1)
            monkeypatch.setattr(core.Base, "make", None)
            monkeypatch.setitem(core.CONFIG, "b", 2)
            monkeypatch.delitem(core.CONFIG, "a")
            monkeypatch.syspath_prepend(tmp_path)
            monkeypatch.chdir(tmp_path)
            with open("relative.txt", "w"): pass

        @mock.patch("time.time")
        @mock.patch.dict(os.environ, B="1")
        def test_patch(clock): pass

        def test_files(tmp_path, cache):
            (tmp_path / "a").write_text("a")
            cache.set("a/b", 1)
            with tempfile.NamedTemporaryFile(), open(os.devnull, "w"): pass
            os.makedirs("made/inner")
            with open("made/inner/f", "w"): pass
            shutil.rmtree("made")

        def test_warning():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                core.old()

        def test_logging(caplog):
            with caplog.at_level("DEBUG"): core.log.info("hello")

        def test_pool():
            with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(int).result()

        def test_first_imports():
            import decimal, numpy, lib.plugins
            assert lib.plugins.__spec__._initializing is False

        def test_equal_value(): core.CONFIG = {"a": 1}
        def test_copy(): copy.copy(core.Base())

        @pytest.mark.xfail
        def test_failing(capfd): assert core.BLOCK == 0

        class TestCase(unittest.TestCase):
            def test_one(self): self.value = 1
            def test_two(self): pass
    """,
}

TOUCHY = {
    "touchy.py": """
        import importlib.util, sys, types
        from unittest import mock
        CALLS = sys.touchy_calls = []

        def record(name):
            def method(*args):
                CALLS.append(name)
                raise RuntimeError(name)
            return method

        NAMES = "repr str eq ne hash len iter bool getattr getattribute getitem".split()
        TRAPS = {f"__{name}__": record(name) for name in NAMES}
        TRAPS |= {"__class__": property(record("class")), "__dict__": property(record("dict"))}
        TRAPS |= {"items": record("items"), "keys": record("keys")}
        Meta = type("Meta", (type,), {k: TRAPS[k] for k in ("__eq__", "__hash__", "__repr__")})

        def make():
            return [
                Meta("Trap", (base,), dict(TRAPS))(*arguments)
                for base, arguments in
                [(object, ()), (dict, ()), (list, ()), (str, ()), (types.ModuleType, ("m",))]
            ]

        A, B, C, D, E = make()
        sys.modules["trap"] = E
        MOCK = mock.MagicMock()
        class Big: pass
        HELD = Big()
        HOLDER = {"big": Big()}
    """,
    "test_touchy.py": """
        import sys, weakref
        import pytest
        import touchy

        @pytest.fixture(scope="class")
        def wide():
            value = touchy.Big()
            value.traps = touchy.make()
            sys.wide = weakref.ref(value)
            return value

        class TestUser:
            def test_use(self, wide): pass
            def test_alter(self, wide): wide.traps = touchy.make()
            def test_use_again(self, wide): pass

        def test_rebind(): touchy.A, touchy.B, touchy.C, touchy.D, _ = touchy.make()

        def test_nothing_is_kept():
            held = [weakref.ref(touchy.HELD), weakref.ref(touchy.HOLDER["big"]), sys.wide]
            touchy.HELD = touchy.HOLDER = None
            assert [each() for each in held] == [None] * 3

        def test_nothing_was_called():
            assert touchy.CALLS == []
            assert touchy.MOCK.mock_calls == []
            del sys.modules["trap"]
    """,
}


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_healthy_tests_change_nothing(watch, depth, mode):
    seen = watch(depth, HEALTHY, f"--import-mode={mode}")
    assert "test_two" in seen["changes"]
    assert {name: found for name, found in seen["changes"].items() if found} == {}
    assert seen["problem"] is None


def test_values_are_neither_called_nor_kept(watch, depth):
    seen = watch(depth, TOUCHY, "--assert=plain", "-p", "no:unittest")
    assert seen["problem"] is None
    assert seen["changes"]["test_nothing_is_kept"]["global:touchy.HELD"] == ["Big()", "None"]


def test_a_broken_hook_leaves_the_other_probes_working(depth, tmp_path, monkeypatch):
    watcher = Watcher(tmp_path, depth == "deep", lambda: {"a": 1 / 0})
    monkeypatch.setenv("OPS_BLOCK", "64")
    assert {"what": "env:OPS_BLOCK", "before": None, "after": "64"} in watcher.changes()


def test_a_project_inside_an_ignored_folder_is_still_watched(depth, tmp_path):
    root = tmp_path / "project"
    (root / "cache").mkdir(parents=True)
    watcher = Watcher(root, depth == "deep", dict, ignore=[tmp_path, root / "cache"])
    for name in ("project/a", "project/cache/b", "c"):
        (tmp_path / name).touch()
    files = [change["what"] for change in watcher.changes() if change["what"].startswith("file:")]
    assert files == [f"file:{root}/a"]


def test_the_quick_watcher_counts_a_kernel_cache_as_one_change(depth, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    watcher = Watcher(tmp_path, depth == "deep", dict)
    kernels = [tmp_path / "a.cubin", tmp_path / "b.cubin"]
    for kernel in kernels:
        kernel.touch()
    files = [change["what"] for change in watcher.changes() if change["what"].startswith("file:")]
    assert files == [f"file:{path}" for path in (kernels if depth == "deep" else [tmp_path])]
