"""An installed suite in a read-only folder, with warnings as errors and next to no plugins."""

import ctypes
import os
import re
from pathlib import Path

import pytest

from support.comparing import observe

PACKAGE = {
    "installed/shop/__init__.py": "",
    "installed/shop/prices.py": "TAX = 2",
    "installed/shop/conftest.py": "import pytest\n@pytest.fixture\ndef price(): return 5",
    "installed/shop/north/__init__.py": "",
    "installed/shop/south/__init__.py": "",
    "installed/shop/north/test_it.py": """
        import warnings, pytest
        from .. import prices

        def test_price(price, tmp_path):
            (tmp_path / "bill").write_text(str(price + prices.TAX))

        @pytest.mark.xfail(raises=UserWarning, strict=True)
        def test_warns():
            warnings.warn("old")
        """,
    "installed/shop/south/test_it.py": """
        import pytest

        def test_read_only():
            with pytest.raises(PermissionError):
                open("scribble", "w")
        """,
}
# What Windows lacks. Where the code asks for the platform's name instead, this cannot tell.
WITHOUT_POSIX = """
import _socket, faulthandler, os, signal, sys
import psutil  # which has code of its own for each platform

for module, names in {
    os: "fork setsid sysconf register_at_fork sched_getaffinity O_DIRECTORY O_NONBLOCK",
    signal: "SIGRTMIN SIGUSR1 SIGUSR2 SIGALRM SIGHUP setitimer pthread_sigmask",
    faulthandler: "register",
    _socket: "SCM_RIGHTS CMSG_SPACE",
}.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(resource=None, fcntl=None)
"""
STRICT = "-W", "error", "-p", "no:cacheprovider", "-p", "no:xdist", "--import-mode=importlib"


def obey_permissions():
    """Root may write anywhere, unless it gives up CAP_DAC_OVERRIDE."""
    if os.getuid() == 0:
        ctypes.CDLL(None).prctl(24, 1)


@pytest.fixture
def shop(suite):
    suite.write(PACKAGE)
    suite.environ |= {"PYTHONPATH": str(suite.path / "installed"), "TMPDIR": str(suite.path.parent)}
    folders = [suite.path, *(path for path in suite.path.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    yield suite
    for folder in folders:
        folder.chmod(0o755)


def test_the_result_is_that_of_plain_pytest(shop):
    def seen(run, *args):
        confined = lambda *words: run(*words, preexec_fn=obey_permissions)  # noqa: E731
        return observe(shop, confined, *STRICT, "--pyargs", "shop", *args)

    _, expected = seen(shop.plain)
    assert expected["counts"] == {"passed": 2, "xfailed": 1}
    for start in ("auto", "spawn"):
        result, found = seen(shop.run, f"--gpu-start={start}")
        assert (found, result.err) == (expected, "")
        assert result.json["cost"]["executions"] == 6
        assert "The rootdir is read-only: give --gpu-store to keep a history." in result.out
        assert Path(re.search(r"Report: (\S+)", result.out)[1]).exists()


def test_spawning_needs_nothing_that_windows_lacks(suite):
    suite.write(
        {"site/sitecustomize.py": WITHOUT_POSIX},
        test_a="""
        import os, time

        def test_crash(): os._exit(3)
        def test_hang(): time.sleep(100)
        def test_fine(): assert not hasattr(os, "fork")
        """,
    )
    suite.environ["PYTHONPATH"] = str(suite.path / "site")
    result = suite.run("--gpu-start=spawn", "--gpu-mode=sequence", "--gpu-timeout=2")
    assert result.verdicts == {"test_crash": "failed", "test_hang": "failed", "test_fine": "passed"}
    assert "in test_hang" in result.tests["test_hang"]["details"]
