"""What a green run costs, beside plain pytest, xdist and pytest-forked."""

from common import PYTEST, cases, measure, medians, ours, peers, row, suite, table


def switched_off() -> None:
    with suite(cases(1, 1, "pass")) as folder:
        on, off = medians(
            41, lambda: measure(PYTEST, folder, "gpu_suite.plugin"), lambda: measure(PYTEST, folder)
        )
    row("Installed but off", "under 30 ms", f"{(on - off) * 1e3:+.0f} ms", f"pytest {off:.2f} s")


def sequence() -> None:
    with suite(cases(20, 100, "time.sleep(0.001)")) as folder:
        own, xdist, plain = medians(
            15,
            lambda: ours(folder, "--gpu-mode=sequence"),
            lambda: measure([*PYTEST, "-n1"], folder, "xdist.plugin"),
            lambda: measure(PYTEST, folder),
        )
    beside = f"`-n 1` {xdist:.2f} s, pytest {plain:.2f} s"
    row("2,000 tests of 1 ms, `sequence`", "no slower than `-n 1`", f"{own:.2f} s", beside)


def triage() -> None:
    with suite(cases(10, 20, "time.sleep(0.05)")) as folder:
        own, plain = medians(
            3, lambda: ours(folder, "--gpu-mode=triage"), lambda: measure(PYTEST, folder)
        )
    target = f"1.05 x pytest + 1 s = {1.05 * plain + 1:.2f} s"
    row("200 tests of 50 ms, `triage`", target, f"{own:.2f} s", f"pytest {plain:.2f} s")


def isolated() -> None:
    python = peers()
    with suite(cases(10, 50, "sum(range(1000))")) as folder:
        own, forked = medians(
            15,
            lambda: ours(folder, "--gpu-mode=isolated", python=python),
            lambda: measure([python, *PYTEST[1:], "--forked"], folder, "pytest_forked"),
        )
    beside = f"`--forked` {forked:.2f} s (both on pytest 8)"
    row("500 CPU tests, `isolated`", "faster than `--forked`", f"{own:.2f} s", beside)


def main() -> None:
    table()
    switched_off()
    sequence()
    triage()
    isolated()


if __name__ == "__main__":
    main()
