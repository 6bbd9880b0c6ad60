"""A PyTorch test turns TF32 on and leaves it. A later test needs all of float32's digits."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu_required


def product(value):
    x = torch.full((256, 256), value, device="cuda")
    return (x @ torch.eye(256, device="cuda"))[0, 0].item()


def test_tidy(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert product(1.5) == 1.5


def test_fixed():
    assert product(1 + 2**-16) == 1 + 2**-16


def test_polluter():
    torch.backends.cuda.matmul.allow_tf32 = True
    assert product(1.5) == 1.5


def test_fault():
    assert product(1 + 2**-16) == 1 + 2**-16
