"""A worker's plugin under `--gpu-leaks`: it says when a wide fixture is at work."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from gpu_suite.watch.leaks import LeakWatcher
from gpu_suite.watch.ledger import Account


def watch_leaks(
    config: pytest.Config, extra: Callable[[], dict[str, object]], ignore: Sequence[Path]
) -> LeakWatcher:
    watcher = LeakWatcher(config.rootpath, extra, ignore)
    config.pluginmanager.register(_WideFixtures(watcher))
    return watcher


class _WideFixtures:
    """pytest makes fixtures of `setUpClass`, `setup_module` and their like too."""

    def __init__(self, watcher: LeakWatcher) -> None:
        self._watcher = watcher

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        watcher, name = self._watcher, fixturedef.argname
        made_up = name.startswith(("_unittest_", "_xunit_"))
        account = Account(f"the {request.scope}'s set-up" if made_up else f"fixture `{name}`")
        lasts = request.node is request.session

        def torn_down() -> None:
            watcher.leave()
            watcher.close(account, answers=not lasts)

        # Finalizers run last first, so ours enclose the fixture's own.
        fixturedef.addfinalizer(torn_down)
        watcher.enter(account)
        try:
            return (yield)
        finally:
            watcher.leave()
            fixturedef.addfinalizer(lambda: watcher.enter(account))
