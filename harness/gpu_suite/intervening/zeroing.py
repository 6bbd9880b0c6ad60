"""Fills the arrays that a test makes without a value. If it then passes, it read one unwritten."""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import reduce, wraps
from typing import Any

import pytest

from gpu_suite.device.imports import imported
from gpu_suite.device.libraries import KINDS
from gpu_suite.intervening.tracing import Sources
from gpu_suite.model.interventions import Place

_MAKERS = {"numpy": ("empty", "empty_like")} | {kind.module_name: kind.unfilled for kind in KINDS}


def zero_new_arrays(sources: Sources, only: Collection[Place], met: list[Place]) -> None:
    """For the rest of the process. Each statement that makes one is added to `met`."""

    def filling(make: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(make)
        def fill(*args: Any, **kwargs: Any) -> Any:
            array, statement = make(*args, **kwargs), sources.around(sys._getframe())
            if statement is not None and (not only or statement.place in only):
                met.extend({statement.place} - {*met})
                with suppress(Exception):
                    (array.data if hasattr(array, "zero_") else array)[...] = 0
            return array

        return fill

    patch = pytest.MonkeyPatch()
    for module_name, paths in _MAKERS.items():
        for path in paths if (module := imported(module_name)) else ():
            *inside, name = path.split(".")
            owner = reduce(getattr, inside, module)
            patch.setattr(owner, name, filling(getattr(owner, name)))
