"""Hear of calls to a library's functions, where it offers no hook of its own."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def before_call(owner: object, name: str, listener: Callable[..., object]) -> None:
    """Call ``listener`` with the arguments of every call of ``owner.name``, just before it.

    A function that this version of the library lacks is left alone, and a listener's own
    failure never reaches the test.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with suppress(Exception):
            listener(*args, **kwargs)
        return original(*args, **kwargs)

    with suppress(AttributeError, TypeError):  # a compiled type cannot be changed
        setattr(owner, name, observed)
