"""Seeds the default generators of `random`, NumPy, PyTorch and CuPy.

Each is seeded when the tests import it, so before they can set a seed of their own, and is not
touched between tests. Nothing is imported, and CUDA is not started.
"""

import os
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpu_suite.device.imports import imported, when_imported
from gpu_suite.device.problems import attempt
from gpu_suite.model.seeds import Seeds

Look = Callable[[], object]  # its answer changes once a generator has been used or seeded

in_force: dict[str, int] = {}
_as_left: dict[str, tuple[Any, Look, object]] = {}
_process = 0


def seed(seeds: Seeds) -> None:
    global _process
    _process = os.getpid()
    for source, number in seeds.items():
        name = _KINDS[source][0]
        if not (imported(name) and _seeded_at_start()):
            in_force[source] = number
            when_imported(name, partial(_apply, source))


def unused() -> list[str]:
    """In a template: the generators that it has neither used nor seeded. Its forks seed these."""
    found = [source for source in in_force if source not in _as_left]
    for source, (_, look, left) in _as_left.items():
        with attempt(f"seeding {_KINDS[source][0]}"):
            found += [source] * (look() == left)
    return found


def seed_again(sources: Sequence[str], number: int, last: bool) -> None:
    """In a fork. `last`: it will not be a template itself."""
    global _process
    _process = os.getpid()
    for source in sources:
        in_force[source] = number
        if source in _as_left:
            _apply(source, _as_left[source][0], last)


def _apply(source: str, module: Any, last: bool = False) -> None:
    name, sow = _KINDS[source]
    with attempt(f"seeding {name}"):
        look = sow(module, in_force[source])
        _as_left[source] = module, look, None if last else look()


def _seeded_at_start() -> bool:
    """The only code of the user's that can have run by now."""
    for name in ("sitecustomize", "usercustomize"):
        with suppress(LookupError, OSError, TypeError):
            if b"seed(" in Path(vars(sys.modules[name])["__file__"]).read_bytes():
                return True
    return False


def _random(module: Any, number: int) -> Look:
    module.seed(number)
    look: Look = module.getstate
    return look


def _numpy(module: Any, number: int) -> Look:
    module.seed(number)
    get_state = module.get_state

    def look() -> object:
        state = get_state(legacy=False)
        inner = state.pop("state")
        return state, bytes(inner.get("key", b"")), inner.get("pos")

    return look


def _numpy_entropy(module: Any, number: int) -> Look:
    """What `default_rng()` and its like draw from when they are given no seed."""
    bits, stream = module.bit_generator, random.Random(f"entropy {number}")
    system = random.SystemRandom()

    def randbits(count: int) -> int:  # the tests' own children must differ from each other
        return (stream if os.getpid() == _process else system).getrandbits(count)

    bits.randbits = randbits
    return lambda: (bits.randbits, stream.getstate())


def _torch(module: Any, number: int) -> Look:
    number += 1  # its generator is NumPy's, and would repeat those numbers
    module.default_generator.manual_seed(number)
    cuda = module.cuda
    cuda.manual_seed_all(number)  # it waits until CUDA starts

    def look() -> object:
        waiting = [*cuda._lazy_seed_tracker.get_calls()]
        return module.default_generator.get_state().tolist(), cuda.is_initialized(), waiting

    return look


def _cupy(module: Any, number: int) -> Look:
    """A generator needs CUDA, so each card's is made when CuPy first asks for it."""

    class States(dict[int, Any]):
        def get(self, card: int, default: Any = None) -> Any:
            if card not in self and "CUPY_SEED" not in os.environ:
                self.setdefault(card, module.RandomState(number + card))
            return super().get(card, default)

    module._random_states = States(module._random_states)
    return lambda: (type(module._random_states), len(module._random_states))


_KINDS: dict[str, tuple[str, Callable[[Any, int], Look]]] = {
    "random": ("random", _random),
    "numpy": ("numpy.random", _numpy),
    "numpy.entropy": ("numpy.random", _numpy_entropy),
    "torch": ("torch", _torch),
    "cupy": ("cupy.random._generator", _cupy),
}
