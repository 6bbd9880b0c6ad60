"""Hears of each PyTorch operation, which nothing but a `TorchFunctionMode` can."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpu_suite.device.observing import intercepted

OLDEST = (2, 3)  # before it, a mode cannot tell that it is being compiled

Hearer = Callable[[Any, tuple[Any, ...], dict[str, Any]], None]


class Calls:
    """One for the process: `torch.compile` compiles anew for each class of mode that it meets."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._hear: Hearer = lambda *_: None
        is_compiling = torch.compiler.is_compiling

        def route(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            __tracebackhide__ = True
            if not is_compiling():
                self._hear(function, args, kwargs or {})
            return function(*args, **(kwargs or {}))

        members = {"__torch_function__": route}
        self._mode = type("Mode", (torch.overrides.TorchFunctionMode,), members)()

    @contextmanager
    def heard_by(self, hear: Hearer) -> Iterator[None]:
        torch, self._hear = self._torch, hear
        with intercepted(torch.overrides, "has_torch_function", self._unseen), self._beneath():
            builtins = torch.jit._builtins  # TorchScript knows the function by its identity
            builtins._register_builtin(
                torch.overrides.has_torch_function, "aten::has_torch_function"
            )
            yield

    @contextmanager
    def _beneath(self) -> Iterator[None]:
        """Under the suite's own modes, which a wide fixture pushes in one test and pops in another.

        From PyTorch 2.5 on, the mode of `set_default_device` insists on being the lowest.
        """
        stack = self._torch.overrides._get_current_function_mode_stack
        default = getattr(self._torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        insists = default is not None and self._torch.__version__ >= "2.5"
        modes = stack()
        modes.insert(insists and modes[:1] == [default], self._mode)
        self._restack(modes)
        try:
            yield
        finally:
            self._restack([mode for mode in stack() if mode is not self._mode])

    def _restack(self, modes: list[Any]) -> None:
        overrides = self._torch.overrides
        for _ in overrides._get_current_function_mode_stack():
            overrides._pop_mode()
        for mode in modes:
            overrides._push_mode(mode)

    def _unseen(self, original: Callable[[Any], bool], tensors: Any) -> bool:
        """The transformer's layers ask this, and leave their fast path under any mode."""
        torch = self._torch
        if torch.compiler.is_compiling():  # which knows this one by its identity too
            return any([torch.overrides.has_torch_function_unary(each) for each in tensors])  # noqa: C419
        if torch.overrides._get_current_function_mode_stack() != [self._mode]:
            return original(tensors)
        with torch.overrides._pop_mode_temporarily():
            return original(tensors)
