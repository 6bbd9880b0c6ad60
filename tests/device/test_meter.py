"""The meter and the settings on the fake driver, each case in a process of its own."""

import pytest

from support.scripts import PROBES, run_on_fake_gpu, run_script


def test_a_process_without_cuda_is_left_as_it_was():
    run_script(
        "import sys",
        PROBES,
        """
        assert measure(lambda: None) == {} and gpu_settings(True) == {}
        context.preload()
        assert not {"cuda", "pynvml", "cupy", "numpy", "ctypes"} & set(sys.modules)
        """,
    )


def test_mock_libraries_are_never_called():
    run_script(
        PROBES,
        """
        import sys
        from unittest.mock import MagicMock
        mocks = {name: MagicMock() for name in ("cupy", "torch", "cuda.bindings.driver")}
        sys.modules.update(mocks)
        assert measure(lambda: None) == {} and gpu_settings(True) == {}
        assert not any(mock.mock_calls for mock in mocks.values())
        """,
    )


def test_watching_neither_starts_cuda_nor_creates_a_context():
    run_on_fake_gpu(
        PROBES,
        """
        import cupy
        from fake_card import process
        context.preload()
        assert measure(lambda: None) == {} and gpu_settings(True) == {}
        assert not context.cuda_started() and not process.started

        assert measure(cupy.cuda.runtime.getDeviceCount) == {"warmup": False}
        assert context.cuda_started() and gpu_settings(True) == {} and not process.stack

        def on_second_card():
            cupy.cuda.Device(1).use()
            cupy.empty(MiB, "u1")

        assert measure(on_second_card)["gpu_peak_bytes"] == MiB
        assert gpu_settings(True) == {"cupy:current-device": "1"}
        assert list(process.stack) == [1] and process.contexts == [1]
        """,
        FAKE_GPU_CARDS="3",
    )


def test_the_fake_refuses_cuda_to_a_forked_child():
    out = run_on_fake_gpu(
        """
        import os, cupy
        cupy.cuda.runtime.getDeviceCount()
        if os.fork() == 0:
            try:
                cupy.empty(1)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        """
    )
    assert "initialization error" in out


@pytest.mark.parametrize("mig", ["0", "2"])
def test_memory_of_a_test_that_imports_cupy_itself(mig):
    run_on_fake_gpu(
        PROBES,
        """
        kept = []

        def test():
            import cupy
            cupy.empty(64 * MiB, "u1")
            cupy.get_default_memory_pool().free_all_blocks()
            kept.append(cupy.empty(MiB, "u1"))

        assert (row := measure(test)) == {
            "warmup": True,
            "gpu_source": "pool",
            "gpu_peak_bytes": 64 * MiB,
            "gpu_retained_bytes": MiB,
            "gpu_held_bytes": MiB,
            "gpu_process_bytes": 513 * MiB,
            "gpu_process_peak_bytes": 576 * MiB,
            "gpu_local_bytes": 0,
        }, row
        row = measure(kept.clear)
        assert (row["gpu_peak_bytes"], row["gpu_retained_bytes"], row["warmup"]) == (0, 0, False)
        """,
        FAKE_GPU_MIG=mig,
        FAKE_GPU_TENANTS="41",
    )


def test_garbage_threads_and_wrapped_allocators():
    run_on_fake_gpu(
        PROBES,
        """
        import gc, threading, cupy
        gc.disable()

        def cycle():
            loop = [cupy.empty(8 * MiB, "u1")]
            loop.append(loop)
            gc.collect()  # it is old garbage by the time it is dropped

        def threaded():
            thread = threading.Thread(target=cupy.empty, args=(8 * MiB, "u1"))
            thread.start()
            thread.join()

        def wrapped():
            cupy.cuda.set_allocator(lambda size: cupy.get_default_memory_pool().malloc(size))
            cupy.empty(8 * MiB, "u1")

        for test in (cycle, threaded, wrapped):
            row = measure(test)
            assert (row["gpu_peak_bytes"], row["gpu_retained_bytes"]) == (8 * MiB, 0), row

        collections = []
        gc.callbacks.append(lambda *facts: collections.append(facts))
        measure(wrapped)
        assert not collections
        """,
    )


def test_memory_outside_a_pool_comes_from_nvml():
    run_on_fake_gpu(
        PROBES,
        """
        import time
        from cuda.bindings import driver

        def create():
            driver.cuInit(0)
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])

        def test():
            _, memory = driver.cuMemAlloc(100 * MiB)
            driver.cuMemAlloc(2 * MiB)
            time.sleep(0.3)
            driver.cuMemFree(memory)

        row = measure(create)
        assert row["gpu_process_bytes"] == 512 * MiB and "gpu_retained_bytes" not in row
        row = measure(test)
        assert row["gpu_source"] == "nvml"
        assert (row["gpu_peak_bytes"], row["gpu_retained_bytes"]) == (102 * MiB, 2 * MiB), row
        """,
    )


@pytest.mark.parametrize(
    ("left", "dumps", "first"),
    [
        ("", False, ["open"]),
        ("", True, ["flush", "open"]),
        ("process.coming = 700", False, []),
        ("process.coming = 700", True, []),
        ("with cupy.cuda.Stream(): pass", False, ["open"]),
        ("with cupy.cuda.Stream(): pass", True, []),
    ],
)
def test_nvml_is_opened_when_that_cures_nothing_and_meets_no_dump(left, dumps, first):
    run_on_fake_gpu(
        PROBES,
        f"""
        import cupy, pynvml
        from fake_card import process
        calls = []
        pynvml.nvmlInit = lambda: calls.append("open")
        meter = Meter((lambda: calls.append("flush")) if {dumps} else None)

        meter.start()
        cupy.empty(MiB, "u1")
        {left}
        row = meter.stop(collect=False)
        meter.start()
        assert calls == {first} and row["gpu_peak_bytes"] == MiB, (calls, row)

        process.coming = 0
        assert meter.stop(collect=False)["gpu_process_bytes"] == 513 * MiB
        assert calls == ["flush"] * {dumps} + ["open"], calls
        """,
    )


def test_what_the_probes_need_is_imported_with_the_library():
    run_on_fake_gpu(
        PROBES,
        """
        import sys
        context.preload_with_libraries()
        assert "pynvml" not in sys.modules
        import cupy
        assert {"pynvml", "cuda.bindings.driver"} <= set(sys.modules) and not context.cuda_started()
        """,
    )


def test_a_fatal_error_from_another_thread_is_found():
    run_on_fake_gpu(
        PROBES,
        """
        import threading, cupy
        meter.start()
        kernel = cupy.RawKernel("// fault: 700", "k")
        thread = threading.Thread(target=kernel, args=((1,), (1,), ()))
        thread.start()
        thread.join()
        assert meter.settle() == 700
        assert meter.stop()["warmup"] and gpu_settings(True) == {}
        assert context.current_device() is None
        """,
    )


@pytest.mark.parametrize("non_blocking", [False, True])
def test_an_open_capture_is_reported_and_not_broken(non_blocking):
    run_on_fake_gpu(
        PROBES,
        f"""
        import cupy
        stream = cupy.cuda.Stream(non_blocking={non_blocking})
        measure(stream.begin_capture)
        assert gpu_settings(False) == {{"cupy:stream-capture": "open"}}
        stream.end_capture()
        assert gpu_settings(False) == {{}}
        cupy.RawKernel("// fault: 719", "k")((1,), (1,), ())
        assert meter.settle() == 719
        """,
    )


def test_settings_that_a_test_leaves():
    run_on_fake_gpu(
        PROBES,
        """
        import cupy
        cupy.empty(1)
        assert gpu_settings(True) == {}

        row = measure(lambda: cupy.RawKernel("// stack: 32768", "k")((1,), (1,), ()))
        assert row["warmup"] and row["gpu_local_bytes"] == 31744 * 132 * 2048
        cupy.get_default_memory_pool().set_limit(64 * MiB)
        cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)
        cupy.cuda.Stream().use()
        assert gpu_settings(False) == {
            "context:stack-limit": "32768",
            "cupy:pool-limit": "64 MiB",
            "cupy:allocator": "another MemoryPool",
            "cupy:current-stream": "another stream",
        }
        """,
        CUPY_GPU_MEMORY_LIMIT=str(1 << 30),
    )
