"""The nightly site: a page for each kind of card, and the pages of its recent runs."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from gpu_suite_reports.card_page import CardPage
from gpu_suite_reports.nights import METRICS, Nights
from gpu_suite_reports.rows import Comparison, Frames, Results, Row, records
from gpu_suite_reports.run_page import render_run

# All that `build_site` reads of the whole history, besides the runs and each row's two ids.
SITE_COLUMNS = {
    "tests": ["verdict"],
    "executions": ["phase", "traced", "warmup", "gpu_garbage", *METRICS],
    "kernels": [],
}
RUN_PAGES = 14  # for each card
_MANIFEST = "gpu-suite-site.json"
_OWN_PATH = re.compile(r"(runs/|data/)?\w[\w-]*\.(html|js)", re.ASCII)


def build_site(
    directory: Path,
    frames: Frames,
    steps: pd.DataFrame,
    read_run: Callable[[str], tuple[Frames, Comparison | None]],
    *,
    recorded: bool = False,
    write: Callable[[Path, bytes], object] = Path.write_bytes,
) -> Path:
    """Write the site, replacing only the files of an earlier one. Returns its index.

    Args:
        directory: where to write.
        frames: at least one run, oldest first, with at least ``SITE_COLUMNS``.
        steps: the lasting steps in those runs.
        read_run: gives the whole of one run, and its comparison with earlier ones.
        recorded: whether to mark the pages as a sample made on another machine.
        write: puts each file in place.

    Raises:
        FileExistsError: the folder has an index.html of something else.
    """
    index, manifest = directory / "index.html", directory / _MANIFEST
    if index.exists() and not manifest.exists():
        raise FileExistsError(f"{index} exists, and is not the page of an earlier site")
    earlier = _listed(manifest)
    directory.mkdir(parents=True, exist_ok=True)
    write(manifest, json.dumps(sorted(earlier)).encode())
    written = set()
    for path, text in _pages(frames, steps, read_run, recorded):
        (directory / path).parent.mkdir(exist_ok=True)
        write(directory / path, text.encode())
        written.add(path)
    for path in earlier - written:
        (directory / path).unlink(missing_ok=True)
    write(manifest, json.dumps(sorted(written), indent=0).encode())
    return index


def _listed(manifest: Path) -> set[str]:
    try:
        return set(filter(_OWN_PATH.fullmatch, json.loads(manifest.read_bytes())))
    except (FileNotFoundError, ValueError, TypeError):
        return set()


def _pages(
    frames: Frames,
    steps: pd.DataFrame,
    read_run: Callable[[str], tuple[Frames, Comparison | None]],
    recorded: bool,
) -> Iterator[tuple[str, str]]:
    """Each file's path and text, one at a time, so that few are in memory at once."""
    cards: list[CardPage] = []
    run_pages: dict[str, str] = {}
    all_steps = records(steps)
    taken = {"index.html"}
    for card, runs in _by_card(records(frames.runs)).items():
        path = _free_path(f"card-{card.lower()}", "", taken) if cards else "index.html"
        for run in runs[-RUN_PAGES:]:
            run_id = run["run_id"]
            whole, comparison = read_run(run_id)
            run_pages[run_id] = _free_path(run_id, "runs/", taken)
            text = render_run(whole, run_id, comparison, recorded=recorded, home=f"../{path}")
            yield run_pages[run_id], text
        night = {run["run_id"]: i for i, run in enumerate(runs)}
        own = [{**s, "night": night[s["run_id"]]} for s in all_steps if s["run_id"] in night]
        latest = Results.of(whole, run_id)
        cards.append(CardPage(card, path, Nights.of(frames, runs), latest, comparison, own))
    for each in reversed(cards):  # the index last, when all that it links to is there
        yield from each.render(cards, run_pages, recorded).items()


def _by_card(runs: list[Row]) -> dict[str, list[Row]]:
    """The index's card comes first: of those still in use, the GPU with most nights.

    Taking the card that ran last would swap the index between two that both run every night.
    """
    cards: dict[str, list[Row]] = {}
    for run in runs:
        cards.setdefault(run["card"], []).append(run)

    def prominence(card: str) -> tuple[object, ...]:
        last, newest = cards[card][-1].get("started"), runs[-1].get("started")
        retired = not (last and newest) or newest - last > pd.Timedelta(days=7)
        return retired, not cards[card][-1].get("devices"), -len(cards[card]), card

    return {card: cards[card] for card in sorted(cards, key=prominence)}


def _free_path(title: str, folder: str, taken: set[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:80] or "page"
    while (path := f"{folder}{stem}.html") in taken:
        stem += "_"
    taken.add(path)
    return path
