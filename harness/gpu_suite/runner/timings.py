"""Carries pytest-benchmark's samples to the main process, which shows, saves and compares them."""

from types import SimpleNamespace
from typing import Any

import pytest

from gpu_suite.runner import compat

_FIELD = "gpu_suite_timings"
_NAMES = ("name", "fullname", "group", "param", "params", "extra_info", "has_error")


def attach(config: pytest.Config, report: pytest.TestReport) -> None:
    """In a worker: move the last test's benchmarks onto one of its reports."""
    session = compat.benchmark_session(config)
    if session is not None and session.benchmarks:
        setattr(report, _FIELD, list(map(_described, session.benchmarks)))
        session.benchmarks.clear()


def _described(benchmark: Any) -> tuple[Any, ...]:
    names = {name: getattr(benchmark, name) for name in _NAMES}
    options = benchmark.as_dict(stats=False)["options"]
    profile = benchmark.cprofile_stats and benchmark.cprofile_stats.stats
    return names, benchmark.iterations, options, benchmark.stats.data, profile


def deliver(config: pytest.Config, report: pytest.TestReport) -> None:
    """In the main process, just before pytest hears the report."""
    for names, iterations, options, samples, profile in vars(report).pop(_FIELD, ()):
        from pstats import Stats

        from pytest_benchmark.stats import Metadata

        stats = None
        if profile:
            stats = Stats()
            vars(stats)["stats"] = profile
        make: Any = Metadata
        benchmark = make(SimpleNamespace(**names, cprofile_stats=stats), iterations, options)
        benchmark.stats.data += samples
        compat.benchmark_session(config).benchmarks.append(benchmark)
