"""Lets the main process end its session after the workers have ended theirs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import pytest


def forgive_repeats(config: pytest.Config) -> None:
    """A conftest that removes a file when the session ends finds that a worker already has."""
    for hook in (config.hook.pytest_sessionfinish, config.hook.pytest_unconfigure):
        for each in hook.get_hookimpls():
            own = PurePath(each.plugin_name).name == "conftest.py"
            if own and not (each.wrapper or each.hookwrapper):
                each.function = _forgiving(each.function)  # type: ignore[misc]


def _forgiving(function: Callable[..., object]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        with suppress(FileNotFoundError):
            function(*args)

    return call
