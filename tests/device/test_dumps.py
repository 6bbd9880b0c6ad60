"""Core dumps that an H200 wrote (driver 580), read directly and through `--gpu-dumps`.

They are of `dumps/kernels.cu`, built for sm_90 with `-lineinfo`, except `bare`. The code of the
driver's own kernels is blanked in them.
"""

import lzma
import random
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from gpu_suite.device import dump_reader
from gpu_suite.device.dump_reader import Dump
from support.gpu_runs import KERNELS

FOLDER = Path(__file__).with_name("dumps")
WARP = "block (2, 0, 0), the warp of thread (5, 0, 0)"
DUMPS = {
    "fault": Dump(700, ("gather",), "/project/kernels.cu:3", WARP),
    "bare": Dump(700, ("gather",), None, WARP),
    "assert": Dump(710, ("insist",), "/project/kernels.cu:12", "block (0, 0, 0), thread (3, 0, 0)"),
    "hang": Dump(None, ("linger",), "/project/kernels.cu:8", "block (0, 0, 0), thread (0, 0, 0)"),
    "idle": Dump(None, (), None, None),
}
# What the driver does: write a dump and abort, after a fault or when the pipe is written to.
DRIVER = f"""
    import lzma, os, threading, time

    def path(variable):
        return os.environ[variable].replace("%p", str(os.getpid()))

    def dump(name, size=None):
        with open(path("CUDA_COREDUMP_FILE"), "wb") as file:
            file.write(lzma.open(f"{FOLDER}/{{name}}.core.xz").read()[:size])
        with open("folder", "w") as file:
            folder = os.path.dirname(path("CUDA_COREDUMP_FILE"))
            print(folder, oct(os.stat(folder).st_mode & 0o777), file=file)
        os.abort()

    def hang(name):
        os.mkfifo(pipe := path("CUDA_COREDUMP_PIPE"))
        os.read(os.open(pipe, os.O_RDWR), 1)
        dump(name)
"""
OPTIONS = "--gpu-dumps", "--gpu-mode=sequence", "--gpu-bisect-time=0"


def recorded(name):
    return lzma.decompress((FOLDER / f"{name}.core.xz").read_bytes())


@pytest.mark.parametrize("name", DUMPS)
def test_a_dump_gives_its_fault_kernel_line_and_thread(name, tmp_path):
    (path := tmp_path / "core").write_bytes(recorded(name))
    assert dump_reader.is_whole(path) and dump_reader.read(path) == DUMPS[name]


def test_a_cut_or_foreign_dump_is_refused(tmp_path):
    whole, path = recorded("fault"), tmp_path / "core"
    for content in (b"", b"text", Path(sys.executable).read_bytes(), whole[:64], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(dump_reader.Unreadable):
            dump_reader.read(path)
    assert not dump_reader.is_whole(path)


def test_damage_to_its_tables_raises_nothing_else(tmp_path):
    whole, path, rng, refused = recorded("fault"), tmp_path / "core", random.Random(0), 0
    start = int.from_bytes(whole[40:48], "little")
    for _ in range(100):
        content = bytearray(whole)
        for at in rng.sample(range(start, len(whole)), 50):
            content[at] = rng.randrange(256)
        path.write_bytes(content)
        try:
            dump_reader.read(path)
        except dump_reader.Unreadable:
            refused += 1
    assert 0 < refused < 100


def test_a_fault_is_named_from_its_only_occurrence_and_its_dump_is_deleted(suite):
    tests = """
    def test_fault(): dump("fault")
    def test_bare(): dump("bare")
    def test_cut(): dump("fault", 5000)
    def test_after(): pass
    """
    suite.write(test_a=DRIVER + tests)
    result = suite.run(*OPTIONS)
    fault, bare, cut, after = result.json["tests"]
    assert result.status == 1 and after["verdict"] == "passed" and result.json["run"]["dumps"]
    assert [fault["error"][key] for key in ("kind", "kernel", "kernel_source", "detail")] == [
        "illegal-address",
        "gather",
        "/project/kernels.cu:3",
        WARP,
    ]
    assert "in the kernel at /project/kernels.cu:3" in result.out
    assert bare["error"]["kernel"] == "gather" and "without -lineinfo" in str(bare["notes"])
    assert cut["error"]["kind"] == "crash" and "cut short" in str(cut["notes"])
    folder, mode = (suite.path / "folder").read_text().split()
    assert mode == "0o700" and not Path(folder).exists()


def test_a_hang_says_which_kernel_was_running_or_that_none_was(suite):
    tests = """
    def test_kernel(): hang("hang")
    def test_host(): hang("idle")
    """
    suite.write(test_a=DRIVER + tests)
    errors = [entry["error"] for entry in suite.run(*OPTIONS, "--gpu-timeout=1").json["tests"]]
    assert [(error["kind"], error["kernel"], error["detail"]) for error in errors] == [
        ("timeout", "linger", "still running: linger"),
        ("timeout", None, "no kernel was running"),
    ]


def test_a_driver_that_is_stuck_on_its_way_to_a_dump_does_not_hide_the_fault(suite):
    tests = """
    def stuck():
        if "CUDA_COREDUMP_PIPE" in os.environ:
            os.mkfifo(pipe := path("CUDA_COREDUMP_PIPE"))
            os.open(pipe, os.O_RDWR)
            time.sleep(60)

    def test_fault():
        stuck()
        launch(wild).get()

    def test_no_fault(): stuck()
    def test_after(): launch(fine).get()
    """
    suite.write(
        conftest="from gpu_suite.device import dumps; dumps._PATIENCE = 0.2",
        test_a=KERNELS + dedent(DRIVER + tests),
    )
    suite.use_fake_gpu()
    fault, no_fault, after = suite.run(*OPTIONS, "--gpu-timeout=2").json["tests"]
    assert fault["error"]["kind"] == "illegal-address" and "without dumps" in str(fault["notes"])
    assert no_fault["error"]["kind"] == "timeout" and "wrote none" in str(no_fault["notes"])
    assert after["verdict"] == "passed"


def test_dumps_step_aside_for_mps_and_say_so(suite):
    suite.write(
        {"control": ""},
        test_a="def test_it(): assert 'CUDA_COREDUMP_FILE' not in __import__('os').environ",
    )
    suite.environ["CUDA_MPS_PIPE_DIRECTORY"] = str(suite.path)
    result = suite.run(*OPTIONS)
    assert result.status == 0 and "MPS is running" in result.out
