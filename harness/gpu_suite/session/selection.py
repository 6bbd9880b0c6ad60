"""Which tests this run takes, and in what order."""

import random
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from gpu_suite.bisecting.orders import near_matches, read_ids
from gpu_suite.errors import BadInput
from gpu_suite.history import recall
from gpu_suite.history.shards import pick_shard
from gpu_suite.history.store import Store
from gpu_suite.runner.matching import relative
from gpu_suite.session.settings import Settings


def unknown_id(nodeid: str, known: Sequence[str]) -> str:
    near = near_matches(nodeid, known)
    hint = "".join(f"\n  did you mean {match}" for match in near)
    return f"no collected test has the id {nodeid}{hint}"


def by_any_id(items: Sequence[pytest.Item], directory: str) -> dict[str, pytest.Item]:
    """People give ids as pytest reports them, or as they would type them from where they are."""
    found = {}
    for item in items:
        found[f"{relative(item.path, directory)}::{item.nodeid.partition('::')[2]}"] = item
    return found | {item.nodeid: item for item in items}


def _shuffled(items: list[pytest.Item], seed: int) -> list[pytest.Item]:
    """Modules and classes stay together, or their fixtures would be set up again and again."""
    ranks: dict[str, float] = {}

    def rank(node: Any) -> float:
        # From the id alone, so that a part of the suite keeps its order under the same seed.
        if node.nodeid not in ranks:
            ranks[node.nodeid] = random.Random(ascii((seed, node.nodeid))).random()
        return ranks[node.nodeid]

    return sorted(items, key=lambda item: [rank(node) for node in item.listchain()])


def arrange(
    items: list[pytest.Item], deselected: Sequence[pytest.Item], settings: Settings, directory: str
) -> list[pytest.Item]:
    if settings.order == "reverse":
        return items[::-1]
    if settings.seed is not None:
        return _shuffled(items, settings.seed)
    if settings.order_file is None:
        return items
    selected, filtered = by_any_id(items, directory), by_any_id(deselected, directory)
    nodeids = read_ids(settings.order_file)
    if not nodeids:
        raise BadInput(f"--gpu-order: {settings.order_file} lists no test")
    for nodeid in nodeids:
        if nodeid not in selected and nodeid not in filtered:
            problem = unknown_id(nodeid, [item.nodeid for item in items])
            raise BadInput(f"--gpu-order @{settings.order_file}: {problem}")
    return list(
        {id(selected[name]): selected[name] for name in nodeids if name in selected}.values()
    )


class Selector:
    """A plugin that applies `--gpu-order` and `--gpu-shard`, after every other has had its say."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._deselected: list[pytest.Item] = []
        self.suite: list[str] = []  # the selected ids, those of other shards included

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def pytest_report_collectionfinish(self) -> list[str]:
        seed = self._settings.seed
        return [] if seed is None else [f"gpu-suite: --gpu-order random:{seed}"]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        yield
        settings, config = self._settings, session.config
        try:
            chosen = arrange(items, self._deselected, settings, str(config.invocation_params.dir))
            self.suite = [item.nodeid for item in chosen]
            if settings.shard is not None:
                seconds = recall.recorded_seconds(Store(settings.store))
                own = pick_shard(self.suite, *settings.shard, seconds)
                chosen = [item for item in chosen if item.nodeid in own]
        except BadInput as error:
            if session.testsfailed:
                return  # the collection error is the news, and explains a missing id
            raise pytest.UsageError(str(error)) from None
        if len(chosen) < len(items):
            kept = set(map(id, chosen))
            config.hook.pytest_deselected(items=[item for item in items if id(item) not in kept])
        items[:] = chosen
        self._deselected.clear()
