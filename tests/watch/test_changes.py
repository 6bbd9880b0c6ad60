"""One suite in which each test leaves one thing changed, and what both watchers say of it."""

import pytest

FILES = {
    "ops/__init__.py": "",
    "ops/tuning.py": """
        import dataclasses, enum, functools
        import numpy as np

        class Mode(enum.Enum):
            FAST = 1
            EXACT = 2

        @dataclasses.dataclass
        class Settings:
            debug: bool = False

        @dataclasses.dataclass(slots=True)
        class Slots:
            warps: int = 4

        class Kernel:
            unroll = 1

        def launch(): ...

        @functools.cache
        def compiled(name): ...

        BLOCK = 256
        DOOMED = 1.5
        MODE = Mode.FAST
        API_KEY = "first-value"
        REGISTRY = []
        TAGS = set()
        CONFIG = {"block": 256}
        WIDE = {f"k{n}": n for n in range(30)}
        LONG = list(range(5000))
        NESTED = {"a": {"b": {"c": {"d": [1]}}}}
        WEIGHTS = np.zeros(3)
        settings = Settings()
        slots = Slots()
    """,
    "ops/late.py": "LIMIT = 1",
    "ops/at_import.py": "LIMIT = 1",
    "old.txt": "abc",
    "kept.txt": "abc",
    "conftest.py": """
        import os, pytest

        @pytest.fixture(scope="session")
        def model():
            return {"layers": [1, 2]}

        def pytest_gpu_watch(config):
            return {"server:mode": {"exists": hasattr(os, "server")}}
    """,
    "test_all.py": """
        import logging, os, sys, threading, time
        from unittest import mock
        import numpy as np
        from ops import tuning

        def test_env(): os.environ["OPS_BLOCK"] = "1024"
        def test_env_removed(): del os.environ["OPS_BLOCK"]
        def test_secret(): os.environ["OPS_TOKEN"] = "k3Jd92hfKs01"
        def test_secret_again(): os.environ["OPS_TOKEN"] = "Pq81ndAw77zx"
        def test_url(): os.environ["OPS_DB"] = "pg://u:pw@host"
        def test_secret_global(): tuning.API_KEY = "second-value"
        def test_path(): sys.path.append("/opt/plugins")
        def test_thread():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        def test_errstate(): np.seterr(divide="raise")
        def test_printing(): np.set_printoptions(precision=2)
        def test_logging(): logging.disable(logging.ERROR)
        def test_rebound(): tuning.BLOCK = 1024
        def test_added(): tuning.EXTRA = "x"
        def test_deleted(): del tuning.DOOMED
        def test_enum(): tuning.MODE = tuning.Mode.EXACT
        def test_function(): tuning.launch = mock.Mock()
        def test_class(): tuning.Kernel.unroll = 4
        def test_list(): tuning.REGISTRY.append("relu")
        def test_set(): tuning.TAGS.update("ba")
        def test_dict(): tuning.CONFIG["block"] = 512
        def test_wide(): tuning.WIDE["k20"] = -1
        def test_long(): tuning.LONG.pop()
        def test_instance(): tuning.settings.debug = True
        def test_slots(): tuning.slots.warps = 8
        def test_array(): tuning.WEIGHTS[1] = 2
        def test_cache(): tuning.compiled("a")
        def test_fixture(model): model["layers"].append(3)
        def test_hook(): os.server = 1
        def test_late():
            from ops import late
            late.LIMIT = 2
        def test_written():
            with open("new.txt", "w") as file: file.write("hello")
        def test_removed(): os.remove("old.txt")
        def test_read():
            with open("kept.txt") as file: file.read()
        def test_nested(): tuning.NESTED["a"]["b"]["c"]["d"][0] = 2
        def test_library(): time.ctime = lambda: "never"
        def test_fake_module(): sys.modules["triton"] = mock.MagicMock()
        def test_cwd(): os.chdir("ops")
    """,
    "test_importing.py": """
        from ops import at_import
        at_import.LIMIT = 3
    """,
}

TUNING = "global:ops.tuning."
BOTH = {
    "env": {"env:OPS_BLOCK": [None, "1024"]},
    "env_removed": {"env:OPS_BLOCK": ["1024", None]},
    "secret": {"env:OPS_TOKEN": [None, "<secret>"]},
    "secret_again": {"env:OPS_TOKEN": ["<secret>", "<secret> (changed)"]},
    "url": {"env:OPS_DB": [None, "pg://u:***@host"]},
    "secret_global": {TUNING + "API_KEY": ["<secret>", "<secret> (changed)"]},
    "path": {"sys.path": [None, "/opt/plugins"]},
    "thread": {"threads": [None, "Thread (wait)"]},
    "errstate": {"numpy:errstate": ["divide=warn", "divide=raise"]},
    "printing": {"numpy:printoptions": ["precision=8", "precision=2"]},
    "logging": {"logging:disabled-up-to": ["0", "40"]},
    "rebound": {TUNING + "BLOCK": ["256", "1024"]},
    "added": {TUNING + "EXTRA": [None, "'x'"]},
    "deleted": {TUNING + "DOOMED": ["1.5", None]},
    "enum": {TUNING + "MODE": ["Mode.FAST", "Mode.EXACT"]},
    "function": {TUNING + "launch": ["<function launch>", "<Mock>"]},
    "class": {TUNING + "Kernel.unroll": ["1", "4"]},
    "list": {TUNING + "REGISTRY": ["[]", "['relu']"]},
    "set": {TUNING + "TAGS": ["set()", "{'a', 'b'}"]},
    "dict": {TUNING + "CONFIG": ["{'block': 256}", "{'block': 512}"]},
    "wide": {TUNING + "WIDE": ["{'k20': 20, ... 30 in all}", "{'k20': -1, ... 30 in all}"]},
    "long": {TUNING + "LONG": ["[... 5,000 in all]", "[... 4,999 in all]"]},
    "instance": {TUNING + "settings": ["Settings(debug=False)", "Settings(debug=True)"]},
    "slots": {TUNING + "slots": ["Slots(warps=4)", "Slots(warps=8)"]},
    "array": {
        TUNING + "WEIGHTS": ["array([0.0, 0.0, 0.0], float64)", "array([0.0, 2.0, 0.0], float64)"]
    },
    "cache": {TUNING + "compiled": ["<cached function, 0 stored>", "<cached function, 1 stored>"]},
    "fixture": {"fixture:model": ["{'layers': [1, 2]}", "{'layers': [1, 2, 3]}"]},
    "hook": {"server:mode": ["{'exists': False}", "{'exists': True}"]},
    "late": {"global:ops.late.LIMIT": ["1", "2"]},
    "written": {"file:ROOT/new.txt": [None, "5 bytes"]},
    "removed": {"file:ROOT/old.txt": ["3 bytes", None]},
    "read": {},
    "cwd": {"cwd": ["ROOT", "ROOT/ops"]},
}
DEEP_ONLY = {
    "nested": {
        TUNING + "NESTED": ["{'a': {'b': {'c': {'d': [1]}}}}", "{'a': {'b': {'c': {'d': [2]}}}}"]
    },
    "library": {"global:time.ctime": ["the original", "<function test_library.<locals>.<lambda>>"]},
    "fake_module": {"sys.modules:triton": [None, "<MagicMock>"]},
    "importing.py": {"global:ops.at_import.LIMIT": ["1", "3"]},
    "all.py": {},
}


@pytest.fixture(scope="module")
def seen(watch):
    return {depth: watch(depth, FILES) for depth in ("quick", "deep")}


@pytest.mark.parametrize("depth", ["quick", "deep"])
@pytest.mark.parametrize("name", BOTH)
def test_both_watchers_see(seen, depth, name):
    assert seen[depth]["changes"][f"test_{name}"] == BOTH[name]


@pytest.mark.parametrize("name", DEEP_ONLY)
def test_the_deep_watcher_sees(seen, name):
    assert seen["deep"]["changes"][f"test_{name}"] == DEEP_ONLY[name]


def test_only_the_deep_watcher_lists_files_read(seen):
    assert {k: v for k, v in seen["deep"]["read"].items() if v} == {"test_read": ["ROOT/kept.txt"]}
    assert not any(seen["quick"]["read"].values())


def test_in_a_large_project_the_quick_watcher_sees_what_the_test_uses(watch):
    body = "\n".join(f"V{n} = {n}" for n in range(100))
    files = {f"big/m{n}.py": body for n in range(300)}
    files["big/__init__.py"] = "\n".join(f"from . import m{n}" for n in range(300))
    files["big/front.py"] = "from big import m280\ndef tune(): m280.V5 = -1"
    fillers = "\n".join(f"def test_filler{n}(): pass" for n in range(300))
    files["test_big.py"] = (
        f"from big.front import tune\nSEEN = []\n{fillers}\n"
        "def test_through_a_function(): tune()\n"
        "def test_inner_import():\n    from big import m290\n    m290.V7 = -1\n"
        "def test_own(): SEEN.append(1)\n"
    )
    changes = watch("quick", files, "-k", "not filler or filler99")["changes"]
    assert {name: list(found) for name, found in changes.items() if found} == {
        "test_through_a_function": ["global:big.m280.V5"],
        "test_inner_import": ["global:big.m290.V7"],
        "test_own": ["global:test_big.SEEN"],
    }
