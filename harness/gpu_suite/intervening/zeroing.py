"""Fills the arrays that a test makes without a value. If it then passes, it read one unwritten."""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import wraps
from typing import Any

import pytest

from gpu_suite.device.imports import imported
from gpu_suite.intervening.tracing import Sources
from gpu_suite.model.interventions import Place

_EMPTY = "empty", "empty_like"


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

    patch, torch = pytest.MonkeyPatch(), imported("torch")
    for owner, names in (
        (imported("numpy"), _EMPTY),
        (imported("cupy"), _EMPTY),
        (torch, (*_EMPTY, "empty_strided")),
        (torch and torch.Tensor, ("new_empty",)),
        (imported("numba.cuda"), ("device_array", "device_array_like")),
    ):
        for name in names if owner else ():
            patch.setattr(owner, name, filling(getattr(owner, name)))
