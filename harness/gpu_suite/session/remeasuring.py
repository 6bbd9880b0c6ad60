"""Measures again the tests that looked slower or larger, since one sample cannot decide."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from gpu_suite.diagnosis.evidence import Purpose
from gpu_suite.lab.jobs import Job
from gpu_suite.lab.suite import Test
from gpu_suite.session.campaign import Campaign


def remeasure(campaign: Campaign, wanted: Collection[str]) -> None:
    if not wanted:
        return
    from gpu_suite.history.regressions import REMEASURES

    lab, trials = campaign.context.lab, campaign.context.trials
    mask = lab.recorder.mask
    tests = [test for test in campaign.tests if mask.nodeid(test.nodeid) in wanted]
    # Tests of one file that shared a process in the sequence may share one here: a context for
    # each would cost more than the run.
    groups: dict[object, list[Test]] = defaultdict(list)
    for test in tests:
        groups[(test.turns[0].log, test.ref.path) if test.turns else test].append(test)
    seconds = 2 * REMEASURES * sum(test.seconds for test in tests)
    lab.progress.begin(
        "measuring again", len(tests), f", {REMEASURES} times", seconds, counting=False
    )

    # Twice in each process: the first pays for the context and for compilation. Round by round,
    # so that suspects and controls meet the same machine.
    def job(group: list[Test]) -> Job:
        twice = [test for test in group for _ in range(2)]
        trial = trials.again(twice)
        trial = replace(trial, shared=True, watching=trial.watching._replace(tidy=True))
        return Job(trial, twice, Purpose.REMEASURE, slot=group[0].slot)

    lab.run(job(group) for _ in range(REMEASURES) for group in groups.values())
