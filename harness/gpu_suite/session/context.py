"""What every phase works with."""

from dataclasses import dataclass

from gpu_suite.diagnosis.judge import judge
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.lab.lab import Lab
from gpu_suite.lab.suite import Test
from gpu_suite.model.findings import Finding
from gpu_suite.model.steps import Import, Ref, Step
from gpu_suite.session.settings import Settings
from gpu_suite.session.trials import Trials


@dataclass(frozen=True)
class Context:
    settings: Settings
    policy: Policy
    lab: Lab
    trials: Trials
    tests: dict[Ref, Test]  # those selected
    start_seconds: float  # what it took this process to start and to collect

    def finding(self, test: Test) -> Finding:
        return judge(test.evidence, self.policy)

    def name(self, step: Step) -> str:
        if isinstance(step, Import):
            return self.lab.files.nodeid(step.path)
        return self.tests[step].nodeid if isinstance(step, Ref) else step.state
