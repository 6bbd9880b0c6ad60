"""Undoes the harm of a space in `--gpu-json result.json` or `--gpu-order @ids.txt`.

pytest reads the command line once before it knows any plugin's options. It then takes a value
that is an existing path for a test path, which can give it the wrong rootdir and ini file, and it
replaces `@FILE` with the file's lines. By the time a plugin can notice, only starting again helps.
"""

import os
from collections.abc import Sequence

import pytest

from gpu_suite.options import OPTIONS, flag
from gpu_suite.runner import compat

_TAKE_A_VALUE = frozenset(flag(name) for name, (value, _) in OPTIONS.items() if value is not None)


def unambiguous(args: Sequence[str]) -> list[str]:
    """The same command line, with `=` before each value that pytest would mistake."""
    words: list[str] = []
    for word in args:
        if words and words[-1] in _TAKE_A_VALUE and _misleads(word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _misleads(value: str) -> bool:
    return value.startswith("@") or os.path.exists(value)


def if_misled(config: pytest.Config, args: list[str]) -> int | None:
    """Run the whole command afresh if it was misread, and leave this pytest nothing to do.

    Call before any conftest is loaded. Returns the exit code of that run, if there was one.
    """
    given = [os.fspath(word) for word in config.invocation_params.args]
    if (better := unambiguous(given)) == given:
        args[:] = unambiguous(args)  # addopts has no say in the rootdir, but it can hold an @FILE
        return None
    compat.unconfigure(config)
    status = pytest.main(better, list(config.invocation_params.plugins or ()))
    args[:] = ["--noconftest"]
    compat.parse_again(config, args)
    return status
