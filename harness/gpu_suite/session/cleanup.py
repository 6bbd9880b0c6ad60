"""Lets the main process end its session after the workers have ended theirs."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import pytest


def forgive(config: pytest.Config, error: type[Exception]) -> None:
    """Let this error pass in the conftests' last hooks. In a worker they ran without mercy."""
    for hook in (config.hook.pytest_sessionfinish, config.hook.pytest_unconfigure):
        for each in hook.get_hookimpls():
            own = PurePath(each.plugin_name).name == "conftest.py"
            if own and not (each.wrapper or each.hookwrapper):
                each.function = _forgiving(each.function, error)  # type: ignore[misc]


def end_abruptly(session: pytest.Session) -> None:
    """As an exit handler, where a library's destructors would free what we have freed."""
    atexit.unregister(end_abruptly)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(session.exitstatus)


def _forgiving(function: Callable[..., object], error: type[Exception]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        with suppress(error):
            function(*args)

    return call
