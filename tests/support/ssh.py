"""A real sshd on the loopback interface, with keys of its own."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def ssh_server(folder):
    """Gives execnet's specification for it."""
    if (sshd := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("sshd is not installed")
    folder.mkdir()
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # where it confines itself
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
    )
    (folder / "hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "client").write_text(
        f"Port {port}\nIdentityFile {folder}/user\nUserKnownHostsFile {folder}/hosts\n"
        "IdentitiesOnly yes\nBatchMode yes\n"
    )
    with subprocess.Popen([sshd, "-De", "-f", folder / "server"], stderr=subprocess.PIPE) as server:
        try:
            assert b"Server listening" in (said := server.stderr.readline()), said
            yield f"ssh=127.0.0.1//ssh_config={folder}/client"
        finally:
            server.terminate()
