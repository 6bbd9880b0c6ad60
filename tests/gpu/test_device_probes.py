"""The meter and the settings against a real driver, each case in a process of its own."""

import importlib.util

import pytest

from gpu_suite.device.inventory import inventory, unusable_reason
from support.scripts import PROBES, run_script

pytestmark = pytest.mark.gpu_required
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

KERNELS = """
import cupy

def kernel(body):
    return cupy.RawKernel('extern "C" __global__ void k(int* p) {%s}' % body, "k")

def launch(k, memory=None):
    k((1,), (1,), (cupy.empty(4, "i4") if memory is None else memory,))
"""


def test_inventory_agrees_with_cuda():
    card = inventory().cards[0]
    assert unusable_reason() is None
    out = run_script(
        """
        import cupy
        from gpu_suite.device import context
        cupy.cuda.runtime.getDeviceCount()
        assert context.cuda_started()
        print(context.architecture(0), context.device_uuid(0))
        """,
        CUDA_VISIBLE_DEVICES=card.selector,
    )
    assert out.split() == ["sm_" + card.compute_capability.replace(".", ""), card.uuid[4:]]


def test_watching_starts_nothing_and_leaves_fork_usable():
    run_script(
        PROBES,
        """
        import os, cupy
        from gpu_suite.device.inventory import inventory
        assert inventory().cards
        threads = len(os.listdir("/proc/self/task"))
        context.preload()
        assert measure(lambda: None) == {} and gpu_settings(True) == {}
        assert not context.cuda_started()
        assert len(os.listdir("/proc/self/task")) == threads
        if os.fork() == 0:
            os._exit(0 if measure(lambda: cupy.empty(MiB, "u1"))["gpu_peak_bytes"] == MiB else 1)
        assert os.wait()[1] == 0

        cupy.cuda.runtime.getDeviceCount()
        assert context.cuda_started()
        assert measure(lambda: None) == {"warmup": False} and gpu_settings(True) == {}
        assert context.active_devices() == []
        """,
    )


def test_cupy_memory_is_exact():
    run_script(
        PROBES,
        """
        import threading
        kept = []

        def first():
            global cupy
            import cupy
            cupy.empty(64 * MiB, "u1")
            kept.append(cupy.empty(MiB, "u1"))

        def cycle():
            loop = [cupy.empty(8 * MiB, "u1")]
            loop.append(loop)

        def threaded():
            thread = threading.Thread(target=cupy.empty, args=(4 * MiB, "u1"))
            thread.start()
            thread.join()

        def returned():
            cupy.empty(512 * MiB, "u1")
            cupy.get_default_memory_pool().free_all_blocks()

        for test, peak, retained in [(first, 64, 1), (cycle, 8, 0), (threaded, 4, 0),
                                     (returned, 512, 0)]:
            row = measure(test)
            assert row["gpu_source"] == "pool" and row["warmup"] == (test is first), row
            assert row["gpu_peak_bytes"] == peak * MiB, row
            assert row["gpu_retained_bytes"] == retained * MiB, row
        assert row["gpu_process_peak_bytes"] >= row["gpu_process_bytes"] + 512 * MiB, row
        assert gpu_settings(True) == {}, gpu_settings(True)

        row = measure(lambda: cupy.cuda.runtime.malloc(128 * MiB))
        assert (row["gpu_source"], row["gpu_retained_bytes"]) == ("nvml", 128 * MiB), row
        """,
    )


def test_other_libraries_are_measured_through_nvml():
    run_script(
        PROBES,
        """
        import time
        from cuda.bindings import driver

        def create():
            driver.cuInit(0)
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])

        def temporary():
            _, memory = driver.cuMemAlloc(256 * MiB)
            time.sleep(1)
            driver.cuMemFree(memory)

        row = measure(create)
        assert row["warmup"] and row["gpu_process_bytes"] and "gpu_retained_bytes" not in row, row
        row = measure(temporary)
        assert (row["gpu_peak_bytes"], row["gpu_retained_bytes"]) == (256 * MiB, 0), row
        """,
    )


def test_fatal_error_of_another_thread_is_found():
    run_script(
        PROBES,
        KERNELS,
        """
        import threading
        meter.start()
        thread = threading.Thread(target=lambda: launch(kernel("p[1LL << 40] = 1;")))
        thread.start()
        thread.join()
        assert meter.settle() == 700
        assert meter.stop()["warmup"] and context.current_device() is None
        assert gpu_settings(True) == {}, gpu_settings(True)
        """,
    )


def test_open_captures_survive_and_are_reported():
    run_script(
        PROBES,
        KERNELS,
        """
        from cuda.bindings import driver
        k, memory = kernel("*p = 7;"), cupy.zeros(1, "i4")
        k.compile()
        for non_blocking in (False, True):
            for mode in (0, 1, 2):
                stream = cupy.cuda.Stream(non_blocking=non_blocking)

                def begin():
                    with stream:
                        stream.begin_capture(mode)
                        launch(k, memory)

                measure(begin)
                assert gpu_settings(True) == {"cupy:stream-capture": "open"}, gpu_settings(True)
                measure(lambda: None)
                stream.end_capture().launch()
                assert gpu_settings(True) == {} and memory.get() == 7

            mode = driver.CUstreamCaptureMode(0)
            measure(lambda: driver.cuStreamBeginCapture(stream.ptr, mode))
            assert gpu_settings(True) == {"context:stream-capture": "open"}
            assert driver.cuStreamEndCapture(stream.ptr)[0] == 0

        stream = cupy.cuda.Stream()
        measure(lambda: cupy.cuda.runtime.streamBeginCapture(stream.ptr))
        assert gpu_settings(True) == {"context:stream-capture": "open"}
        assert cupy.cuda.runtime.streamEndCapture(stream.ptr)
        """,
    )


def test_cupy_and_context_settings():
    run_script(
        PROBES,
        KERNELS,
        """
        measure(lambda: cupy.empty(1))
        body = "volatile int a[1024]; for (int i = 0; i < 1024; i++) a[i] = i; *p = a[*p & 1023];"
        before = measure(lambda: None)
        row = measure(lambda: launch(kernel(body)))
        grown = row["gpu_process_bytes"] - before["gpu_process_bytes"]
        assert 0.9 < row["gpu_local_bytes"] / grown < 1.1, (row, before)

        cupy.get_default_memory_pool().set_limit(64 * MiB)
        cupy.cuda.set_allocator(None)
        stream = cupy.cuda.Stream().use()
        assert gpu_settings(False) == {
            "context:stack-limit": "4096",
            "cupy:pool-limit": "64 MiB",
            "cupy:allocator": "no pool",
            "cupy:current-stream": "another stream",
        }, gpu_settings(False)
        """,
    )


@needs_torch
def test_torch_memory_leaves_the_tests_own_peak_alone():
    run_script(
        PROBES,
        """
        import torch
        kept = []
        take = lambda size: torch.empty(size * MiB, dtype=torch.uint8, device="cuda")
        assert measure(lambda: None) == {} and gpu_settings(True) == {}, gpu_settings(True)
        assert not context.cuda_started()

        assert measure(lambda: take(64))["gpu_peak_bytes"] == 64 * MiB
        row = measure(lambda: kept.append(take(4)))
        assert (row["gpu_peak_bytes"], row["gpu_retained_bytes"]) == (4 * MiB, 4 * MiB), row
        assert torch.cuda.max_memory_allocated() == 64 * MiB

        def resets():
            take(32)
            torch.cuda.reset_peak_memory_stats()
            take(2)

        assert measure(resets)["gpu_peak_bytes"] == 32 * MiB
        measure(lambda: None)
        assert torch.cuda.max_memory_allocated() == 6 * MiB

        graph, stream, x = torch.cuda.CUDAGraph(), torch.cuda.Stream(), kept[0].zero_()

        def begin():
            with torch.cuda.stream(stream):
                graph.capture_begin()
                x.add_(1)

        measure(begin)
        assert gpu_settings(True) == {"torch:stream-capture": "open"}, gpu_settings(True)
        measure(lambda: None)
        with torch.cuda.stream(stream):
            graph.capture_end()
        graph.replay()
        assert x[0].item() == 1
        """,
    )


@needs_torch
def test_torch_settings_and_pending_error():
    run_script(
        PROBES,
        """
        import torch
        x = torch.zeros(1, device="cuda")
        assert gpu_settings(True) == {}, gpu_settings(True)

        measure(lambda: torch.cuda.cudart().cudaHostUnregister(4096))
        assert list(gpu_settings(False)) == ["cudart:pending-error"], gpu_settings(False)
        try:
            x.add_(1)
        except RuntimeError:
            pass
        else:
            raise AssertionError("watching cleared the error")

        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.allow_tf32 = False
        torch.set_default_dtype(torch.float64)
        torch.set_default_device("cuda")
        torch.cuda.set_per_process_memory_fraction(0.5)
        torch.cuda.set_stream(torch.cuda.Stream())
        assert gpu_settings(True) == {
            "torch:tf32-matmul": "True",
            "torch:tf32-cudnn": "False",
            "torch:default-dtype": "torch.float64",
            "torch:default-device": "cuda",
            "torch:memory-fraction": "0.5",
            "torch:current-stream": "another stream",
        }, gpu_settings(True)
        """,
    )
