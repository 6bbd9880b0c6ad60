"""The hooks that a project can implement, in a conftest or a plugin."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from gpu_suite.device.states.base import State


def pytest_gpu_states(config: pytest.Config) -> Iterable[State] | None:
    """Return the project's own GPU states, as instances of `gpu_suite.State`.

    Called in the main process after collection, and in each worker before it. So it must be in a
    conftest that pytest loads at start-up, such as the root one, or in a plugin.
    """


def pytest_gpu_watch(config: pytest.Config) -> Mapping[str, object] | None:
    """Return further values to compare at each test's boundary, by name.

    One that a test leaves different makes that test a suspect, and is listed under `changed` if it
    proves to be the culprit. Called in workers after every test, from every conftest loaded there:
    keep it cheap, and do not start CUDA in it.
    """
