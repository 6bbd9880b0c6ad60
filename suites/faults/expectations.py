"""What the harness must say about each fault. Every other test in a fault's file must pass."""

import linecache
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from gpu_suite.device import sanitizer
from gpu_suite.device.trace import missing
from gpu_suite.launch.names import bare_name

ROOT = Path(__file__).absolute().parents[2]  # where the demo starts pytest


@dataclass(frozen=True)
class Fault:
    """The finding for `test_fault` in `test_<name>.py`. None stands for "not checked"."""

    name: str
    verdict: str
    kind: str | None
    state: str | None = None
    kernel: str | None = None
    changed: str | None = None  # what `test_polluter` must be seen to leave different
    says: str | None = None  # words that the error or its traceback must hold
    line: str | None = None  # words on the source line that the error must point to
    why: str | None = None  # words on the guilty line
    detail: str | None = None  # words in the error's detail
    kernel_line: str | None = None  # words on the kernel's own line
    needs: tuple[str, ...] = ("cupy",)  # without these modules it is left out
    replays: bool = True
    options: tuple[str, ...] = ()
    seed: int | None = None  # for `--gpu-seed`: it is rare, and this run meets it
    streams: bool = False  # it needs streams that really run side by side
    native: bool = False  # only CUPTI sees its launches
    jobs: int = 1  # trials at once; the other faults keep the machine busy
    wave: int = 0  # the faults of one wave run at once; later waves need more of the card
    cards: int = 1  # with fewer, its state must be reported as not run

    @property
    def path(self) -> Path:
        return Path(__file__).absolute().with_name(f"test_{self.name}.py")

    @property
    def lacking(self) -> list[str]:
        tool = ["compute-sanitizer"] * (str(self.state).endswith("check") and not sanitizer.find())
        return [name for name in self.needs if find_spec(name) is None] + tool


def _state(state: str, kind: str = "exception", **more) -> Fault:
    return Fault(state.replace("-", "_"), "state-sensitive", kind, state, **more)


def _polluter(name: str, kind: str, changed: str, **more) -> Fault:
    return Fault(name, "victim", kind, changed=changed, **more)


def _sanitizer(tool: str, kind: str, kernel: str, **more) -> Fault:
    return _state(tool, kind, kernel=kernel, says=f"{tool}: ", needs=NUMBA, replays=False, **more)


def _dump(name: str, kind: str, kernel: str, *options: str, **more) -> Fault:
    options = "--gpu-dumps", *options
    return Fault(
        f"dump_{name}", "failed", kind, None, kernel, replays=False, options=options, **more
    )


TORCH, TRITON, NUMBA = ("torch",), ("torch", "triton"), ("numba",)

# The slowest come first, so that they start first.
FAULTS = (
    _polluter("tf32", "exception", "torch:tf32-matmul", needs=TORCH, jobs=4),
    Fault("host_copy", "state-sensitive", "exception", "side-stream", needs=TORCH, streams=True),
    _state(
        "guard-pages",
        "illegal-address",
        kernel="halve",
        why="# the launch",
        detail="past the end of an array of 1,200 bytes",
        needs=TRITON,
        jobs=4,
    ),
    _state(
        "every-config",
        kernel="negate",
        why="# the launch",
        detail="TILE=256",
        needs=TRITON,
        jobs=4,
    ),
    Fault("rare_key", "flaky", "illegal-address", kernel="count_buckets", seed=32),
    _state("cold-start"),
    _state("dirty-memory", says="nan"),
    _state("guard-bands", "overrun", says="400 bytes was written past the end, at offset 400"),
    _state("few-sms", streams=True),
    _state("gc-storm"),
    _polluter("pool_limit", "out-of-memory", "cupy:pool-limit"),
    _polluter("current_stream", "exception", "cupy:current-stream", streams=True),
    Fault("report_sniper", "state-sensitive", "launch-resources", "debug-build", "batch_norm_half"),
    _polluter("report_8564", "launch-resources", "env:OPS_BLOCK", kernel="residual_fused"),
    Fault("report_14034", "state-sensitive", "illegal-address", "dirty-memory", "update_rows"),
    _state("side-stream", streams=True),
    _state("slow-streams", streams=True),
    _polluter("stack_limit", "out-of-memory", "context:stack-limit"),
    Fault("report_14091", "failed", "launch-resources", kernel="batch_norm_backward"),
    Fault(
        "report_rcnn",
        "failed",
        "launch-resources",
        kernel="roi_pool",
        says="broadcast_add",
        native=True,
    ),
    Fault(
        "blocking",
        "failed",
        "illegal-address",
        kernel="update_rows",
        says="# the copy",
        line="# the launch",
    ),
    Fault("left_behind", "failed", "illegal-address", kernel="update_rows"),
    _sanitizer("memcheck", "illegal-address", "smooth", kernel_line="# the access"),
    _sanitizer("initcheck", "sanitizer", "blend", kernel_line="# the access"),
    _sanitizer("racecheck", "sanitizer", "reverse"),
    _sanitizer("synccheck", "sanitizer", "mark"),
    _dump("triton", "illegal-address", "lookup", kernel_line="# the access", needs=TRITON),
    _dump("cupy", "illegal-address", "scatter"),
    _dump(
        "assert",
        "device-assert",
        "nll_loss_forward_reduce_cuda_kernel_2d",
        detail="thread (1, 0, 0)",
        needs=TORCH,
    ),
    _dump("hang", "timeout", "await_flag", "--gpu-timeout=15", detail="still running"),
    _state("other-device", cards=2),
    _state("low-memory", "out-of-memory", kernel="row_mode", wave=1),
    _state("busy-neighbour", wave=2),  # any other fault would be a neighbour too
    # Another process's turn on the card clears shared memory.
    _state("dirty-shared", kernel="histogram", why="# the shared array", needs=NUMBA, wave=3),
)


def mismatches(fault: Fault, result: dict) -> list[str]:
    """How a result, as `--gpu-json` writes it, differs from what is expected."""
    tests = {entry["nodeid"].rpartition("::")[2]: entry for entry in result["tests"]}
    problems = [f"{name} was not run" for name in ("test_fault", "test_fixed") if name not in tests]
    not_run = {item["what"]: item["reason"] for item in result["run"].get("not_run", ())}
    if len(result["run"]["devices"]) < fault.cards:
        if fault.state not in not_run:
            problems.append(f"{fault.state} was not reported as not run")
    elif fault.state in not_run:
        problems.append(f"{fault.state} was not run: {not_run[fault.state]}")
    elif "test_fault" in tests:
        problems += _differences(fault, tests.pop("test_fault"))
    return problems + [
        f"{name} is {entry['verdict']}, not passed"
        for name, entry in tests.items()
        if entry["verdict"] != "passed"
    ]


def _differences(fault: Fault, entry: dict) -> list[str]:
    error = entry["error"] or {}
    kernel = error.get("kernel")
    culprits = [nodeid.rpartition("::")[2] for nodeid in entry["culprits"]]
    pairs = {
        "verdict": (fault.verdict, entry["verdict"]),
        "kind": (fault.kind, error.get("kind")),
        "kernel": (
            None if fault.native and missing() else fault.kernel,
            kernel and bare_name(kernel),
        ),
        "seeds": (None if fault.seed is None else {"numpy": fault.seed}, entry.get("seeds")),
        "states": ([fault.state] if fault.state else [], entry["states"]),
        "culprits": (["test_polluter"] if fault.changed else [], culprits),
        "confirmed": (None if fault.verdict == "failed" else fault.replays, entry["confirmed"]),
    }
    problems = [
        f"{what} is {found}, not {wanted}"
        for what, (wanted, found) in pairs.items()
        if wanted is not None and wanted != found
    ]
    if fault.changed and fault.changed not in [change["what"] for change in entry["changed"]]:
        problems.append(f"{fault.changed} is not among the changes")
    text = f"{error.get('message', '')}\n{entry.get('details', '')}"
    if fault.says and fault.says not in text:
        problems.append(f"the failure does not say {fault.says!r}")
    why = entry.get("why") or {}
    for what, wanted, found in (
        ("the error's line", fault.line, _source_line(error.get("source"))),
        ("the kernel's line", fault.kernel_line, _source_line(error.get("kernel_source"))),
        ("the guilty line", fault.why, why.get("code", "")),
        ("the detail", fault.detail, error.get("detail") or ""),
    ):
        if wanted and wanted not in found:
            problems.append(f"{what} is {found.strip()!r}, without {wanted!r}")
    return problems


def _source_line(place: str | None) -> str:
    path, _, number = (place or "").rpartition(":")
    return linecache.getline(str(ROOT / path), int(number)) if number.isdecimal() else ""
