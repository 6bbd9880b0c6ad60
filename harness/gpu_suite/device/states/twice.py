"""The state in which a test meets what it left behind itself."""

from gpu_suite.device.states.base import State

FIRST_RUN_FAILED = "it did not pass its first run in a process of its own"


class Twice(State):
    """The worker's loop does the work: a state surrounds a test, and cannot run one."""

    name = "twice"
    exposes = "tests that break themselves when they run again in one process"
