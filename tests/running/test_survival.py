"""Whatever a test does to its process costs that test, and no other."""

import socket

import pytest

from gpu_suite import load
from support.comparing import junit_cases, last_failed

VIOLENT = """
    import ctypes, os, resource, signal, threading, time
    import pytest

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def test_before():
        print("an innocent's output")

    def test_segfault():
        print("last words")
        ctypes.string_at(0)

    def test_abort_in_thread():
        threading.Thread(target=os.abort).start()
        time.sleep(60)

    def test_exit():
        os._exit(0)

    def test_killed():
        os.kill(os.getpid(), signal.SIGKILL)

    def test_hang():
        ctypes.PyDLL(None).system(b"sleep 600")  # holds the GIL

    @pytest.fixture
    def deadly():
        yield
        os.abort()

    def test_teardown(deadly): pass

    def test_child_returns_into_pytest():
        if pid := os.fork():
            os.waitpid(pid, 0)

    def test_after(): pass
"""
KINDS = {
    "test_segfault": ("crash", "SIGSEGV"),
    "test_abort_in_thread": ("crash", "SIGABRT"),
    "test_exit": ("crash", "exited with status 0"),
    "test_killed": ("crash", "SIGKILL"),
    "test_hang": ("timeout", "still running after 2 s"),
    "test_teardown": ("crash", "SIGABRT"),
}


@pytest.mark.parametrize("mode", ["sequence", "isolated"])
def test_a_crash_or_a_hang_fails_one_test(suite, mode):
    suite.write(test_violent=VIOLENT)
    options = ("--gpu-timeout=2", "--gpu-jobs=1", "--junitxml=out.xml")
    result = suite.run(f"--gpu-mode={mode}", *options)
    assert (result.status, result.counts) == (1, {"failed": 6, "passed": 3})
    for name, (kind, words) in KINDS.items():
        entry = result.tests[name]
        assert (entry["verdict"], entry["error"]["kind"]) == ("failed", kind)
        assert words in entry["error"]["message"]
        assert "innocent" not in entry["details"]
    for name in ("test_segfault", "test_abort_in_thread", "test_hang"):
        assert f" in {name}" in result.tests[name]["details"]  # the Python stack
    assert "last words" in result.tests["test_segfault"]["details"]
    cases = junit_cases(suite.path / "out.xml")
    assert len(cases) == 9 and {name for _, name, results, _ in cases if results} == KINDS.keys()
    assert last_failed(suite) == {f"test_violent.py::{name}" for name in KINDS}


ON_THE_CARD = {
    "conftest.py": "import cupy\ncupy.zeros(1, 'u1')  # starts CUDA during collection",
    "test_card.py": """
        import cupy
        import pytest

        pytestmark = pytest.mark.skipif(not cupy.cuda.runtime.getDeviceCount(), reason="no card")
        KEPT = []

        def test_leaves_a_fault():
            cupy.RawKernel("// fault: 700", "stray")((1,), (1,), ())

        def test_raises_a_fault():
            cupy.RawKernel("// fault: 710", "asserting")((1,), (1,), ())
            cupy.cuda.runtime.deviceSynchronize()

        def test_refused_launch():
            cupy.RawKernel("// registers: 96", "wide")((1,), (1024,), ())

        def test_keeps():
            KEPT.append(cupy.empty(1 << 20, "u1"))

        def test_garbage():
            cycle = [cupy.empty(1 << 21, "u1")]
            cycle.append(cycle)

        @pytest.mark.gpu_limit(peak="1 MiB")
        def test_over_its_limit():
            cupy.empty(1 << 22, "u1")

        @pytest.mark.gpu_required
        def test_one_card(): pass

        @pytest.mark.gpu_required(count=2)
        def test_two_cards():
            assert False
    """,
    "test_later.py": """
        import cupy
        import pytest

        @pytest.mark.parametrize("number", range(400))
        def test_innocent(number):
            cupy.zeros(8, "u1")
    """,
}


@pytest.mark.parametrize(
    "args", [["--gpu-mode=sequence"], ["--gpu-mode=isolated", "--gpu-jobs=1", "test_card.py"]]
)
def test_a_fatal_cuda_error_fails_the_test_that_caused_it(suite, args):
    suite.use_fake_gpu()
    suite.write(ON_THE_CARD)
    result = suite.run("--gpu-require", *args)
    errors = {name: entry["error"] for name, entry in result.tests.items() if entry["error"]}
    assert {name: (e["kind"], e["code"], e["sticky"]) for name, e in errors.items()} == {
        "test_leaves_a_fault": ("illegal-address", 700, True),
        "test_raises_a_fault": ("device-assert", 710, True),
        "test_refused_launch": ("launch-resources", 701, False),
        "test_over_its_limit": ("limit", None, False),
    }
    passed = 3 if "test_card.py" in args else 403
    assert result.counts == {"failed": 4, "passed": passed, "skipped": 1}
    assert "Not run: 1 GPU test (they need more GPUs than the 1 found)" in result.out
    rows = load(suite.path / ".gpu-suite").executions.set_index("nodeid")
    memory = rows[["gpu_peak_bytes", "gpu_retained_bytes"]]
    assert list(memory.loc["test_card.py::test_keeps"]) == [1 << 20, 1 << 20]
    garbage = rows.loc["test_card.py::test_garbage"]  # collecting it could cure the next test
    assert garbage.gpu_retained_bytes == (0 if "test_card.py" in args else 1 << 21)
    assert bool(garbage.fillna(False).gpu_garbage) == ("test_card.py" not in args)


def test_tests_that_share_a_file_or_a_port_are_no_finding(suite):
    suite.write(
        test_sharing="""
        import os, socket, time
        import pytest

        @pytest.mark.parametrize("turn", range(2))
        def test_file(turn):
            with open("taken", "x"):
                time.sleep(0.3)
            os.unlink("taken")

        @pytest.mark.parametrize("turn", range(2))
        def test_port(turn):
            with socket.socket() as server:
                server.bind(("127.0.0.1", int(os.environ["PORT"])))
                time.sleep(0.3)
        """
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        suite.environ["PORT"] = str(probe.getsockname()[1])
    result = suite.run("--gpu-jobs=4")
    assert (result.status, result.counts) == (0, {"passed": 4})
    assert set(result.verdicts.values()) == {"passed"}


def test_the_others_run_once_each_after_one_has_killed_its_template(suite):
    suite.write(
        test_a="""
        import os, pytest, random

        @pytest.mark.parametrize("number", range(12))
        def test_it(number):
            with open("ran", "a") as file: print(number, random.random(), file=file)
            if number == 3:
                os.kill(os.getppid(), 9)
        """
    )
    result = suite.run("--gpu-mode=isolated", "--gpu-jobs=2")
    assert (result.status, result.counts) == (0, {"passed": 12})
    numbers, drawn = zip(
        *map(str.split, (suite.path / "ran").read_text().splitlines()), strict=True
    )
    assert sorted(map(int, numbers)) == [*range(12)] and len({*drawn}) == 12
