"""Replacing a file, wherever a user points an output."""

import errno
import os
from pathlib import Path

import pytest

from gpu_suite.files import replace_file


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


def test_a_link_is_followed_and_the_mode_kept(old, tmp_path):
    old.chmod(0o600)
    (tmp_path / "link").symlink_to(old)
    replace_file(tmp_path / "link", b"new")
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o600)
    assert sorted(os.listdir(tmp_path)) == ["link", "old"] and (tmp_path / "link").is_symlink()


def test_a_failure_leaves_the_old_file_and_names_it(old, monkeypatch):
    monkeypatch.setattr(Path, "replace", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space") as caught:
        replace_file(old, b"new")
    assert (caught.value.filename, old.read_bytes()) == (str(old), b"old")
    assert os.listdir(old.parent) == ["old"]


@pytest.mark.parametrize("code", [errno.EACCES, errno.EBUSY])
def test_a_file_that_cannot_be_replaced_is_written_to(old, monkeypatch, code):
    monkeypatch.setattr(Path, "replace", failing(code))
    replace_file(old, b"new")
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"new", ["old"])


def test_standard_output_that_is_a_file_keeps_what_it_has(capfd):
    os.write(1, b"before ")
    replace_file(Path("/dev/stdout"), b"new")
    os.write(1, b" after")
    assert capfd.readouterr().out == "before new after"
