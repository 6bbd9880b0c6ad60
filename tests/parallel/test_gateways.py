"""Workers behind execnet gateways: another interpreter, another folder, a socket server, sshd."""

import os
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from support.ssh import ssh_server

SANITIZER = """#!/bin/sh
touch "$0.ran"
while [ "${1#--}" != "$1" ]; do shift 2; done
exec "$@"
"""
SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = model = get_execmodel("thread")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), model)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener, loop=True)
"""


@pytest.fixture
def start_server(suite, tmp_path):
    """Starts a socket server with a folder and cards of its own, and returns its specification."""
    servers = []

    def start(**machine):
        (folder := tmp_path / "far").mkdir()
        environ = suite.environ | {"PYTEST_PLUGINS": ",".join(suite.plugins), **machine}
        environ["TMPDIR"] = str(tmp_path)
        command = [sys.executable, "-c", SERVER]
        servers.append(subprocess.Popen(command, cwd=folder, env=environ, stdout=subprocess.PIPE))
        return f"--tx=socket=127.0.0.1:{int(servers[-1].stdout.readline())}"

    yield start
    for server in servers:
        server.kill()
        server.communicate()


@pytest.mark.slow
def test_a_machine_behind_a_socket_runs_and_diagnoses_its_share(suite, runs, start_server):
    suite.use_fake_gpu(FAKE_GPU_CARDS="0")
    suite.plugins.append("pytest_cov.plugin")
    suite.write(
        library="".join(f"def {name}():\n    return 1\n" for name in ("near", "far", "never")),
        test_a="import library\n" + "".join(f"def test_{n}(): library.near()\n" for n in range(6)),
        test_b="""
        import os, library, pytest

        @pytest.mark.gpu_required
        def test_there():
            assert "far" in os.getcwd().split(os.sep) and library.far()

        def test_polluter(): os.environ["TUNED"] = "1"
        def test_victim(): assert "TUNED" not in os.environ
        """,
    )
    far = start_server(FAKE_GPU_NAMES="Far T4:7.5")
    args = "--dist=loadfile", "--tx=popen", far, "--rsyncdir=.", "--gpu-bisect-time=0"
    cover = "--cov=library", "--cov-report=term-missing"
    result = suite.run("--gpu-mode=triage", *args, *cover, suite.path)
    assert result.counts.items() >= {"failed": 1, "passed": 8}.items()
    assert result.verdicts["test_victim"] == "victim"
    assert [device["name"] for device in result.json["run"]["devices"]] == ["Far T4"]
    places = {(run.nodeid.partition("::")[0], run.worker, run.cards) for run in runs()}
    assert places == {("test_a.py", "gw0", None), ("test_b.py", "gw1", "0")}
    assert "- library.py 6 1 83% 6 -" in " ".join(result.out.split())


def test_a_machine_behind_ssh_has_its_own_tools_and_caches(suite, tmp_path):
    suite.use_fake_gpu(FAKE_GPU_CARDS="0")
    suite.environ["PATH"] = f"{os.path.dirname(shutil.which('ssh') or '')}:/usr/bin:/bin"
    suite.write(
        {"../tools/compute-sanitizer": SANITIZER},
        test_a="""
        import os, cupy

        def test_there():
            assert "SSH_CONNECTION" in os.environ and cupy.empty(8) is not None
            cache = os.environ["JAX_COMPILATION_CACHE_DIR"]
            assert cache == "warm" or os.path.isdir(cache)
            with open("../caches", "a") as file:
                print(cache, file=file)

        def test_broken(): assert False
        """,
    )
    (tmp_path / "tools/compute-sanitizer").chmod(0o755)
    far = {name: suite.environ[name] for name in ("PYTHONPATH", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")}
    far |= {"PYTEST_PLUGINS": ",".join(suite.plugins), "NOTES": suite.environ["NOTES"]}
    far |= {"JAX_COMPILATION_CACHE_DIR": "warm", "PATH": f"{tmp_path}/tools:/usr/bin:/bin"}
    words = shlex.join(["env", *map("=".join, far.items()), sys.executable])
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {words} "$@"')
    python.chmod(0o755)
    with ssh_server(tmp_path / "ssh") as spec:
        options = "--gpu-mode=triage", "--gpu-states=cold-start", "--gpu-sanitize"
        result = suite.run(*options, "--dist=load", f"--tx={spec}//python={python}")
    assert result.verdicts == {"test_there": "passed", "test_broken": "failed"}
    warm, cold = (tmp_path / "caches").read_text().split()
    assert warm == "warm" != cold
    assert (tmp_path / "tools/compute-sanitizer.ran").exists()


def test_popen_with_another_interpreter_or_folder(suite, runs, tmp_path):
    suite.write(
        test_a="""
        import os, pytest

        @pytest.mark.parametrize("n", range(4))
        def test_it(n, worker_id, tmp_path):
            print("loud", worker_id, os.path.basename(os.getcwd()))
        """
    )
    shutil.copytree(suite.path, tmp_path / "copy")
    specs = f"--tx=popen//python={sys.executable}", f"--tx=popen//chdir={tmp_path / 'copy'}"
    result = suite.run("--dist=load", *specs, "-s")
    assert (result.status, result.counts) == (0, {"passed": 4})
    assert result.out.count("loud gw0 suite") == result.out.count("loud gw1 copy") == 2
    assert len(runs()) == 8


def test_a_gateway_that_is_lost_ends_the_run_with_what_is_known(suite, start_server):
    suite.write(
        test_a="""
        import psutil, time

        def test_first(): pass

        def test_unplug():
            psutil.Process().parents()[1].kill()  # the server that our fixture started
            time.sleep(60)
        """
    )
    result = suite.run("--gpu-mode=sequence", "--dist=load", start_server())
    assert result.status == 3 and "lost the gateway gw0 (socket=127.0.0.1:" in result.text
    assert result.verdicts == {"test_first": "passed", "test_unplug": "not-run"}
    assert not result.json["run"]["complete"]


def test_a_gateway_that_cannot_serve_is_a_usage_error(suite, tmp_path):
    suite.write(test_a="def test_it(): pass")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refused = f"socket=127.0.0.1:{deaf.getsockname()[1]}"
        for args, message in [
            ([refused], f"cannot open the gateway gw0 ({refused})"),
            (["2*popen//id=twin"], "two workers have the id twin"),
            ([f"popen//python={sys.executable} -S"], "needs pytest-gpu-suite"),
            ([f"popen//chdir={tmp_path / 'empty'}"], "has no file"),
            (["popen//nice=1", "--gpu-require"], "--gpu-require: no usable GPU"),
        ]:
            result = suite.run("--dist=load", "--tx", *args)
            assert result.status == 4 and message in result.err
