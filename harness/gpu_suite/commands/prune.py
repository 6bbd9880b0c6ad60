"""``gpu-suite prune``: bound the history."""

import argparse

from gpu_suite.commands.common import (
    add_json,
    add_store,
    open_store,
    positive,
    print_json,
    print_line,
    print_problems,
)
from gpu_suite.errors import BadInput
from gpu_suite.history.pruning import outdated, sweep
from gpu_suite.model.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        type=positive,
        metavar="N",
        help="keep the latest N readable runs of each kind of card",
    )
    parser.add_argument(
        "--older-than", type=positive, metavar="DAYS", help="remove the runs that are older"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and remove none")
    add_store(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.keep is None and args.older_than is None:
        raise BadInput("say what to remove: --keep N, --older-than DAYS, or both")
    store = open_store(args, required=True)
    problems: list[str] = []
    total, old = len(store.run_ids()), outdated(store, args.keep, args.older_than, problems)
    print_problems(problems)
    if not args.dry_run:
        try:
            for run_id in old:
                store.remove(run_id)
            sweep(store)
        except OSError as error:
            raise BadInput(f"cannot prune the store {store.path}: {error.strerror}") from error
    if args.json:
        print_json({"removed": old, "kept": total - len(old), "dry_run": args.dry_run})
        return 0
    for run_id in old if args.dry_run else ():
        print_line(run_id)
    verb = "Would remove" if args.dry_run else "Removed"
    print_line(f"{verb} {count(len(old), 'run')}, leaving {total - len(old):,} in {store.path}")
    return 0
