"""What pytest loads on every run. Without `--gpu-suite` it imports next to nothing."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from gpu_suite import gating, hookspecs, options, ranks
from gpu_suite.runner import compat

if TYPE_CHECKING:
    from gpu_suite.device.benchmark import GpuBenchmark
    from gpu_suite.session.starting import Start

_START: pytest.StashKey[Start | None] = pytest.StashKey()
_OURS = ("gpu_suite", "gpu_suite_reports", "gpu_suite_kernels")
_STATUS = pytest.StashKey[int]()  # of the run that was started in this one's place


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the asserts in all our modules, and where it cannot keep the result, as
    # in a read-only installation, it would do so again in every worker.
    compat.spare_asserts(pluginmanager, _OURS)
    if "--gpu-suite" in sys.argv:  # the sooner, the less is loaded twice
        _take_a_hash_seed(pluginmanager.get_plugin("pytestconfig"))
    options.add_options(parser)


def _take_a_hash_seed(config: Any, wanted: int | None = None, workers: bool = True) -> None:
    if compat.is_the_command() and ranks.rank() is None:
        from gpu_suite.hashing import start_again_with_seed
        from gpu_suite.runner import interpreters

        interpreters.inherit()
        before = interpreters.hand_over if workers else dict
        start_again_with_seed(config.invocation_params.dir, wanted, before)


def _given_seed(config: pytest.Config, ini: bool) -> int | None:
    given = getattr(config.known_args_namespace, "gpu_seed", None)
    try:
        return options.seed_in(config.getini("gpu_seed") if given is None and ini else given)
    except TypeError:
        return options.seed_in(compat.native_ini(config, "gpu_seed"))


def _seed_this_process(config: pytest.Config, number: int, workers: bool) -> None:
    from gpu_suite.device import generators
    from gpu_suite.model.seeds import all_from

    _take_a_hash_seed(config, number, workers)
    generators.seed(all_from(number))


def _is_worker(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(gating.WORKER) or hasattr(config, "workerinput")


def _wanted(config: pytest.Config, parsed: object = None) -> bool:
    return not _is_worker(config) and options.is_set(config, "gpu_suite", parsed)


def _start(config: pytest.Config) -> Start | None:
    """None in one of several ranks. A conftest may set their variables later, for its own tests."""
    from gpu_suite.session.starting import begin

    if _START not in config.stash:
        config.stash[_START] = None if ranks.rank() else begin(config, _given_seed(config, True))
    return config.stash[_START]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    if any(str(word).startswith("--gpu-") for word in args) and not _is_worker(early_config):
        from gpu_suite.session import restart

        if (status := restart.if_misled(early_config, args)) is not None:
            early_config.stash[_STATUS] = status
            return (yield)
    wanted = _wanted(early_config, early_config.known_args_namespace)
    if not _is_worker(early_config) and (seed := _given_seed(early_config, wanted)) is not None:
        _seed_this_process(early_config, seed, wanted)
    if wanted:
        _take_a_hash_seed(early_config)
        _start(early_config)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return config.stash.get(_STATUS, None)


def pytest_configure(config: pytest.Config) -> None:
    for marker in gating.MARKERS:
        config.addinivalue_line("markers", marker)
    if _wanted(config):
        from gpu_suite.session.takeover import install

        install(config, _start(config))


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    # With gateways, the cards that matter are on other machines.
    remote = any("popen" not in spec for spec in config.getoption("tx", None) or ())
    if not _is_worker(config) and not remote and options.is_set(config, "gpu_require"):
        from gpu_suite.device.inventory import unusable_reason

        if (reason := unusable_reason()) is not None:
            raise pytest.UsageError(f"--gpu-require: no usable GPU: {reason}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    gating.skip_without_cards(config, items)


@pytest.fixture
def gpu_benchmark(request: pytest.FixtureRequest) -> GpuBenchmark:
    """Times a function with CUDA events, after a warm-up: `gpu_benchmark(fn, *args, **kwargs)`."""
    from gpu_suite.device.benchmark import GpuBenchmark

    request.node.stash[gating.BENCHMARK] = benchmark = GpuBenchmark()
    return benchmark
