"""Correct PyTorch tests that no state may fail."""

import threading

import pytest
import torch

pytestmark = pytest.mark.filterwarnings("error")


def test_training_step():
    layer = torch.nn.Linear(8, 8, device="cuda")
    layer(torch.ones(4, 8, device="cuda")).sum().backward()
    assert layer.bias.grad.tolist() == [4] * 8


def test_own_stream_and_graph():
    x = torch.ones(8, device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        y = x + x
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        z = torch.empty_like(y).copy_(y + y)
    graph.replay()
    assert z.tolist() == [4] * 8


def test_waiting_for_the_default_stream_is_waiting_for_the_work():
    x, host = torch.arange(3, device="cuda"), torch.zeros(3, dtype=int, pin_memory=True)
    host.copy_(x + x, non_blocking=True)
    torch.cuda.default_stream().synchronize()
    assert host.tolist() == [0, 2, 4]


def test_own_stream_that_is_ordered_with_the_default_one():
    x, stream = torch.ones(8, device="cuda") + 1, torch.cuda.Stream()
    stream.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        y = x + x
    torch.cuda.default_stream().wait_stream(stream)
    assert y.tolist() == [4] * 8


def test_a_thread_that_starts_inside_a_block_of_another_stream():
    x = torch.ones(8, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        (thread := threading.Thread(target=int)).start()
        thread.join()
    assert torch.cuda.current_stream() == torch.cuda.default_stream() and x.all()


def test_empty_tensors_of_every_kind():
    assert torch.empty(3, device="cuda", requires_grad=True).is_leaf
    assert torch.empty(0, device="cuda").numel() == 0
    assert torch.vmap(torch.empty_like)(torch.ones(2, 3, device="cuda")).shape == (2, 3)
    assert torch.empty(2, 2, device="cuda", layout=torch.sparse_coo).is_sparse


def test_a_tensor_is_not_reused_while_another_stream_reads_it():
    x, stream = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        copy = x.clone()
    x.record_stream(stream)
    del x
    torch.zeros(1 << 20, device="cuda")
    stream.synchronize()
    assert copy.all()


def test_an_exception_outlives_the_tensors_that_it_frees():
    with pytest.raises(ZeroDivisionError):
        torch.add(torch.ones(3, device="cuda"), 1 / int(torch.zeros(1, device="cuda")))


@pytest.mark.filterwarnings("ignore:Specified kernel cache directory")  # on a fresh machine
def test_vendor_libraries_with_odd_sizes():
    x = torch.randn(3, 5, 17, 13, device="cuda", requires_grad=True)
    out = torch.nn.Conv2d(5, 7, 3, device="cuda")(x)
    (torch.fft.fft(out).abs().sum() + out.half().flatten().sort().values[0]).backward()
    assert x.grad.isfinite().all()


def test_the_transformers_fast_path():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, device="cuda").eval()
    layer.linear1.forward = None  # only the slow path calls it
    with torch.no_grad():
        assert layer(torch.randn(1, 3, 8, device="cuda")).isfinite().all()


def test_a_copy_to_the_host_that_is_waited_for():
    host = torch.arange(3, device="cuda").to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert host.tolist() == [0, 1, 2]
