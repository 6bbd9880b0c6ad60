"""The one rule for the exit code of a run that reached its end."""

from collections.abc import Iterable, Sequence

from gpu_suite.diagnosis.policy import Leaks, Policy
from gpu_suite.model.executions import Ending
from gpu_suite.model.findings import Finding


def objects_to(finding: Finding, policy: Policy) -> bool:
    """Whether the test fails the run, unless it is excused."""
    return finding.verdict in policy.fail_on or (policy.leaks is Leaks.FAIL and bool(finding.leaks))


def exit_code(
    findings: Iterable[Finding],
    endings: Sequence[Ending],
    policy: Policy,
    regressed: bool = False,
    other_errors: bool = False,
) -> int:
    """`other_errors`: a file did not collect, a plugin failed the run, or the JSON was lost."""
    spoiled = [each.status for each in endings if each.spoiled and "failed" in policy.fail_on]
    if chosen := [status for status in spoiled if status > 0]:
        return chosen[0]  # as a hook or an exit handler set it
    counted = any(objects_to(each, policy) and not each.excused for each in findings)
    regressed = regressed and "regression" in policy.fail_on
    return int(bool(counted or spoiled or regressed or other_errors))


def after_hooks(ours: int, theirs: int, endings: Sequence[Ending]) -> int:
    """The code once `pytest_sessionfinish` has run in the main process and made it `theirs`.

    There the hook has seen no test run, so it cannot forgive what it did not forgive in a worker.
    """
    if ours and any(each.spoiled for each in endings):
        return ours
    return theirs or (ours if any(each.status for each in endings) else 0)
