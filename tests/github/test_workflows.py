"""The workflows and the composite action: their rules, and their shell steps run for real."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from gpu_suite.history.frames import load

ROOT = Path(__file__).parents[2]
ACTION_FOLDER = ROOT / ".github/actions/gpu-suite"
ACTION = yaml.safe_load((ACTION_FOLDER / "action.yml").read_text())
WORKFLOWS = {p.stem: yaml.safe_load(p.read_text()) for p in ROOT.glob(".github/workflows/*.yml")}
JOBS = {f"{name}/{job}": body for name, w in WORKFLOWS.items() for job, body in w["jobs"].items()}
INI = "[pytest]\naddopts = -p gpu_suite\n"  # as in this project, the rootdir is not the repository
SUITE = """
import os
def test_first(): pass
def test_second(): pass
def test_broken(): print("::error::forged"); assert not os.getenv("BREAK")
"""


class Runner:
    """Runs a job's shell steps as GitHub does, in a folder of its own."""

    def __init__(self, folder):
        self.workspace, self.bin, self.summary = folder / "work", folder / "bin", folder / "summary"
        self.output, self.calls = folder / "output", folder / "calls"
        (self.workspace / "suites/operators").mkdir(parents=True)
        (self.workspace / "suites/operators/test_ops.py").write_text(SUITE)
        (self.workspace / "suites/operators/pytest.ini").write_text(INI)
        self.tool(self.bin / "python", f'exec "{sys.executable}" "$@"')
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB", "PYTEST"))}
        self.env |= {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "RUNNER_TEMP": str(folder),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ACTION_FOLDER),
            "GITHUB_OUTPUT": str(self.output),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_WORKSPACE": str(self.workspace),
        }

    def tool(self, path, script=""):
        """A program that notes its arguments, then runs ``script``."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{path.name} $*" >> "{self.calls}"\n{script}\n')
        path.chmod(0o755)

    def run(self, step, values=()):
        self.output.write_text("")
        env = {key: expand(text, dict(values)) for key, text in step.get("env", {}).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace,
            env=self.env | env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        done.outputs = dict(line.split("=", 1) for line in self.output.read_text().splitlines())
        return done

    def action(self, name="Run the suite", **given):
        inputs = {key: spec["default"] for key, spec in ACTION["inputs"].items()}
        assert given.keys() <= inputs.keys()
        values = {f"inputs.{key}": value for key, value in (inputs | given).items()}
        return self.run(named(ACTION["runs"], name), values)


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def expand(text, values):
    return re.sub(r"\$\{\{ (.+?) \}\}", lambda match: str(values[match[1]]), text)


def named(job, name):
    (step,) = [each for each in job["steps"] if name in (each.get("name"), each.get("uses"))]
    return step


def action_inputs(job, values=()):
    """What a job gives the action, for a machine that has no GPU and is already set up."""
    given = named(job, "./.github/actions/gpu-suite")["with"]
    inputs = {key: expand(text, dict(values)) for key, text in given.items()}
    return inputs | {"python": "python", "require-gpu": "false"}


def test_actionlint_finds_nothing():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    done = subprocess.run(["actionlint"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_only_publishing_may_write_and_no_script_is_built_from_an_expression():
    assert all("write" not in str(workflow["permissions"]) for workflow in WORKFLOWS.values())
    assert [name for name, job in JOBS.items() if "write" in str(job.get("permissions"))] == [
        "nightly/publish"
    ]
    for job in [*JOBS.values(), ACTION["runs"]]:
        for step in job["steps"]:
            assert "${{" not in step.get("run", "")
            if step.get("uses", "").startswith("actions/checkout"):
                assert step["with"]["persist-credentials"] is False


@pytest.mark.parametrize(
    ("head", "action", "label", "runs"),
    [
        ("ours", "opened", None, True),
        ("ours", "synchronize", None, True),
        ("ours", "labeled", "docs", False),
        ("fork", "opened", None, False),
        ("fork", "reopened", None, False),
        ("fork", "synchronize", None, False),
        ("fork", "labeled", "docs", False),
        ("fork", "labeled", "run-gpu", True),
    ],
)
def test_a_fork_reaches_the_gpu_runner_only_when_asked(head, action, label, runs):
    event = {"action": action, "label": {"name": label}}
    event["pull_request"] = {"head": {"repo": {"full_name": head}}}
    context = {"event_name": "pull_request", "repository": "ours", "event": event}
    github = json.loads(json.dumps(context), object_hook=lambda fields: SimpleNamespace(**fields))
    reached = [
        eval(job.get("if", "True").replace("&&", "and").replace("||", "or"), {"github": github})
        for workflow in WORKFLOWS.values()
        if any("pull_request" in trigger for trigger in workflow[True])  # YAML reads "on" as True
        for job in workflow["jobs"].values()
        if "self-hosted" in job["runs-on"]
    ]
    assert reached == [runs]


def test_the_action_annotates_summarises_and_expands_nothing(runner):
    runner.env["BREAK"] = "1"
    inputs = action_inputs(JOBS["gpu/suite"])
    inputs["args"] += " -k 'not second' -o 'junit_suite_name=$(touch ran) `touch ran`'"
    done = runner.action(**inputs)
    assert done.returncode == 1, done.stdout
    obeyed = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::$", "", done.stdout)
    (command,) = re.findall(r"(?m)^\s*::.*", obeyed)
    assert command.startswith("::error file=suites/operators/test_ops.py,line=5,")
    assert "::error::forged" in done.stdout
    assert "1 finding in 2 tests" in runner.summary.read_text()
    results = Path(done.outputs["results"])
    assert {path.name for path in results.iterdir()} == {"report.html", "result.json", "junit.xml"}
    assert '<property name="' in (results / "junit.xml").read_text()
    assert not (runner.workspace / "ran").exists()


def test_the_action_keeps_the_orders_that_commands_refer_to(runner, tmp_path):
    step = named(ACTION["runs"], "Add the orders that long commands refer to")
    values = {"inputs.store": "my store", "steps.pytest.outputs.results": tmp_path}
    assert runner.run(step, values).returncode == 0
    (runner.workspace / "my store/orders").mkdir(parents=True)
    (runner.workspace / "my store/orders/1.txt").write_text("a.py::test")
    assert runner.run(step, values).returncode == 0
    assert (tmp_path / "orders/1.txt").read_text() == "a.py::test"


def test_the_action_is_not_green_without_a_gpu(runner):
    assert runner.action().returncode == pytest.ExitCode.USAGE_ERROR
    assert "must be true or false" in runner.action(**{"require-gpu": "no"}).stdout


@pytest.mark.parametrize("installed", [True, False])
def test_the_action_installs_its_own_copy_only_if_there_is_none(runner, installed):
    runner.tool(runner.bin / "python", "" if installed else '[ "$1" != -c ]')
    assert runner.action("Install the plugin if it is missing").returncode == 0
    sources = re.findall("pip install (.*)", runner.calls.read_text())
    assert [Path(source).resolve() for source in sources] == ([] if installed else [ROOT.resolve()])


@pytest.mark.parametrize("has_uv", [True, False])
def test_the_action_installs_into_an_environment_without_pip(runner, has_uv):
    runner.env["PATH"] = f"{runner.bin}:/usr/bin:/bin"
    runner.tool(runner.bin / "python", '[ "$2" = ensurepip ] && touch pip; [ -e pip ]')
    if has_uv:
        runner.tool(runner.bin / "uv")
    assert runner.action("Install the plugin if it is missing").returncode == 0
    call = f"uv pip install --python {runner.bin}/python" if has_uv else "python -m pip install"
    assert runner.calls.read_text().splitlines()[-1] == f"{call} {ACTION_FOLDER}/../../.."


def test_the_actions_first_run_has_no_store_and_counts_every_finding(runner):
    inputs = action_inputs(JOBS["gpu/suite"]) | {"fail-on": "regression"}
    inputs["args"] += " --gpu-baseline main"
    runner.env["BREAK"] = "1"
    assert runner.action(**inputs).returncode == 1
    assert "every finding counts" in runner.summary.read_text()


@pytest.mark.parametrize(
    ("result", "earlier", "status"),
    [
        ("success", "", 0),
        ("failure", "success", 1),
        ("cancelled", "success", 1),
        ("skipped", "", 1),
        ("skipped", "failure", 1),
        ("skipped", "success", 0),
    ],
)
def test_the_required_check_passes_only_after_a_run_on_the_gpu(runner, result, earlier, status):
    (step,) = (job := JOBS["gpu/passed"])["steps"]
    assert job["if"] == "always()"
    runner.tool(runner.bin / "gh", f"echo {earlier}")
    values = dict.fromkeys(re.findall(r"{{ (.+?) }}", str(step)), result)
    assert runner.run(step, values).returncode == status


def test_each_attempt_of_a_night_deploys_its_own_pages():
    site, (deploy,) = JOBS["nightly/site"], JOBS["nightly/publish"]["steps"]
    name = named(site, "actions/upload-pages-artifact@v5")["with"]["name"]
    assert "github.run_attempt" in name and site["outputs"]["pages"] == name
    assert deploy["with"]["artifact_name"] == "${{ needs.site.outputs.pages }}"


def test_the_oldest_versions_that_are_tested_are_those_that_are_declared():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = (ROOT / ".ci/oldest.txt").read_text().splitlines()[1:]
    assert oldest == [f"{each.replace('>=', '==')}.*" for each in declared if ">=" in each]


def test_a_night_is_sharded_joined_and_published_and_a_lost_shard_is_named(runner):
    shard, site, store = (
        JOBS["nightly/shard"],
        JOBS["nightly/site"],
        runner.workspace / ".gpu-suite",
    )
    seeds = [runner.run(named(JOBS["nightly/plan"], "Draw tonight's order")) for _ in range(2)]
    assert seeds[0].outputs != seeds[1].outputs
    numbers = shard["strategy"]["matrix"]["shard"]
    values = {
        "needs.plan.outputs.seed": seeds[0].outputs["seed"],
        "strategy.job-total": len(numbers),
    }
    for number in numbers:
        done = runner.action(**action_inputs(shard, values | {"matrix.shard": number}))
        assert done.returncode == 0, done.stdout
        shutil.move(store, runner.workspace / f"stores/shard-{number}")

    assert runner.run(named(site, "Join the shards")).outputs == {"status": "0"}
    for name in ("Keep a year of nights", "Build the site"):
        done = runner.run(named(site, name))
        assert done.returncode == 0, done.stdout
    assert len(load(store).runs) == 1
    assert "No findings in 3 tests" in (runner.workspace / "site/index.html").read_text()

    # With one artifact left, the download unpacks it straight into the folder.
    shutil.rmtree(store)
    shutil.move(runner.workspace / "stores/shard-1", runner.workspace / "only")
    shutil.rmtree(runner.workspace / "stores")
    shutil.move(runner.workspace / "only", runner.workspace / "stores")
    done = runner.run(named(site, "Join the shards"))
    assert (done.returncode, done.outputs) == (0, {"status": "1"})
    assert "2/2" in done.stdout
    assert runner.run(named(site, "Fail if the night has a gap")).returncode == 1


@pytest.mark.parametrize(
    ("job", "name", "call"),
    [
        ("ci/check", "Lint and test", "check "),
        ("ci/oldest", "Test with the oldest versions that we declare", "make test-oldest"),
        ("gpu/suite", "Install", "python -m pip install .[cuda12,dev]"),
        ("gpu/suite", "Check the harness on the card", "make gpu-check PYTHON=.venv/bin/python"),
        ("nightly/shard", "Install", "python -m pip install .[cuda12]"),
        ("nightly/site", "Install", "python -m pip install ."),
    ],
)
def test_the_steps_that_install_or_hand_over_call_the_right_thing(runner, job, name, call):
    off_the_summary = '[ -z "$GITHUB_ACTIONS$GITHUB_STEP_SUMMARY" ]'
    for tool in ("python", "python3", "git"):
        runner.tool(runner.bin / tool)
    for tool in ("make", "check"):
        runner.tool(runner.bin / tool, off_the_summary)
    runner.tool(runner.workspace / ".venv/bin/python")
    runner.tool(runner.workspace / ".ci/run", "check")
    done = runner.run(named(JOBS[job], name), {"vars.CUDA_EXTRA || 'cuda13'": "cuda12"})
    assert done.returncode == 0, done.stdout
    assert runner.calls.read_text().splitlines()[-1] == call
