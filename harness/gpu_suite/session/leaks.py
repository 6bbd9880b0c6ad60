"""Replays the tests that seem to leave a file, a thread or GPU memory."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_suite.diagnosis import leaks
from gpu_suite.diagnosis.evidence import Leaked, Purpose
from gpu_suite.lab.jobs import Job, memory_needed
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import TrialResult
from gpu_suite.model.trials import Watching
from gpu_suite.session.context import Context
from gpu_suite.sizes import format_size
from gpu_suite.watch.wording import change


def follow_leads(context: Context, tests: Sequence[Test]) -> None:
    lab, probes = context.lab, context.settings.probes
    if not probes and lab.slots[0].card is not None:
        lab.recorder.skip("the search for leaked GPU memory", "--gpu-probes is off")

    def job(test: Test) -> Job:
        runs = [test] * 3
        watching = Watching(probes, "cheap", tidy=True, leaks=True)
        trial = replace(context.trials.again(runs), watching=watching)
        return Job(trial, runs, Purpose.INSPECT, slot=test.slot, memory=3 * memory_needed(runs))

    def finished(job: Job, result: TrialResult) -> None:
        evidence = job.tests[0].evidence
        found = leaks.upheld(leaks.leads_of(evidence), result.executions)
        if size := leaks.bytes_leaked(result.executions):
            found.append((change("gpu:retained-memory", "0 B", format_size(size)), ""))
        evidence.add(Leaked(tuple(found)))
        lab.progress.step(False)

    jobs = [
        job(test)
        for test in tests
        if not test.isolated
        and (leaks.leads_of(test.evidence) or leaks.keeps_memory(test.evidence))
    ]
    if jobs:
        lab.progress.begin("confirming leaks", len(jobs), counting=False)
        lab.run(jobs, min(lab.width, len(jobs)), None, finished)
