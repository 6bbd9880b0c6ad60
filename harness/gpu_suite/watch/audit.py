"""One audit hook for the process, through which watchers hear of files and imports.

An audit hook replaces nothing that a test could see or patch. It cannot be removed, and it runs
for every audited call, ``id()`` included, so it does one look-up before anything else.
"""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakMethod

Listener = Callable[[str, tuple[Any, ...]], None]

_listeners: dict[str, list[WeakMethod[Listener]]] = {}


def listen(listener: Listener, *events: str) -> None:
    """Call a bound method for these events, for as long as its object lives."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        alive = [each for each in _listeners.get(event, ()) if each() is not None]
        _listeners[event] = [*alive, WeakMethod(listener)]


def _hook(
    event: str,
    arguments: tuple[Any, ...],
    listeners: dict[str, list[WeakMethod[Listener]]] = _listeners,
) -> None:
    if event in listeners:
        for reference in listeners[event]:
            try:
                if listener := reference():
                    listener(event, arguments)
            except Exception:  # it would be raised from the test's own call
                continue
