"""``gpu-suite report``: the page of a run, or the nightly site."""

import argparse
from pathlib import Path

from gpu_suite.commands.common import add_store, open_store, print_line, print_problems
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history import steps
from gpu_suite.history.choosing import find_run
from gpu_suite.history.frames import Frames, load
from gpu_suite.history.regressions import Baseline, Comparison
from gpu_suite.history.store import Store
from gpu_suite_reports import SITE_COLUMNS, build_site, render_run
from gpu_suite_reports.nights import trend_phase
from gpu_suite_reports.rows import ALONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "which", nargs="?", metavar="RUN", help="a run id, commit or branch (default: the last run)"
    )
    add_store(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="the page (default: report.html in the store)"
    )
    parser.add_argument("--site", type=Path, metavar="DIR", help="write the nightly site here")
    parser.add_argument(
        "--recorded", action="store_true", help="mark the pages as a sample recorded elsewhere"
    )


def run(args: argparse.Namespace) -> int:
    """Print the path of each page to open. A run with findings is no failure of this command."""
    store = open_store(args, required=True)
    if args.site and args.which and not args.output:
        raise BadInput("the site shows every run; to write RUN's own page too, add --output FILE")
    try:
        if args.output or not args.site:
            output = args.output or store.path / "report.html"
            print_line(str(_write_page(store, args.which, output, args.recorded)))
        if args.site:
            print_line(str(_write_site(store, args.site, args.recorded)))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        raise BadInput(f"cannot write the report: {cause}") from error
    return 0


def _write_page(store: Store, ref: str | None, output: Path, recorded: bool) -> Path:
    runs = None if ref is None else [find_run(store, ref)["id"]]
    frames = _not_empty(store, load(store, runs=runs, last=1, warn=False))
    problems: list[str] = []
    comparison = _compared(store, frames, problems)
    print_problems(problem for problem in problems if problem not in frames.problems)
    page = render_run(frames, frames.stored[0][0]["id"], comparison, recorded=recorded)
    output.parent.mkdir(parents=True, exist_ok=True)
    replace_file(output, page.encode())
    return output


def _write_site(store: Store, directory: Path, recorded: bool) -> Path:
    def read_run(run_id: str) -> tuple[Frames, Comparison | None]:
        frames = _not_empty(store, load(store, runs=[run_id], warn=False))
        return frames, _compared(store, frames, [])  # loading the history names what is damaged

    columns = SITE_COLUMNS | {"executions": [*SITE_COLUMNS["executions"], *steps.COLUMNS]}
    phases = {trend_phase(run) for run in store.records(store.run_ids())}
    phases.update(ALONE)
    history = _not_empty(store, load(store, columns=columns, phases=phases, warn=False))
    found = steps.find_steps(history)
    return build_site(directory, history, found, read_run, recorded=recorded, write=replace_file)


def _compared(store: Store, frames: Frames, problems: list[str]) -> Comparison | None:
    baseline = Baseline.choose(store, frames.stored[0][0], None, problems)
    return baseline.compare(frames) if baseline else None


def _not_empty(store: Store, frames: Frames) -> Frames:
    print_problems(frames.problems)
    if not frames.stored:
        raise BadInput(f"the store {store.path} has no readable run to report")
    return frames
