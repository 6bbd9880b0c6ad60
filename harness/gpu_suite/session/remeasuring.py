"""Times the tests that looked slow again, since one sample cannot decide."""

from typing import TYPE_CHECKING

from gpu_suite.session.campaign import Campaign
from gpu_suite.session.masking import Mask

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline


def remeasure(campaign: Campaign, baseline: "Baseline", so_far: "Frames", mask: Mask) -> None:
    from gpu_suite.history.regressions import REMEASURES

    suspects = baseline.suspected(so_far)
    if not suspects:
        return
    lab = campaign.lab
    by_id = {mask.nodeid(test.nodeid): test for test in campaign.tests}
    tests = [by_id[nodeid] for nodeid in (*suspects, *baseline.controls(so_far)) if nodeid in by_id]
    seconds = 2 * REMEASURES * sum(test.seconds for test in tests)
    lab.progress.begin("timing again", len(tests), f", {REMEASURES} times", seconds, counting=False)
    # Twice in each process: the first pays for the context and for compilation. Round by round,
    # so that suspects and controls meet the same machine.
    jobs = (
        lab.job(
            [test, test],
            (),
            test.turns[0].stretch.seat if test.turns else None,
            shared=True,
            exact=True,
            limit=lab.limit_for(test),
        )
        for _ in range(REMEASURES)
        for test in tests
    )
    lab.run("remeasure", jobs)
