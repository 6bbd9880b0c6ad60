"""Every way in which `--gpu-suite` is meant to differ from plain pytest, with the manual's reason.

`reference.py` and `expecting.py` name one of these wherever they depart from plain pytest.
"""

from enum import Enum


class Difference(Enum):
    CRASH = (
        "start.md: If a test crashes, hangs or leaves a fatal CUDA error, it takes the failure "
        "and a new worker goes on."
    )
    EXIT_CODES = "start.md: A crash at the process's exit gives exit code 1."
    MAIN_COLLECTS = "scaling.md: Unlike xdist's controller, the main process collects the suite too"
    ONE_PHASE = "reference.md: that phase alone, with pytest's outcomes as verdicts."
    BRITTLE = (
        "scaling.md: The main process reports each test once: its run in the sequence, or its run "
        "alone where that is the failure."
    )
    SKIPPED = "start.md: Tests skipped in the sequence are left out."
    STOPPED = "start.md: `-x` stops the sequence and diagnoses that failure."
    KNOWN = "start.md: pytest counts its failure as `xfailed`."
    WIDE_TEARDOWN = (
        "start.md: The failing teardown of a wide fixture is reported once, on the test after "
        "which it ran."
    )
