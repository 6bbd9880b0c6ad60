"""A very large suite: time and memory of a green run, and the cost of isolating one test."""

import sys

from common import PYTEST, cases, measure, ours, row, suite, table

ISOLATED = 300


def green(tests: int) -> None:
    with suite(cases(tests // 100, 100, "pass")) as folder:
        plain = measure(PYTEST, folder, memory=True)  # it also compiles the files for the others
        xdist = measure([*PYTEST, "-n1"], folder, "xdist.plugin", memory=True)
        own = ours(folder, "--gpu-mode=triage", memory=True)
    case = f"{tests:,} tests, `triage`"
    measured = f"{own.seconds:.0f} s, {own.seconds / xdist.seconds:.2f} x"
    row(
        case,
        "1.2 x `-n 1`",
        measured,
        f"`-n 1` {xdist.seconds:.0f} s, pytest {plain.seconds:.0f} s",
    )
    measured = f"{own.peak_bytes / 1e6:,.0f} MB, {own.peak_bytes / plain.peak_bytes:.2f} x"
    beside = f"pytest {plain.peak_bytes / 1e6:,.0f} MB, `-n 1` {xdist.peak_bytes / 1e6:,.0f} MB"
    row(f"{case}, all processes", "2.5 x pytest's memory", measured, beside)


def each_isolated(others: dict[str, str], own_cases: int) -> float:
    """Milliseconds from one test's start to the next one's, with one job."""
    head = "import time"
    body = "open('starts', 'a').write(f'{time.time()}\\n')"
    mark = f"pytest.param(n, marks=[pytest.mark.chosen] * (n < {ISOLATED}))"
    mark += f" for n in range({own_cases})"
    chosen = cases(1, own_cases, body, head)["test_0000.py"].replace(
        f"range({own_cases})", f"[{mark}]"
    )
    files = {**others, "test_chosen.py": chosen, "pytest.ini": "[pytest]\nmarkers = chosen"}
    with suite(files) as folder:
        ours(folder, "--gpu-mode=isolated", "--gpu-jobs=1", "-m", "chosen")
        starts = [float(line) for line in (folder / "starts").read_text().split()]
    assert len(starts) == ISOLATED
    return (starts[-1] - starts[0]) / (ISOLATED - 1) * 1e3


def main() -> None:
    tests = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    table()
    green(tests)
    alone = each_isolated({}, ISOLATED)
    beside = f"in a suite of one small file {alone:.0f} ms"
    among = each_isolated(cases(tests // 100, 100, "pass"), ISOLATED)
    row(f"Isolating a test among {tests // 100:,} files", "the same", f"{among:.0f} ms", beside)
    large = each_isolated({}, tests // 5)
    row(
        f"Isolating one of a file's {tests // 5:,} cases",
        "no new collection",
        f"{large:.0f} ms",
        beside,
    )


if __name__ == "__main__":
    main()
