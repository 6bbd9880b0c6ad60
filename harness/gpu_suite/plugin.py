"""What pytest loads on every run. Without `--gpu-suite` it imports next to nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from gpu_suite import gating, hookspecs, options

if TYPE_CHECKING:
    from gpu_suite.device.benchmark import GpuBenchmark
    from gpu_suite.runner.libraries import ImportLog

# The environment and sys.path before any conftest ran, which is what a worker starts from.
_PRISTINE = pytest.StashKey[tuple[dict[str, str], list[str]]]()
_OURS = ("gpu_suite", "gpu_suite_reports", "gpu_suite_kernels")
_STATUS = pytest.StashKey[int]()  # of the run that was started in this one's place
_IMPORTS: pytest.StashKey[ImportLog] = pytest.StashKey()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the asserts in all our modules, and where it cannot keep the result, as
    # in a read-only installation, it would do so again in every worker.
    rewriter = vars(pluginmanager.rewrite_hook)
    ours = {name for name in rewriter.get("_must_rewrite", ()) if name.partition(".")[0] in _OURS}
    rewriter.get("_must_rewrite", set()).difference_update(ours)
    options.add_options(parser)


def _is_worker(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(gating.WORKER) or hasattr(config, "workerinput")


def _wanted(config: pytest.Config, parsed: object = None) -> bool:
    return not _is_worker(config) and options.is_set(config, "gpu_suite", parsed)


def _remember_start(config: pytest.Config, wanted: bool) -> None:
    environ, sys_path = config.stash.setdefault(_PRISTINE, (dict(os.environ), list(sys.path)))
    if wanted and _IMPORTS not in config.stash:
        from gpu_suite.runner import interpreters

        interpreters.start_early(str(config.invocation_params.dir), environ, sys_path)
        config.add_cleanup(interpreters.end_early)
        from gpu_suite.runner.libraries import ImportLog

        config.stash[_IMPORTS] = log = ImportLog(environ)
        sys.meta_path.insert(0, log)
        config.add_cleanup(log.close)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    if any(str(word).startswith("--gpu-") for word in args) and not _is_worker(early_config):
        from gpu_suite.session import restart

        if (status := restart.if_misled(early_config, args)) is not None:
            early_config.stash[_STATUS] = status
            return (yield)
    _remember_start(early_config, _wanted(early_config, early_config.known_args_namespace))
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return config.stash.get(_STATUS, None)


def pytest_configure(config: pytest.Config) -> None:
    for marker in gating.MARKERS:
        config.addinivalue_line("markers", marker)
    if _wanted(config):
        from gpu_suite.session.conductor import install

        _remember_start(config, wanted=True)
        install(config, *config.stash[_PRISTINE], config.stash[_IMPORTS])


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
