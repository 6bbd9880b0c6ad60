"""Find the test that broke your GPU test.

The public names are those in ``__all__``; every module below this one is private. They load on
first use, because pytest imports this package on every run.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpu_suite.device.states.base import State, StateUnavailable
    from gpu_suite.history.frames import load

__all__ = ["State", "StateUnavailable", "load"]

_HOMES = {
    "State": "gpu_suite.device.states.base",
    "StateUnavailable": "gpu_suite.device.states.base",
    "load": "gpu_suite.history.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
