"""Generated suites under plain pytest and under `--gpu-suite`: where do the two disagree?"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import Queue

from common import ROOT, row, table

sys.path.append(str(ROOT / "tests"))

from support.differential.checking import Disagreement, check
from support.differential.composing import Case, numbered
from support.differential.launching import Launcher


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suites", type=int, default=1000, metavar="N")
    add("--seed", type=int, default=0, metavar="S")
    add("--jobs", type=int, default=os.cpu_count(), metavar="J", help="suites at once")
    add("--python", default=sys.executable, metavar="PATH", help="its installed plugin is tested")
    add("--only", type=int, metavar="NUMBER", help="run this suite, and keep it even if it agrees")
    return parser.parse_args()


def compare(cases: dict[int, Case], options: argparse.Namespace, kept: Path):
    """Each suite's number and disagreements, in order. Only suites with some stay in `kept`."""
    launchers: Queue[Launcher] = Queue()

    def one(number: int) -> tuple[int, list[Disagreement]]:
        folder, launcher = kept / str(number), launchers.get()
        try:
            found = check(cases[number], launcher, folder)
        finally:
            launchers.put(launcher)
        if found or options.only is not None:
            lines = "".join(f"{kind}: {detail}\n" for kind, detail in found)
            (folder / "disagreements.txt").write_text(lines, encoding="utf-8")
        else:
            shutil.rmtree(folder)
        return number, found

    python = os.path.abspath(shutil.which(options.python) or options.python)
    with ExitStack() as stack:
        for _ in range(options.jobs):
            launchers.put(stack.enter_context(closing(Launcher(python))))
        pool = ThreadPoolExecutor(options.jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield from pool.map(one, cases)


def main() -> int:
    options = arguments()
    numbers = range(options.suites) if options.only is None else [options.only]
    cases = {number: numbered(options.seed, number) for number in numbers}
    kept = Path(tempfile.mkdtemp(prefix="differential-"))
    started, kinds, disagreeing = time.perf_counter(), defaultdict(list), 0
    for done, (number, found) in enumerate(compare(cases, options, kept), 1):
        for kind in dict.fromkeys(each.kind for each in found):
            kinds[kind].append(number)
        if found:
            disagreeing += 1
            case = cases[number]
            print(f"suite {number}, {case.mode}:", *case.options, f"({'; '.join(case.parts)})")
            for kind, detail in found[: 3 if options.only is None else None]:
                print(f"    {kind}: {detail:.300}", flush=True)
        if done % 25 == 0:
            seconds = time.perf_counter() - started
            print(f"{done} of {len(cases)}, {disagreeing} disagree, {seconds:.0f} s", flush=True)

    print()
    table()
    beside = f"{sum(os.times()[:4]) / max(len(cases), 1):.1f} s of CPU for one"
    row(f"{len(cases):,} suites, seed {options.seed}", "0 disagree", str(disagreeing), beside)
    for kind, suites in sorted(kinds.items(), key=lambda pair: -len(pair[1])):
        row(kind, "0", str(len(suites)), "suites " + ", ".join(map(str, suites[:12])))
    if any(kept.iterdir()):
        print(f"\nEach suite is in {kept}/NUMBER, with its commands in commands.sh.")
    else:
        kept.rmdir()
    return int(disagreeing > 0)


if __name__ == "__main__":
    sys.exit(main())
