"""Triton. Its arrays, its current stream and its device are PyTorch's."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from gpu_suite.device.imports import imported, when_imported
from gpu_suite.device.launches import Launch, describe_handle
from gpu_suite.device.libraries.base import Ability, Chooser, Launching, Library, Listener, Readers
from gpu_suite.device.observing import before_call, intercepted
from gpu_suite.model.handles import attribute
from gpu_suite.model.interventions import Handle

_KNOBS = ("autotuning", "cache", "compilation", "language", "nvidia", "runtime")
_DOES_NOT_APPLY = ("OutOfResources", "PTXASError", "CompileTimeAssertionFailure")


class Triton(Library):
    name, title, module_name = "triton", "Triton", "triton"
    abilities = frozenset({Ability.WORK, Ability.LAUNCHES, Ability.DEBUG, Ability.TUNING})
    caches = ("TRITON_CACHE_DIR",)
    debug: ClassVar = {"TRITON_DEBUG": "1"}
    defaults: ClassVar = {}

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._autotuner = module.runtime.Autotuner
        self._launched = self.other_streams = False
        before_call(module.compiler.CompiledKernel, "__init__", self._note_compiling)
        list(self._changed({name: getattr(group, knob) for name, group, knob in self._knobs()}))

    def restart(self) -> None:
        self.compiled = self._launched = False

    def used(self) -> bool:
        """Known only while launches are watched."""
        return self._launched

    def _groups(self) -> Iterator[tuple[str, Any]]:
        for name in _KNOBS:
            if (group := getattr(imported("triton.knobs"), name, None)) is not None:  # from 3.4
                yield name, group

    def _knobs(self) -> Iterator[tuple[str, Any, str]]:
        for name, group in self._groups():
            for knob, kind in vars(type(group)).items():
                if type(kind).__name__ in ("bool", "env_bool", "env_int", "env_opt_str"):
                    yield f"{name}.{knob}", group, knob

    def settings(self, device: int | None, deep: bool) -> Readers:
        """Until a knob is set it follows its variable, and those are watched anyway."""
        groups = self._groups()
        given = {f"{name}.{k}": value for name, group in groups for k, value in vars(group).items()}
        return self._changed({name: given[name] for name in given.keys() & self._first.keys()})

    def options(self) -> Iterator[Handle]:
        return (attribute(f"triton:{name}", f"triton.knobs.{name}") for name, *_ in self._knobs())

    def listen(self, listener: Listener) -> AbstractContextManager[object]:
        return self._launches_as_work(listener) if listener.thorough else nullcontext()

    def _intercept_launches(self) -> None:
        when_imported("triton.backends.nvidia.driver", self._wrap_launcher)

    def _wrap_launcher(self, backend: Any) -> None:
        original = backend.CudaLauncher.__call__

        @functools.wraps(original)
        def call(launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._launched = True
            x, y, z, stream, function, (warps, *_) = args[:6]
            describe = lambda: Launch(describe_handle(function), x * y * z, 32 * warps)  # noqa: E731
            with self._launching(Launching(stream, describe)):
                return original(launcher, *args, **kwargs)

        backend.CudaLauncher.__call__ = call

    def tune_with(
        self, choose: Chooser, undo: list[Callable[[], object]]
    ) -> AbstractContextManager[object]:
        return intercepted(self._autotuner, "run", functools.partial(self._run, choose, undo))

    def _run(
        self,
        choose: Chooser,
        undo: list[Callable[[], object]],
        original: Callable[..., Any],
        tuner: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """With one configuration left, Triton times nothing and asks neither of its caches."""
        __tracebackhide__ = True
        everything = tuner.configs
        if len(everything) < 2:
            return original(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        named = tuner.nargs | kwargs
        configs = tuner.prune_configs(kwargs)
        words = list(map(_in_words, configs))
        for number in choose(tuner.base_fn.__name__, words) if configs[1:] else ():
            if (key := _key(tuner, named)) not in tuner.cache:  # as Triton does when it has tuned
                tuner.cache[key] = configs[number]
                undo.append(functools.partial(tuner.cache.pop, key, None))
                tuner.pre_hook(named | configs[number].all_kwargs(), reset_only=True)
            tuner.configs = [configs[number]]
            try:
                return original(tuner, *args, **kwargs)
            except Exception as error:
                if type(error).__name__ not in _DOES_NOT_APPLY:
                    raise
            finally:
                tuner.configs = everything
        return original(tuner, *args, **kwargs)


def _key(tuner: Any, named: dict[str, Any]) -> tuple[object, ...]:
    """That of the autotuner's cache."""
    given = {name: value for name, value in named.items() if name in tuner.arg_names}
    types = (str(value.dtype) for value in given.values() if hasattr(value, "dtype"))
    return *(given[name] for name in tuner.keys if name in given), *types


def _in_words(config: Any) -> str:
    values = config.all_kwargs()
    if values.get("num_ctas") == 1:
        del values["num_ctas"]
    return ", ".join(f"{name}={value}" for name, value in values.items())
