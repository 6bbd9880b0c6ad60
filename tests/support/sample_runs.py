"""Made-up runs, written through the real store, for the tests of the pages."""

import hashlib
import random
from datetime import UTC, datetime, timedelta

from gpu_suite.history.store import Store

MIB = 2**20
H100, A100 = "NVIDIA H100", "NVIDIA A100"
VICTIM = "ops/test_residual.py::test_fused[float16]"
CULPRIT = "ops/test_tuning.py::test_picks_a_block"
DIRTY = "ops/test_norm.py::test_running_mean"
BROKEN = "ops/test_pool.py::test_roi_edges"
FLAKY = "ops/test_streams.py::test_copy_overlaps"
FIXED = "ops/test_norm.py::test_empty_batch"
SLOWER = "ops/test_norm.py::test_backward[4096]"
LEAKY = "ops/test_fft.py::test_plan_cache"
SKIPPED = "ops/test_peer.py::test_two_cards"
HEALTHY = [f"ops/test_norm.py::test_forward[{8 * n}]" for n in range(1, 61)]
STATES = ["dirty-memory", "guard-bands", "side-stream", "other-device"]


def commit(night):
    return hashlib.sha1(str(night).encode()).hexdigest()


def run_record(night=0, card=H100, **fields):
    started = datetime(2026, 3, 1, 2, 17, tzinfo=UTC) + timedelta(days=night)
    return {
        "id": f"{started:%Y%m%dT%H%M%S}-{hashlib.sha1(card.encode()).hexdigest()[:4]}",
        "started": started.isoformat(),
        "complete": True,
        "commit": commit(night),
        "branch": "main",
        "dirty": False,
        "ci_url": f"https://github.example/acme/ops/actions/runs/{night}",
        "devices": [
            {"name": card, "uuid": "GPU-0", "memory_bytes": 80 << 30, "compute_capability": "9.0"}
        ],
        "driver": "580.65",
        "versions": {"python": "3.12.3", "cupy": "14.2.0"},
        "mode": "both",
        "order": "file",
        "selection": "ops",
        "cost": {"executions": 410, "processes": 84, "seconds": 41.5},
        **fields,
    }


def entry(nodeid, verdict="passed", **fields):
    empty = {"culprits": [], "suspects": [], "states": [], "changed": [], "evidence": {}}
    unset = {"confirmed": False, "error": None, "reproduce": None}
    return {"nodeid": nodeid, "verdict": verdict, **empty, **unset, **fields}


def error(message, kind="exception", **fields):
    return {
        "kind": kind,
        "code": None,
        "sticky": False,
        "kernel": None,
        "message": message,
    } | fields


def victim(nodeid=VICTIM):
    return entry(
        nodeid,
        "victim",
        culprits=[CULPRIT],
        confirmed=True,
        summary=f"Passes alone. Fails after {CULPRIT}.",
        evidence={"with": {"failed": 8, "runs": 8}, "without": {"failed": 0, "runs": 8}},
        error=error(
            "CUDADriverError: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
            "launch-resources",
            code=701,
            kernel="residual_fused",
            meaning="The block needs more registers than the card has",
            detail="96 registers, 1,024 threads; at most 640 fit",
            advice="Launch a smaller block, or declare `__launch_bounds__(1024)`.",
        ),
        changed=[{"what": "env:OPS_BLOCK", "before": None, "after": "1024"}],
        reproduce=f"pytest {CULPRIT} '{nodeid}'",
        details=">   fused(x)\nE   CUDADriverError\n\nops/test_residual.py:41: CUDADriverError",
    )


PATCH = f"""\
index {"1" * 40}..{"2" * 40}
--- a/ops/test_tuning.py
+++ b/ops/test_tuning.py
@@ -3,2 +3,8 @@
{" "}
+@pytest.fixture(autouse=True)
+def restore_env_ops_block():
+    with mock.patch.dict(os.environ):
+        yield
+
+
 def wide():
"""


def explained(nodeid=VICTIM, kind="cure", **why):
    """A victim with its line, its proved state and its patch."""
    return victim(nodeid) | {
        "why": {
            "file": "ops/test_tuning.py",
            "line": 10,
            "code": 'os.environ["OPS_BLOCK"] = "1024"',
            "calls": ["ops/conftest.py:7"],
            "state": "env:OPS_BLOCK",
            "explanation": "leaves OPS_BLOCK set; it was unset. With that undone, the test passes.",
            "during": "in the teardown of `wide`",
        }
        | why,
        "changed": [
            {"what": "cwd", "before": "a", "after": "b", "proved": False},
            {"what": "env:OPS_BLOCK", "before": None, "after": "1024", "proved": True},
            {"what": "threads", "before": "1", "after": "2", "proved": None},
        ],
        "fix": {"patch": PATCH, "kind": kind},
    }


def save(path, run, entries, executions=(), kernels=()):
    """Write one run, and return its frames."""
    store = Store(path)
    store.prepare()
    journal = store.begin(run)
    for row in executions:
        journal.add_execution(row)
    journal.add_kernels(list(kernels))
    return journal.finish(run, entries)


def _entries(ago):
    special = {
        VICTIM: ago == 0 and victim(),
        DIRTY: ago == 0
        and entry(
            DIRTY,
            "state-sensitive",
            states=["dirty-memory"],
            error=error("AssertionError: nan location mismatch"),
            evidence={"with": {"failed": 8, "runs": 8}, "without": {"failed": 0, "runs": 8}},
            reproduce=f"pytest --gpu-suite --gpu-states dirty-memory {DIRTY}",
        ),
        BROKEN: ago <= 3
        and entry(BROKEN, "failed", error=error("IndexError: 7"), reproduce=f"pytest {BROKEN}"),
        FLAKY: ago % 4 == 2 and entry(FLAKY, "flaky", error=error("AssertionError: 3 != 4")),
        FIXED: ago in (1, 2) and entry(FIXED, "failed", error=error("ZeroDivisionError")),
        SKIPPED: entry(SKIPPED, "skipped", summary="needs 2 GPUs, found 1"),
    }
    nodeids = [*HEALTHY[:20], LEAKY, *HEALTHY[20:40], CULPRIT, SLOWER, *HEALTHY[40:], *special]
    return [special.get(nodeid) or entry(nodeid) for nodeid in nodeids]


def _executions(entries, ago, noise):
    held = 0
    for position, each in enumerate(entries):
        nodeid, verdict = each["nodeid"], each["verdict"]
        seconds = 0.01 + position / 1000
        if nodeid == SLOWER:
            seconds = 1.6 if ago <= 7 else 0.8
        seconds *= noise.gauss(1, 0.02)
        retained = {LEAKY: 256 * MIB * (ago <= 4), CULPRIT: 32 * MIB}.get(nodeid, 0)
        held += retained
        outcome = {"skipped": "skipped", "failed": "failed"}.get(verdict, "passed")
        row = {"nodeid": nodeid, "outcome": outcome, "worker": 0, "position": position}
        figures = {
            "seconds": seconds,
            "call_seconds": seconds * 0.9,
            "gpu_peak_bytes": retained + (position * 37 % 96) * MIB,
            "gpu_retained_bytes": retained,
            "gpu_held_bytes": held,
            "gpu_process_bytes": held + 620 * MIB,
            "gpu_source": "pool",
        }
        in_sequence = "failed" if verdict in ("victim", "flaky") else outcome
        yield (
            row
            | {"phase": "sequence", "outcome": in_sequence}
            | ({} if nodeid == SKIPPED else figures)
        )
        if ago == 0:
            yield row | {"phase": "isolated"}
            for state in STATES[:-1]:
                under = "failed" if state in each["states"] else outcome
                yield row | {"phase": "state", "state": state, "outcome": under}


def save_nights(path, nights=20):
    """A history in which, on the H100's last night, two tests break and one is fixed.

    Before that a test broke (3 nights ago), one began to leak (4) and one slowed down (7). One
    is flaky every fourth night. Two early nights on an A100 are healthy. Returns the last run.
    """
    noise = random.Random(5)
    for night in (nights - 3, nights - 2):
        entries = [entry(nodeid) for nodeid in (VICTIM, BROKEN)]
        save(path, run_record(night, A100), entries, _executions(entries, 1, noise))
    kernels = [
        {"nodeid": SLOWER, "kernel": kernel, "launches": 4, "block": block, "registers": registers}
        | {"max_block": largest, "local_bytes": 0, "seconds": 0.002}
        for kernel, block, registers, largest in [
            ("fill", 256, 16, 1024),
            ("norm_backward", 1024, 62, 1024),
            ("residual_fused", 1024, 96, 640),
        ]
    ]
    not_run = [{"what": "other-device", "reason": "needs 2 GPUs, found 1"}]
    for night in range(nights):
        ago = nights - 1 - night
        run, entries = run_record(night, states=STATES, not_run=not_run), _entries(ago)
        save(path, run, entries, _executions(entries, ago, noise), [] if ago else kernels)
    return run
