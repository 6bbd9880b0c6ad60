"""Correct PyTorch tests that no state may fail."""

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


def test_empty_tensors_of_every_kind():
    assert torch.empty(3, device="cuda", requires_grad=True).is_leaf
    assert torch.empty(0, device="cuda").numel() == 0
    assert torch.vmap(torch.empty_like)(torch.ones(2, 3, device="cuda")).shape == (2, 3)
    assert torch.empty(2, 2, device="cuda", layout=torch.sparse_coo).is_sparse
