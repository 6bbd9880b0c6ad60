"""Times the tests that looked slow again, since one sample cannot decide."""

from collections import defaultdict
from typing import TYPE_CHECKING

from gpu_suite.session.campaign import Campaign
from gpu_suite.session.masking import Mask
from gpu_suite.session.suite import Test

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline


def remeasure(campaign: Campaign, baseline: "Baseline", so_far: "Frames", mask: Mask) -> None:
    from gpu_suite.history.regressions import REMEASURES

    suspects = baseline.suspected(so_far)
    if not suspects:
        return
    lab = campaign.lab
    wanted = {*suspects, *baseline.controls(so_far)}
    tests = [test for test in campaign.tests if mask.nodeid(test.nodeid) in wanted]
    # Tests of one file that shared a process in the sequence may share one here: a context for
    # each would cost more than the run.
    groups: dict[object, list[Test]] = defaultdict(list)
    for test in tests:
        groups[(test.turns[0].stretch, test.ref.path) if test.turns else test].append(test)
    seconds = 2 * REMEASURES * sum(test.seconds for test in tests)
    lab.progress.begin("timing again", len(tests), f", {REMEASURES} times", seconds, counting=False)
    # Twice in each process: the first pays for the context and for compilation. Round by round,
    # so that suspects and controls meet the same machine.
    jobs = (
        lab.job(
            [test for test in group for _ in range(2)],
            (),
            group[0].turns[0].stretch.seat if group[0].turns else None,
            shared=True,
            exact=True,
            limit=max(lab.limit_for(test) or 0 for test in group),
        )
        for _ in range(REMEASURES)
        for group in groups.values()
    )
    lab.run("remeasure", jobs)
