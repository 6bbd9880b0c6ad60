"""Gives a run's processes one hash seed, so that they go through a set in the same order.

An interpreter does not tell the seed that it drew, so the main process starts again with one that
we drew. The variable is gone again before any test runs: their own children stay as random as
under plain pytest.
"""

import os
import sys
from collections.abc import Callable
from functools import cache

_VARIABLE, _BEFORE = "PYTHONHASHSEED", "GPU_SUITE_HASHSEED_WAS"


def seeding(seed: int | None, environ: "dict[str, str]") -> "dict[str, str]":
    """The environment for an interpreter that will call `take_seed`."""
    if seed is None:
        return environ
    return {**environ, _VARIABLE: str(seed), _BEFORE: environ.get(_VARIABLE, "")}


@cache
def take_seed() -> int | None:
    """The seed that we gave this process, if we did."""
    if (before := os.environ.pop(_BEFORE, None)) is None:
        return None
    seed = int(os.environ.pop(_VARIABLE))
    if before:
        os.environ[_VARIABLE] = before
    return seed


@cache
def seed_of_run(wanted: int | None = None) -> int | None:
    """None where the user has set the variable, which every process inherits."""
    seed = take_seed()
    if seed is None and os.environ.get(_VARIABLE, "") not in ("", "random"):
        return None
    return next(each for each in (wanted, seed, draw()) if each is not None)


def draw() -> int:
    return 1 + int.from_bytes(os.urandom(3))


def start_again_with_seed(
    directory: "os.PathLike[str] | str" = os.curdir,
    wanted: int | None = None,
    before: "Callable[[dict[str, str]], dict[str, str]]" = dict,
) -> None:
    """Call only where the process is a command of its own, and no user code has run yet.

    It began in `directory`. `before` is given the new environment, and returns the one to use.
    """
    able = os.name == "posix" and not sys.flags.ignore_environment and sys.gettrace() is None
    able = able and os.path.isfile(getattr(sys.modules["__main__"], "__file__", ""))  # not a pipe
    if able and (seed := seed_of_run(wanted)) != take_seed():
        sys.stdout.flush()
        os.chdir(directory)
        environ = before(seeding(seed, {**os.environ}))
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)
