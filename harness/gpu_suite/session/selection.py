"""Which tests this run takes, and in what order."""

import os
import random
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from gpu_suite.errors import BadInput
from gpu_suite.history import recall
from gpu_suite.history.shards import UNITS, pick_shard
from gpu_suite.history.store import Store
from gpu_suite.masking import Mask
from gpu_suite.model.text import inert
from gpu_suite.orders.ids import KnownIds, near_matches
from gpu_suite.orders.lists import read_ids
from gpu_suite.runner import compat
from gpu_suite.runner.matching import relative
from gpu_suite.session.settings import Settings


def unknown_id(nodeid: str, known: Sequence[str]) -> str:
    near = near_matches(nodeid, known)
    hint = "".join(f"\n  did you mean {match}" for match in near)
    return f"no collected test has the id {nodeid}{hint}"


def by_any_id(items: Sequence[pytest.Item], directory: str) -> dict[str, list[pytest.Item]]:
    """People give ids as pytest reports them, or as they would type them from where they are."""
    typed, reported = defaultdict(list), defaultdict(list)
    for item in items:
        typed[f"{relative(item.path, directory)}::{item.nodeid.partition('::')[2]}"].append(item)
        reported[item.nodeid].append(item)
    return {**typed, **reported}


def _shuffled(items: list[pytest.Item], seed: int) -> list[pytest.Item]:
    """Modules, classes and the users of a wide fixture's parameter stay together, or fixtures
    would be set up again and again."""
    ranks: dict[str, float] = {}

    def rank(node: Any) -> float:
        # From the id alone, so that a part of the suite keeps its order under the same seed.
        if node.nodeid not in ranks:
            ranks[node.nodeid] = random.Random(ascii((seed, node.nodeid))).random()
        return ranks[node.nodeid]

    return compat.regrouped(sorted(items, key=lambda item: [*map(rank, item.listchain())]))


def arrange(
    items: list[pytest.Item],
    deselected: Sequence[pytest.Item],
    settings: Settings,
    directory: str,
    mask: Mask,
) -> list[pytest.Item]:
    if settings.order == "reverse":
        return items[::-1]
    if settings.seed is not None:
        return _shuffled(items, settings.seed)
    if settings.order_file is None:
        return items
    selected, filtered = by_any_id(items, directory), by_any_id(deselected, directory)
    nodeids = read_ids(settings.order_file, KnownIds([*selected, *filtered], mask.nodeid))
    if not nodeids:
        raise BadInput(f"--gpu-order: {settings.order_file} lists no test")
    for nodeid in nodeids:
        if nodeid not in selected and nodeid not in filtered:
            problem = unknown_id(nodeid, [item.nodeid for item in items])
            raise BadInput(f"--gpu-order @{settings.order_file}: {problem}")
    return list({id(item): item for name in nodeids for item in selected.get(name, ())}.values())


class Selector:
    """A plugin that applies `--gpu-order` and `--gpu-shard`, after every other has had its say."""

    def __init__(self, settings: Settings, mask: Mask) -> None:
        self.mask = mask
        self._settings = settings
        self._deselected: list[pytest.Item] = []
        self._largest: tuple[str, float] | None = None
        self.suite: list[str] = []  # the selected ids, masked, those of other shards included

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def pytest_report_collectionfinish(self) -> list[str]:
        seed, by = self._settings.seed, self._settings.shard_by
        lines = [] if seed is None else [f"--gpu-order random:{seed}"]
        if self._largest is not None:
            name, share = self._largest
            lines.append(
                f"{name} is {share:.0%} of the work, which unbalances the shards. Split that {by}, "
                f"or give --gpu-shard-by {UNITS[UNITS.index(by) + 1]}."
            )
        return [inert(f"gpu-suite: {line}") for line in lines]

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """A shard that is left with nothing has done its part."""
        empty = self._settings.shard is not None and self.suite and not session.items
        if empty and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        yield
        settings, config = self._settings, session.config
        try:
            self.mask.text.learn(os.environ)  # what conftests have added
            directory = str(config.invocation_params.dir)
            chosen = arrange(items, self._deselected, settings, directory, self.mask)
            self.suite = [self.mask.nodeid(item.nodeid) for item in chosen]
            if settings.shard is not None:
                seconds = recall.recorded_seconds(Store(settings.store))
                own, self._largest = pick_shard(
                    self.suite, *settings.shard, seconds, settings.shard_by
                )
                chosen = [
                    item for item, name in zip(chosen, self.suite, strict=True) if name in own
                ]
        except BadInput as error:
            if session.testsfailed:
                return  # the collection error is the news, and explains a missing id
            raise pytest.UsageError(str(error)) from None
        if len(chosen) < len(items):
            kept = set(map(id, chosen))
            config.hook.pytest_deselected(items=[item for item in items if id(item) not in kept])
        items[:] = chosen
        self._deselected.clear()
