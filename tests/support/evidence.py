"""Made-up evidence, for tests of the judge that start no process."""

from gpu_suite.diagnosis.evidence import Observation
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.model.executions import Execution
from gpu_suite.model.failures import Failure, Signature, plain_error
from gpu_suite.model.steps import Ref

POLICY = Policy()
TEST = Ref("test_a.py", "test_it")


def failure(name, shared=False):
    return Failure(plain_error("exception", name), Signature("exception", name), name, shared)


FAILURE = failure("AssertionError")


def seen(purpose, result, after=(), series=None, crowded=False, **fields):
    """`result` is whether it failed, or a failure, or an outcome."""
    failed = FAILURE if result is True else result if isinstance(result, Failure) else None
    outcome = result if isinstance(result, str) else "failed" if failed else "passed"
    execution = Execution(TEST, outcome, {}, failed, **fields)
    return Observation(purpose, after, crowded, execution, series)
