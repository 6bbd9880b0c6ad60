"""The budget for a terminal: status first, and the name last so that it never wraps."""

import io
import os
import sys
from collections.abc import Iterator, Sequence

from gpu_suite.launch.budget.verdicts import NO_CODE, Budget, Build, launches
from gpu_suite.launch.names import without_parameters
from gpu_suite.launch.text import printable
from gpu_suite.model.text import cut

ROWS = 100
_NAME_WIDTH = 160
_COLUMNS = "{:<8}{:>10}{:>8}{:>8}{:>7}{:>11}  "
_STYLES = {"FAILS": "1;31", "EDGE": "33", "ok": "32"}
_INDENT = " " * 7


def print_table(
    budgets: Sequence[Budget], notes: Sequence[str], block: int | None, everything: bool
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    header = _COLUMNS.format("arch", "registers", "shared", "local", "bound", "max block")
    print(_styled(f"{_INDENT}{header}kernel", "1"))
    shown = budgets if everything else budgets[:ROWS]
    several = len({budget["file"] for budget in budgets}) > 1
    for budget in shown:
        name = printable(budget["name"] if everything else _shorten(budget["name"]))
        name += f"  ({printable(budget['file'])})" if several else ""
        print(*_lines(budget, budget, budget["arch"], name), sep="\n")
        if "debug" in budget:
            print(*_lines(budget, budget["debug"], "  -G", name), sep="\n")
    if len(shown) < len(budgets):
        hidden = len(budgets) - len(shown)
        print(f"... and {hidden:,} more: see --all, --match TEXT or --json")
    print("\n" + _summary(budgets, block))
    for line in "".join(f"Note: {note}\n" for note in notes).splitlines():
        print(printable(line))


def _styled(text: str, style: str) -> str:
    wanted = os.environ.get("FORCE_COLOR") or (
        sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{style}m{text}\x1b[0m" if wanted and not os.environ.get("NO_COLOR") else text


def _lines(budget: Budget, build: Build, label: str, name: str) -> Iterator[str]:
    status = "FAILS" if not build["fits"] else "EDGE" if build["near_edge"] else "ok"
    numbers: tuple[object, ...] = (
        build["registers"],
        build["shared_bytes"],
        "?" if build["local_bytes"] is None else build["local_bytes"],
        budget["bound"] or "-",
        build["max_block"],
    )
    if build["code"] == NO_CODE:  # they are those of another card's code
        numbers = ("-",) * len(numbers)
    yield _styled(f"{status:<7}", _STYLES[status]) + _COLUMNS.format(label, *numbers) + name
    if build["reason"] and (build is budget or build["reason"] != budget["reason"]):
        code = f" (CUDA {build['code']})" if build["code"] else ""
        yield f"{_INDENT}  {build['reason']}{code}"
        yield f"{_INDENT}  fix: {build['fix']}"


def _shorten(name: str) -> str:
    if len(name) > _NAME_WIDTH // 2:
        name = without_parameters(name)
    return cut(name, _NAME_WIDTH)


def _summary(budgets: Sequence[Budget], block: int | None) -> str:
    failing = sum(not budget["fits"] for budget in budgets)
    in_debug = sum(not launches(budget) for budget in budgets) - failing
    near = sum(budget["near_edge"] for budget in budgets)
    against = f"with {block:,} threads" if block else "at the declared bound"
    words = f"{len(budgets):,} kernel{'s' * (len(budgets) != 1)}: "
    if missing := sum(budget["code"] == NO_CODE for budget in budgets):
        words += f"{missing:,} without code for the card, "
        failing -= missing
    none = "no other" if missing else "none"
    words += f"{failing:,} cannot launch {against}" if failing else f"{none} fails {against}"
    if in_debug:
        words += f", {in_debug:,} cannot launch in the debug build only"
    if near:
        words += f", {near:,} near the edge"
    if not block and (unbounded := sum(budget["bound"] is None for budget in budgets)):
        words += f". No bound is declared by {unbounded:,}: judge those with --block N"
    return words + "."
